"""Arithmetic, products, reductions, comparisons and logic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper

__all__ = [
    "clip",
    "clip_by_norm",
    "elementwise_add",
    "elementwise_div",
    "elementwise_max",
    "elementwise_min",
    "elementwise_mod",
    "elementwise_mul",
    "elementwise_pow",
    "elementwise_sub",
    "equal",
    "greater_equal",
    "greater_than",
    "increment",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "mean",
    "mul",
    "not_equal",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_sum",
    "scale",
    "sum",
    "sums",
]


class _Pairwise(Protocol):
    def __call__(
        self, x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable: ...


def _pairwise(op: str) -> _Pairwise:
    def layer(x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None) -> Variable:
        """The operand of lower rank lies against the other from `axis` on, or against its end; sizes of 1 stretch."""
        if axis > 0 and len(x.shape) == len(y.shape) and x.shape != y.shape:
            raise ValueError(f"{op} cannot lay {y.shape} against {x.shape} from axis {axis}: their ranks are equal")
        helper = LayerHelper(op, name=name, act=act)
        return helper.append_activation(helper._apply(op, {"X": x, "Y": y}, {"axis": axis}))

    layer.__name__ = layer.__qualname__ = op
    return layer


elementwise_add = _pairwise("elementwise_add")
elementwise_div = _pairwise("elementwise_div")
elementwise_max = _pairwise("elementwise_max")
elementwise_min = _pairwise("elementwise_min")
elementwise_mod = _pairwise("elementwise_mod")
elementwise_mul = _pairwise("elementwise_mul")
elementwise_pow = _pairwise("elementwise_pow")
elementwise_sub = _pairwise("elementwise_sub")


class _Reduction(Protocol):
    def __call__(
        self, input: Variable, dim: int | Sequence[int] | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable: ...


def _reduction(op: str) -> _Reduction:
    def layer(
        input: Variable, dim: int | Sequence[int] | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable:
        """Over the axes `dim`, or over all of them."""
        axes = [] if dim is None else list(dim) if isinstance(dim, Sequence) else [dim]
        attrs = {"dim": axes or [0], "keep_dim": keep_dim, "reduce_all": not axes}
        return LayerHelper(op, name=name)._apply(op, {"X": input}, attrs)

    layer.__name__ = layer.__qualname__ = op
    return layer


reduce_max = _reduction("reduce_max")
reduce_mean = _reduction("reduce_mean")
reduce_min = _reduction("reduce_min")
reduce_sum = _reduction("reduce_sum")


def mean(x: Variable, name: str | None = None) -> Variable:
    return LayerHelper("mean", name=name)._apply("mean", {"X": x})


def sums(input: Variable | Sequence[Variable], out: Variable | None = None) -> Variable:
    return LayerHelper("sum")._apply("sum", {"X": [input] if isinstance(input, Variable) else list(input)}, Out=out)


def sum(x: Variable | Sequence[Variable]) -> Variable:
    return sums(x)


def scale(
    x: Variable,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    helper = LayerHelper("scale", name=name, act=act)
    attrs = {"scale": scale, "bias": bias, "bias_after_scale": bias_after_scale}
    return helper.append_activation(helper._apply("scale", {"X": x}, attrs))


def increment(x: Variable, value: float = 1.0, in_place: bool = True) -> Variable:
    return LayerHelper("increment")._apply("increment", {"X": x}, {"step": value}, Out=x if in_place else None)


def clip(x: Variable, min: float, max: float, name: str | None = None) -> Variable:
    return LayerHelper("clip", name=name)._apply("clip", {"X": x}, {"min": min, "max": max})


def clip_by_norm(x: Variable, max_norm: float, name: str | None = None) -> Variable:
    return LayerHelper("clip_by_norm", name=name)._apply("clip_by_norm", {"X": x}, {"max_norm": max_norm})


def mul(
    x: Variable, y: Variable, x_num_col_dims: int = 1, y_num_col_dims: int = 1, name: str | None = None
) -> Variable:
    """The product of two matrices, whose rows are the operands' first `*_num_col_dims` axes."""
    attrs = {"x_num_col_dims": x_num_col_dims, "y_num_col_dims": y_num_col_dims}
    return LayerHelper("mul", name=name)._apply("mul", {"X": x, "Y": y}, attrs)


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Variable:
    """Products over the last two axes. The axes before them must agree, unless one operand has none."""
    attrs = {"transpose_X": transpose_x, "transpose_Y": transpose_y, "alpha": alpha}
    return LayerHelper("matmul", name=name)._apply("matmul", {"X": x, "Y": y}, attrs)


def _predicate(op: str, x: Variable, y: Variable, out: Variable | None, name: str | None = None) -> Variable:
    return LayerHelper(op, name=name)._apply(op, {"X": x, "Y": y}, Out=out)


def less_than(x: Variable, y: Variable, force_cpu: bool | None = None, cond: Variable | None = None) -> Variable:
    return _predicate("less_than", x, y, cond)


def less_equal(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    return _predicate("less_equal", x, y, cond)


def greater_than(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    return _predicate("greater_than", x, y, cond)


def greater_equal(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    return _predicate("greater_equal", x, y, cond)


def equal(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    return _predicate("equal", x, y, cond)


def not_equal(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    return _predicate("not_equal", x, y, cond)


def logical_and(x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    return _predicate("logical_and", x, y, out, name)


def logical_or(x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    return _predicate("logical_or", x, y, out, name)


def logical_xor(x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    return _predicate("logical_xor", x, y, out, name)


def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    return LayerHelper("logical_not", name=name)._apply("logical_not", {"X": x}, Out=out)
