"""Recurrent networks whose time step the script writes: over padded batches, and over sequences."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from oarlock.fluid import unique_name
from oarlock.fluid.framework import Block, Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers import _plain as plain
from oarlock.fluid.layers._arguments import require_variable
from oarlock.fluid.layers._arrays import array_read, array_write, create_array
from oarlock.fluid.layers._loops import While
from oarlock.fluid.layers._math import increment
from oarlock.fluid.layers._sub_blocks import new_block, outer_uses, outside, rounds_variable
from oarlock.fluid.layers._tensors import assign, fill_constant, fill_constant_batch_size_like

__all__ = ["DynamicRNN", "StaticRNN", "lod_rank_table", "max_sequence_len", "reorder_lod_tensor_by_rank"]


class _Recurrence:
    """The block that is being built, its memories and its outputs."""

    def __init__(self, helper: LayerHelper) -> None:
        self.helper = helper
        self._block: Block | None = None
        self._updates: dict[str, Variable | None] = {}  # By the memory's name.
        self._results: list[Variable] | None = None

    def _inside(self, method: str) -> Block:
        if self._block is None or self._results is not None:
            raise ValueError(f"`{method}` belongs inside the block of its {type(self).__name__}")
        return self._block

    def _open(self, block: Block) -> None:
        if self._block is not None:
            raise ValueError(f"a {type(self).__name__} has only one block")
        self._block = block

    def _set_update(self, memory: Variable, value: Variable) -> None:
        self._inside("update_memory")
        if require_variable(memory, "the memory").name not in self._updates:
            raise ValueError(f"'{memory.name}' does not come from `memory` of this {type(self).__name__}")
        if require_variable(value, "a memory's next value").dtype != memory.dtype:
            raise TypeError(f"the memory {memory} cannot take the value {value}")
        self._updates[memory.name] = value

    def _next_values(self) -> list[Variable]:
        if missing := [name for name, value in self._updates.items() if value is None]:
            raise ValueError(f"update_memory was not called for {', '.join(missing)}")
        return [value for value in self._updates.values() if value is not None]

    def __call__(self) -> Any:
        """The outputs of all time steps: a Variable if there is one, and otherwise a list."""
        if self._results is None:
            raise ValueError(f"a {type(self).__name__} gives its outputs after its block")
        if not self._results:
            raise ValueError(f"this {type(self).__name__} has no output")
        return self._results[0] if len(self._results) == 1 else self._results


class StaticRNN(_Recurrence):
    """Runs its step once for each place on the first axis of its inputs."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(LayerHelper("static_rnn", name=name))
        self.seq_len: int | None = None
        self._reverse = False
        self._inputs: list[Variable] = []
        self._first_values: list[Variable] = []
        self._outputs: list[Variable] = []

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        with new_block() as block:
            self._open(block)
            yield
            if not self._inputs:
                raise ValueError("a StaticRNN needs a step_input")
            states = [self._marked(value).name for value in self._next_values()]
        parent = block.program.current_block()
        # Inside, a time step of an output has the name of the whole.
        self._results = [
            parent.create_var(name=each.name, shape=[self.seq_len, *each.shape], dtype=each.dtype)
            for each in self._outputs
        ]
        parent.append_op(
            "recurrent",
            {"inputs": self._inputs, "initial_states": self._first_values, "parameters": outer_uses(block)[0]},
            {"outputs": self._results, "step_scopes": rounds_variable()},
            {
                "sub_block": block,
                "has_states": bool(states),
                "ex_states": list(self._updates) or None,
                "states": states or None,
                "reverse": self._reverse,
            },
        )

    def _marked(self, value: Variable) -> Variable:
        return self.helper._apply("rnn_memory_helper", {"X": value}, {"dtype": int(value.dtype)})

    def step_input(self, x: Variable) -> Variable:
        """The time step of `x`, which is [time, ...]."""
        with outside(self._inside("step_input")):
            # A time step hides the variable that it is taken from, and the block may also want `x` whole.
            return self._step_of(assign(require_variable(x, "a step input")))

    def _step_of(self, x: Variable) -> Variable:
        if not x.shape or (self.seq_len not in (None, -1, x.shape[0]) and x.shape[0] != -1):
            raise ValueError(f"all step inputs must have {self.seq_len} time steps, but one has the shape {x.shape}")
        self.seq_len = max(x.shape[0], self.seq_len or -1)
        self._inputs.append(x)
        return self._inside("step_input").create_var(name=x.name, shape=x.shape[1:] or [1], dtype=x.dtype)

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Variable | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Variable:
        """What the last step left. At first it is `init`, or else a constant with the batch size of a step input."""
        block = self._inside("memory")
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("a memory needs `init`, or else `shape` and `batch_ref`")
            with outside(block):
                whole = block.program.current_block()._var_recursive(require_variable(batch_ref, "batch_ref").name)
                init = fill_constant_batch_size_like(
                    whole, shape, whole.dtype, init_value, ref_batch_dim_idx, init_batch_dim_idx
                )
        self._first_values.append(require_variable(init, "init"))
        memory = block.create_var(
            name=unique_name.generate(f"{self.helper.name}@mem"), shape=init.shape, dtype=init.dtype
        )
        self._updates[memory.name] = None
        return memory

    def update_memory(self, mem: Variable, var: Variable) -> None:
        self._set_update(mem, var)

    def step_output(self, o: Variable) -> None:
        self._inside("step_output")
        self._outputs.append(self._marked(require_variable(o, "an output")))

    def output(self, *outputs: Variable) -> None:
        for each in outputs:
            self.step_output(each)


def lod_rank_table(x: Variable, level: int = 0) -> Variable:
    """The sequences at a level of `x`, longest first."""
    return LayerHelper("lod_rank_table")._apply("lod_rank_table", {"X": x}, {"level": level})


def max_sequence_len(rank_table: Variable) -> Variable:
    return LayerHelper("max_sequence_len")._apply("max_sequence_len", {"RankTable": rank_table})


def reorder_lod_tensor_by_rank(x: Variable, rank_table: Variable) -> Variable:
    return _by_rank("reorder_lod_tensor_by_rank", x, rank_table)


def _by_rank(op: str, x: Variable, table: Variable, **inputs: Variable) -> Variable:
    return LayerHelper(op)._apply(op, {"X": x, "RankTable": table, **inputs})


class DynamicRNN(_Recurrence):
    """Runs its block once for each time step of a batch of sequences.

    Inside, the sequences stand in order of length, longest first, and the batch shrinks as they end.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(LayerHelper("dynamic_rnn", name=name))
        self._ranking: tuple[Variable, Variable] | None = None  # The rank table, and the number of time steps.
        self._memories: list[Variable] = []
        self._outputs: list[Variable] = []

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        self.step_idx = fill_constant([1], "int64", 0)
        self._start = fill_constant([1], "int64", 0)
        self.cond = self.helper.create_variable_for_type_inference("bool")
        with While(self.cond).block() as block:
            self._open(block)
            yield
            table, steps = self._ranked("block")
            increment(self.step_idx)
            for value, array in zip(self._next_values(), self._memories):
                array_write(value, self.step_idx, array)
            plain.less_than(self.step_idx, steps, cond=self.cond)
        self._results = [_by_rank("array_to_lod_tensor", array, table) for array in self._outputs]

    def _ranked(self, method: str) -> tuple[Variable, Variable]:
        self._inside(method)
        if self._ranking is None:
            raise ValueError(f"`{method}` of a DynamicRNN needs a step_input first")
        return self._ranking

    def _still_running(self, x: Variable) -> Variable:
        return _by_rank("shrink_rnn_memory", x, self._ranked("memory")[0], I=self.step_idx)

    def step_input(self, x: Variable, level: int = 0) -> Variable:
        """The row, or inner sequence, that each sequence of `x` has at this time."""
        with outside(self._inside("step_input")):
            is_first = self._ranking is None
            if self._ranking is None:
                table = lod_rank_table(x, level)
                self._ranking = table, max_sequence_len(table)
                plain.less_than(self.step_idx, self._ranking[1], cond=self.cond)
            steps = _by_rank("lod_tensor_to_array", x, self._ranking[0])
            if is_first:
                self._first_input = steps
        return array_read(steps, self.step_idx)

    def static_input(self, x: Variable) -> Variable:
        """The row, or whole sequence, of `x` for each sequence that is still running."""
        table, _ = self._ranked("static_input")
        with outside(self._inside("static_input")):
            reordered = reorder_lod_tensor_by_rank(x, table)
        return self._still_running(reordered)

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        need_reorder: bool = False,
        dtype: Any = "float32",
    ) -> Variable:
        """What the last step left. An `init` with a row for each sequence, in the batch's order, needs reordering."""
        table, _ = self._ranked("memory")
        with outside(self._inside("memory")):
            if init is None:
                if shape is None:
                    raise ValueError("a memory needs `init` or `shape`")
                batch = array_read(self._first_input, self._start)
                init = fill_constant_batch_size_like(batch, [-1, *shape], dtype, value)
            elif need_reorder:
                init = reorder_lod_tensor_by_rank(init, table)
            self._memories.append(array_write(init, self._start))
        memory = self._still_running(array_read(self._memories[-1], self.step_idx))
        self._updates[memory.name] = None
        return memory

    def update_memory(self, ex_mem: Variable, new_mem: Variable) -> None:
        self._set_update(ex_mem, new_mem)

    def output(self, *outputs: Variable) -> None:
        for each in outputs:
            with outside(self._inside("output")):
                self._outputs.append(create_array(require_variable(each, "an output").dtype))
            array_write(each, self.step_idx, self._outputs[-1])
