"""Averages of the parameters over the steps of training, which a test or a save may use in their place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from oarlock.errors import Error
from oarlock.fluid import _cluster, layers, unique_name
from oarlock.fluid._constants import FLOATS
from oarlock.fluid._hash_tables import is_hash_table
from oarlock.fluid.executor import Executor, global_scope
from oarlock.fluid.framework import Parameter, Program, Variable, default_main_program, program_guard


def _here(variable: Variable, name: str | None = None) -> Variable:
    """A variable of the scope, as one of the program that is being built."""
    block = default_main_program().global_block()
    if block.has_var(name := name or variable.name):
        return block.var(name)
    return block.create_var(name=name, shape=variable.shape, dtype=variable.dtype, persistable=True)


def _zeros(name: str, shape: Any, dtype: Any) -> Variable:
    return layers.create_global_var(shape, 0, dtype, persistable=True, name=name)


class _Average:
    def __init__(self) -> None:
        self._main = default_main_program()
        self._parameters = [
            p for p in self._main.all_parameters() if p.do_model_average is not False and p.dtype in FLOATS
        ]
        for table in filter(is_hash_table, self._parameters):
            raise ValueError(
                f"the hash table '{table.name}' cannot be averaged: give it ParamAttr(do_model_average=False)"
            )
        self.apply_program, self.restore_program = Program(), Program()

    def _fraction(self, parameter: Parameter) -> tuple[Variable, Variable]:
        """The average as a sum and its weight, which is 0 before the first step."""
        raise NotImplementedError

    def _build_programs(self) -> None:
        for parameter in self._parameters:
            kept = unique_name.generate(f"{parameter.name}@BEFORE_AVERAGE")
            with program_guard(self.apply_program), unique_name.guard(kept):
                value = _here(parameter)
                layers.assign(value, _here(parameter, kept))
                total, weight = self._fraction(parameter)
                fresh = layers.cast(weight <= 0, parameter.dtype)
                layers.assign((total + value * fresh) / (layers.cast(weight, parameter.dtype) + fresh), value)
            with program_guard(self.restore_program):
                layers.assign(_here(parameter, kept), _here(parameter))

    @contextlib.contextmanager
    def apply(self, executor: Executor, need_restore: bool = True) -> Iterator[None]:
        """A context in which the global scope holds the averages in place of the parameters."""
        if _cluster.find(self._main, global_scope()) is not None:
            raise Error(
                "the averages are on the servers: save the persistables, and apply them in a process that loads those"
            )
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Executor) -> None:
        executor.run(self.restore_program)


class ModelAverage(_Average):
    """The mean of each parameter over the last one or two windows of steps. Make it after `minimize`.

    A window is `average_window_rate` of the steps so far, within the two limits.
    """

    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        attrs = {
            "average_window": average_window_rate,
            "min_average_window": min_average_window,
            "max_average_window": max_average_window,
        }
        self._states: dict[str, list[Variable]] = {}
        for parameter in self._parameters:
            prefix = parameter.name if name is None else f"{parameter.name}_{name}"
            kinds = dict.fromkeys(["sum_1", "sum_2", "sum_3"], (parameter.shape, parameter.dtype))
            counts = dict.fromkeys(["num_accumulates", "old_num_accumulates", "num_updates"], ([1], "int64"))
            state = {
                f"in_{kind}": _zeros(unique_name.generate(f"{prefix}_{kind}"), *like)
                for kind, like in (kinds | counts).items()
            }
            self._states[parameter.name] = list(state.values())
            with self._main._optimized_guard([parameter]):
                self._main.global_block().append_op("average_accumulates", {"param": parameter, **state}, None, attrs)
        self._build_programs()

    def _fraction(self, parameter: Parameter) -> tuple[Variable, Variable]:
        *sums, count, old_count, _ = map(_here, self._states[parameter.name])
        return layers.sums(sums), count + old_count


class ExponentialMovingAverage(_Average):
    """Call `update` once, after `minimize`. The averages start from 0, and `apply` divides by 1 - decay ** steps.

    With `thres_steps`, a step counter, the decay is at most (1 + thres_steps) / (10 + thres_steps).
    """

    def __init__(self, decay: float = 0.999, thres_steps: Variable | None = None, name: str | None = None) -> None:
        if not 0 <= decay < 1:
            raise ValueError(f"the decay must be in [0, 1), but is {decay}")
        super().__init__()
        self._most_decay, self._thres_steps = decay, thres_steps
        # Fluid's names, for the first average of a program.
        block = self._main.global_block()
        decay_name, steps_name = (
            unique_name.generate(each) if block.has_var(each) else each
            for each in ("scheduled_ema_decay_rate", "@EMA_STEP_COUNTER@")
        )
        self._decay = layers.create_global_var([1], decay, "float32", persistable=True, name=decay_name)
        self._steps = _zeros(steps_name, [1], "int64")
        self._averages = {
            p.name: _zeros(unique_name.generate(f"{name or ''}{p.name}_ema"), p.shape, p.dtype)
            for p in self._parameters
        }
        self._build_programs()

    def update(self) -> None:
        """Appends the ops that move the averages in each step."""
        with program_guard(self._main), self._main._optimized_guard([]):
            layers.increment(self._steps)
            if self._thres_steps is not None:
                steps = layers.cast(self._thres_steps, "float32")
                layers.assign(layers.clip((steps + 1) / (steps + 10), 0.0, self._most_decay), self._decay)
            for parameter in self._parameters:
                average, decay = self._averages[parameter.name], layers.cast(self._decay, parameter.dtype)
                layers.assign(average * decay + parameter * (1 - decay), average)

    def _fraction(self, parameter: Parameter) -> tuple[Variable, Variable]:
        decay, steps = (layers.cast(_here(each), "float64") for each in (self._decay, self._steps))
        return _here(self._averages[parameter.name]), 1 - layers.elementwise_pow(decay, steps)
