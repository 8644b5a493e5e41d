"""Shapes and bounds that a script gives partly as numbers and partly as variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def _is_variable(value: Any) -> bool:
    return hasattr(value, "block")  # Variable's own operators need this module.


def place_integers(
    given: Any, places: tuple[str, str, str], constant: Callable[[int], Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and attributes that carry `given`: numbers, one variable, or a list with variables in it.

    `places` names the op's attribute and its two inputs for these. `constant` makes a variable of a number.
    """
    attribute, whole, parts = places
    if _is_variable(given):
        return {whole: given}, {attribute: []}
    if not isinstance(given, Sequence) or not any(_is_variable(each) for each in given):
        return {}, {attribute: given}
    variables = [each if _is_variable(each) else constant(each) for each in given]
    return {parts: variables}, {attribute: [-1 if _is_variable(each) else each for each in given]}


def place_bounds(starts: Any, ends: Any, constant: Callable[[int], Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The same for the op `slice`."""
    first, first_attrs = place_integers(starts, ("starts", "StartsTensor", "StartsTensorList"), constant)
    last, last_attrs = place_integers(ends, ("ends", "EndsTensor", "EndsTensorList"), constant)
    whole = _is_variable(starts) or _is_variable(ends)
    pairs = [] if whole else zip(starts, ends)
    known = [-1 if any(_is_variable(bound) for bound in pair) else 1 for pair in pairs]
    return first | last, first_attrs | last_attrs | {"infer_flags": known}
