"""Arithmetic, products and reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers import _plain as plain

__all__ = [
    "bmm",
    "clamp",
    "clip",
    "clip_by_norm",
    "dot",
    "elementwise_add",
    "elementwise_div",
    "elementwise_floordiv",
    "elementwise_max",
    "elementwise_min",
    "elementwise_mod",
    "elementwise_mul",
    "elementwise_pow",
    "elementwise_sub",
    "increment",
    "log_softmax",
    "logsumexp",
    "matmul",
    "mul",
    "pow",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "scale",
    "softmax",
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
elementwise_floordiv = _pairwise("elementwise_floordiv")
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


reduce_all = _reduction("reduce_all")
reduce_any = _reduction("reduce_any")
reduce_max = _reduction("reduce_max")
reduce_mean = _reduction("reduce_mean")
reduce_min = _reduction("reduce_min")
reduce_prod = _reduction("reduce_prod")
reduce_sum = _reduction("reduce_sum")


def sums(input: Variable | Sequence[Variable], out: Variable | None = None) -> Variable:
    return LayerHelper("sum")._apply("sum", {"X": [input] if isinstance(input, Variable) else list(input)}, Out=out)


def sum(x: Variable | Sequence[Variable]) -> Variable:
    return sums(x)


def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    helper = LayerHelper("scale", name=name, act=act)
    if isinstance(scale, Variable):
        return helper.append_activation(x * scale + bias if bias_after_scale else (x + bias) * scale)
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


def pow(x: Variable, factor: float | Variable = 1.0, name: str | None = None) -> Variable:
    helper = LayerHelper("pow", name=name)
    if isinstance(factor, Variable):
        return helper._apply("elementwise_pow", {"X": x, "Y": factor.astype(x.dtype)})
    return helper._apply("pow", {"X": x}, {"factor": factor})


def clamp(
    input: Variable,
    min: float | None = None,
    max: float | None = None,
    output: Variable | None = None,
    name: str | None = None,
) -> Variable:
    attrs = {"min": float("-inf") if min is None else min, "max": float("inf") if max is None else max}
    return LayerHelper("clamp", name=name)._apply("clip", {"X": input}, attrs, Out=output)


def softmax(input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1) -> Variable:
    return LayerHelper("softmax", name=name)._apply("softmax", {"X": input}, {"axis": axis})


def log_softmax(input: Variable, axis: int | None = None, dtype: Any = None, name: str | None = None) -> Variable:
    """It stays finite where the softmax itself would round to 0."""
    helper = LayerHelper("log_softmax", name=name)
    x = input if dtype is None else input.astype(dtype)
    along = {"dim": [-1 if axis is None else axis], "keep_dim": True}
    peak, out = (helper.create_variable_for_type_inference() for _ in range(2))  # Fluid's result has the second name.
    helper._apply("reduce_max", {"X": x}, along, Out=peak).stop_gradient = True
    shifted = helper._apply("elementwise_sub", {"X": x, "Y": peak})
    total = helper._apply("reduce_sum", {"X": helper._apply("exp", {"X": shifted})}, along)
    return helper._apply("elementwise_sub", {"X": shifted, "Y": helper._apply("log", {"X": total})}, Out=out)


def logsumexp(
    x: Variable,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The largest element is taken out first, so that nothing overflows."""
    peak = reduce_max(x, dim, True)
    shift = reduce_max(x, dim, keepdim)
    peak.stop_gradient = shift.stop_gradient = True
    rest = plain.log(reduce_sum(plain.exp(elementwise_sub(x, peak)), dim, keepdim))
    return LayerHelper("logsumexp", name=name)._apply("elementwise_add", {"X": rest, "Y": shift}, Out=out)


def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Of two vectors, or of the matching rows of two matrices."""
    return reduce_sum(elementwise_mul(x, y), -1, True, name or LayerHelper("dot").name)


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return matmul(x, y, name=name or LayerHelper("bmm").name)
