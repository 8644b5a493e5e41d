"""Weight decay, added to a parameter's gradient. It makes a sparse gradient dense."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oarlock.fluid.framework import Block, Parameter, Variable

__all__ = [
    "L1Decay",
    "L1DecayRegularizer",
    "L2Decay",
    "L2DecayRegularizer",
    "WeightDecayRegularizer",
    "append_regularization_ops",
]


class WeightDecayRegularizer:
    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        """Appends the ops that give the penalty's gradient."""
        raise NotImplementedError


class L2DecayRegularizer(WeightDecayRegularizer):
    def __init__(self, regularization_coeff: float = 0.0) -> None:
        self._coefficient = float(regularization_coeff)

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        decay = block.create_var(dtype=param.dtype)
        block.append_op(type="scale", inputs={"X": param}, outputs={"Out": decay}, attrs={"scale": self._coefficient})
        return decay


class L1DecayRegularizer(WeightDecayRegularizer):
    def __init__(self, regularization_coeff: float = 0.0) -> None:
        self._scale = L2DecayRegularizer(regularization_coeff)

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        signs = block.create_var(name=f"{param.name}@SIGN", dtype=param.dtype)
        block.append_op(type="sign", inputs={"X": param}, outputs={"Out": signs})
        return self._scale(signs, grad, block)


def append_regularization_ops(
    parameters_and_grads: Iterable[tuple[Parameter, Variable]], regularization: WeightDecayRegularizer | None = None
) -> list[tuple[Parameter, Variable]]:
    """A parameter's own regularizer takes the place of `regularization`."""
    return [(param, _decayed(param, grad, param.regularizer or regularization)) for param, grad in parameters_and_grads]


def _decayed(param: Parameter, grad: Variable, regularizer: WeightDecayRegularizer | None) -> Variable:
    if grad is None or regularizer is None:
        return grad
    block = grad.block
    with block.program._optimized_guard([param, grad]):
        decay = regularizer(param, grad, block)
        total = block.create_var(name=f"{grad.name}@NEWGRAD@", dtype=param.dtype)
        block.append_op(type="sum", inputs={"X": [grad, decay]}, outputs={"Out": total})
    return total


L1Decay = L1DecayRegularizer
L2Decay = L2DecayRegularizer
