"""What a saved program needs that Oarlock lacks. No weight is read, and nothing runs."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from oarlock import _core
from oarlock.errors import Error
from oarlock.fluid.framework import Operator, Program

_LARGEST_PROGRAM = 2**31 - 1  # Protobuf's limit.


def is_program_file(file: Path) -> bool:
    """Whether Fluid would give a saved program this name."""
    return file.name in ("__model__", "model") or file.suffix == ".pdmodel"


def _need(op: Operator, known: set[str]) -> str | None:
    if op.type in ("feed", "fetch"):
        return None
    forward = op.type.removesuffix("_grad")
    if op.type not in known and not (forward in known and _core.op_has_gradient(forward)):
        return f"the op {op.type}"
    if op.has_attr("sub_block"):
        return None
    inputs = {slot: op.input(slot) for slot in op.input_names}
    outputs = {slot: op.output(slot) for slot in op.output_names}
    try:
        op.block.append_op(op.type, inputs, outputs, op.all_attrs())  # Applies the op's schema and its shape rule.
    except Error as error:
        return f"a form of the op {op.type}: {str(error).splitlines()[0]}"
    return None


def model_needs(file: Path) -> Counter[str]:
    """Each thing that is lacking, and how many ops need it."""
    try:
        if file.stat().st_size > _LARGEST_PROGRAM:
            raise Error("it is too large for a Fluid program")
        program = Program.parse_from_string(file.read_bytes())
        known = set(_core.op_types())
        ops = [op for block in program.blocks for op in block.ops]
        return Counter(filter(None, (_need(op, known) for op in ops)))
    except (Error, ValueError) as error:
        raise Error(f"{file}: {error}") from None
