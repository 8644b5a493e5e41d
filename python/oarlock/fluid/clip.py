"""Limits on gradients, applied before weight decay and the optimizer's rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from oarlock.fluid import layers
from oarlock.fluid.core import VarDesc
from oarlock.fluid.framework import Parameter, Program, Variable, default_main_program, program_guard

__all__ = [
    "GradientClipBase",
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "append_gradient_clip_ops",
    "set_gradient_clip",
]

_Pairs = list[tuple[Parameter, Variable]]
_Filter = Callable[[Parameter], bool] | None


@contextmanager
def _optimizing(param: Parameter, grad: Variable) -> Iterator[None]:
    with program_guard(grad.block.program), grad.block.program._optimized_guard([param, grad]):
        yield


class GradientClipBase:
    """`need_clip` chooses the parameters; by default it is all of them."""

    def __init__(self, need_clip: _Filter = None) -> None:
        if need_clip is not None and not callable(need_clip):
            raise TypeError("need_clip must be a function of a parameter")
        self._need_clip = need_clip

    def __call__(self, params_grads: Iterable[tuple[Parameter, Variable]]) -> _Pairs:
        pairs = list(params_grads)
        chosen = [(p, g) for p, g in pairs if g is not None and (self._need_clip is None or self._need_clip(p))]
        clipped = dict(zip((param.name for param, _ in chosen), self._clip_all(chosen) if chosen else []))
        return [(param, clipped.get(param.name, grad)) for param, grad in pairs]

    def _clip_all(self, pairs: _Pairs) -> list[Variable]:
        raise NotImplementedError

    def _group(self) -> object:
        """Clips with equal groups act on their parameters together."""
        return self


def _each(pairs: _Pairs, function: Callable[[Variable], Variable]) -> list[Variable]:
    results = []
    for param, grad in pairs:
        with _optimizing(param, grad):
            results.append(function(grad))
    return results


class GradientClipByValue(GradientClipBase):
    def __init__(self, max: float, min: float | None = None, need_clip: _Filter = None) -> None:
        super().__init__(need_clip)
        self.max = float(max)
        self.min = -self.max if min is None else float(min)

    def _clip_all(self, pairs: _Pairs) -> list[Variable]:
        return _each(pairs, lambda grad: layers.clip(grad, self.min, self.max))


class GradientClipByNorm(GradientClipBase):
    """Scales each gradient down to an L2 norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: _Filter = None) -> None:
        super().__init__(need_clip)
        self.clip_norm = float(clip_norm)

    def _clip_all(self, pairs: _Pairs) -> list[Variable]:
        return _each(pairs, lambda grad: layers.clip_by_norm(grad, self.clip_norm))


def _squared_norm(grad: Variable) -> Variable:
    if grad.type == VarDesc.VarType.SELECTED_ROWS:
        grad = layers.get_tensor_from_selected_rows(layers.merge_selected_rows(grad))
    return layers.reduce_sum(layers.square(grad))


class GradientClipByGlobalNorm(GradientClipBase):
    """Scales all gradients by one factor, so that together they have an L2 norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float, group_name: str = "default_group", need_clip: _Filter = None) -> None:
        super().__init__(need_clip)
        if clip_norm <= 0:
            raise ValueError(f"clip_norm must be positive, but is {clip_norm}")
        self.clip_norm = float(clip_norm)
        self.group_name = group_name

    def _group(self) -> object:
        return self.group_name, self.clip_norm, self._need_clip

    def _clip_all(self, pairs: _Pairs) -> list[Variable]:
        squares = _each(pairs, _squared_norm)
        with _optimizing(*pairs[-1]):
            norm = layers.sqrt(layers.sums(squares))
            limit = layers.fill_constant([1], norm.dtype, self.clip_norm)
            factor = layers.elementwise_div(limit, layers.elementwise_max(limit, norm))
        return _each(pairs, lambda grad: layers.elementwise_mul(grad, factor))


def set_gradient_clip(
    clip: GradientClipBase, param_list: Iterable[Parameter | str] | None = None, program: Program | None = None
) -> None:
    """Marks parameters that exist by now. An optimizer without a `grad_clip` of its own then clips them."""
    if not isinstance(clip, GradientClipBase):
        raise TypeError(f"expected a gradient clip, such as GradientClipByGlobalNorm, but got {clip!r}")
    block = (program or default_main_program()).global_block()
    for given in block.all_parameters() if param_list is None else param_list:
        param = block.var(given) if isinstance(given, str) else given
        if not isinstance(param, Parameter):
            raise TypeError(f"'{param.name}' is not a parameter")
        param.gradient_clip_attr = clip


def append_gradient_clip_ops(param_grads: Iterable[tuple[Parameter, Variable]]) -> _Pairs:
    """Applies the marks of `set_gradient_clip`."""
    pairs = list(param_grads)
    groups: dict[object, _Pairs] = {}
    for param, grad in pairs:
        if param.gradient_clip_attr is not None:
            groups.setdefault(param.gradient_clip_attr._group(), []).append((param, grad))
    clipped = {p.name: g for group in groups.values() for p, g in group[0][0].gradient_clip_attr(group)}
    return [(param, clipped.get(param.name, grad)) for param, grad in pairs]
