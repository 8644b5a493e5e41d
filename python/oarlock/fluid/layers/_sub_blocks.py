"""What the layers that build a block share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from oarlock.fluid._dtypes import VarType
from oarlock.fluid.framework import Block, Variable, default_main_program


@contextlib.contextmanager
def new_block() -> Iterator[Block]:
    """Inside, layers add to a new child of the current block."""
    program = default_main_program()
    with program._block_guard(program.current_block()):
        yield program._create_block()


def outside(block: Block) -> contextlib.AbstractContextManager[None]:
    """Inside, layers add to the block's parent, ahead of the op that will run the block."""
    return block.program._block_guard(block.program.block(block.parent_idx))


def outer_uses(block: Block) -> tuple[list[str], list[str]]:
    """The variables from outside that the block reads, and those that it writes."""
    reads, writes = block.program.desc.outer_uses(block.idx)
    return sorted(reads), sorted(writes)


def rounds_variable() -> Variable:
    """Where an op that runs a block keeps what its gradient needs."""
    return default_main_program().current_block().create_var(type=VarType.STEP_SCOPES)
