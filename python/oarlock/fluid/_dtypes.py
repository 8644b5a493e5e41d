"""Element types, which scripts give as strings, NumPy types or Fluid's codes."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.fluid.core import VarDesc

VarType = VarDesc.VarType

_NAMES = {
    VarType.BOOL: "bool",
    VarType.INT8: "int8",
    VarType.UINT8: "uint8",
    VarType.INT16: "int16",
    VarType.INT32: "int32",
    VarType.INT64: "int64",
    VarType.FP16: "float16",
    VarType.FP32: "float32",
    VarType.FP64: "float64",
}
_CODES = {name: code for code, name in _NAMES.items()}


def convert_dtype(dtype: Any) -> str:
    """NumPy's name for an element type."""
    try:
        name = _NAMES[VarType(dtype)] if isinstance(dtype, int) else np.dtype(dtype).name
    except (KeyError, TypeError, ValueError):
        name = ""
    if dtype is None or name not in _CODES:
        raise ValueError(f"{dtype!r} is not an element type; use one of {', '.join(_CODES)}")
    return name


def convert_np_dtype_to_dtype_(np_dtype: Any) -> VarDesc.VarType:
    """Fluid's code for an element type."""
    return _CODES[convert_dtype(np_dtype)]
