"""The click models of `oarlock train`, as ordinary Fluid code. Each takes `Features` and returns a [batch, 1] logit.

ids = fluid.data("ids", [None, 26], "int64")
logit = models.deepfm(models.Features(table_rows=1_000_000, ids=ids))
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from oarlock import fluid
from oarlock.fluid import Variable, layers

__all__ = ["Bag", "Features", "dcn", "deepfm", "dnn", "fm", "lr", "wide_deep"]


class Bag(NamedTuple):
    """Any number of ids for each sample."""

    ids: Variable  # int64 [n, 1], with lod_level 1.
    weights: Variable | None = None  # float32, likewise.


class Features(NamedTuple):
    """A batch. All ids share one table, so give each field its own range, or hash it with its own salt."""

    table_rows: int
    ids: Variable | None = None  # int64 [batch, fields].
    numbers: Variable | None = None  # float32 [batch, count], scaled to about -1 to 1.
    bags: Sequence[Bag] = ()


class _Vectors:
    """Each id's row of the table `name`. `rate` multiplies the optimizer's."""

    def __init__(self, features: Features, name: str, width: int, spread: float, rate: float) -> None:
        size = [features.table_rows, width]
        table = fluid.ParamAttr(name, fluid.initializer.Uniform(-spread, spread), learning_rate=rate)
        self.fields = None  # [batch, fields, width]
        if features.ids is not None:
            self.fields = fluid.embedding(features.ids, size, is_sparse=True, param_attr=table)
        self.bags = []
        for ids, weights in features.bags:
            rows = layers.embedding(ids, size, is_sparse=True, param_attr=table)
            self.bags.append(rows if weights is None else rows * weights)

    def total(self, each: Callable[[Variable], Variable] = lambda rows: rows) -> Variable | float:
        """The sum of each(row) over a sample's ids."""
        terms = [layers.sequence_pool(each(rows), "sum") for rows in self.bags]
        terms += [] if self.fields is None else [layers.reduce_sum(each(self.fields), dim=1)]
        return layers.sums(terms) if terms else 0.0

    def side_by_side(self, numbers: Variable | None) -> Variable:
        parts = [] if self.fields is None else [layers.flatten(self.fields)]
        parts += [layers.sequence_pool(rows, "sqrt") for rows in self.bags]
        return layers.concat(parts if numbers is None else [*parts, numbers], axis=1)


def _embed(features: Features, width: int) -> _Vectors:
    return _Vectors(features, "vectors", width, spread=0.01, rate=1)


def _factors(features: Features, width: int) -> _Vectors:
    # The noise of every pair adds up in the logit, so these start smaller and move more slowly.
    return _Vectors(features, "vectors", width, spread=0.002, rate=0.2)


def _dense(x: Variable, size: int, act: str | None = None) -> Variable:
    # Every sample moves these weights, but only a few move a table's row. So they take smaller steps.
    slow = fluid.ParamAttr(learning_rate=0.3)
    return layers.fc(x, size, act=act, param_attr=slow, bias_attr=slow)


def _stack(x: Variable, hidden: Sequence[int]) -> Variable:
    for size in hidden:
        x = _dense(x, size, "relu")
    return x


def _pairs(vectors: _Vectors) -> Variable | float:
    """The sum of the dot products of all pairs of a sample's vectors."""
    total = vectors.total()
    if not isinstance(total, Variable):
        return 0.0
    return 0.5 * layers.reduce_sum(layers.square(total) - vectors.total(layers.square), dim=1, keep_dim=True)


def lr(features: Features) -> Variable:
    """Logistic regression: one weight for each id and each number."""
    logit = _Vectors(features, "weights", 1, spread=0, rate=1.5).total()
    if features.numbers is not None:
        zeros = fluid.ParamAttr(initializer=fluid.initializer.Constant(0))
        logit += layers.fc(features.numbers, 1, param_attr=zeros, bias_attr=False)
    return logit + layers.create_parameter([1], "float32", "bias", is_bias=True)


def fm(features: Features, width: int = 16) -> Variable:
    """A factorization machine: `lr`, and a learned strength for each pair of ids."""
    return lr(features) + _pairs(_factors(features, width))


def dnn(features: Features, width: int = 16, hidden: Sequence[int] = (128, 64)) -> Variable:
    """ReLU layers over the fields' vectors and the numbers."""
    return _dense(_stack(_embed(features, width).side_by_side(features.numbers), hidden), 1)


def wide_deep(features: Features, width: int = 16, hidden: Sequence[int] = (128, 64)) -> Variable:
    """Wide & Deep: `lr` and `dnn`, added."""
    return lr(features) + dnn(features, width, hidden)


def deepfm(features: Features, width: int = 16, hidden: Sequence[int] = (128, 64)) -> Variable:
    """DeepFM: `fm` and `dnn` on the same vectors, added."""
    vectors = _factors(features, width)
    return lr(features) + _pairs(vectors) + _dense(_stack(vectors.side_by_side(features.numbers), hidden), 1)


def dcn(
    features: Features, width: int = 8, hidden: Sequence[int] = (128,), crosses: int = 3, rank: int = 128
) -> Variable:
    """Deep & Cross, version 2: under the ReLU layers, each cross layer scales the inputs by a function of them all."""
    first = crossed = _embed(features, width).side_by_side(features.numbers)
    for _ in range(crosses):
        crossed += first * _dense(_dense(crossed, rank, "relu"), first.shape[1])
    return _dense(_stack(crossed, hidden), 1)


def __dir__() -> list[str]:
    return __all__
