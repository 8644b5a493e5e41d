"""Branches: only the ops of the one that is taken run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from oarlock.fluid import unique_name
from oarlock.fluid._dtypes import VarType
from oarlock.fluid.framework import Block, Variable, default_main_program
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers import _plain as plain
from oarlock.fluid.layers import utils
from oarlock.fluid.layers._arguments import require_condition, require_variable
from oarlock.fluid.layers._math import sums
from oarlock.fluid.layers._shapes import reshape
from oarlock.fluid.layers._sub_blocks import new_block, outer_uses, outside, rounds_variable
from oarlock.fluid.layers._tensors import assign, cast

__all__ = ["IfElse", "Switch", "case", "cond", "merge_lod_tensor", "split_lod_tensor", "switch_case"]

Branch = Callable[[], Any]


@contextlib.contextmanager
def _conditional_block(condition: Variable, is_scalar: bool = True) -> Iterator[Block]:
    with new_block() as block:
        yield block
    reads, writes = outer_uses(block)
    block.program.current_block().append_op(
        "conditional_block",
        {"Cond": condition, "Input": reads},
        {"Out": writes, "Scope": rounds_variable()},
        {"sub_block": block, "is_scalar_condition": is_scalar},
    )


def _copy_out(value: Any, block: Block) -> Variable:
    require_variable(value, "what a branch returns")
    with outside(block):
        copy = block.program.current_block().create_var(type=value.type, dtype=value.dtype)
    return assign(value, copy)


def _build_branch(condition: Variable, function: Branch | None) -> Any:
    if function is None:
        return None
    if not callable(function):
        raise TypeError(f"a branch must be a function without arguments, not {type(function).__name__}")
    with _conditional_block(condition) as block:
        result = function()
        return utils.map_structure(lambda value: None if value is None else _copy_out(value, block), result)


def _select(mask: Variable, *choices: Variable | None) -> Variable | None:
    if all(choice is None for choice in choices):
        return None
    if any(choice is None for choice in choices):
        raise ValueError("one branch returns None where another returns a Variable")
    block = default_main_program().current_block()
    chosen = block.create_var()
    block.append_op("select_input", {"X": choices, "Mask": mask}, {"Out": chosen})
    return chosen


def _first_of(pairs: Sequence[tuple[Variable, Branch | None]], default: Branch | None) -> Any:
    """The branches stand side by side, so their number does not count against the limit on nesting."""
    results = []
    passed: list[Variable] = []  # For each condition, whether neither it nor an earlier one holds.
    for condition, function in pairs:
        require_condition(condition, "a branch's condition")
        results.append(_build_branch(plain.logical_and(passed[-1], condition) if passed else condition, function))
        fails = plain.logical_not(condition)
        passed.append(plain.logical_and(passed[-1], fails) if passed else fails)
    results.append(_build_branch(passed[-1], default))
    if all(result is None for result in results):
        chosen = None
    else:
        try:
            for result in results[1:]:
                utils.assert_same_structure(results[0], result, check_types=False)
        except ValueError as error:
            raise ValueError(f"all branches must return alike, but {error}") from None
        mask = sums([reshape(cast(each, "int32"), [1]) for each in passed])
        chosen = utils.map_structure(lambda *choices: _select(mask, *choices), *results)
    # Fluid nests two-way branches, which takes more names. Scripts know later variables, such as AUC's, by number.
    values = sum(each is not None for each in utils.flatten(chosen))
    for _ in range((len(pairs) - 1) * (2 * values + 1)):
        unique_name.generate("_generated_var")
    return chosen


def cond(pred: Variable, true_fn: Branch | None = None, false_fn: Branch | None = None, name: str | None = None) -> Any:
    """What `true_fn` returns if `pred` holds, and otherwise what `false_fn` does. Both are called once, now."""
    return _first_of([(pred, true_fn)], false_fn)


def case(
    pred_fn_pairs: Sequence[tuple[Variable, Branch]], default: Branch | None = None, name: str | None = None
) -> Any:
    """The first branch whose condition holds. Without a default, the last one stands in for it."""
    if not isinstance(pred_fn_pairs, list | tuple) or not pred_fn_pairs:
        raise TypeError("pred_fn_pairs must be a list of at least one (condition, function)")
    pairs = list(pred_fn_pairs)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1]) for pair in pairs):
        raise TypeError("each of pred_fn_pairs must be (condition, function)")
    if default is None:
        default = pairs.pop()[1]
    return _first_of(pairs, default) if pairs else default()


def switch_case(branch_index: Variable, branch_fns: Any, default: Branch | None = None, name: str | None = None) -> Any:
    """`branch_fns` is a dict, or a list of functions or of (index, function). The default is the highest index."""
    if require_variable(branch_index, "branch_index").dtype not in (VarType.UINT8, VarType.INT32, VarType.INT64):
        raise TypeError(f"branch_index must be an integer, but is {branch_index}")
    given = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    pairs: list[Any] = list(enumerate(given)) if all(map(callable, given)) else given
    if not all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], int) for pair in pairs):
        raise TypeError("each of branch_fns must be a function, or (integer, function)")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"each index may have one branch, but the indices are {[index for index, _ in pairs]}")
    if default is None and pairs:
        *pairs, (_, default) = sorted(dict(pairs).items())
        if not pairs:
            return default()
    index = cast(branch_index, "int64")
    # Fluid builds them last to first, which decides the names of their parameters.
    return case([(index == key, function) for key, function in reversed(pairs)], default)


class Switch:
    """Runs the first `case` whose condition holds, or else `default`. They give results by assigning to variables."""

    def __init__(self, name: str | None = None) -> None:
        self._is_open = False
        self._passed: Variable | None = None  # Whether no case so far holds.

    def __enter__(self) -> Switch:
        self._is_open = True
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False

    def case(self, condition: Variable) -> contextlib.AbstractContextManager[Block]:
        if not self._is_open:
            raise ValueError("a case belongs inside `with Switch()`")
        earlier, fails = self._passed, plain.logical_not(require_condition(condition, "a case's condition"))
        self._passed = fails if earlier is None else plain.logical_and(earlier, fails)
        return _conditional_block(condition if earlier is None else plain.logical_and(earlier, condition))

    def default(self) -> contextlib.AbstractContextManager[Block]:
        if self._passed is None:
            raise ValueError("a default needs a case before it")
        return _conditional_block(self._passed)


def split_lod_tensor(input: Variable, mask: Variable, level: int = 0) -> tuple[Variable, Variable]:
    """The rows, or sequences, at which the mask holds, and the others."""
    if_true, if_false = LayerHelper("split_lod_tensor")._apply_all(
        "split_lod_tensor", {"X": input, "Mask": mask}, {"level": level}, OutTrue=None, OutFalse=None
    )
    return if_true, if_false


def merge_lod_tensor(in_true: Variable, in_false: Variable, x: Variable, mask: Variable, level: int = 0) -> Variable:
    inputs = {"X": x, "Mask": mask, "InTrue": in_true, "InFalse": in_false}
    return LayerHelper("merge_lod_tensor")._apply("merge_lod_tensor", inputs, {"level": level})


class IfElse:
    """Parts a batch by a column of bools. Each block works on its rows, and calling this joins their outputs."""

    def __init__(self, cond: Variable, name: str | None = None) -> None:
        if require_variable(cond, "cond").dtype != VarType.BOOL:
            raise TypeError(f"cond must hold a bool for each row, but is {cond}")
        self.cond = cond
        self._name = LayerHelper("ifelse", name=name).name
        self._open: tuple[bool, Block] | None = None
        self._parts: dict[str, tuple[Variable, Variable]] = {}
        self._outputs: dict[bool, list[Variable]] = {True: [], False: []}

    def true_block(self) -> contextlib.AbstractContextManager[None]:
        return self._block(True)

    def false_block(self) -> contextlib.AbstractContextManager[None]:
        return self._block(False)

    @contextlib.contextmanager
    def _block(self, side: bool) -> Iterator[None]:
        if self._open is not None:
            raise ValueError("one block of an IfElse cannot stand inside the other")
        with _conditional_block(self.cond, is_scalar=False) as block:
            self._open = side, block
            try:
                yield
            finally:
                self._open = None
        if not self._outputs[side]:
            raise ValueError("a block of an IfElse must call `output`")

    def _current(self, method: str) -> tuple[bool, Block]:
        if self._open is None:
            raise ValueError(f"`{method}` belongs inside true_block or false_block")
        return self._open

    def input(self, x: Variable) -> Variable:
        side, block = self._current("input")
        if require_variable(x, "x").name not in self._parts:
            with outside(block):
                self._parts[x.name] = split_lod_tensor(x, self.cond)
        return self._parts[x.name][0 if side else 1]

    def output(self, *outs: Variable) -> None:
        side, block = self._current("output")
        for value in outs:
            dtype = require_variable(value, "an output").dtype
            with outside(block):
                copy = block.program.current_block().create_var(
                    name=unique_name.generate(f"{self._name}_output"), dtype=dtype
                )
            self._outputs[side].append(assign(value, copy))

    def __call__(self) -> list[Variable]:
        if_true, if_false = self._outputs[True], self._outputs[False]
        if self._open is not None or not (if_true or if_false):
            raise ValueError("an IfElse gives its outputs after its blocks")
        if not if_true or not if_false:
            return if_true or if_false
        if len(if_true) != len(if_false):
            raise ValueError(f"the true block has {len(if_true)} outputs, but the false block {len(if_false)}")
        return [merge_lod_tensor(*pair, x=self.cond, mask=self.cond) for pair in zip(if_true, if_false)]
