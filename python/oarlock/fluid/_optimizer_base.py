"""What all optimizers share: the backward pass, clipping, decay, the learning rate and the accumulators."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from oarlock.errors import Error
from oarlock.fluid import layers, unique_name
from oarlock.fluid._hash_tables import TableRows, open_rows
from oarlock.fluid.backward import append_backward
from oarlock.fluid.clip import GradientClipBase, append_gradient_clip_ops
from oarlock.fluid.framework import Block, Operator, Parameter, Program, Variable, default_main_program, program_guard
from oarlock.fluid.regularizer import WeightDecayRegularizer, append_regularization_ops

Pairs = list[tuple[Parameter, Variable]]


class Accumulator(NamedTuple):
    """State that an optimizer keeps for each parameter."""

    slot: str  # The input of the update op.
    kind: str  # Part of its generated name.
    first_value: float = 0.0
    scalar: bool = False  # One number, rather than one for each element.


class Optimizer:
    """A subclass names its op, and lists that op's accumulators and attributes."""

    type: str
    _takes_rate = True

    def __init__(
        self,
        learning_rate: float | Variable,
        parameter_list: Iterable[Parameter | str] | None = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(learning_rate, numbers.Real | Variable):
            raise TypeError(f"the learning rate must be a number or a Variable, not {learning_rate!r}")
        if grad_clip is not None and not isinstance(grad_clip, GradientClipBase):
            raise TypeError(f"grad_clip must be a gradient clip, such as GradientClipByGlobalNorm, not {grad_clip!r}")
        if regularization is not None and not isinstance(regularization, WeightDecayRegularizer):
            raise TypeError(f"regularization must be a regularizer, such as L2Decay, not {regularization!r}")
        self.regularization = regularization
        self._learning_rate = learning_rate
        self._parameter_list = None if parameter_list is None else list(parameter_list)
        self._grad_clip = grad_clip
        self._name = name
        self._state: list[Accumulator] = []
        self._attributes: dict[str, Any] = {}
        self._learning_rate_map: dict[Program, Variable] = {}
        self._accumulators: dict[str, dict[str, Variable]] = {}  # By kind, then by the parameter's name.

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Iterable[Parameter | str] | None = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Operator], Pairs]:
        """Appends the backward pass and the updates. Returns the update ops, and each parameter with its gradient."""
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        return self.apply_optimize(loss, startup_program, pairs), pairs

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Iterable[Parameter | str] | None = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        if not isinstance(loss, Variable):
            raise TypeError(f"the loss must be a Variable, not {type(loss).__name__}")
        chosen = self._parameter_list if parameter_list is None else list(parameter_list)
        with program_guard(loss.block.program, startup_program):
            return append_backward(loss, chosen, no_grad_set, callbacks)

    def apply_optimize(self, loss: Variable, startup_program: Program | None, params_grads: Pairs) -> list[Operator]:
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    def apply_gradients(self, params_grads: Iterable[tuple[Parameter, Variable]]) -> list[Operator]:
        if default_main_program().current_block_idx != 0:
            raise Error("an optimizer cannot be applied inside a loop or branch; let the loss or the rate depend on it")
        pairs = sorted(
            ((p, g) for p, g in params_grads if g is not None and p.trainable), key=lambda pair: pair[0].name
        )
        pairs = (self._grad_clip or append_gradient_clip_ops)(pairs)
        pairs = append_regularization_ops([open_rows(*pair) for pair in pairs], self.regularization)
        return [self._append_optimize_op(default_main_program().global_block(), pair) for pair in pairs]

    def _append_optimize_op(self, block: Block, param_and_grad: tuple[Parameter, Variable]) -> Operator:
        """Appends all that updates one parameter, and returns the update op."""
        param, grad = param_and_grad
        inputs = {"Param": param, "Grad": grad}
        rate = self._rate_of(param)
        if self._takes_rate:
            inputs["LearningRate"] = rate
        inputs.update({each.slot: self._add_accumulator(each, param) for each in self._state})
        with block.program._optimized_guard([param, grad]):
            update = self._append_update(block, inputs, self._attributes_for(param))
        if isinstance(param, TableRows):
            param.write_back(update)
        return update

    def _append_update(self, block: Block, inputs: dict[str, Variable], attrs: dict[str, Any]) -> Operator:
        # The schema supplies the outputs, which are all inputs changed in place.
        return block.append_op(type=self.type, inputs=inputs, attrs=attrs)

    def _attributes_for(self, param: Parameter) -> dict[str, Any]:
        return self._attributes

    def _add_accumulator(self, accumulator: Accumulator, param: Parameter) -> Variable:
        """Makes one accumulator of one parameter, with its startup op."""
        if isinstance(param, TableRows):
            if not accumulator.scalar:
                return param.add_accumulator(accumulator.kind, accumulator.first_value)
            param = param.table
        kind = accumulator.kind if self._name is None else f"{self._name}_{accumulator.kind}"
        shape: Sequence[int] = [1] if accumulator.scalar else param.shape
        name = unique_name.generate(f"{param.name}_{kind}")
        variable = layers.create_global_var(shape, accumulator.first_value, param.dtype, persistable=True, name=name)
        self._accumulators.setdefault(accumulator.kind, {})[param.name] = variable
        return variable

    def _global_learning_rate(self, program: Program | None = None) -> Variable | None:
        """Scripts fetch the rate through this. For a plain number it is None before `minimize`."""
        if isinstance(self._learning_rate, Variable):
            return self._learning_rate
        return self._learning_rate_map.get(program or default_main_program())

    def _rate_of(self, param: Parameter) -> Variable:
        program = default_main_program()
        rate = self._global_learning_rate()
        if rate is None:
            name = unique_name.generate("learning_rate")
            rate = layers.create_global_var([1], self._learning_rate, param.dtype, persistable=True, name=name)
            self._learning_rate_map[program] = rate
        factor = param.optimize_attr["learning_rate"]
        with program._lr_schedule_guard():
            if isinstance(factor, Variable):  # As in Fluid, a variable replaces the rate.
                rate = factor
            elif factor != 1:
                rate = rate * factor
            return rate if rate.dtype == param.dtype else rate.astype(param.dtype)
