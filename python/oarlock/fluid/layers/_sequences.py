"""Layers over sequences: the rows of a tensor, cut into runs by its LoD."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid._dtypes import convert_np_dtype_to_dtype_
from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers._arguments import given

__all__ = [
    "im2sequence",
    "lod_append",
    "lod_reset",
    "row_conv",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_scatter",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
]


def _one_op(op: str, name: str | None, inputs: dict[str, Any], **attrs: Any) -> Variable:
    return LayerHelper(op, name=name)._apply(op, inputs, attrs)


def sequence_pool(input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0) -> Variable:
    """One row for each sequence: its sum, average, sqrt, max, first or last. An empty one gives `pad_value`."""
    attrs = {"pooltype": pool_type.upper(), "is_test": is_test, "pad_value": pad_value}
    return LayerHelper("sequence_pool")._apply("sequence_pool", {"X": input}, attrs, Out=None, MaxIndex=None)


def sequence_first_step(input: Variable) -> Variable:
    return sequence_pool(input, "first")


def sequence_last_step(input: Variable) -> Variable:
    return sequence_pool(input, "last")


def sequence_softmax(input: Variable, use_cudnn: bool = False, name: str | None = None) -> Variable:
    """The softmax of each sequence of a column."""
    return _one_op("sequence_softmax", name, {"X": input})


def sequence_concat(input: Sequence[Variable], name: str | None = None) -> Variable:
    """Sequence i of the result is sequence i of each input in turn."""
    if isinstance(input, Variable):
        raise TypeError("sequence_concat needs a list of Variables as its input")
    return _one_op("sequence_concat", name, {"X": list(input)})


def sequence_slice(input: Variable, offset: Variable, length: Variable, name: str | None = None) -> Variable:
    """Of sequence i, `length[i]` steps from step `offset[i]` on."""
    return _one_op("sequence_slice", name, {"X": input, "Offset": offset, "Length": length})


def sequence_expand(x: Variable, y: Variable, ref_level: int = -1, name: str | None = None) -> Variable:
    """Repeats sequence i of `x` as often as sequence i of `y` is long.

    If `x` has no LoD, its rows are repeated, and the result has none either.
    """
    return _one_op("sequence_expand", name, {"X": x, "Y": y}, ref_level=ref_level)


def sequence_expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Sequences like those of `y`. The i-th is filled with row i of `x`."""
    return _one_op("sequence_expand_as", name, {"X": x, "Y": y})


def sequence_pad(
    x: Variable, pad_value: Variable, maxlen: int | None = None, name: str | None = None
) -> tuple[Variable, Variable]:
    """[sequences, maxlen, ...] and the lengths. `pad_value` holds one number or one row, and gets no gradient."""
    inputs, attrs = {"X": x, "PadValue": pad_value}, {"padded_length": -1 if maxlen is None else maxlen}
    out, length = LayerHelper("sequence_pad", name=name)._apply_all(
        "sequence_pad", inputs, attrs, Out=None, Length=None
    )
    length.stop_gradient = True
    return out, length


def sequence_unpad(x: Variable, length: Variable, name: str | None = None) -> Variable:
    """The first `length[i]` steps of each line of a [sequences, steps, ...] tensor, as sequences."""
    return _one_op("sequence_unpad", name, {"X": x, "Length": length})


def sequence_reshape(input: Variable, new_dim: int) -> Variable:
    """Each sequence keeps its elements, in rows of `new_dim`."""
    return _one_op("sequence_reshape", None, {"X": input}, new_dim=new_dim)


def sequence_scatter(input: Variable, index: Variable, updates: Variable, name: str | None = None) -> Variable:
    """Adds sequence i of `updates` to row i of `input`, in the columns that `index` names."""
    return _one_op("sequence_scatter", name, {"X": input, "Ids": index, "Updates": updates})


def sequence_enumerate(input: Variable, win_size: int, pad_value: int = 0, name: str | None = None) -> Variable:
    """For each id, the `win_size` ids from it on."""
    out = _one_op("sequence_enumerate", name, {"X": input}, win_size=win_size, pad_value=pad_value)
    out.stop_gradient = True
    return out


def sequence_mask(
    x: Variable, maxlen: int | Variable | None = None, dtype: Any = "int64", name: str | None = None
) -> Variable:
    """For each length in `x`, a line of `maxlen` that starts with so many ones. By default the longest just fits."""
    inputs, attrs = {"X": x}, {"out_dtype": convert_np_dtype_to_dtype_(dtype), "maxlen": -1}
    if isinstance(maxlen, Variable):
        inputs["MaxLenTensor"] = maxlen
    elif maxlen is not None:
        attrs["maxlen"] = maxlen
    out = LayerHelper("sequence_mask", name=name)._apply("sequence_mask", inputs, attrs, Y=None)
    out.stop_gradient = True
    return out


def sequence_reverse(x: Variable, name: str | None = None) -> Variable:
    return LayerHelper("sequence_reverse", name=name)._apply("sequence_reverse", {"X": x}, Y=None)


def lod_reset(x: Variable, y: Variable | None = None, target_lod: Sequence[int] | None = None) -> Variable:
    """`x` with the LoD of `y`. If that has none, its values or `target_lod` are the offsets, such as [0, 2, 6]."""
    offsets = [] if target_lod is None else list(target_lod)
    return _one_op("lod_reset", None, {"X": x, **given(Y=y)}, target_lod=offsets)


def lod_append(x: Variable, level: Variable | Sequence[int]) -> Variable:
    """`x` with one more level of LoD, whose offsets index its rows."""
    helper = LayerHelper("lod_append")
    if isinstance(level, Variable):
        return helper._apply("lod_reset", {"X": x, "Y": level}, {"append": True})
    return helper._apply("lod_reset", {"X": x}, {"append": True, "target_lod": list(level)})


def sequence_conv(
    input: Variable,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A dense layer on a window of each sequence, which starts `padding_start` steps after the row: by default half a
    window before it. As in Fluid, zeros stand beyond the ends, whatever `padding` says."""
    helper = LayerHelper("sequence_conv", name=name, bias_attr=bias_attr, act=act)
    weight = helper.create_parameter(param_attr, [filter_size * input.shape[-1], num_filters], input.dtype)
    start = -(filter_size // 2) if padding_start is None else padding_start
    attrs = {"contextLength": filter_size, "contextStart": start, "contextStride": filter_stride}
    out = helper._apply("sequence_conv", {"X": input, "Filter": weight}, attrs)
    return helper.append_activation(helper.append_bias_op(out))


def row_conv(input: Variable, future_context_size: int, param_attr: Any = None, act: str | None = None) -> Variable:
    """Each column becomes a weighted sum of itself and its next steps. `input` may be [sequences, steps, width]."""
    helper = LayerHelper("row_conv", act=act)
    weight = helper.create_parameter(param_attr, [future_context_size + 1, input.shape[-1]], input.dtype)
    return helper.append_activation(helper._apply("row_conv", {"X": input, "Filter": weight}))


def im2sequence(
    input: Variable,
    filter_size: int | Sequence[int] = 1,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    input_image_size: Variable | None = None,
    out_stride: int | Sequence[int] = 1,
    name: str | None = None,
) -> Variable:
    """Each image becomes the sequence of its patches. `padding` may be [up, left, down, right]."""
    if input_image_size is not None:
        raise ValueError("im2sequence takes no input_image_size: give it images of one size")
    sizes, strides, paddings = (
        list(each) if isinstance(each, Sequence) else [each] * 2 for each in (filter_size, stride, padding)
    )
    paddings *= 2 if len(paddings) == 2 else 1
    return _one_op("im2sequence", name, {"X": input}, kernels=sizes, strides=strides, paddings=paddings)
