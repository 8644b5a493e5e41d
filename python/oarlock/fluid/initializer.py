"""First values of parameters. An initializer appends the op that fills a variable of the startup program."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.fluid._constants import constant_attributes, value_attributes

if TYPE_CHECKING:
    from oarlock.fluid.framework import Block, Operator, Variable

__all__ = [
    "MSRA",
    "Constant",
    "ConstantInitializer",
    "Initializer",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
]


class Initializer:
    def __call__(self, var: Variable, block: Block) -> Operator:
        raise NotImplementedError


def _fill(op: str, var: Variable, block: Block, **attrs: Any) -> Operator:
    attrs = {"shape": list(var.shape), "dtype": int(var.dtype), **attrs}
    return block.append_op(type=op, outputs={"Out": var}, attrs=attrs)


def _draw(op: str, var: Variable, block: Block, seed: int, **parameters: float) -> Operator:
    numbers = {name: float(value) for name, value in parameters.items()}
    return _fill(op, var, block, seed=seed or block.program.random_seed, **numbers)


class ConstantInitializer(Initializer):
    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        self._value = value

    def __call__(self, var: Variable, block: Block) -> Operator:
        return _fill("fill_constant", var, block, **constant_attributes(self._value, var.dtype))


class UniformInitializer(Initializer):
    def __init__(self, low: float = -1.0, high: float = 1.0, seed: int = 0) -> None:
        if low > high:
            raise ValueError(f"low {low} exceeds high {high}")
        self._low, self._high, self._seed = low, high, seed

    def __call__(self, var: Variable, block: Block) -> Operator:
        return _draw("uniform_random", var, block, self._seed, min=self._low, max=self._high)


class NormalInitializer(Initializer):
    _op = "gaussian_random"

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        self._mean, self._deviation, self._seed = loc, scale, seed

    def __call__(self, var: Variable, block: Block) -> Operator:
        return _draw(self._op, var, block, self._seed, mean=self._mean, std=self._deviation)


class TruncatedNormalInitializer(NormalInitializer):
    """Normal, within two standard deviations of the mean."""

    _op = "truncated_gaussian_random"


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    window = math.prod(shape[2:])  # A filter is [outputs, inputs, ...].
    return shape[1] * window, shape[0] * window


def _with_variance(variance: float, uniform: bool, seed: int) -> Initializer:
    if uniform:
        return UniformInitializer(-math.sqrt(3 * variance), math.sqrt(3 * variance), seed)
    return NormalInitializer(0.0, math.sqrt(variance), seed)


class XavierInitializer(Initializer):
    """Variance 2 / (fan_in + fan_out)."""

    def __init__(
        self, uniform: bool = True, fan_in: int | None = None, fan_out: int | None = None, seed: int = 0
    ) -> None:
        self._uniform, self._fan_in, self._fan_out, self._seed = uniform, fan_in, fan_out, seed

    def __call__(self, var: Variable, block: Block) -> Operator:
        fan_in, fan_out = _fans(var.shape)
        fans = (fan_in if self._fan_in is None else self._fan_in) + (
            fan_out if self._fan_out is None else self._fan_out
        )
        return _with_variance(2 / fans, self._uniform, self._seed)(var, block)


class MSRAInitializer(Initializer):
    """Variance 2 / fan_in."""

    def __init__(self, uniform: bool = True, fan_in: int | None = None, seed: int = 0) -> None:
        self._uniform, self._fan_in, self._seed = uniform, fan_in, seed

    def __call__(self, var: Variable, block: Block) -> Operator:
        fan_in = _fans(var.shape)[0] if self._fan_in is None else self._fan_in
        return _with_variance(2 / fan_in, self._uniform, self._seed)(var, block)


class NumpyArrayInitializer(Initializer):
    """The given values, which become part of the program."""

    def __init__(self, value: np.ndarray) -> None:
        self._value = np.asarray(value)

    def __call__(self, var: Variable, block: Block) -> Operator:
        if self._value.squeeze().shape != tuple(size for size in var.shape if size != 1):
            raise ValueError(f"'{var.name}' has the shape {var.shape}, but its values have {self._value.shape}")
        return _fill("assign_value", var, block, **value_attributes(self._value, var.dtype))


Constant = ConstantInitializer
Uniform = UniformInitializer
Normal = NormalInitializer
TruncatedNormal = TruncatedNormalInitializer
Xavier = XavierInitializer
MSRA = MSRAInitializer
