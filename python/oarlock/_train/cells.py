"""What the text of a cell looks like. These only guide decisions: the C++ readers check every cell."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# Digits in groups, a currency or per cent sign, accountants' brackets, or a typographic minus.
_DRESSED_NUMBER = re.compile(r"[(+\-−]?\s*[$€£¥]?\s*[+\-−]?\d{1,3}(([,.'’\s]\d{3})*|\d*)([.,]\d+)?\s*[%$€£]?[)-]?")
_LABEL = re.compile(r"[+-]?[01]([.,]0*)?(e[+-]?0+)?|true|false|yes|no", re.IGNORECASE)


def number(cell: str, decimal: str = ".") -> float | None:
    if decimal != ".":
        cell = cell.replace(".", " ").replace(decimal, ".")
    return float(cell) if _NUMBER.fullmatch(cell) and math.isfinite(float(cell)) else None


def resembles_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")) or _DRESSED_NUMBER.fullmatch(cell))


def is_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(cell))


def mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    """A few bad lines must not sway a decision. The reader names them later."""
    return bool(cells) and sum(1 for cell in cells if test(cell)) >= 0.9 * len(cells)
