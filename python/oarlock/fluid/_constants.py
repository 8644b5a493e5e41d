"""Numbers as the attributes of the ops that fill a tensor with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.fluid._dtypes import VarType, convert_dtype, convert_np_dtype_to_dtype_

FLOATS = (VarType.FP32, VarType.FP64)

_VALUE_LISTS = {VarType.FP32: "fp32_values", VarType.INT32: "int32_values", VarType.INT64: "int64_values"}


def constant_attributes(value: Any, dtype: Any) -> dict[str, Any]:
    """For fill_constant. The text keeps the digits that a 32-bit float would lose."""
    dtype = convert_np_dtype_to_dtype_(dtype)
    number = float(value) if dtype in FLOATS else int(value)
    return {"dtype": int(dtype), "value": float(number), "str_value": repr(number)}


def value_attributes(values: np.ndarray, dtype: VarType) -> dict[str, Any]:
    """For assign_value."""
    if dtype not in _VALUE_LISTS:
        raise TypeError(f"a program can hold values of float32, int32 or int64, but not of {convert_dtype(dtype)}")
    return {"dtype": int(dtype), _VALUE_LISTS[dtype]: values.astype(convert_dtype(dtype)).ravel().tolist()}
