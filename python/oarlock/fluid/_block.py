"""The view of one block of a program: its variables and its ops in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from oarlock.fluid._operator import Operator, describe
from oarlock.fluid._variable import Parameter, Variable

if TYPE_CHECKING:
    from oarlock.fluid._program import Program

Slots = Mapping[str, Any] | None


class Block:
    def __init__(self, program: Program, idx: int) -> None:
        self.program = program
        self.idx = idx
        self.desc = program.desc.block(idx)
        self.vars: dict[str, Variable] = {}
        self.ops: list[Operator] = []
        self._sync_with_cpp()

    @property
    def parent_idx(self) -> int:
        return self.desc.parent

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> Variable:
        if name not in self.vars:
            raise ValueError(f"the program has no variable {name!r}")
        return self.vars[name]

    def _find_var_recursive(self, name: str) -> Variable | None:
        """Also looks in the blocks around this one."""
        block = self
        while name not in block.vars and block.parent_idx >= 0:
            block = self.program.block(block.parent_idx)
        return block.vars.get(name)

    def _var_recursive(self, name: str) -> Variable:
        found = self._find_var_recursive(name)
        return self.var(name) if found is None else found

    def iter_parameters(self) -> Iterator[Parameter]:
        return (variable for variable in self.vars.values() if isinstance(variable, Parameter))

    def all_parameters(self) -> list[Parameter]:
        return list(self.iter_parameters())

    def create_var(self, *args: Any, initializer: Any = None, **kwargs: Any) -> Variable:
        variable = Variable(self, *args, **kwargs)
        if initializer is not None:
            initializer(variable, self)
        return variable

    def create_parameter(self, *args: Any, initializer: Any = None, **kwargs: Any) -> Parameter:
        """A parameter that is shared by name keeps its first initializer."""
        parameter = Parameter(self.program.global_block(), *args, **kwargs)
        if initializer is not None and not any(parameter.name in op.output_arg_names for op in self.ops):
            initializer(parameter, self)
        return parameter

    def append_op(
        self, type: str, inputs: Slots = None, outputs: Slots = None, attrs: Slots = None, stop_gradient: bool = False
    ) -> Operator:
        """Checks the op, and gives its outputs their shapes. As in Fluid, `stop_gradient` is ignored."""
        return self._insert_op(len(self.ops), type, inputs, outputs, attrs)

    def _prepend_op(
        self, type: str, inputs: Slots = None, outputs: Slots = None, attrs: Slots = None, stop_gradient: bool = False
    ) -> Operator:
        return self._insert_op(0, type, inputs, outputs, attrs)

    def _insert_op(
        self, index: int, type: str, inputs: Slots = None, outputs: Slots = None, attrs: Slots = None
    ) -> Operator:
        role = {"op_role": self.program._op_role, "op_role_var": self.program._op_role_var or None}
        blocks = {name: value.idx for name, value in (attrs or {}).items() if isinstance(value, Block)}
        described = describe(type, inputs, outputs, {**role, **(attrs or {}), **blocks})
        for name, idx in blocks.items():
            described.set_block_attribute(name, idx)
        op = Operator(self, self.program.desc.insert_op(self.idx, index, described))
        self.ops.insert(index, op)
        for name in op.output_arg_names:
            if name not in self.vars and (desc := self.desc.find_var(name)) is not None:
                Variable._view(self, desc)
            if (variable := self._find_var_recursive(name)) is not None:
                variable.op = op
        self.program._changed()
        return op

    def _remove_op(self, index: int) -> None:
        self.desc.remove_op(index)
        del self.ops[index]
        self.program._changed()

    def _remove_var(self, name: str) -> None:
        self.desc.remove_var(name)
        del self.vars[name]
        self.program._changed()

    def _sync_with_cpp(self) -> None:
        """Makes views of what C++ has added."""
        for desc in self.desc.vars:
            if desc.name not in self.vars:
                Variable._view(self, desc)
        known = {id(op.desc): op for op in self.ops}
        self.ops = [known.get(id(desc)) or Operator(self, desc) for desc in self.desc.ops]
        for op in self.ops:
            for name in op.output_arg_names:
                if name in self.vars:
                    self.vars[name].op = op
        self.program._changed()

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        return "\n".join(map(repr, [*self.vars.values(), *self.ops]))

    def __str__(self) -> str:
        return self.to_string()
