"""The layers that networks are stacked from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.initializer import Constant
from oarlock.fluid.layer_helper import LayerHelper

__all__ = [
    "bilinear_tensor_product",
    "dropout",
    "fc",
    "prelu",
]


def fc(
    input: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """act(input @ weight + bias). Several inputs have a weight each, and their products are added."""
    helper = LayerHelper("fc", name=name, param_attr=param_attr, bias_attr=bias_attr, act=act)
    inputs = list(input) if isinstance(input, Sequence) else [input]
    if not inputs or not all(isinstance(x, Variable) for x in inputs):
        raise TypeError(f"fc needs a Variable or a list of them as its input, not {type(input).__name__}")
    products = []
    for x, attr in zip(inputs, helper.multiple_param_attr(len(inputs))):
        kept = len(x.shape) - 1 if num_flatten_dims == -1 else num_flatten_dims
        if any(width < 0 for width in x.shape[kept:]):
            raise ValueError(f"fc must know the sizes of '{x.name}' from axis {kept} on, but its shape is {x.shape}")
        weight = helper.create_parameter(attr, [math.prod(x.shape[kept:]), size], x.dtype)
        products.append(helper._apply("mul", {"X": x, "Y": weight}, {"x_num_col_dims": kept}))
    total = products[0] if len(products) == 1 else helper._apply("sum", {"X": products})
    return helper.append_activation(helper.append_bias_op(total, dim_start=kept))


def bilinear_tensor_product(
    x: Variable,
    y: Variable,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Variable:
    """Column k is x @ weight[k] @ y + bias[k], for the matching rows of x and y."""
    helper = LayerHelper("bilinear_tensor_product", name=name, act=act)
    inputs = {"X": x, "Y": y, "Weight": helper.create_parameter(param_attr, [size, x.shape[-1], y.shape[-1]], x.dtype)}
    if bias_attr is not False:
        inputs["Bias"] = helper.create_parameter(bias_attr, [1, size], x.dtype, is_bias=True)
    return helper.append_activation(helper._apply("bilinear_tensor_product", inputs))


def prelu(x: Variable, mode: str, param_attr: Any = None, name: str | None = None) -> Variable:
    """A ReLU that learns its slope below zero: one for "all", or one for each "channel" or "element"."""
    shapes = {"all": [1], "channel": [1, *x.shape[1:2], 1, 1], "element": [1, *x.shape[1:]]}
    if mode not in shapes:
        raise ValueError(f"mode must be 'all', 'channel' or 'element', not {mode!r}")
    helper = LayerHelper("prelu", name=name)
    alpha = helper.create_parameter(param_attr, shapes[mode], x.dtype, default_initializer=Constant(0.25))
    return helper._apply("prelu", {"X": x, "Alpha": alpha}, {"mode": mode})


def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    helper = LayerHelper("dropout", name=name)
    if not seed and helper.main_program.random_seed:
        seed = helper.main_program.random_seed
    attrs = {
        "dropout_prob": dropout_prob,
        "is_test": is_test,
        "fix_seed": seed is not None,
        "seed": seed or 0,
        "dropout_implementation": dropout_implementation,
    }
    return helper._apply("dropout", {"X": x}, attrs, Out=None, Mask=None)
