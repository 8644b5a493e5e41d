"""Layers over images: convolution, pooling, normalisation of channels, and resizing."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.initializer import Constant, Normal
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.param_attr import ParamAttr

__all__ = [
    "adaptive_pool2d",
    "affine_channel",
    "batch_norm",
    "conv2d",
    "conv2d_transpose",
    "image_resize",
    "pool2d",
    "resize_bilinear",
    "resize_nearest",
]

Pair = int | Sequence[int]
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]


def _pair(value: Any, name: str) -> list[int]:
    values = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(values) != 2 or not all(isinstance(each, numbers.Integral) for each in values):
        raise ValueError(f"{name} must be an integer or a pair of them, not {value!r}")
    return [int(each) for each in values]


def _padding_attrs(padding: Any, data_format: str) -> dict[str, Any]:
    """Takes "SAME", "VALID", a number, [rows, columns], [top, bottom, left, right], or a pair for each of four axes."""
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f"padding must be 'SAME', 'VALID' or numbers, not {padding!r}")
        return {"padding_algorithm": padding.upper(), "paddings": [0, 0]}
    if not isinstance(padding, list | tuple) or len(padding) != 4:
        return {"padding_algorithm": "EXPLICIT", "paddings": _pair(padding, "padding")}
    if isinstance(padding[0], list | tuple):
        by_axis = {axis: _pair(pair, "each part of padding") for axis, pair in zip(data_format, padding)}
        if any(by_axis["N"] + by_axis["C"]):
            raise ValueError(f"only rows and columns can be padded, but padding is {padding} for {data_format}")
        padding = by_axis["H"] + by_axis["W"]
    rows, columns = _pair(padding[:2], "padding"), _pair(padding[2:], "padding")
    even = rows[0] == rows[1] and columns[0] == columns[1]
    return {"padding_algorithm": "EXPLICIT", "paddings": [rows[0], columns[0]] if even else rows + columns}


def _image_sizes(layer: str, images: Variable, data_format: str) -> tuple[int, int, int]:
    """Channels, rows and columns."""
    if not isinstance(images, Variable):
        raise TypeError(f"{layer} needs a Variable as its input, not {type(images).__name__}")
    if data_format not in ("NCHW", "NHWC"):
        raise ValueError(f"data_format must be 'NCHW' or 'NHWC', not {data_format!r}")
    if len(images.shape) != 4:
        raise ValueError(f"{layer} needs a batch of images, {data_format}, but '{images.name}' is {images.shape}")
    sizes = dict(zip(data_format, images.shape))
    return sizes["C"], sizes["H"], sizes["W"]


def _apply_to_images(
    helper: LayerHelper, op: str, inputs: dict[str, Variable], attrs: dict[str, Any], output: str, data_format: str
) -> Variable:
    """The ops take NCHW, so NHWC images, which are the first input, are transposed there and back."""
    if data_format == "NCHW":
        return helper._apply(op, inputs, attrs, **{output: None})

    def transposed(x: Variable, axes: list[int]) -> Variable:
        return helper._apply("transpose2", {"X": x}, {"axis": axes}, Out=None, XShape=None)

    slot = next(iter(inputs))
    inputs = {**inputs, slot: transposed(inputs[slot], [0, 3, 1, 2])}
    return transposed(helper._apply(op, inputs, attrs, **{output: None}), [0, 2, 3, 1])


def _convolve(
    helper: LayerHelper, images: Variable, weight: Variable, attrs: dict[str, Any], data_format: str
) -> Variable:
    sums = _apply_to_images(
        helper, helper.layer_type, {"Input": images, "Filter": weight}, attrs, "Output", data_format
    )
    axis = data_format.index("C")
    return helper.append_activation(helper.append_bias_op(sums, dim_start=axis, dim_end=axis + 1))


def _count_groups(layer: str, groups: int | None, channels: int, filters: int) -> int:
    groups = 1 if groups is None else groups
    if channels < 0:
        raise ValueError(f"{layer} must know how many channels its input has")
    if groups < 1 or channels % groups or filters % groups:
        raise ValueError(f"{layer} cannot divide {channels} channels and {filters} filters into {groups} groups")
    return groups


def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: Pair,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """act(input correlated with filters + bias). As in Fluid, "SAME" padding ignores `dilation`."""
    channels, _, _ = _image_sizes("conv2d", input, data_format)
    depthwise = groups == channels and not use_cudnn  # This decides only names.
    groups = _count_groups("conv2d", groups, channels, num_filters)
    helper = LayerHelper("depthwise_conv2d" if depthwise else "conv2d", name=name, bias_attr=bias_attr, act=act)
    size = _pair(filter_size, "filter_size")
    initializer = Normal(0.0, math.sqrt(2 / max(1, channels * size[0] * size[1])))
    shape = [num_filters, channels // groups, *size]
    weight = helper.create_parameter(param_attr, shape, input.dtype, default_initializer=initializer)
    attrs = {"strides": _pair(stride, "stride"), "dilations": _pair(dilation, "dilation"), "groups": groups}
    return _convolve(helper, input, weight, attrs | _padding_attrs(padding, data_format), data_format)


def conv2d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Pair | None = None,
    filter_size: Pair | None = None,
    padding: Padding = 0,
    stride: Pair = 1,
    dilation: Pair = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """The gradient of conv2d for its input, as a layer. `filter_size` may follow from `output_size`."""
    channels, *sides = _image_sizes("conv2d_transpose", input, data_format)
    depthwise = groups == channels == num_filters and not use_cudnn
    groups = _count_groups("conv2d_transpose", groups, channels, num_filters)
    op = "depthwise_conv2d_transpose" if depthwise else "conv2d_transpose"
    helper = LayerHelper(op, name=name, bias_attr=bias_attr, act=act)
    attrs: dict[str, Any] = _padding_attrs(padding, data_format) | {
        "strides": _pair(stride, "stride"),
        "dilations": _pair(dilation, "dilation"),
        "groups": groups,
        "output_size": [] if output_size is None else _pair(output_size, "output_size"),
    }
    if filter_size is None:
        if output_size is None or min(sides) < 0 or min(attrs["dilations"]) < 1:
            raise ValueError("conv2d_transpose needs filter_size, or else output_size and images of a known size")
        pads = attrs["paddings"]
        totals = [2 * pad for pad in pads] if len(pads) == 2 else [sum(pads[:2]), sum(pads[2:])]
        axes = zip(attrs["output_size"], sides, attrs["strides"], totals, attrs["dilations"])
        filter_size = [(wanted - (side - 1) * step + total - 1) // gap + 1 for wanted, side, step, total, gap in axes]
    shape = [channels, num_filters // groups, *_pair(filter_size, "filter_size")]
    return _convolve(helper, input, helper.create_parameter(param_attr, shape, input.dtype), attrs, data_format)


def pool2d(
    input: Variable,
    pool_size: Pair = -1,
    pool_type: str = "max",
    pool_stride: Pair = 1,
    pool_padding: Padding = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """The "max" or "avg" of each window. An `exclusive` average does not count the padding."""
    _image_sizes("pool2d", input, data_format)
    if not global_pooling and pool_size == -1:
        raise ValueError("pool2d needs pool_size or global_pooling")
    attrs = _padding_attrs(pool_padding, data_format) | {
        "pooling_type": pool_type,
        "ksize": _pair(pool_size, "pool_size"),
        "strides": _pair(pool_stride, "pool_stride"),
        "global_pooling": global_pooling,
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
    }
    return _apply_to_images(LayerHelper("pool2d", name=name), "pool2d", {"X": input}, attrs, "Out", data_format)


def adaptive_pool2d(
    input: Variable, pool_size: Pair, pool_type: str = "max", require_index: bool = False, name: str | None = None
) -> Variable | tuple[Variable, Variable]:
    """Pools images of any size into `pool_size` rows and columns.

    With `require_index`, also gives each maximum's place in its image.
    """
    attrs = {"pooling_type": pool_type, "ksize": _pair(pool_size, "pool_size"), "adaptive": True}
    if pool_type != "max":
        if require_index:
            raise ValueError("require_index needs the pool_type 'max'")
        return LayerHelper("pool2d", name=name)._apply("pool2d", {"X": input}, attrs)
    helper = LayerHelper("max_pool2d_with_index", name=name)
    out, places = helper._apply_all("max_pool2d_with_index", {"X": input}, attrs, Out=None, Mask=None)
    return (out, places) if require_index else out


def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Normalises each channel by the batch's statistics, or at test time and with `use_global_stats` by moving ones.

    `in_place` is ignored: plans reuse memory by themselves.
    """
    if not isinstance(input, Variable):
        raise TypeError(f"batch_norm needs a Variable as its input, not {type(input).__name__}")
    if len(input.shape) < 2:
        raise ValueError(f"batch_norm needs an axis of channels, but '{input.name}' is {input.shape}")
    helper = LayerHelper("batch_norm", name=name, act=act)
    shape = [input.shape[-1 if data_layout == "NHWC" else 1]]

    def statistic(name: str | None, start: float) -> Variable:
        attr = ParamAttr(name, Constant(start), trainable=False, do_model_average=do_model_average_for_mean_and_var)
        variable = helper.create_parameter(attr, shape, input.dtype)
        variable.stop_gradient = True
        return variable

    inputs: dict[str, Variable] = {
        "X": input,
        "Scale": helper.create_parameter(param_attr, shape, input.dtype, default_initializer=Constant(1.0)),
        "Bias": helper.create_parameter(bias_attr, shape, input.dtype, is_bias=True),
        "Mean": statistic(moving_mean_name, 0.0),
        "Variance": statistic(moving_variance_name, 1.0),
    }
    attrs = {"epsilon": epsilon, "is_test": is_test, "data_layout": data_layout, "use_global_stats": use_global_stats}
    if isinstance(momentum, Variable):
        inputs["MomentumTensor"] = momentum
    else:
        attrs["momentum"] = momentum
    saved = {
        slot: helper.create_variable_for_type_inference(stop_gradient=True) for slot in ("SavedMean", "SavedVariance")
    }
    moved = {"MeanOut": inputs["Mean"], "VarianceOut": inputs["Variance"]}
    return helper.append_activation(helper._apply("batch_norm", inputs, attrs, Y=None, **moved, **saved))


def affine_channel(
    x: Variable,
    scale: Variable | None = None,
    bias: Variable | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Variable:
    """act(x * scale + bias), with one scale and one bias for each channel."""
    helper = LayerHelper("affine_channel", name=name, act=act)
    inputs = {"X": x, "Scale": scale, "Bias": bias}
    return helper.append_activation(helper._apply("affine_channel", inputs, {"data_layout": data_layout}))


def image_resize(
    input: Variable,
    out_shape: Sequence[int] | None = None,
    scale: float | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """Resamples images to `out_shape`, or else by `scale`, with "BILINEAR" or "NEAREST"."""
    _image_sizes("image_resize", input, data_format)
    if resample not in ("BILINEAR", "NEAREST"):
        raise ValueError(f"resample must be 'BILINEAR' or 'NEAREST', not {resample!r}")
    if actual_shape is not None or isinstance(out_shape, Variable):
        raise NotImplementedError("image_resize takes its size as plain numbers, not from a Variable")
    attrs = {"interp_method": resample.lower(), "align_corners": align_corners, "align_mode": align_mode}
    if out_shape is not None:
        attrs["out_h"], attrs["out_w"] = _pair(out_shape, "out_shape")
    elif scale is not None:
        attrs["scale"] = scale
    else:
        raise ValueError("image_resize needs out_shape or scale")
    op = f"{resample.lower()}_interp"
    return _apply_to_images(LayerHelper(op, name=name), op, {"X": input}, attrs, "Out", data_format)


def resize_bilinear(
    input: Variable,
    out_shape: Sequence[int] | None = None,
    scale: float | None = None,
    name: str | None = None,
    actual_shape: None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    return image_resize(input, out_shape, scale, name, "BILINEAR", actual_shape, align_corners, align_mode, data_format)


def resize_nearest(
    input: Variable,
    out_shape: Sequence[int] | None = None,
    scale: float | None = None,
    name: str | None = None,
    actual_shape: None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    return image_resize(input, out_shape, scale, name, "NEAREST", actual_shape, align_corners, 1, data_format)
