"""Reshaping, joining and cutting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper

__all__ = ["concat", "flatten", "reshape", "slice", "split", "squeeze", "stack", "transpose", "unsqueeze"]


def _rearrange(helper: LayerHelper, op: str, x: Variable, **attrs: Any) -> Variable:
    return helper._apply(op, {"X": x}, attrs, Out=None, XShape=None)


def reshape(
    x: Variable,
    shape: Sequence[int],
    actual_shape: None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """A size of 0 keeps the input's, and one size of -1 takes what is left. Use the result: `x` never changes."""
    if actual_shape is not None:
        raise TypeError("reshape takes its shape as plain numbers, not as the variable actual_shape")
    helper = LayerHelper("reshape2", name=name, act=act)
    return helper.append_activation(_rearrange(helper, "reshape2", x, shape=shape))


def squeeze(input: Variable, axes: Sequence[int], name: str | None = None) -> Variable:
    return _rearrange(LayerHelper("squeeze", name=name), "squeeze2", input, axes=axes)


def unsqueeze(input: Variable, axes: int | Sequence[int], name: str | None = None) -> Variable:
    listed = [axes] if isinstance(axes, int) else axes
    return _rearrange(LayerHelper("unsqueeze2", name=name), "unsqueeze2", input, axes=listed)


def flatten(x: Variable, axis: int = 1, name: str | None = None) -> Variable:
    """A matrix whose rows are the axes before `axis`."""
    return _rearrange(LayerHelper("flatten", name=name), "flatten2", x, axis=axis)


def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    return _rearrange(LayerHelper("transpose", name=name), "transpose2", x, axis=perm)


def _listed(pieces: Variable | Sequence[Variable]) -> list[Variable]:
    return [pieces] if isinstance(pieces, Variable) else list(pieces)


def concat(input: Variable | Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    return LayerHelper("concat", name=name)._apply("concat", {"X": _listed(input)}, {"axis": axis})


def stack(x: Variable | Sequence[Variable], axis: int = 0) -> Variable:
    return LayerHelper("stack")._apply("stack", {"X": _listed(x)}, {"axis": axis}, Y=None)


def split(
    input: Variable, num_or_sections: int | Sequence[int], dim: int = -1, name: str | None = None
) -> list[Variable]:
    """Into a number of equal pieces, or into pieces of the given sizes, of which one may be -1."""
    helper = LayerHelper("split", name=name)
    attrs: dict[str, Any] = {"axis": dim + len(input.shape) if -len(input.shape) <= dim < 0 else dim}
    if isinstance(num_or_sections, Sequence):
        count, attrs["sections"] = len(num_or_sections), num_or_sections
    else:
        count = attrs["num"] = num_or_sections
    pieces = [helper.create_variable_for_type_inference() for _ in range(count)]
    helper.append_op(type="split", inputs={"X": input}, outputs={"Out": pieces}, attrs=attrs)
    return pieces


def slice(input: Variable, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]) -> Variable:
    return LayerHelper("slice")._apply("slice", {"Input": input}, {"axes": axes, "starts": starts, "ends": ends})
