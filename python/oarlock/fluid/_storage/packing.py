"""Makes an inference model look its rows up in float16 or int8 tables. framework/row_packing.h has the bytes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from oarlock import _core
from oarlock._warnings import warn
from oarlock.fluid._dtypes import VarType
from oarlock.fluid.framework import Operator, Program, Variable

_LOOKUPS = ("lookup_table", "lookup_table_v2", "lookup_hash_table")


class Packing(NamedTuple):
    dtype: str
    # Other names, so that a packed table never replaces a trained one in a folder or a scope.
    new_names: dict[str, str]


def pack_tables(model: Program, row_dtype: Any) -> Packing | None:
    """Rewrites the model. A table stays as it is if anything but a lookup reads it, or if it would not shrink."""
    if row_dtype not in ("float32", "float16", "int8", np.float32, np.float16, np.int8):
        raise ValueError(f"row_dtype must be float32, float16 or int8, not {row_dtype!r}")
    dtype = np.dtype(row_dtype).name
    if dtype == "float32":
        return None
    ops = [op for block in model.blocks for op in block.ops]
    read_whole = {name for op in ops if op.type not in _LOOKUPS for name in op.input_arg_names + op.output_arg_names}
    new_names = {}
    for table in list(model.global_block().vars.values()):
        lookups = [op for op in ops if op.type in _LOOKUPS and op.input("W") == [table.name]]
        if not lookups or not table.persistable or table.dtype != VarType.FP32 or table.name in read_whole:
            continue
        if _core.packed_width(dtype, table.shape[1]) < table.shape[1]:
            new_names[table.name] = _replace(table, lookups, dtype)
    if not new_names:
        warn(f"the model has no table that {dtype} rows would make smaller")
    return Packing(dtype, new_names)


def _replace(table: Variable, lookups: list[Operator], dtype: str) -> str:
    height, width = table.shape
    narrow = _core.packed_width(dtype, width)
    packed = table.block.create_var(
        name=f"{table.name}.{dtype}", type=table.type, shape=(height, narrow), dtype="float32", persistable=True
    )
    for lookup in lookups:
        block, place, (rows,) = lookup.block, lookup.idx, lookup.output("Out")
        found, attributes, ids = f"{rows}.{dtype}", lookup.all_attrs(), lookup.input("Ids")
        kind = lookup.type
        block._remove_op(place)
        block._insert_op(place, kind, {"W": packed, "Ids": ids}, {"Out": block.create_var(name=found)}, attributes)
        block._insert_op(place + 1, "unpack_rows", {"X": found}, {"Out": rows}, {"packing": dtype, "width": width})
        for op in block.ops[place : place + 2]:
            op._remove_attr("op_callstack")
    name = table.name
    table.block._remove_var(name)
    return f"{name}.{dtype}"
