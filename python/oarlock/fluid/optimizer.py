"""Fluid's update rules. Most are an op of the same name: see operators/optimizers.cc for its arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from oarlock.fluid import layers
from oarlock.fluid._averaging import ExponentialMovingAverage, ModelAverage
from oarlock.fluid._optimizer_base import Accumulator as _Accumulator
from oarlock.fluid._optimizer_base import Optimizer
from oarlock.fluid._optimizer_wrappers import LookaheadOptimizer, RecomputeOptimizer
from oarlock.fluid.clip import GradientClipBase
from oarlock.fluid.framework import Block, Operator, Parameter, Variable
from oarlock.fluid.regularizer import WeightDecayRegularizer

__all__ = [
    "Adadelta",
    "AdadeltaOptimizer",
    "Adagrad",
    "AdagradOptimizer",
    "Adam",
    "AdamOptimizer",
    "Adamax",
    "AdamaxOptimizer",
    "DecayedAdagrad",
    "DecayedAdagradOptimizer",
    "Dpsgd",
    "DpsgdOptimizer",
    "ExponentialMovingAverage",
    "ModelAverage",
    "LookaheadOptimizer",
    "RecomputeOptimizer",
    "Ftrl",
    "FtrlOptimizer",
    "Lamb",
    "LambOptimizer",
    "LarsMomentum",
    "LarsMomentumOptimizer",
    "Momentum",
    "MomentumOptimizer",
    "Optimizer",
    "RMSProp",
    "RMSPropOptimizer",
    "SGD",
    "SGDOptimizer",
]

_Parameters = Iterable[Parameter | str] | None


class SGDOptimizer(Optimizer):
    type = "sgd"


class MomentumOptimizer(Optimizer):
    type = "momentum"

    def __init__(
        self,
        learning_rate: float | Variable,
        momentum: float,
        parameter_list: _Parameters = None,
        use_nesterov: bool = False,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = [_Accumulator("Velocity", "velocity")]
        self._attributes = {"mu": momentum, "use_nesterov": use_nesterov}


class LarsMomentumOptimizer(Optimizer):
    """Momentum with a rate for each parameter, from the ratio of its norm to its gradient's."""

    type = "lars_momentum"

    def __init__(
        self,
        learning_rate: float | Variable,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = [_Accumulator("Velocity", "velocity")]
        self._attributes = {"mu": momentum, "lars_coeff": lars_coeff, "lars_weight_decay": lars_weight_decay}


class AdagradOptimizer(Optimizer):
    type = "adagrad"

    def __init__(
        self,
        learning_rate: float | Variable,
        epsilon: float = 1e-6,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = [_Accumulator("Moment", "moment", initial_accumulator_value)]
        self._attributes = {"epsilon": epsilon}


class DecayedAdagradOptimizer(Optimizer):
    type = "decayed_adagrad"

    def __init__(
        self,
        learning_rate: float | Variable,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = [_Accumulator("Moment", "moment")]
        self._attributes = {"decay": decay, "epsilon": epsilon}


def _adam_state(beta1: float, beta2: float) -> list[_Accumulator]:
    if not all(isinstance(beta, int | float) and 0 <= beta < 1 for beta in (beta1, beta2)):
        raise ValueError(f"beta1 and beta2 must be numbers in [0, 1), but are {beta1!r} and {beta2!r}")
    return [
        _Accumulator("Moment1", "moment1"),
        _Accumulator("Moment2", "moment2"),
        _Accumulator("Beta1Pow", "beta1_pow_acc", beta1, scalar=True),
        _Accumulator("Beta2Pow", "beta2_pow_acc", beta2, scalar=True),
    ]


class AdamOptimizer(Optimizer):
    """With `lazy_mode`, a sparse gradient moves only the rows that it names, which is far faster on a large table."""

    type = "adam"

    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = _adam_state(beta1, beta2)
        self._attributes = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}


class AdamaxOptimizer(Optimizer):
    type = "adamax"

    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = [
            _Accumulator("Moment", "moment"),
            _Accumulator("InfNorm", "inf_norm"),
            _Accumulator("Beta1Pow", "beta1_pow_acc", beta1, scalar=True),
        ]
        self._attributes = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}

    def _append_update(self, block: Block, inputs: dict[str, Variable], attrs: dict[str, Any]) -> Operator:
        update = super()._append_update(block, inputs, attrs)
        power = inputs["Beta1Pow"]
        block.append_op(type="scale", inputs={"X": power}, outputs={"Out": power}, attrs={"scale": attrs["beta1"]})
        return update


class AdadeltaOptimizer(Optimizer):
    """As in Fluid, the learning rate has no effect."""

    type = "adadelta"
    _takes_rate = False

    def __init__(
        self,
        learning_rate: float | Variable,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = [
            _Accumulator("AvgSquaredGrad", "_avg_squared_grad"),
            _Accumulator("AvgSquaredUpdate", "_avg_squared_update"),
        ]
        self._attributes = {"epsilon": epsilon, "rho": rho}


class RMSPropOptimizer(Optimizer):
    type = "rmsprop"

    def __init__(
        self,
        learning_rate: float | Variable,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = [
            _Accumulator("Moment", "momentum"),
            _Accumulator("MeanSquare", "mean_square"),
            _Accumulator("MeanGrad", "mean_grad"),
        ]
        self._attributes = {"decay": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}


class FtrlOptimizer(Optimizer):
    type = "ftrl"

    def __init__(
        self,
        learning_rate: float | Variable,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = [_Accumulator("SquaredAccumulator", "squared"), _Accumulator("LinearAccumulator", "linear")]
        self._attributes = {"l1": l1, "l2": l2, "lr_power": lr_power}


class LambOptimizer(Optimizer):
    """Adam's direction without bias correction, scaled for each parameter to a fraction of its norm."""

    type = "lamb"

    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameter_list: _Parameters = None,
        regularization: WeightDecayRegularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        exclude_from_weight_decay_fn: Callable[[Parameter], bool] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._state = _adam_state(beta1, beta2)
        self._attributes = {"weight_decay": lamb_weight_decay, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        self._is_exempt = exclude_from_weight_decay_fn

    def _attributes_for(self, param: Parameter) -> dict[str, Any]:
        if self._is_exempt is not None and self._is_exempt(param):
            return {**self._attributes, "weight_decay": 0.0}
        return self._attributes


class DpsgdOptimizer(Optimizer):
    """SGD on a gradient that is clipped to the norm `clip`. Each element gets normal noise of `sigma / batch_size`."""

    type = "sgd"

    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        clip: float = 0.9,
        batch_size: float = 0.999,
        sigma: float = 1e-8,
        parameter_list: _Parameters = None,
    ) -> None:
        if not (clip > 0 and batch_size > 0 and sigma >= 0):
            raise ValueError("clip and batch_size must be positive, and sigma not negative")
        super().__init__(learning_rate, parameter_list)
        self._clip, self._noise = clip, sigma / batch_size

    def _append_update(self, block: Block, inputs: dict[str, Variable], attrs: dict[str, Any]) -> Operator:
        param = inputs["Param"]
        if -1 in param.shape:
            raise ValueError(f"Dpsgd adds noise to every row, so it cannot train the hash table behind '{param.name}'")
        noise = layers.gaussian_random(param.shape, std=self._noise, dtype=param.dtype)
        gradient = layers.sums([noise, layers.clip_by_norm(inputs["Grad"], self._clip)])
        return super()._append_update(block, {**inputs, "Grad": gradient}, attrs)


Dpsgd = DpsgdOptimizer
SGD = SGDOptimizer
Momentum = MomentumOptimizer
LarsMomentum = LarsMomentumOptimizer
Adagrad = AdagradOptimizer
DecayedAdagrad = DecayedAdagradOptimizer
Adam = AdamOptimizer
Adamax = AdamaxOptimizer
Adadelta = AdadeltaOptimizer
RMSProp = RMSPropOptimizer
Ftrl = FtrlOptimizer
Lamb = LambOptimizer
