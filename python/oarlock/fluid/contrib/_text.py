"""Layers for texts of unequal length. A map of how two texts match is one sequence of a column: see match_maps.cc."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid import layers
from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper


def match_matrix_tensor(
    x: Variable,
    y: Variable,
    channel_num: int,
    act: str | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """For each pair of sequences, `channel_num` maps of x W y', flattened into one sequence. Also returns x W."""
    helper = LayerHelper("match_matrix_tensor", name=name, act=act)
    inputs = {"X": x, "Y": y, "W": helper.create_parameter(param_attr, [x.shape[-1], channel_num, y.shape[-1]], dtype)}
    maps, products = helper._apply_all("match_matrix_tensor", inputs, {"dim_t": channel_num}, Out=None, Tmp=None)
    products.stop_gradient = True
    return helper.append_activation(maps), products


def var_conv_2d(
    input: Variable,
    row: Variable,
    col: Variable,
    input_channel: int,
    output_channel: int,
    filter_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    param_attr: Any = None,
    act: str | None = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> Variable:
    """A convolution of flattened maps, whose heights and widths are the lengths of the sequences of `row` and `col`."""
    helper = LayerHelper("var_conv_2d", name=name, act=act)
    (height, width), (down, across) = (
        each if isinstance(each, Sequence) else (each, each) for each in (filter_size, stride)
    )
    weight = helper.create_parameter(param_attr, [output_channel, input_channel * height * width], dtype)
    attrs = {
        "InputChannel": input_channel,
        "OutputChannel": output_channel,
        "KernelH": height,
        "KernelW": width,
        "StrideH": down,
        "StrideW": across,
    }
    inputs = {"X": input, "ROW": row, "COLUMN": col, "W": weight}
    return helper.append_activation(helper._apply("var_conv_2d", inputs, attrs, Out=None, Col=None))


def sequence_topk_avg_pooling(
    input: Variable, row: Variable, col: Variable, topks: Sequence[int], channel_num: int
) -> Variable:
    """For each step of `row`, each channel of its map and each k: the sum of the k best matches, divided by k."""
    op, attrs = "sequence_topk_avg_pooling", {"topks": list(topks), "channel_num": channel_num}
    return LayerHelper(op)._apply(op, {"X": input, "ROW": row, "COLUMN": col}, attrs, Out=None, pos=None)


def fused_embedding_seq_pool(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    padding_idx: int | None = None,
    combiner: str = "sum",
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """The sum of each sequence's embeddings. It is a plain lookup and a pool, so its table may be on servers."""
    if combiner != "sum":
        raise ValueError(f"the combiner must be 'sum', not {combiner!r}")
    table = LayerHelper("fused_embedding_seq_pool").create_parameter(param_attr, size, dtype)
    rows = layers.embedding(input, size, is_sparse, padding_idx=padding_idx, param_attr=table.name, dtype=dtype)
    return layers.flatten(layers.sequence_pool(rows, "sum"))
