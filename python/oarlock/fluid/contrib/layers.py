"""Layers that Fluid keeps under `contrib.layers`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock._tables import CountFilterEntry, ProbabilityEntry
from oarlock.fluid import _hash_tables
from oarlock.fluid.framework import Variable
from oarlock.fluid.initializer import Uniform
from oarlock.fluid.layer_helper import LayerHelper

__all__ = ["sparse_embedding"]


def sparse_embedding(
    input: Variable,
    size: Sequence[int],
    padding_idx: int | None = None,
    is_test: bool = False,
    entry: CountFilterEntry | ProbabilityEntry | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
    *,
    max_rows: int | None = None,
    ttl_steps: int | None = None,
    click: Variable | None = None,
) -> Variable:
    """A row of `size[1]` floats for each id, from a table that grows as ids come. All 64 bits of an id count.

    `size[0]` is only a hint. `entry` decides when a new id gets a row. Beyond `max_rows` the least recently used rows
    go, and so does one that `ttl_steps` steps have not used. Given the label as `click`, rows count their shows and
    clicks for `shrink`. With `is_test`, or in a program cloned for test, an unknown id gives zeros.
    """
    if entry is not None and not isinstance(entry, CountFilterEntry | ProbabilityEntry):
        raise TypeError(f"entry must be an oarlock.CountFilterEntry or ProbabilityEntry, not {entry!r}")
    rules = {} if entry is None else entry._rules()
    for name, limit in {"max_rows": max_rows, "ttl_steps": ttl_steps}.items():
        if limit is not None:
            if limit != int(limit) or limit < 1:
                raise ValueError(f"{name} must be a whole number from 1 up, or None, not {limit!r}")
            rules[name] = int(limit)
    if click is not None:
        rules["scored"] = True
    helper = LayerHelper("sparse_embedding")
    table = _hash_tables.create_table(helper, param_attr, size, dtype, Uniform(-0.01, 0.01), rules)
    keep_axis = len(input.shape) < 2 or input.shape[-1] != 1
    return _hash_tables.look_up(helper, table, input, padding_idx, keep_axis, is_test, click)
