"""Losses. Each gives one value for each row or element, except mse_loss."""

from __future__ import annotations

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers._math import reduce_mean

__all__ = [
    "cross_entropy",
    "log_loss",
    "mse_loss",
    "sigmoid_cross_entropy_with_logits",
    "softmax_with_cross_entropy",
    "square_error_cost",
]


def cross_entropy(input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100) -> Variable:
    """`input` holds probabilities. A label is a class, or with `soft_label` a weight for each class."""
    helper = LayerHelper("cross_entropy" if soft_label else "cross_entropy2")  # Fluid's names for the result.
    attrs = {"soft_label": soft_label, "ignore_index": ignore_index}
    return helper._apply("cross_entropy", {"X": input, "Label": label}, attrs, Y=None)


def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Variable | tuple[Variable, Variable]:
    op = "softmax_with_cross_entropy"
    attrs = {"soft_label": soft_label, "ignore_index": ignore_index, "axis": axis}
    softmax, loss = LayerHelper(op)._apply_all(op, {"Logits": logits, "Label": label}, attrs, Softmax=None, Loss=None)
    return (loss, softmax) if return_softmax else loss


def log_loss(input: Variable, label: Variable, epsilon: float = 1e-4, name: str | None = None) -> Variable:
    inputs = {"Predicted": input, "Labels": label}
    return LayerHelper("log_loss", name=name)._apply("log_loss", inputs, {"epsilon": epsilon}, Loss=None)


def sigmoid_cross_entropy_with_logits(
    x: Variable, label: Variable, ignore_index: int = -100, name: str | None = None, normalize: bool = False
) -> Variable:
    op = "sigmoid_cross_entropy_with_logits"
    attrs = {"ignore_index": ignore_index, "normalize": normalize}
    return LayerHelper(op, name=name)._apply(op, {"X": x, "Label": label}, attrs)


def square_error_cost(input: Variable, label: Variable) -> Variable:
    helper = LayerHelper("square_error_cost")
    return helper._apply("square", {"X": helper._apply("elementwise_sub", {"X": input, "Y": label})})


def mse_loss(input: Variable, label: Variable) -> Variable:
    return reduce_mean(square_error_cost(input, label))
