"""Losses. Each gives one value for each row or element, unless it says otherwise."""

from __future__ import annotations

from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.initializer import Constant
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers import _plain as plain
from oarlock.fluid.layers._math import matmul, reduce_mean, reduce_sum
from oarlock.fluid.layers._shapes import reshape

__all__ = [
    "center_loss",
    "cross_entropy",
    "dice_loss",
    "label_smooth",
    "log_loss",
    "mse_loss",
    "npair_loss",
    "sigmoid_cross_entropy_with_logits",
    "softmax_with_cross_entropy",
    "square_error_cost",
    "teacher_student_sigmoid_loss",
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
    """The mean over the batch."""
    return reduce_mean(square_error_cost(input, label))


def teacher_student_sigmoid_loss(
    input: Variable, label: Variable, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Variable:
    """A label is -2 or -1 for no click or a click, or else the click plus a teacher's score below 1."""
    helper = LayerHelper("teacher_student_sigmoid_loss")
    attrs = {"soft_max_up_bound": soft_max_up_bound, "soft_max_lower_bound": soft_max_lower_bound}
    return helper._apply(helper.layer_type, {"X": input, "Label": label}, attrs, Y=helper.create_variable())


def center_loss(
    input: Variable,
    label: Variable,
    num_classes: int,
    alpha: float | Variable,
    param_attr: Any,
    update_center: bool = True,
) -> Variable:
    """Half the squared distance from the class's centre, which each run moves at the rate `alpha`."""
    helper = LayerHelper("center_loss")
    centres = helper.create_parameter(param_attr, [num_classes, input.shape[-1]], input.dtype)
    centres.stop_gradient = True
    if isinstance(alpha, Variable):
        rate = alpha
    else:
        rate = helper.create_global_variable(
            True, name="centerloss_alpha", shape=[1], dtype=input.dtype, stop_gradient=True
        )
        helper.set_variable_initializer(rate, Constant(alpha))
    inputs = {"X": input, "Label": label, "Centers": centres, "CenterUpdateRate": rate}
    attrs = {"cluster_num": num_classes, "need_update": update_center}
    return helper._apply_all("center_loss", inputs, attrs, SampleCenterDiff=None, Loss=None)[1]


def dice_loss(input: Variable, label: Variable, epsilon: float = 1e-5, name: str | None = None) -> Variable:
    """The mean over the batch of 1 - twice the overlap of probabilities and labels, over their sum."""
    target = plain.one_hot(label, input.shape[-1])
    axes = range(1, len(input.shape))
    overlap = reduce_sum(input * target, axes)
    total = reduce_sum(input, axes) + reduce_sum(target, axes)
    return reduce_mean(1 - overlap * 2 / (total + epsilon))


def npair_loss(anchor: Variable, positive: Variable, labels: Variable, l2_reg: float = 0.002) -> Variable:
    """The mean cross entropy of each anchor's choice among all positives, plus a penalty on their lengths."""
    same = plain.equal(reshape(labels, [-1, 1]), reshape(labels, [1, -1])).astype(anchor.dtype)
    target = same / reduce_sum(same, 1, keep_dim=True)
    anchors, positives = (reduce_mean(reduce_sum(plain.square(rows), 1)) for rows in (anchor, positive))
    choice = softmax_with_cross_entropy(matmul(anchor, positive, transpose_y=True), target, soft_label=True)
    assert isinstance(choice, Variable)
    return (anchors + positives) * (0.25 * l2_reg) + reduce_mean(choice)


def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    dtype: Any = "float32",
    name: str | None = None,
) -> Variable:
    """(1 - epsilon) * label + epsilon * prior_dist, which is uniform unless given. The result has the label's type."""
    inputs = {"X": label} if prior_dist is None else {"X": label, "PriorDist": prior_dist}
    label.stop_gradient = True  # As in Fluid.
    return LayerHelper("label_smooth", name=name)._apply("label_smooth", inputs, {"epsilon": epsilon})
