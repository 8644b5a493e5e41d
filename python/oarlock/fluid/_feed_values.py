"""Turns the lists and numbers that a script feeds into arrays."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np


def as_array(values: Any, dtype: str, read_text: bool = False) -> np.ndarray:
    """NumPy alone would turn None into NaN, "1" into 1 and 1.5 into the id 1, and refuse ids that use all 64 bits."""
    given = np.asarray(values)
    if read_text and given.dtype.kind in "US":
        return np.array(values, dtype)
    if dtype == "int64" and given.dtype.kind == "u":
        return given.astype(dtype)
    if dtype == "int64" and given.dtype.kind in "fO" and (ids := _as_ids(values)) is not None:
        return ids
    if given.dtype.kind not in "biuf":
        raise TypeError(f"it holds elements of the type {given.dtype}")
    with np.errstate(invalid="ignore"):
        array = given.astype(dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise ValueError(f"{dtype} cannot hold all of its values")
    return array


def _as_ids(values: Any) -> np.ndarray | None:
    """None unless all are integers. NumPy would make floats of a list with both small and huge ones."""
    exact = np.array(values, object)
    if not all(isinstance(each, numbers.Integral) for each in exact.flat):
        return None
    if not all(-(2**63) <= int(each) < 2**64 for each in exact.flat):
        raise ValueError("an id does not fit 64 bits")
    return np.array([int(each) % 2**64 for each in exact.flat], "uint64").view("int64").reshape(exact.shape)
