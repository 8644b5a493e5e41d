"""The view of a whole program."""

from __future__ import annotations

import contextlib
import copy
import numbers
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from oarlock import _core
from oarlock.errors import Error
from oarlock.fluid._block import Block
from oarlock.fluid._operator import Operator
from oarlock.fluid._roles import TRAINING_ROLES, OpRole
from oarlock.fluid._variable import Parameter, Variable


def name_of(variable: Variable | str) -> str:
    if not isinstance(variable, Variable | str):
        raise TypeError(f"expected a Variable or its name, but got {variable!r}")
    return variable if isinstance(variable, str) else variable.name


def names_of(variables: Any) -> list[str]:
    """Of a variable, of None, or of lists of them at any depth."""
    if isinstance(variables, list | tuple):
        return [name for each in variables for name in names_of(each)]
    return [] if variables is None else [name_of(variables)]


class Program:
    """A graph of ops, which an Executor runs."""

    def __init__(self) -> None:
        self._adopt(_core.ProgramDesc())

    def _adopt(self, desc: Any) -> None:
        self.desc = desc
        self._compiled: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()  # By scope.
        self._seed = 0
        self.current_block_idx = 0
        self._op_role: int = OpRole.Forward
        self._op_role_var: list[str] = []
        self._readers: list[Any] = []
        self._cluster: Any = None
        self._serve: Any = None  # Of a transpiled server program: running it calls this with the scope.
        self.blocks = [Block(self, index) for index in range(desc.num_blocks())]

    @staticmethod
    def _from_desc(desc: Any) -> Program:
        program = Program.__new__(Program)
        program._adopt(desc)
        return program

    @staticmethod
    def parse_from_string(binary_str: bytes) -> Program:
        """Reads Fluid's bytes, which do not say what is a Parameter."""
        if not isinstance(binary_str, bytes | bytearray | memoryview):
            raise TypeError("a program is read from bytes: open its file in binary mode")
        desc = _core.ProgramDesc.parse(bytes(binary_str))
        try:
            program = Program._from_desc(desc)
            # C++ takes any bytes for a name, and any number for a kind of variable. Python would fail on them later.
            for block in program.blocks:
                _ = [variable.type for variable in block.vars.values()]
                _ = [(op.type, op.input_names, op.attr_names) for op in block.ops]
        except ValueError as error:
            raise Error(f"the program is damaged, or is from a later PaddlePaddle: {error}") from None
        return program

    def _changed(self) -> None:
        self._compiled.clear()

    @property
    def random_seed(self) -> int:
        """The seed of random ops that are added from now on and have none of their own. 0 differs on each run."""
        return self._seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if not isinstance(seed, numbers.Integral):
            raise ValueError(f"random_seed must be an integer, but is {seed!r}")
        self._seed = int(seed)

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def block(self, index: int) -> Block:
        return self.blocks[index]

    def global_block(self) -> Block:
        return self.blocks[0]

    def current_block(self) -> Block:
        return self.blocks[self.current_block_idx]

    def _create_block(self, parent_idx: int | None = None) -> Block:
        """Layers add to the new block until `_rollback`."""
        self.current_block_idx = self.desc.add_block(self.current_block_idx if parent_idx is None else parent_idx)
        self._sync_with_cpp()
        return self.current_block()

    def _rollback(self) -> None:
        self.current_block_idx = self.current_block().parent_idx

    @contextlib.contextmanager
    def _block_guard(self, block: Block) -> Iterator[None]:
        previous, self.current_block_idx = self.current_block_idx, block.idx
        try:
            yield
        finally:
            self.current_block_idx = previous

    def _sync_with_cpp(self) -> None:
        self.blocks += [Block(self, index) for index in range(len(self.blocks), self.desc.num_blocks())]

    def _all_ops(self) -> list[Operator]:
        """The ops of the main block, each followed by those of the blocks that it runs."""
        return [each for op in self.global_block().ops for each in op._nested_ops()]

    def list_vars(self) -> Iterator[Variable]:
        for block in self.blocks:
            yield from list(block.vars.values())

    def all_parameters(self) -> list[Parameter]:
        return [parameter for block in self.blocks for parameter in block.all_parameters()]

    def clone(self, for_test: bool = False) -> Program:
        """A copy. One `for_test` neither computes gradients nor updates, and its ops behave as at test time."""
        program = Program._from_desc(_core.ProgramDesc(self.desc))
        program._seed, program._readers, program._cluster = self._seed, list(self._readers), self._cluster
        for original, block in zip(self.blocks, program.blocks):
            for name, variable in original.vars.items():
                copy.copy(variable)._attach(block, block.vars[name].desc)
            block._sync_with_cpp()
        if for_test:
            program._keep_ops([op for op in program._all_ops() if not op._role & TRAINING_ROLES])
            for op in program._all_ops():
                if op.has_attr("is_test"):
                    op._set_attr("is_test", True)
        return program

    def __deepcopy__(self, memo: dict[int, Any]) -> Program:
        return self.clone()

    def _prune(
        self, targets: Variable | str | Iterable[Variable | str], feeds: Iterable[Variable | str] = ()
    ) -> Program:
        """A copy with only what computes the targets from the feeds."""
        program = self.clone()
        block = program.global_block()
        fed = {name_of(feed) for feed in feeds}
        wanted = {
            block.var(name_of(each)).name for each in ([targets] if isinstance(targets, Variable | str) else targets)
        }
        needed, kept = wanted - fed, []
        for op in reversed(block.ops):
            # An update writes a parameter, but is not how a forward op comes by it.
            ops = op._nested_ops()
            written = {name for each in ops for name in each.output_arg_names}
            if needed & written and not op._role & OpRole.Optimize and op.type != "feed":
                kept += ops
                needed.update({name for each in ops for name in each.input_arg_names} - fed)
                if len(ops) > 1:
                    needed.update(written - fed)  # A branch that is not taken leaves the earlier value.
        program._keep_ops(kept)
        for name in set(block.vars) - _names_in(kept) - fed - wanted:
            block._remove_var(name)
        return program

    def _keep_ops(self, kept: Sequence[Operator]) -> None:
        """Removes the other ops of all blocks, and the variables that only they used."""
        unused, staying = _names_in(op for block in self.blocks for op in block.ops) - _names_in(kept), set(kept)
        for block in self.blocks:
            for index in reversed(range(len(block.ops))):
                if block.ops[index] not in staying:
                    block._remove_op(index)
            for name in unused.intersection(block.vars):
                block._remove_var(name)

    @contextlib.contextmanager
    def _role_guard(self, role: int, variables: Iterable[Variable | str | None] = ()) -> Iterator[None]:
        saved = self._op_role, self._op_role_var
        self._op_role, self._op_role_var = role, [name_of(each) for each in variables if each is not None]
        try:
            yield
        finally:
            self._op_role, self._op_role_var = saved

    def _optimized_guard(self, param_and_grads: Iterable[Any]) -> contextlib.AbstractContextManager[None]:
        return self._role_guard(OpRole.Optimize, param_and_grads)

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> contextlib.AbstractContextManager[None]:
        return self._role_guard(OpRole.LRSched | (OpRole.Optimize if is_with_opt else 0))

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        return self.desc.to_text()

    def __str__(self) -> str:
        return self.to_string()


def _names_in(ops: Iterable[Operator]) -> set[str]:
    names: set[str] = set()
    for op in ops:
        names.update(op.input_arg_names, op.output_arg_names)
        if op.type == "recurrent" and op.has_attr("ex_states"):
            names.update(op.attr("ex_states"))  # Its block need not read them.
    return names
