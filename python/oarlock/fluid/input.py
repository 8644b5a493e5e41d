"""The layers that Fluid offers at its top level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers._inputs import declare_feed, look_up

__all__ = ["data", "embedding", "one_hot"]


def data(name: str, shape: Sequence[int | None], dtype: Any = "float32", lod_level: int = 0) -> Variable:
    """An input whose feeds must have this shape. None or -1 stands for any size."""
    return declare_feed(name, shape, dtype, lod_level, stop_gradient=True, need_check_feed=True)


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """A row of a [size[0], size[1]] table for each id. The result has one more axis than the ids."""
    return look_up("lookup_table_v2", input, size, is_sparse, is_distributed, padding_idx, param_attr, dtype)


def one_hot(input: Variable, depth: int, allow_out_of_range: bool = False) -> Variable:
    """The result has one more axis than the ids. An id out of range is an error, or if allowed gives zeros."""
    attrs = {"depth": depth, "allow_out_of_range": allow_out_of_range}
    return LayerHelper("one_hot_v2")._apply("one_hot_v2", {"X": input}, attrs)
