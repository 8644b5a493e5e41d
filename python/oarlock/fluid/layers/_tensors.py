"""Making, copying and converting tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.fluid._constants import constant_attributes, value_attributes
from oarlock.fluid._dtypes import convert_np_dtype_to_dtype_
from oarlock.fluid.framework import Parameter, Variable
from oarlock.fluid.initializer import Constant, Initializer
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.param_attr import ParamAttr

__all__ = [
    "assign",
    "cast",
    "create_global_var",
    "create_parameter",
    "create_tensor",
    "fill_constant",
    "fill_constant_batch_size_like",
    "gaussian_random",
    "get_tensor_from_selected_rows",
    "merge_selected_rows",
    "ones",
    "ones_like",
    "uniform_random",
    "zeros",
    "zeros_like",
]


def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Variable:
    helper = LayerHelper("create_tensor", name=name)
    return helper.create_variable(name=helper.name, dtype=dtype, persistable=persistable)


def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    helper = LayerHelper("create_parameter", name=name)
    return helper.create_parameter(
        ParamAttr(name) if attr is None else attr, shape, dtype, is_bias, default_initializer
    )


def create_global_var(
    shape: Sequence[int],
    value: Any,
    dtype: Any,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """A variable that the startup program fills with `value`."""
    helper = LayerHelper("global_var", name=name)
    variable = helper.create_global_variable(persistable, name=name, shape=shape, dtype=dtype, stop_gradient=True)
    helper.set_variable_initializer(variable, Constant(value))
    return variable


def cast(x: Variable, dtype: Any) -> Variable:
    attrs = {"in_dtype": int(x.dtype), "out_dtype": int(convert_np_dtype_to_dtype_(dtype))}
    return LayerHelper("cast")._apply("cast", {"X": x}, attrs)


def assign(input: Variable | np.ndarray, output: Variable | None = None) -> Variable:
    helper = LayerHelper("assign")
    if not isinstance(input, np.ndarray):
        return helper._apply("assign", {"X": input}, Out=output)
    attrs = {"shape": input.shape or (1,), **value_attributes(input, convert_np_dtype_to_dtype_(input.dtype))}
    return helper._apply("assign_value", {}, attrs, Out=output)


def _constant(variable: Variable) -> Variable:
    variable.stop_gradient = True
    return variable


def fill_constant(
    shape: Sequence[int], dtype: Any, value: float, force_cpu: bool = False, out: Variable | None = None
) -> Variable:
    attrs = {"shape": shape, **constant_attributes(value, dtype)}
    return _constant(LayerHelper("fill_constant")._apply("fill_constant", {}, attrs, Out=out))


def fill_constant_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: Any,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Variable:
    """One size comes from `input`: for the first axis of sequences, it is their number."""
    op = "fill_constant_batch_size_like"
    attrs = {"shape": shape, "input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx}
    return _constant(LayerHelper(op)._apply(op, {"Input": input}, {**attrs, **constant_attributes(value, dtype)}))


def zeros(shape: Sequence[int], dtype: Any, force_cpu: bool = False) -> Variable:
    return fill_constant(shape, dtype, 0)


def ones(shape: Sequence[int], dtype: Any, force_cpu: bool = False) -> Variable:
    return fill_constant(shape, dtype, 1)


def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    return _constant(LayerHelper("zeros_like")._apply("fill_zeros_like", {"X": x}, Out=out))


def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    return _constant(LayerHelper("ones_like")._apply("fill_any_like", {"X": x}, {"value": 1.0}, Out=out))


def _random(op: str, shape: Sequence[int], dtype: Any, seed: int, **attrs: float) -> Variable:
    description = {"shape": shape, "dtype": int(convert_np_dtype_to_dtype_(dtype)), "seed": seed}
    return _constant(LayerHelper(op)._apply(op, {}, {**description, **attrs}))


def uniform_random(
    shape: Sequence[int], dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Variable:
    """New values in each run, unless a seed is given."""
    return _random("uniform_random", shape, dtype, seed, min=min, max=max)


def gaussian_random(
    shape: Sequence[int], mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Variable:
    """New values in each run, unless a seed is given."""
    return _random("gaussian_random", shape, dtype, seed, mean=mean, std=std)


def merge_selected_rows(x: Variable, name: str | None = None) -> Variable:
    return LayerHelper("merge_selected_rows", name=name)._apply("merge_selected_rows", {"X": x})


def get_tensor_from_selected_rows(x: Variable, name: str | None = None) -> Variable:
    return LayerHelper("get_tensor_from_selected_rows", name=name)._apply("get_tensor_from_selected_rows", {"X": x})
