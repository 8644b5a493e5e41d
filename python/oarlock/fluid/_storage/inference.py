"""Turns a program into an inference model, and back."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from oarlock import _core
from oarlock._warnings import warn
from oarlock.errors import Error
from oarlock.fluid import unique_name
from oarlock.fluid._dtypes import VarType
from oarlock.fluid.framework import Program, Variable


def with_fluids_outputs(program: Program, targets: Sequence[Variable]) -> tuple[Program, list[str]]:
    """A test-time copy, and the names under which Fluid's serving configurations and scripts know the targets."""
    program = program.clone(for_test=True)
    names = []
    for index, target in enumerate(targets):
        name = program.global_block().var(target.name).name
        if target.dtype in (VarType.FP32, VarType.FP64, VarType.INT32, VarType.INT64):
            name = add_output(program, name, unique_name.generate(f"save_infer_model/scale_{index}.tmp"))
        names.append(name)
    return program, names


def add_output(program: Program, source: str, name: str) -> str:
    """Makes a variable's value known under another name."""
    block = program.global_block()
    block.append_op(
        "scale", {"X": source}, {"Out": block.create_var(name=name, dtype=block.var(source).dtype)}, {"scale": 1.0}
    )
    return name


def export(program: Program, feeds: Sequence[str], fetches: Sequence[str]) -> Program:
    """A copy of a test-time program that computes only the fetches, between its feed and fetch ops."""
    block = program.global_block()
    for name in feeds:
        block.var(name)
    program = program._prune(fetches, feeds)
    block = program.global_block()

    known = {*feeds, *(name for name, variable in block.vars.items() if variable.persistable)}
    known.update(name for name, variable in block.vars.items() if variable.type == VarType.LOD_TENSOR_ARRAY)
    for op in block.ops:
        for name in sorted(set(op.input_arg_names) - known):
            warn(f"the exported model needs '{name}', which is not among its feeds")
        known.update(op.input_arg_names + op.output_arg_names)
    for op in program._all_ops():
        for attribute in ("is_distributed", "remote_prefetch"):
            if op.has_attr(attribute):
                op._set_attr(attribute, False)

    feed_list = block.create_var(name="feed", type=VarType.FEED_MINIBATCH, persistable=True)
    fetch_list = block.create_var(name="fetch", type=VarType.FETCH_LIST, persistable=True)
    for column, name in enumerate(feeds):
        block._prepend_op("feed", {"X": feed_list}, {"Out": name}, {"col": column})
    for column, name in enumerate(fetches):
        block.append_op("fetch", {"X": name}, {"Out": fetch_list}, {"col": column})
    for op in program._all_ops():
        op._remove_attr("op_callstack")  # It holds the author's paths and source lines.
    return program


def feeds_and_targets(program: Program) -> tuple[list[str], list[Variable]]:
    block = program.global_block()
    ends = {kind: [op for op in block.ops if op.type == kind] for kind in ("feed", "fetch")}
    if not all(op.has_attr("col") and op.input("X") and op.output("Out") for ops in ends.values() for op in ops):
        raise Error("the model has a feed or fetch op without its column or its variable")
    feeds = [op.output("Out")[0] for op in sorted(ends["feed"], key=lambda op: op.attr("col"))]
    return feeds, [block.var(op.input("X")[0]) for op in sorted(ends["fetch"], key=lambda op: op.attr("col"))]


def trained_tables(scope: Any, chosen: Sequence[Variable]) -> list[str]:
    """Those of the variables that the scope holds as hash tables with optimizer state in them."""
    found = {each.name: scope.find_var(each.name) for each in chosen if each.type == VarType.RAW}
    with_state = []
    for name, variable in found.items():
        with contextlib.suppress(Error):  # It is empty, or no table.
            if variable is not None and _core.table_accumulators(variable) and _core.HashTable.of(variable).size():
                with_state.append(name)
    return with_state
