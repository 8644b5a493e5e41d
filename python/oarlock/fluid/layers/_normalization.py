"""Normalization of samples and features."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.initializer import Constant
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.param_attr import ParamAttr

__all__ = ["continuous_value_model", "data_norm", "l2_normalize", "layer_norm"]


def l2_normalize(x: Variable, axis: int, epsilon: float = 1e-12, name: str | None = None) -> Variable:
    """x / sqrt(sum(x ** 2, axis) + epsilon)."""
    attrs = {"axis": 0 if len(x.shape) == 1 else 1 if axis is None else axis, "epsilon": epsilon}
    return LayerHelper("l2_normalize", name=name)._apply("norm", {"X": x}, attrs, Out=None, Norm=None)


def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Standardizes over the axes from `begin_norm_axis` on, then scales and shifts each element."""
    helper = LayerHelper("layer_norm", name=name, act=act)
    sample = input.shape[begin_norm_axis:]
    shape = [-1 if -1 in sample else math.prod(sample)]
    inputs = {"X": input}
    if scale:
        inputs["Scale"] = helper.create_parameter(param_attr, shape, input.dtype, default_initializer=Constant(1.0))
    if shift:
        inputs["Bias"] = helper.create_parameter(bias_attr, shape, input.dtype, is_bias=True)
    attrs = {"begin_norm_axis": begin_norm_axis, "epsilon": epsilon}
    *_, out = helper._apply_all("layer_norm", inputs, attrs, Mean=None, Variance=None, Y=None)
    return helper.append_activation(out)


def data_norm(
    input: Variable,
    act: str | None = None,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Variable:
    """Standardizes each column by three summaries: NAME.batch_size, NAME.batch_sum and NAME.batch_square_sum.

    `param_attr` is a dict of their first values; as in Fluid, anything else is ignored. Also as in Fluid, their
    "gradients" are the batch's own counts, which should be added to them: keep them from the optimizer, which would
    subtract them.
    """
    if sync_stats:
        raise ValueError("data_norm cannot sync_stats: that is for collective training")
    helper = LayerHelper("data_norm", name=name, act=act)
    parameters = {"scale_w": ("scale_w", 1.0), "bias": ("bias", 0.0)} if enable_scale_and_shift else {}
    parameters |= {
        "BatchSize": ("batch_size", 1e4),
        "BatchSum": ("batch_sum", 0.0),
        "BatchSquareSum": ("batch_square_sum", 1e4),
    }
    given = param_attr if isinstance(param_attr, Mapping) else {}
    inputs = {"X": input}
    for slot, (suffix, value) in parameters.items():
        first = given.get("batch_square" if slot == "BatchSquareSum" else suffix, value)
        attr = ParamAttr(f"{name or 'dn'}.{suffix}", Constant(first))
        inputs[slot] = helper.create_parameter(attr, input.shape[-1:], input.dtype)
    means, scales, out = (helper.create_variable(stop_gradient=constant) for constant in (True, True, False))
    attrs = {"epsilon": epsilon, "slot_dim": slot_dim, "enable_scale_and_shift": enable_scale_and_shift}
    return helper.append_activation(helper._apply("data_norm", inputs, attrs, Y=out, Means=means, Scales=scales))


def continuous_value_model(input: Variable, cvm: Variable, use_cvm: bool = True) -> Variable:
    """Turns the show and click counts at the start of each row into logarithms, or drops them.

    As in Fluid, the "gradient" of those two columns is the sample's own show and click, from `cvm`.
    """
    helper = LayerHelper("cvm")
    return helper._apply("cvm", {"X": input, "CVM": cvm}, {"use_cvm": use_cvm}, Y=helper.create_variable())
