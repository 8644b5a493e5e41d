"""Measures that a script adds up on the host, from what it fetches for each batch."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from oarlock.fluid._auc import area_under_curve

__all__ = ["Accuracy", "Auc", "ChunkEvaluator", "CompositeMetric", "EditDistance", "MetricBase", "Precision", "Recall"]


def _share(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else 0.0


def _number(value: Any, name: str) -> Any:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be one number, such as a fetched result, not {value!r}")
    return array.item()


def _labels(labels: Any, count: int) -> np.ndarray:
    flat = np.asarray(labels).ravel()
    if len(flat) != count:
        raise ValueError(f"there are {count} predictions, but {len(flat)} labels")
    return flat


class MetricBase:
    """A subclass keeps its state in public attributes, and has `update` and `eval`."""

    def __init__(self, name: str | None) -> None:
        self._name = type(self).__name__ if name is None else str(name)

    def __str__(self) -> str:
        return self._name

    def _states(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def reset(self) -> None:
        """Numbers and arrays become zeros, and any other state None."""
        for name, value in self._states().items():
            if isinstance(value, np.ndarray | np.generic):
                setattr(self, name, np.zeros_like(value))
            else:
                setattr(self, name, type(value)() if isinstance(value, int | float) else None)

    def get_config(self) -> dict[str, Any]:
        return {"name": self._name, "states": copy.deepcopy(self._states())}

    def update(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def eval(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define eval")


class CompositeMetric(MetricBase):
    """Several metrics of the same predictions and labels."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[MetricBase] = []

    def add_metric(self, metric: MetricBase) -> None:
        if not isinstance(metric, MetricBase):
            raise ValueError(f"a metric must derive from MetricBase, but this is {type(metric).__name__}")
        self._metrics.append(metric)

    def reset(self) -> None:
        for metric in self._metrics:
            metric.reset()

    def update(self, preds: Any, labels: Any) -> None:
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        return [metric.eval() for metric in self._metrics]


def _outcomes(preds: Any, labels: Any) -> tuple[int, int, int]:
    """True positives, false positives and false negatives."""
    predicted = np.rint(np.asarray(preds, "float64")).ravel() == 1
    actual = _labels(labels, len(predicted)) == 1
    return int((predicted & actual).sum()), int((predicted & ~actual).sum()), int((~predicted & actual).sum())


class Precision(MetricBase):
    """Of a choice between 0 and 1. Predictions are rounded."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fp = 0

    def update(self, preds: Any, labels: Any) -> None:
        hits, false_alarms, _ = _outcomes(preds, labels)
        self.tp += hits
        self.fp += false_alarms

    def eval(self) -> float:
        return _share(self.tp, self.tp + self.fp)


class Recall(MetricBase):
    """Of a choice between 0 and 1. Predictions are rounded."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        hits, _, misses = _outcomes(preds, labels)
        self.tp += hits
        self.fn += misses

    def eval(self) -> float:
        return _share(self.tp, self.tp + self.fn)


class Accuracy(MetricBase):
    """The weighted mean of the batches' accuracies."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value: Any = 0.0
        self.weight = 0.0

    def update(self, value: Any, weight: Any) -> None:
        if (weight := _number(weight, "weight")) < 0:
            raise ValueError(f"the weight must not be negative, but is {weight}")
        _number(value, "value")
        self.value = self.value + np.asarray(value, "float64") * weight  # Scripts index the result like the value.
        self.weight += weight

    def eval(self) -> Any:
        if not self.weight:
            raise ValueError("there is no accuracy yet: call update first")
        return self.value / self.weight


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1 from the counts that `layers.chunk_eval` gives."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any) -> None:
        found, labelled, right = (
            _number(each, "a count") for each in (num_infer_chunks, num_label_chunks, num_correct_chunks)
        )
        self.num_infer_chunks += found
        self.num_label_chunks += labelled
        self.num_correct_chunks += right

    def eval(self) -> tuple[float, float, float]:
        found, labelled, right = self.num_infer_chunks, self.num_label_chunks, self.num_correct_chunks
        return _share(right, found), _share(right, labelled), _share(2 * right, found + labelled)


class EditDistance(MetricBase):
    """The mean of what `layers.edit_distance` gives, and the share of sequences with any error."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        self.total_distance = 0.0
        self.seq_num = self.instance_error = 0

    def update(self, distances: Any, seq_num: Any) -> None:
        count, distances = _number(seq_num, "seq_num"), np.asarray(distances, "float64")
        self.seq_num += count
        self.instance_error += count - int((distances == 0).sum())
        self.total_distance += float(distances.sum())

    def eval(self) -> tuple[float, float]:
        if not self.seq_num:
            raise ValueError("there is no distance yet: call update first")
        return self.total_distance / self.seq_num, self.instance_error / self.seq_num


class Auc(MetricBase):
    """The area under the ROC curve, from counts in buckets. The last column of `preds` is the chance of a 1."""

    def __init__(self, name: str | None, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(name)
        if curve != "ROC":
            raise ValueError(f"the curve must be 'ROC', not {curve!r}")
        if num_thresholds < 1:
            raise ValueError(f"num_thresholds must be positive, but is {num_thresholds}")
        self._stat_pos, self._stat_neg = np.zeros((2, num_thresholds + 1))

    def reset(self) -> None:
        self._stat_pos[:] = self._stat_neg[:] = 0

    def update(self, preds: Any, labels: Any) -> None:
        chances = np.asarray(preds, "float64")
        if chances.ndim != 2 or chances.shape[1] not in (1, 2) or not ((chances >= 0) & (chances <= 1))[:, -1].all():
            raise ValueError("the predictions must be probabilities, in one or two columns")
        positive = _labels(labels, len(chances)) != 0
        buckets = (chances[:, -1] * (len(self._stat_pos) - 1)).astype(int)
        np.add.at(self._stat_pos, buckets[positive], 1)
        np.add.at(self._stat_neg, buckets[~positive], 1)

    def eval(self) -> float:
        return area_under_curve(self._stat_pos, self._stat_neg, undefined=0.0)
