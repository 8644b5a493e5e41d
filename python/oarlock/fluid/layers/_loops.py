"""Loops that run while a condition holds."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock.errors import Error
from oarlock.fluid.framework import Block, Variable
from oarlock.fluid.layers import utils
from oarlock.fluid.layers._arguments import require_condition, require_variable
from oarlock.fluid.layers._sub_blocks import new_block, outer_uses, rounds_variable
from oarlock.fluid.layers._tensors import assign

__all__ = ["While", "while_loop"]


class While:
    """The block runs while `cond` holds, so it must write to `cond`. Results leave it through outer variables."""

    def __init__(self, cond: Variable, is_test: bool = False, name: str | None = None) -> None:
        self.cond_var = require_condition(cond, "a loop's condition")
        self.is_test = is_test

    @contextlib.contextmanager
    def block(self) -> Iterator[Block]:
        with new_block() as block:
            yield block
        reads, writes = outer_uses(block)
        if self.cond_var.name not in writes:
            raise Error(
                f"the loop never changes its condition '{self.cond_var.name}', so it could not end; "
                "write to it, as with less_than(i, n, cond=condition)"
            )
        block.program.current_block().append_op(
            "while",
            {"X": reads, "Condition": self.cond_var},
            {"Out": writes, "StepScopes": rounds_variable()},
            {"sub_block": block, "is_test": self.is_test},
        )


def assign_all(values: Any, variables: Any) -> None:
    """Gives each of a nest of variables its value, all at once: a value may be another of the variables."""
    pairs = [pair for pair in zip(utils.flatten(values), utils.flatten(variables)) if pair[0].name != pair[1].name]
    changed = {variable.name for _, variable in pairs}
    for value, variable in pairs:
        if (value.dtype, value.type) != (variable.dtype, variable.type):
            raise TypeError(f"the loop variable {variable} cannot take the value {value}")
    pairs = [(assign(value) if value.name in changed else value, variable) for value, variable in pairs]
    for value, variable in pairs:
        assign(value, variable)


def _starts_as_constant(variable: Variable) -> bool:
    return variable.is_data or (variable.op is not None and variable.op.type.startswith("fill_"))


def while_loop(
    cond: Callable[..., Variable],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """While `cond(*loop_vars)` holds, the variables become `body(*loop_vars)`. As in Fluid, they change in place."""
    if not callable(cond) or not callable(body):
        raise TypeError("cond and body must be functions")
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise TypeError("loop_vars must be a list or tuple, and not empty")
    for variable in utils.flatten(loop_vars):
        # That mark speaks of the first value. It would cut off the gradient of all that the loop adds.
        if _starts_as_constant(require_variable(variable, "a loop variable")):
            variable.stop_gradient = False
    running = assign(require_condition(cond(*loop_vars), "what cond returns"))
    with While(running, is_test, name).block():
        # The body may change the lists and dicts that it is given.
        results = body(*utils.map_structure(lambda variable: variable, loop_vars))
        results = results if isinstance(results, list | tuple) else [results]
        try:
            utils.assert_same_structure(results, loop_vars, check_types=False)
        except ValueError as error:
            raise ValueError(f"body must return what it takes, but {error}") from None
        for result in utils.flatten(results):
            require_variable(result, "what body returns")
        assign_all(results, loop_vars)
        assign(cond(*loop_vars), running)
    return loop_vars
