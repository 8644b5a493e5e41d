"""Functions of single elements, and softmax."""

from __future__ import annotations

from typing import Protocol

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper

__all__ = [
    "abs",
    "ceil",
    "cos",
    "exp",
    "floor",
    "leaky_relu",
    "log",
    "pow",
    "relu",
    "relu6",
    "sigmoid",
    "sign",
    "sin",
    "softmax",
    "softsign",
    "sqrt",
    "square",
    "tanh",
]


class _Unary(Protocol):
    def __call__(self, x: Variable, name: str | None = None) -> Variable: ...


def _unary(op: str) -> _Unary:
    def layer(x: Variable, name: str | None = None) -> Variable:
        return LayerHelper(op, name=name)._apply(op, {"X": x})

    layer.__name__ = layer.__qualname__ = op
    return layer


abs = _unary("abs")
ceil = _unary("ceil")
cos = _unary("cos")
exp = _unary("exp")
floor = _unary("floor")
log = _unary("log")
relu = _unary("relu")
sigmoid = _unary("sigmoid")
sign = _unary("sign")
sin = _unary("sin")
softsign = _unary("softsign")
sqrt = _unary("sqrt")
square = _unary("square")
tanh = _unary("tanh")


def relu6(x: Variable, threshold: float = 6.0, name: str | None = None) -> Variable:
    return LayerHelper("relu6", name=name)._apply("relu6", {"X": x}, {"threshold": threshold})


def leaky_relu(x: Variable, alpha: float = 0.02, name: str | None = None) -> Variable:
    return LayerHelper("leaky_relu", name=name)._apply("leaky_relu", {"X": x}, {"alpha": alpha})


def pow(x: Variable, factor: float = 1.0, name: str | None = None) -> Variable:
    return LayerHelper("pow", name=name)._apply("pow", {"X": x}, {"factor": factor})


def softmax(input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1) -> Variable:
    return LayerHelper("softmax", name=name)._apply("softmax", {"X": input}, {"axis": axis})
