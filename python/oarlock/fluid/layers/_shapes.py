"""Reshaping, joining, cutting and repeating. A size or bound may be an integer variable where the types say so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid._integers import place_bounds, place_integers
from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper

__all__ = [
    "concat",
    "crop",
    "crop_tensor",
    "expand",
    "flatten",
    "reshape",
    "slice",
    "split",
    "squeeze",
    "stack",
    "strided_slice",
    "transpose",
    "tril",
    "triu",
    "unsqueeze",
    "unstack",
]


Integers = Sequence[int | Variable] | Variable


def _rearrange(helper: LayerHelper, op: str, x: Variable, **attrs: Any) -> Variable:
    return helper._apply(op, {"X": x}, attrs, Out=None, XShape=None)


def reshape(
    x: Variable,
    shape: Integers,
    actual_shape: Variable | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """A size of 0 keeps the input's, and one size of -1 takes what is left. Use the result: `x` never changes."""
    helper = LayerHelper("reshape2", name=name, act=act)
    inputs, attrs = place_integers(shape, ("shape", "Shape", "ShapeTensor"), helper._int32)
    if actual_shape is not None and not inputs:
        inputs = {"Shape": actual_shape}
    return helper.append_activation(helper._apply("reshape2", {"X": x, **inputs}, attrs, Out=None, XShape=None))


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
    attrs: dict[str, Any] = {"axis": dim}
    if isinstance(num_or_sections, Sequence):
        count, attrs["sections"] = len(num_or_sections), num_or_sections
    else:
        count = attrs["num"] = num_or_sections
    if any(isinstance(each, Variable) for each in [dim, count, *attrs.get("sections", [])]):
        raise TypeError("split needs plain numbers, not a Variable")
    if -len(input.shape) <= dim < 0:
        attrs["axis"] += len(input.shape)
    pieces = [helper.create_variable_for_type_inference() for _ in range(count)]
    helper.append_op(type="split", inputs={"X": input}, outputs={"Out": pieces}, attrs=attrs)
    return pieces


def unstack(x: Variable, axis: int = 0, num: int | None = None) -> list[Variable]:
    helper = LayerHelper("unstack")
    count = x.shape[axis] if num is None else num
    if count < 0:
        raise ValueError(f"unstack needs `num`, since axis {axis} of '{x.name}' has no known size")
    pieces = [helper.create_variable_for_type_inference() for _ in range(count)]
    helper.append_op(type="unstack", inputs={"X": x}, outputs={"Y": pieces}, attrs={"axis": axis, "num": count})
    return pieces


def slice(input: Variable, axes: Sequence[int], starts: Integers, ends: Integers) -> Variable:
    helper = LayerHelper("slice")
    inputs, attrs = place_bounds(starts, ends, helper._int32)
    attrs["infer_flags"] = attrs["infer_flags"] or [-1] * len(axes)
    return helper._apply("slice", {"Input": input, **inputs}, {"axes": axes, **attrs})


def strided_slice(
    input: Variable, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], strides: Sequence[int]
) -> Variable:
    """As Python's slices, except that with a negative stride an end of -1 means the front."""
    attrs = {"axes": axes, "starts": starts, "ends": ends, "strides": strides, "infer_flags": [1] * len(axes)}
    return LayerHelper("strided_slice")._apply("strided_slice", {"Input": input}, attrs)


def crop(
    x: Variable,
    shape: Sequence[int] | Variable | None = None,
    offsets: Sequence[int] | None = None,
    name: str | None = None,
) -> Variable:
    """A box from `offsets` on. A variable as `shape` lends its own shape."""
    inputs, sizes = ({"X": x, "Y": shape}, None) if isinstance(shape, Variable) else ({"X": x}, shape)
    attrs = {"shape": sizes, "offsets": [0] * len(x.shape) if offsets is None else offsets}
    return LayerHelper("crop", name=name)._apply("crop", inputs, attrs)


def crop_tensor(
    x: Variable, shape: Sequence[int] | None = None, offsets: Sequence[int] | None = None, name: str | None = None
) -> Variable:
    """A box from `offsets` on. A size of -1 runs to the end."""
    attrs = {"shape": shape, "offsets": [0] * len(x.shape) if offsets is None else offsets}
    return LayerHelper("crop_tensor", name=name)._apply("crop_tensor", {"X": x}, attrs)


def expand(x: Variable, expand_times: Integers, name: str | None = None) -> Variable:
    """Repeats `x` along each axis, as NumPy's `tile` does."""
    helper = LayerHelper("expand", name=name)
    inputs, attrs = place_integers(expand_times, ("expand_times", "ExpandTimes", "expand_times_tensor"), helper._int32)
    return helper._apply("expand", {"X": x, **inputs}, attrs)


def tril(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    return _triangle("tril", input, diagonal, name)


def triu(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    return _triangle("triu", input, diagonal, name)


def _triangle(kind: str, x: Variable, diagonal: int, name: str | None) -> Variable:
    helper = LayerHelper(kind, name=name)
    attrs = {"diagonal": diagonal, "lower": kind == "tril"}
    return helper._apply("tril_triu", {"X": x}, attrs, Out=helper.create_variable(name=helper.name))
