"""Checks of the arguments that scripts give."""

import numbers
from typing import Any


def whole_number(what: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        limit = "up" if most == 2**63 - 1 else f"to {most}"
        raise ValueError(f"{what} must be a whole number from {least} {limit}, not {value!r}")
    return int(value)
