"""LSTMs and GRUs over whole sequences, and their single steps. `fc` makes their input, with one part for each gate."""

from __future__ import annotations

from typing import Any

from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers._arguments import given
from oarlock.fluid.layers._networks import fc
from oarlock.fluid.param_attr import ParamAttr

__all__ = ["dynamic_gru", "dynamic_lstm", "dynamic_lstmp", "gru_unit", "lstm_unit"]

_ACTIVATION_CODES = {"identity": 0, "sigmoid": 1, "tanh": 2, "relu": 3}


def _width(size: int, parts: int, layer: str) -> int:
    if size % parts:
        raise ValueError(f"the size of {layer} is {parts} times the width of its state, so it cannot be {size}")
    return size // parts


def _lstm_bias(helper: LayerHelper, attr: Any, width: int, peepholes: bool, dtype: Any) -> Variable:
    if attr is False:
        raise ValueError("an LSTM needs its bias, so bias_attr cannot be False")
    return helper.create_parameter(attr, [1, (7 if peepholes else 4) * width], dtype, is_bias=True)


def dynamic_lstm(
    input: Variable,
    size: int,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """The state and the cell after each step. `size` is the width of `input`: four times theirs."""
    helper = LayerHelper("lstm", name=name)
    width = _width(size, 4, "dynamic_lstm")
    inputs = {
        "Input": input,
        "Weight": helper.create_parameter(param_attr, [width, size], dtype),
        "Bias": _lstm_bias(helper, bias_attr, width, use_peepholes, dtype),
        **given(H0=h_0, C0=c_0),
    }
    attrs = {
        "use_peepholes": use_peepholes,
        "is_reverse": is_reverse,
        "gate_activation": gate_activation,
        "cell_activation": cell_activation,
        "candidate_activation": candidate_activation,
    }
    hidden, cell, *_ = helper._apply_all(
        "lstm", inputs, attrs, Hidden=None, Cell=None, BatchGate=None, BatchCellPreAct=None
    )
    return hidden, cell


def dynamic_lstmp(
    input: Variable,
    size: int,
    proj_size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Variable, Variable]:
    """`dynamic_lstm` with a state that is projected to `proj_size`."""
    if ParamAttr._to_attr(param_attr).name:
        raise ValueError("dynamic_lstmp has two weights, so param_attr cannot name them: pass `name` instead")
    helper = LayerHelper("lstmp", name=name)
    width = _width(size, 4, "dynamic_lstmp")
    inputs = {
        "Input": input,
        "Weight": helper.create_parameter(param_attr, [proj_size, size], dtype),
        "ProjWeight": helper.create_parameter(param_attr, [width, proj_size], dtype),
        "Bias": _lstm_bias(helper, bias_attr, width, use_peepholes, dtype),
        **given(H0=h_0, C0=c_0),
    }
    attrs = {
        "use_peepholes": use_peepholes,
        "is_reverse": is_reverse,
        "gate_activation": gate_activation,
        "cell_activation": cell_activation,
        "candidate_activation": candidate_activation,
        "proj_activation": proj_activation,
        "cell_clip": cell_clip or 0.0,
        "proj_clip": proj_clip or 0.0,
    }
    outputs = dict.fromkeys(["Projection", "Cell", "BatchHidden", "BatchGate", "BatchCellPreAct"])
    projection, cell, *_ = helper._apply_all("lstmp", inputs, attrs, **outputs)
    return projection, cell


def _gru_parameters(helper: LayerHelper, width: int, dtype: Any) -> dict[str, Variable]:
    parameters: dict[str, Variable] = {"Weight": helper.create_parameter(helper.param_attr, [width, 3 * width], dtype)}
    if helper.bias_attr is not False:
        parameters["Bias"] = helper.create_parameter(helper.bias_attr, [1, 3 * width], dtype, is_bias=True)
    return parameters


def dynamic_gru(
    input: Variable,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Variable | None = None,
    origin_mode: bool = False,
) -> Variable:
    """The state after each step. `size` is its width, and `input` is three times as wide."""
    helper = LayerHelper("gru", param_attr=param_attr, bias_attr=bias_attr)
    inputs = {"Input": input, **_gru_parameters(helper, size, input.dtype), **given(H0=h_0)}
    attrs = {
        "is_reverse": is_reverse,
        "gate_activation": gate_activation,
        "activation": candidate_activation,
        "origin_mode": origin_mode,
    }
    return helper._apply("gru", inputs, attrs, Hidden=None, BatchGate=None, BatchResetHiddenPrev=None, BatchHidden=None)


def gru_unit(
    input: Variable,
    hidden: Variable,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Variable, Variable, Variable]:
    """One step: the new state, the old one times the reset gate, and the gates. `size` is the width of `input`."""
    for name in (activation, gate_activation):
        if name not in _ACTIVATION_CODES:
            raise ValueError(f"the activation {name!r} is none of {', '.join(_ACTIVATION_CODES)}")
    helper = LayerHelper("gru_unit", param_attr=param_attr, bias_attr=bias_attr)
    inputs = {"Input": input, "HiddenPrev": hidden, **_gru_parameters(helper, _width(size, 3, "gru_unit"), input.dtype)}
    attrs = {
        "activation": _ACTIVATION_CODES[activation],
        "gate_activation": _ACTIVATION_CODES[gate_activation],
        "origin_mode": origin_mode,
    }
    gates, reset, updated = helper._apply_all("gru_unit", inputs, attrs, Gate=None, ResetHiddenPrev=None, Hidden=None)
    return updated, reset, gates


def lstm_unit(
    x_t: Variable,
    hidden_t_prev: Variable,
    cell_t_prev: Variable,
    forget_bias: float = 0.0,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """One step, with its own dense layer: the new state and the new cell."""
    helper = LayerHelper("lstm_unit", name=name)
    joined = LayerHelper("concat")._apply("concat", {"X": [x_t, hidden_t_prev]}, {"axis": 1})
    inputs = {
        "X": fc(joined, 4 * cell_t_prev.shape[-1], param_attr=param_attr, bias_attr=bias_attr),
        "C_prev": cell_t_prev,
    }
    cell, hidden = helper._apply_all("lstm_unit", inputs, {"forget_bias": forget_bias}, C=None, H=None)
    return hidden, cell
