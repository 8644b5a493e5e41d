"""A running mean of what a script fetches."""

from __future__ import annotations

from typing import Any

import numpy as np

__all__ = ["WeightedAverage"]


class WeightedAverage:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.numerator: Any = 0.0
        self.denominator: Any = 0.0

    def add(self, value: float | np.ndarray, weight: float | np.ndarray) -> None:
        if (
            np.asarray(value).dtype.kind not in "biuf"
            or np.asarray(weight).dtype.kind not in "biuf"
            or np.size(weight) != 1
        ):
            raise ValueError(
                f"the value must be a number or an array and the weight a number, not {value!r} and {weight!r}"
            )
        self.numerator = self.numerator + value * weight
        self.denominator = self.denominator + weight

    def eval(self) -> Any:
        if not self.denominator:
            raise ValueError("there is no average yet: call add first")
        return self.numerator / self.denominator
