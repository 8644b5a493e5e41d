"""Making, copying and converting tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.fluid._constants import constant_attributes, value_attributes
from oarlock.fluid._dtypes import convert_np_dtype_to_dtype_
from oarlock.fluid._integers import place_integers
from oarlock.fluid.framework import Parameter, Variable
from oarlock.fluid.initializer import Constant, Initializer
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers import _plain as plain
from oarlock.fluid.layers._shapes import Integers, expand, reshape
from oarlock.fluid.param_attr import ParamAttr

__all__ = [
    "arange",
    "assign",
    "cast",
    "create_global_var",
    "create_parameter",
    "create_tensor",
    "diag",
    "eye",
    "fill_constant",
    "fill_constant_batch_size_like",
    "gaussian_random",
    "get_tensor_from_selected_rows",
    "linspace",
    "merge_selected_rows",
    "ones",
    "ones_like",
    "range",
    "rank",
    "sampling_id",
    "scatter_nd",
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


def _shaped(
    helper: LayerHelper, op: str, shape: Integers, attrs: dict[str, Any], out: Variable | None = None
) -> Variable:
    out = helper.create_variable_for_type_inference() if out is None else out
    places = ("shape", "ShapeTensor", "ShapeTensorList")
    inputs, sizes = place_integers(shape, places, lambda size: fill_constant([1], "int32", size))
    return _constant(helper._apply(op, inputs, sizes | attrs, Out=out))


def fill_constant(
    shape: Integers, dtype: Any, value: float | Variable, force_cpu: bool = False, out: Variable | None = None
) -> Variable:
    if isinstance(value, Variable):
        return _constant(assign(zeros(shape, dtype) + value, out))
    return _shaped(LayerHelper("fill_constant"), "fill_constant", shape, constant_attributes(value, dtype), out)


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


def zeros(shape: Integers, dtype: Any, force_cpu: bool = False) -> Variable:
    return fill_constant(shape, dtype, 0)


def ones(shape: Integers, dtype: Any, force_cpu: bool = False) -> Variable:
    return fill_constant(shape, dtype, 1)


def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    return _constant(LayerHelper("zeros_like")._apply("fill_zeros_like", {"X": x}, Out=out))


def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    return _constant(LayerHelper("ones_like")._apply("fill_any_like", {"X": x}, {"value": 1.0}, Out=out))


def _random(op: str, shape: Integers, dtype: Any, seed: int, **attrs: float) -> Variable:
    return _shaped(LayerHelper(op), op, shape, {"dtype": int(convert_np_dtype_to_dtype_(dtype)), "seed": seed, **attrs})


def uniform_random(
    shape: Integers, dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Variable:
    """New values in each run, unless a seed is given."""
    return _random("uniform_random", shape, dtype, seed, min=min, max=max)


def gaussian_random(
    shape: Integers, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Variable:
    """New values in each run, unless a seed is given."""
    return _random("gaussian_random", shape, dtype, seed, mean=mean, std=std)


def merge_selected_rows(x: Variable, name: str | None = None) -> Variable:
    return LayerHelper("merge_selected_rows", name=name)._apply("merge_selected_rows", {"X": x})


def get_tensor_from_selected_rows(x: Variable, name: str | None = None) -> Variable:
    return LayerHelper("get_tensor_from_selected_rows", name=name)._apply("get_tensor_from_selected_rows", {"X": x})


def sampling_id(x: Variable, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: Any = "float32") -> Variable:
    """Draws a class from each row of probabilities. As in Fluid, it is int64 whatever `dtype` says."""
    return LayerHelper("sampling_id")._apply("sampling_id", {"X": x}, {"min": min, "max": max, "seed": seed})


def _number(value: float | Variable, dtype: Any) -> Variable:
    if not isinstance(value, Variable):
        return fill_constant([1], dtype, value)
    return value if value.dtype == convert_np_dtype_to_dtype_(dtype) else cast(value, dtype)


def range(start: float | Variable, end: float | Variable, step: float | Variable, dtype: Any) -> Variable:
    inputs = {"Start": _number(start, dtype), "End": _number(end, dtype), "Step": _number(step, dtype)}
    return _constant(LayerHelper("range")._apply("range", inputs))


def arange(
    start: float | Variable,
    end: float | Variable,
    step: float | Variable = 1,
    dtype: Any = None,
    name: str | None = None,
) -> Variable:
    return range(start, end, step, "float32" if dtype is None else dtype)


def linspace(start: float | Variable, stop: float | Variable, num: int | Variable, dtype: Any) -> Variable:
    inputs = {"Start": _number(start, dtype), "Stop": _number(stop, dtype), "Num": _number(num, "int32")}
    return LayerHelper("linspace")._apply("linspace", inputs)


def eye(
    num_rows: int, num_columns: int | None = None, batch_shape: Sequence[int] | None = None, dtype: Any = "float32"
) -> Variable:
    attrs = {"num_rows": num_rows, "num_columns": num_columns, "dtype": int(convert_np_dtype_to_dtype_(dtype))}
    matrix = _constant(LayerHelper("eye")._apply("eye", {}, attrs))
    if not batch_shape:
        return matrix
    return _constant(expand(reshape(matrix, [1] * len(batch_shape) + list(matrix.shape)), [*batch_shape, 1, 1]))


def diag(diagonal: Variable | np.ndarray) -> Variable:
    helper = LayerHelper("diag")
    return _constant(
        helper._apply("diag", {"Diagonal": assign(diagonal) if isinstance(diagonal, np.ndarray) else diagonal})
    )


def rank(input: Variable) -> Variable:
    return assign(np.array(len(input.shape), "int32"))


def scatter_nd(index: Variable, updates: Variable, shape: Integers, name: str | None = None) -> Variable:
    """Adds the updates into zeros of the given shape."""
    return plain.scatter_nd_add(zeros(shape, updates.dtype), index, updates, name)
