"""Stacks of LSTM or GRU layers over padded batches, in one direction or both."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from oarlock.fluid import layers
from oarlock.fluid.framework import Variable
from oarlock.fluid.param_attr import ParamAttr

_Activation = Callable[[Variable], Variable] | None


class BasicGRUUnit:
    """One step: `unit(input, hidden)` gives the new state."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: _Activation = None,
        activation: _Activation = None,
        dtype: Any = "float32",
    ) -> None:
        self._cell = layers.GRUCell(hidden_size, param_attr, bias_attr, gate_activation, activation, dtype, name_scope)

    def forward(self, input: Variable, pre_hidden: Variable) -> Variable:
        return self._cell(input, pre_hidden)[1]

    __call__ = forward


class BasicLSTMUnit:
    """One step: `unit(input, hidden, cell)` gives the new state and the new cell."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: _Activation = None,
        activation: _Activation = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
    ) -> None:
        self._cell = layers.LSTMCell(
            hidden_size, param_attr, bias_attr, gate_activation, activation, forget_bias, dtype, name_scope
        )

    def forward(self, input: Variable, pre_hidden: Variable, pre_cell: Variable) -> tuple[Variable, ...]:
        return tuple(self._cell(input, [pre_hidden, pre_cell])[1])

    __call__ = forward


def _renamed(attr: Any, suffix: str) -> Any:
    if attr is False or ParamAttr._to_attr(attr).name is None:
        return attr
    return dataclasses.replace(ParamAttr._to_attr(attr), name=f"{ParamAttr._to_attr(attr).name}{suffix}")


@dataclasses.dataclass
class _Stack:
    make_cell: Callable[..., Any]  # Takes the two attrs, and `name`.
    name: str
    attrs: tuple[Any, Any]
    num_layers: int
    lengths: Variable | None
    drop: Callable[[Variable], Variable]

    def run(
        self, x: Variable, firsts: list[Variable | None], bidirectional: bool, batch_first: bool
    ) -> tuple[Variable, ...]:
        """`firsts` holds each kind of state for all layers and directions. Returns the outputs, and the last states."""
        if self.num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, but is {self.num_layers}")
        x = x if batch_first else layers.transpose(x, [1, 0, 2])
        directions = 2 if bidirectional else 1
        outputs, lasts = [x] * directions, {}
        for direction in range(directions):
            for layer in range(self.num_layers):
                cell, place = self._cell(layer, direction), layer * directions + direction
                states = [
                    cell.get_initial_states(x, [cell.hidden_size], x.dtype)
                    if first is None
                    else layers.reshape(first, [self.num_layers * directions, -1, cell.hidden_size])[place]
                    for first in firsts
                ]
                outputs[direction], lasts[place] = self._layer(cell, outputs[direction], states, direction == 1)
        joined = layers.concat(outputs, axis=2)
        stacked = [layers.stack(list(kind)) for kind in zip(*(lasts[place] for place in sorted(lasts)))]
        return joined if batch_first else layers.transpose(joined, [1, 0, 2]), *stacked

    def _cell(self, layer: int, direction: int) -> Any:
        attrs = [_renamed(attr, f"_{'fb'[direction]}w_{kind}_{layer}") for attr, kind in zip(self.attrs, "wb")]
        return self.make_cell(*attrs, name=f"{self.name}{'_reverse' * direction}_layers_{layer}")

    def _layer(self, cell: Any, x: Variable, states: list[Variable], reverse: bool) -> tuple[Variable, list[Variable]]:
        several = len(states) > 1
        outputs, last = layers.rnn(cell, x, states if several else states[0], self.lengths, is_reverse=reverse)
        last = list(last) if several else [last]
        if self.lengths is not None:  # Over the padding, the output is the state that rests there.
            steps = x.shape[1] if x.shape[1] >= 0 else layers.shape(x)[1]
            real = layers.unsqueeze(layers.sequence_mask(layers.reshape(self.lengths, [-1]), steps, x.dtype), [2])
            resting = layers.unsqueeze((states if reverse else last)[0], [1])
            outputs = layers.elementwise_mul(outputs, real) + layers.matmul(1 - real, resting)
        return self.drop(outputs), last


def _dropout(probability: float | None, implementation: str) -> Callable[[Variable], Variable]:
    return lambda x: layers.dropout(x, probability, dropout_implementation=implementation) if probability else x


def basic_gru(
    input: Variable,
    init_hidden: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: _Activation = None,
    activation: _Activation = None,
    dtype: Any = "float32",
    name: str = "basic_gru",
) -> tuple[Variable, ...]:
    """The outputs, and the last states: [layers x directions, batch, hidden_size], like the first ones."""
    cell = functools.partial(
        layers.GRUCell, hidden_size, gate_activation=gate_activation, activation=activation, dtype=dtype
    )
    drop = _dropout(dropout_prob, "downgrade_in_infer")
    stack = _Stack(cell, name, (param_attr, bias_attr), num_layers, sequence_length, drop)
    return stack.run(input, [init_hidden], bidirectional, batch_first)


def basic_lstm(
    input: Variable,
    init_hidden: Variable | None,
    init_cell: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: _Activation = None,
    activation: _Activation = None,
    forget_bias: float = 1.0,
    dtype: Any = "float32",
    name: str = "basic_lstm",
) -> tuple[Variable, ...]:
    """The outputs, and the last states and cells: [layers x directions, batch, hidden_size], like the first ones."""
    activations: dict[str, Any] = {"gate_activation": gate_activation, "activation": activation}
    cell = functools.partial(layers.LSTMCell, hidden_size, **activations, forget_bias=forget_bias, dtype=dtype)
    drop = _dropout(dropout_prob, "upscale_in_train")
    stack = _Stack(cell, name, (param_attr, bias_attr), num_layers, sequence_length, drop)
    return stack.run(input, [init_hidden, init_cell], bidirectional, batch_first)
