"""Optimizers that work through another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.fluid import layers
from oarlock.fluid._constants import FLOATS
from oarlock.fluid._hash_tables import is_hash_table
from oarlock.fluid._optimizer_base import Optimizer, Pairs
from oarlock.fluid.framework import Operator, Parameter, Program, Variable, default_startup_program, program_guard


class LookaheadOptimizer:
    """After every `k` steps of the inner optimizer, each parameter falls back to `alpha` of the way that it made."""

    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5) -> None:
        if not 0 <= alpha <= 1 or not isinstance(k, int) or k < 1:
            raise ValueError(f"alpha must be from 0 to 1 and k a whole number from 1 up, but they are {alpha} and {k}")
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k

    def minimize(self, loss: Variable, startup_program: Program | None = None) -> tuple[list[Operator], Pairs]:
        main = loss.block.program
        parameters = [each for each in main.all_parameters() if each.dtype in FLOATS]
        for table in filter(is_hash_table, parameters):
            raise ValueError(
                f"Lookahead keeps a second copy of each parameter, and cannot of the hash table '{table.name}'"
            )
        result = self.inner_optimizer.minimize(loss, startup_program)
        with program_guard(main, startup_program), main._optimized_guard([]):
            k, alpha, step = (
                layers.create_global_var([1], value, dtype, persistable=True, name=f"lookahead_{name}")
                for name, value, dtype in [
                    ("k", self.k, "int32"),
                    ("alpha", self.alpha, "float32"),
                    ("step", 0, "int32"),
                ]
            )
            pairs = [(fast, _slow_copy(fast)) for fast in parameters]

            def fall_back() -> None:
                for fast, slow in pairs:
                    layers.assign(slow + (fast - slow) * layers.cast(alpha, fast.dtype), slow)
                    layers.assign(slow, fast)

            layers.cond(layers.increment(step) % k == 0, fall_back)
        return result


def _slow_copy(fast: Parameter) -> Variable:
    startup = default_startup_program().global_block()
    like = {"name": f"{fast.name}@SLOW", "shape": fast.shape, "dtype": fast.dtype, "persistable": True}
    startup.append_op("assign", {"X": startup.var(fast.name)}, {"Out": startup.create_var(**like)})
    return fast.block.create_var(**like)


class RecomputeOptimizer(Optimizer):
    """The optimizer that it is given. Nothing is computed again, so the results are Fluid's, but no memory is saved."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer

    def _set_checkpoints(self, checkpoints: Sequence[Variable | str]) -> None:
        pass

    def apply_gradients(self, params_grads: Iterable[tuple[Parameter, Variable]]) -> list[Operator]:
        return self._optimizer.apply_gradients(params_grads)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_optimizer"), name)
