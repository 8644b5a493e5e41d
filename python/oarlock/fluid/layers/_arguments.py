"""What layers make of the variables that they are given."""

from __future__ import annotations

from typing import Any

from oarlock.fluid._dtypes import VarType
from oarlock.fluid.framework import Variable


def require_variable(value: Any, what: str) -> Variable:
    if not isinstance(value, Variable):
        raise TypeError(f"{what} must be a Variable, not {type(value).__name__}")
    return value


def require_condition(value: Any, what: str) -> Variable:
    if require_variable(value, what).dtype != VarType.BOOL or any(size not in (1, -1) for size in value.shape):
        raise TypeError(f"{what} must hold one bool, but is {value}")
    return value


def given(**inputs: Variable | None) -> dict[str, Variable]:
    """The optional inputs of an op that are there."""
    return {slot: variable for slot, variable in inputs.items() if variable is not None}
