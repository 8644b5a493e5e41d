"""Feeds, and the embeddings of ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid.core import VarDesc
from oarlock.fluid.framework import Variable, default_main_program
from oarlock.fluid.layer_helper import LayerHelper

__all__ = ["data", "embedding"]


def declare_feed(name: str, shape: Sequence[int | None], dtype: Any, lod_level: int, **flags: bool) -> Variable:
    sizes = [-1 if size is None or size < 0 else int(size) for size in shape]
    block = default_main_program().global_block()
    return block.create_var(name=name, shape=sizes, dtype=dtype, lod_level=lod_level, is_data=True, **flags)


def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
    type: VarDesc.VarType = VarDesc.VarType.LOD_TENSOR,
    stop_gradient: bool = True,
) -> Variable:
    """An input. A batch axis is put in front unless a size is already open. Feeds may have other sizes."""
    if type != VarDesc.VarType.LOD_TENSOR:
        raise ValueError(f"only tensors can be fed, not {type}")
    if append_batch_size and all(size is not None and size >= 0 for size in shape):
        shape = [-1, *shape]
    return declare_feed(name, shape, dtype, lod_level, stop_gradient=stop_gradient)


def look_up(
    op: str,
    ids: Variable,
    size: Sequence[int],
    sparse: bool,
    distributed: bool,
    padding_idx: int | None,
    param_attr: Any,
    dtype: Any,
) -> Variable:
    if len(size) != 2:
        raise ValueError(f"the size of an embedding is [rows, width], not {size}")
    if padding_idx is not None and not -size[0] <= padding_idx < size[0]:
        raise ValueError(f"padding_idx {padding_idx} is not one of the table's {size[0]} rows")
    helper = LayerHelper("embedding")
    table = helper.create_parameter(param_attr, size, dtype)
    padding = -1 if padding_idx is None else padding_idx % size[0]
    attrs = {"is_sparse": bool(sparse or distributed), "is_distributed": bool(distributed), "padding_idx": padding}
    return helper._apply(op, {"W": table, "Ids": ids}, attrs)


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """A row of a [size[0], size[1]] table for each id. The rows take the place of the ids' last axis, of size 1."""
    return look_up("lookup_table", input, size, is_sparse, is_distributed, padding_idx, param_attr, dtype)
