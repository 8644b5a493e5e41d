"""How a layer makes a parameter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from oarlock.fluid.initializer import Initializer
from oarlock.fluid.regularizer import WeightDecayRegularizer

__all__ = ["ParamAttr"]


@dataclass
class ParamAttr:
    """Layers that give one name share the parameter. `learning_rate` multiplies the optimizer's."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: WeightDecayRegularizer | None = None
    trainable: bool = True
    do_model_average: bool = True

    def __post_init__(self) -> None:
        if self.name == "":
            raise ValueError("a parameter's name must not be empty")

    @staticmethod
    def _to_attr(given: Any) -> ParamAttr:
        """Scripts may give just a name, an initializer or a regularizer."""
        if isinstance(given, ParamAttr):
            return given
        if given is None or given is True:
            return ParamAttr()
        if isinstance(given, str):
            return ParamAttr(name=given)
        if isinstance(given, Initializer):
            return ParamAttr(initializer=given)
        if isinstance(given, WeightDecayRegularizer):
            return ParamAttr(regularizer=given)
        raise TypeError(f"expected a ParamAttr, a name, an initializer or a regularizer, but got {given!r}")
