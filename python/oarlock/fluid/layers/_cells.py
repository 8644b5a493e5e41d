"""RNN cells, and `rnn`, which runs one along a padded batch."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable
from typing import Any

from oarlock.fluid import unique_name
from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers import _plain as plain
from oarlock.fluid.layers import utils
from oarlock.fluid.layers._arguments import require_variable
from oarlock.fluid.layers._math import elementwise_add, elementwise_mul, mul
from oarlock.fluid.layers._recurrences import StaticRNN
from oarlock.fluid.layers._sequences import sequence_mask
from oarlock.fluid.layers._shapes import concat, reshape, split, transpose
from oarlock.fluid.layers._tensors import assign, cast, fill_constant_batch_size_like
from oarlock.fluid.param_attr import ParamAttr

__all__ = ["GRUCell", "LSTMCell", "RNNCell", "rnn"]

Activation = Callable[[Variable], Variable]


class _Shape:
    """Keeps a list of sizes from being taken for a nest."""

    def __init__(self, sizes: Any) -> None:
        self.sizes = list(sizes) if sizes[0] == -1 else [-1, *sizes]

    @staticmethod
    def nest(shapes: Any) -> Any:
        if not utils.is_sequence(shapes) or not shapes:
            raise TypeError(f"a state's shape is a list of sizes, not {shapes!r}")
        if isinstance(shapes, dict):
            return {key: _Shape.nest(each) for key, each in shapes.items()}
        if all(isinstance(size, numbers.Integral) for size in shapes):
            return _Shape(shapes)
        children = [_Shape.nest(each) for each in shapes]
        return type(shapes)(*children) if hasattr(shapes, "_fields") else type(shapes)(children)


class RNNCell:
    """One time step. A subclass has `call`, and `state_shape` unless it is always given its first states."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Returns the outputs and the new states. All four are Variables, or nests of them."""
        raise NotImplementedError(f"{type(self).__name__} must define `call`")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, states, **kwargs)

    def get_initial_states(
        self, batch_ref: Any, shape: Any = None, dtype: Any = "float32", init_value: float = 0, batch_dim_idx: int = 0
    ) -> Any:
        """Constant states with the batch size of `batch_ref`. A dtype of None stands for `state_dtype`."""
        batch = require_variable(utils.flatten(batch_ref)[0], "batch_ref")
        shapes = _Shape.nest(self.state_shape if shape is None else shape)
        try:
            dtypes = self.state_dtype if dtype is None else dtype
        except NotImplementedError:
            dtypes = "float32"
        if len(utils.flatten(dtypes)) == 1:
            dtypes = utils.pack_sequence_as(shapes, utils.flatten(dtypes) * len(utils.flatten(shapes)))
        return utils.map_structure(
            lambda each, kind: fill_constant_batch_size_like(batch, each.sizes, kind, init_value, batch_dim_idx),
            shapes,
            dtypes,
        )

    @property
    def state_shape(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `state_shape`, or be given its first states")

    @property
    def state_dtype(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define `state_dtype`")


class _GatedCell(RNNCell):
    """Its parameters are made at its first call, and shared by all."""

    def __init__(
        self,
        name: str,
        hidden_size: int,
        attrs: tuple[Any, Any],
        activations: tuple[Activation | None, Activation | None],
        dtype: Any,
    ) -> None:
        if not isinstance(hidden_size, numbers.Integral) or hidden_size < 1:
            raise ValueError(f"hidden_size must be a positive integer, not {hidden_size!r}")
        self.hidden_size: int = hidden_size
        self._helper: LayerHelper = LayerHelper("cell", name=unique_name.generate(name))
        self._attrs: dict[bool, Any] = dict(zip((False, True), attrs))  # By whether it is for a bias.
        self._gate: Activation = activations[0] or plain.sigmoid
        self._activation: Activation = activations[1] or plain.tanh
        self._dtype: Any = dtype
        self._names: dict[tuple[str, bool], str] = {}

    @property
    def state_dtype(self) -> Any:
        return self._dtype

    def _parameter(self, part: str, shape: list[int], is_bias: bool) -> Variable:
        attr = copy.copy(ParamAttr._to_attr(self._attrs[is_bias]))
        attr.name = self._names.get((part, is_bias)) or (attr.name and attr.name + part)
        parameter = self._helper.create_parameter(attr, shape, self._dtype, is_bias)
        self._names[part, is_bias] = parameter.name
        return parameter

    def _affine(self, part: str, inputs: Variable, hidden: Variable, gates: int) -> Variable:
        if len(require_variable(inputs, "a cell's input").shape) != 2:
            raise ValueError(f"a cell's input must be [batch, size], but has the shape {inputs.shape}")
        width = gates * self.hidden_size
        weight = self._parameter(part, [inputs.shape[1] + self.hidden_size, width], False)
        product = mul(concat([inputs, hidden], 1), weight)
        if self._attrs[True] is False:
            return product
        return elementwise_add(product, self._parameter(part, [width], True))


class GRUCell(_GatedCell):
    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: Any = "float32",
        name: str = "GRUCell",
    ) -> None:
        attrs, activations = (param_attr, bias_attr), (gate_activation, activation)
        super().__init__(f"{name}/BasicGRUUnit", hidden_size, attrs, activations, dtype)

    @property
    def state_shape(self) -> Any:
        return [self.hidden_size]

    def call(self, inputs: Variable, states: Variable) -> tuple[Variable, Variable]:  # type: ignore[override]
        reset, keep = split(self._gate(self._affine("_gate", inputs, states, 2)), 2, dim=1)
        candidate = self._activation(self._affine("_candidate", inputs, reset * states, 1))
        hidden = keep * states + (1 - keep) * candidate
        return hidden, hidden


class LSTMCell(_GatedCell):
    """Its states are [hidden, memory]."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
        name: str = "LSTMCell",
    ) -> None:
        attrs, activations = (param_attr, bias_attr), (gate_activation, activation)
        super().__init__(f"{name}/BasicLSTMUnit", hidden_size, attrs, activations, dtype)
        self._forget_bias = forget_bias

    @property
    def state_shape(self) -> Any:
        return [[self.hidden_size], [self.hidden_size]]

    def call(self, inputs: Variable, states: Any) -> tuple[Variable, list[Variable]]:  # type: ignore[override]
        if not isinstance(states, list | tuple) or len(states) != 2:
            raise TypeError("the states of an LSTMCell are [hidden, memory]")
        hidden, memory = states
        admit, candidate, keep, show = split(self._affine("", inputs, hidden, 4), 4, dim=1)
        memory = memory * self._gate(keep + self._forget_bias) + self._gate(admit) * self._activation(candidate)
        hidden = self._activation(memory) * self._gate(show)
        return hidden, [hidden, memory]


def swap_batch_and_time(x: Variable) -> Variable:
    return transpose(x, [1, 0, *range(2, len(x.shape))])


def blend(new: Variable, old: Variable, use_new: Variable, use_old: Variable) -> Variable:
    """The masks are 0 or 1, for each place on the first axes."""
    if use_new.dtype != new.dtype:
        use_new, use_old = cast(use_new, new.dtype), cast(use_old, new.dtype)
    return elementwise_mul(new, use_new, axis=0) + elementwise_mul(old, use_old, axis=0)


def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Variable | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Returns the outputs of all time steps, and the last states. Inputs are [batch, time, ...] unless `time_major`.

    Beyond its `sequence_length`, a row's states stay as they are. As in Fluid, its outputs there are not zeroed.
    """
    for each in utils.flatten(inputs):
        if len(require_variable(each, "an input").shape) < 2:
            raise ValueError(f"an input needs axes of batch and time, but has the shape {each.shape}")
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=int(time_major))
        if isinstance(cell, _GatedCell) and utils.flatten(initial_states)[0].dtype != utils.flatten(inputs)[0].dtype:
            initial_states = cell.get_initial_states(inputs, dtype=None, batch_dim_idx=int(time_major))
    steps = utils.map_structure(assign if time_major else swap_batch_and_time, inputs)
    masks = []
    if sequence_length is not None:
        first = utils.flatten(steps)[0]
        count = first.shape[0] if first.shape[0] >= 0 else plain.shape(first)[0]
        dtype = utils.flatten(initial_states)[0].dtype
        within = swap_batch_and_time(sequence_mask(reshape(sequence_length, [-1]), count, dtype))
        within.stop_gradient = True
        masks = [within, 1 - within]

    loop = StaticRNN()
    loop._reverse = is_reverse
    with loop.step():
        before = utils.map_structure(loop.memory, initial_states)
        step_inputs = utils.map_structure(loop._step_of, steps)
        outputs, after = cell.call(step_inputs, utils.map_structure(lambda state: state, before), **kwargs)
        if masks:
            use_new, use_old = map(loop._step_of, masks)
            after = utils.map_structure(lambda new, old: blend(new, old, use_new, use_old), after, before)
        utils.map_structure(loop.update_memory, before, after)
        loop.output(*utils.flatten(outputs), *utils.flatten(after))
    results, count = utils.flatten(loop()), len(utils.flatten(outputs))
    all_outputs = [each if time_major else swap_batch_and_time(each) for each in results[:count]]
    last_states = [each[0 if is_reverse else -1] for each in results[count:]]
    return utils.pack_sequence_as(outputs, all_outputs), utils.pack_sequence_as(after, last_states)
