"""Learning rates that change with the step. Give the result to an optimizer."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import ParamSpec

from oarlock.fluid.framework import Variable, default_main_program
from oarlock.fluid.layers import _plain as plain
from oarlock.fluid.layers._math import elementwise_div, elementwise_max, elementwise_min
from oarlock.fluid.layers._tensors import assign, cast, create_global_var, fill_constant

__all__ = [
    "autoincreased_step_counter",
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]

_Arguments = ParamSpec("_Arguments")


def autoincreased_step_counter(counter_name: str | None = None, begin: int = 1, step: int = 1) -> Variable:
    """A counter that is `begin` in the program's first run. Calls with one name share the first call's counter."""
    name = counter_name or "@STEP_COUNTER@"
    block = default_main_program().global_block()
    if not block.has_var(name):
        counter = create_global_var([1], begin - step, "int64", persistable=True, name=name)
        block._prepend_op(type="increment", inputs={"X": counter}, outputs={"Out": counter}, attrs={"step": step})
    return block.var(name)


def _schedule(build: Callable[_Arguments, Variable]) -> Callable[_Arguments, Variable]:
    @functools.wraps(build)
    def with_role(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Variable:
        with default_main_program()._lr_schedule_guard():
            return build(*args, **kwargs)

    return with_role


def _counter(begin: int = 0) -> Variable:
    return autoincreased_step_counter("@LR_DECAY_COUNTER@", begin)


def _step(begin: int = 0) -> Variable:
    return cast(_counter(begin), "float32")


def _number(value: float | Variable) -> Variable:
    return value if isinstance(value, Variable) else fill_constant([1], "float32", value)


def _periods(length: float, whole: bool = False) -> Variable:
    if length <= 0:
        raise ValueError(f"a schedule's number of steps must be positive, but is {length}")
    # A true division: the step times a rounded 1 / length may fall just short of a whole number.
    periods = elementwise_div(_step(), _number(length))
    return plain.floor(periods) if whole else periods


def _until(step: int, before: Variable, after: Variable) -> Variable:
    early = cast(_counter() < math.ceil(step), "float32")
    return early * before + (1 - early) * after


def _stored(rate: Variable, name: str) -> Variable:
    """Fluid keeps these rates in a persistable, so its saved models have a file for them."""
    if default_main_program().global_block().has_var(name):
        return rate
    return assign(rate, create_global_var([1], 0.0, "float32", persistable=True, name=name))


@_schedule
def exponential_decay(learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False) -> Variable:
    return learning_rate * decay_rate ** _periods(decay_steps, staircase)


@_schedule
def natural_exp_decay(learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False) -> Variable:
    return learning_rate * plain.exp(-decay_rate * _periods(decay_steps, staircase))


@_schedule
def inverse_time_decay(learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False) -> Variable:
    return learning_rate / (1 + decay_rate * _periods(decay_steps, staircase))


@_schedule
def polynomial_decay(
    learning_rate: float, decay_steps: int, end_learning_rate: float = 0.0001, power: float = 1.0, cycle: bool = False
) -> Variable:
    periods, one = _periods(decay_steps), _number(1)
    done = periods / elementwise_max(plain.ceil(periods), one) if cycle else elementwise_min(periods, one)
    return (learning_rate - end_learning_rate) * (1 - done) ** power + end_learning_rate


@_schedule
def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Variable:
    """values[i] until the step boundaries[i], and the last value from then on."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, but {len(values)} are given")
    rate = _number(values[-1])
    for boundary, value in reversed(list(zip(boundaries, values))):
        rate = _until(boundary, _number(value), rate)
    return _stored(rate, "learning_rate")


@_schedule
def noam_decay(d_model: int, warmup_steps: int, learning_rate: float = 1.0) -> Variable:
    step = _step(begin=1)
    return learning_rate * d_model**-0.5 * elementwise_min(step**-0.5, warmup_steps**-1.5 * step)


@_schedule
def cosine_decay(learning_rate: float, step_each_epoch: int, epochs: int) -> Variable:
    return learning_rate * 0.5 * (plain.cos(_periods(step_each_epoch, whole=True) * (math.pi / epochs)) + 1)


@_schedule
def linear_lr_warmup(learning_rate: float | Variable, warmup_steps: int, start_lr: float, end_lr: float) -> Variable:
    """A line from `start_lr` towards `end_lr` for `warmup_steps`, and then `learning_rate`."""
    rising = start_lr + (end_lr - start_lr) * _periods(warmup_steps or 1)
    return _stored(_until(warmup_steps, rising, _number(learning_rate)), "learning_rate_warmup")
