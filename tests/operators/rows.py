"""What a row of an op table says. test_ops.py runs every check on every row."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Floats:
    """Random values. A bare tuple stands for Floats(that shape)."""

    shape: tuple
    low: float = -1.0
    high: float = 1.0


def positive(*shape):
    return Floats(shape, 0.2, 0.9)


def ints(values, dtype="int64"):
    return np.array(values, dtype)


@dataclass
class Sequences:
    """Rows with one level of LoD. The reference gets a Ragged, and `lengths`. It may return Sequences too."""

    values: object
    lengths: list


class Ragged(np.ndarray):
    """The array of a Sequences input."""

    lengths: list

    def pieces(self):
        ends = np.cumsum(self.lengths, dtype=int)
        return [np.asarray(self)[end - length : end] for end, length in zip(ends, self.lengths)]


@dataclass
class Sparse:
    """Random sparse rows of a matrix. The reference gets the dense matrix."""

    shape: tuple
    ids: list


def case(**arguments):
    """Inputs start with a capital, and attributes do not. A list of inputs is a list."""
    return arguments


@dataclass
class Op:
    type: str
    reference: Callable  # Takes a case's arguments, and gives one array for each of `outputs`.
    cases: list
    rejects: dict = field(default_factory=dict)  # A pattern of the message -> a case.
    outputs: tuple = ("Out",)  # An input's name stands for its update in place; `Out*3` for a list of three.
    gradients: tuple | None = None  # The inputs that get one. By default, all of floating point.
    working_outputs: tuple = ()  # Of floating point, but kept for the op's own gradient. A loss on one is refused.
    dtypes: tuple = ("float32", "float64")  # That its floating-point inputs may have.
    counts: dict = field(default_factory=dict)  # An input -> the part whose "gradient" is counts, not a derivative.
