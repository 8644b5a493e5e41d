"""Tensor arrays: lists of tensors that a loop can add to."""

from __future__ import annotations

from typing import Any

from oarlock.fluid._dtypes import VarType
from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper

__all__ = ["array_length", "array_read", "array_write", "create_array", "tensor_array_to_tensor"]


def _new_array(helper: LayerHelper, dtype: Any) -> Variable:
    return helper.create_variable(name=f"{helper.name}.out", type=VarType.LOD_TENSOR_ARRAY, dtype=dtype)


def create_array(dtype: Any) -> Variable:
    """It is empty at the start of each step."""
    return _new_array(LayerHelper("array"), dtype)


def array_write(x: Variable, i: Variable, array: Variable | None = None) -> Variable:
    helper = LayerHelper("array_write")
    if array is None:
        array = _new_array(helper, getattr(x, "dtype", None))
    elif not isinstance(array, Variable) or array.type != VarType.LOD_TENSOR_ARRAY:
        raise TypeError(f"array must come from create_array or array_write, but is {array!r}")
    return helper._apply("write_to_array", {"X": x, "I": i}, Out=array)


def array_read(array: Variable, i: Variable) -> Variable:
    return LayerHelper("array_read")._apply("read_from_array", {"X": array, "I": i})


def array_length(array: Variable) -> Variable:
    length = LayerHelper("array_length")._apply("lod_array_length", {"X": array})
    length.stop_gradient = True
    return length


def tensor_array_to_tensor(
    input: Variable, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Variable, Variable]:
    """The items joined or stacked, and the size of each along the axis."""
    helper = LayerHelper("tensor_array_to_tensor", name=name)
    attrs = {"axis": axis, "use_stack": use_stack}
    whole, sizes = helper._apply_all("tensor_array_to_tensor", {"X": input}, attrs, Out=None, OutIndex=None)
    return whole, sizes
