"""Rankings, and measures of a classifier."""

from __future__ import annotations

from oarlock.fluid.framework import Variable
from oarlock.fluid.initializer import Constant
from oarlock.fluid.layer_helper import LayerHelper

__all__ = ["accuracy", "auc", "topk"]


def topk(input: Variable, k: int | Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The largest values along the last axis, and their places. As in Fluid, the values are marked stop_gradient."""
    inputs, attrs = ({"X": input, "K": k}, {}) if isinstance(k, Variable) else ({"X": input}, {"k": k})
    values, indices = LayerHelper("top_k", name=name)._apply_all("top_k", inputs, attrs, Out=None, Indices=None)
    values.stop_gradient = indices.stop_gradient = True
    return values, indices


def accuracy(
    input: Variable, label: Variable, k: int = 1, correct: Variable | None = None, total: Variable | None = None
) -> Variable:
    """The share of the batch's rows whose label is among the `k` highest scores."""
    values, indices = topk(input, k)
    inputs = {"Out": values, "Indices": indices, "Label": label}
    return LayerHelper("accuracy")._apply("accuracy", inputs, Accuracy=None, Correct=correct, Total=total)


def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 2**12 - 1,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Variable, Variable, list[Variable]]:
    """The AUC of the last column over all runs, that over the last `slide_steps` runs, and their state.

    The state is the recent positive and negative counts, then the total ones. Set it to zeros to start afresh.
    """
    if topk != 1:
        raise ValueError(f"auc works with topk=1 only, not {topk}")
    helper = LayerHelper("auc")
    total, recent = (helper.create_variable_for_type_inference("float64") for _ in range(2))
    buckets = num_thresholds + 1
    shapes = 2 * [[(1 + slide_steps) * buckets + 1]] + 2 * [[1, buckets]]
    state = [helper.create_global_variable(persistable=True, dtype="int64", shape=shape) for shape in shapes]
    for counts in state:
        helper.set_variable_initializer(counts, Constant(0))
    for out, (positive, negative), window in [(recent, state[:2], slide_steps), (total, state[2:], 0)]:
        inputs = {"Predict": input, "Label": label, "StatPos": positive, "StatNeg": negative}
        helper._apply("auc", inputs, {"curve": curve, "num_thresholds": num_thresholds, "slide_steps": window}, AUC=out)
    return total, recent, state
