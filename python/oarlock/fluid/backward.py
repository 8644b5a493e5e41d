"""Adding the ops that compute gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oarlock._warnings import warn
from oarlock.errors import Error
from oarlock.fluid import layers
from oarlock.fluid._program import name_of
from oarlock.fluid.framework import Parameter, Variable, program_guard

__all__ = ["append_backward", "calc_gradient", "gradients"]

Variables = Iterable[Variable | str]


def _differentiate(
    target: Variable, sources: list[str], stopped: set[str]
) -> tuple[dict[str, Variable], dict[str, str]]:
    """The gradient of each source that has one, and for each of the others the reason."""
    program = target.block.program
    if target.block.idx != 0 or program.current_block_idx != 0:
        raise Error("gradients cannot be taken inside a loop or branch: return the loss from it, and minimize that")
    try:
        found, missing = program.desc.append_backward(target.name, sources, stopped)
    finally:
        program._sync_with_cpp()
        for block in program.blocks:
            block._sync_with_cpp()
    return {source: target.block.var(gradient) for source, gradient in found}, dict(missing)


def _warn_of(missing: dict[str, str], loss: Variable) -> None:
    by_reason: dict[str, list[str]] = {}
    for name, reason in missing.items():
        by_reason.setdefault(reason, []).append(name)
    lines = [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]
    warn(f"these trainable parameters get no gradient from '{loss.name}', so they will not learn:\n" + "\n".join(lines))


def append_backward(
    loss: Variable,
    parameter_list: Variables | None = None,
    no_grad_set: Variables | None = None,
    callbacks: Any = None,
    checkpoints: Any = None,
) -> list[tuple[Any, Variable]]:
    """Returns (parameter, gradient) for each trainable parameter that the loss depends on, and warns of the others.

    `checkpoints` would trade time for memory and cannot change results; it is ignored.
    """
    if callbacks:
        raise Error("Oarlock's append_backward takes no callbacks")
    if not isinstance(loss, Variable):
        raise TypeError(f"the loss must be a Variable, but is {loss!r}")
    block = loss.block.program.global_block()
    listed = [block.var(name_of(each)) for each in parameter_list] if parameter_list else block.all_parameters()
    sources = [each.name for each in listed if not isinstance(each, Parameter) or each.trainable]
    stopped = {name_of(each) for each in no_grad_set or ()}
    found, missing = _differentiate(loss, list(dict.fromkeys(sources)), stopped)
    meant_to_learn = {each.name for each in listed if isinstance(each, Parameter) and not each.stop_gradient} - stopped
    if surprises := {name: reason for name, reason in missing.items() if name in meant_to_learn}:
        _warn_of(surprises, loss)
    return [(block.var(name), gradient) for name, gradient in found.items()]


def gradients(
    targets: Variable | list[Variable],
    inputs: Variable | list[Variable],
    target_gradients: Any = None,
    no_grad_set: Variables | None = None,
) -> list[Variable | None]:
    """For each input, the gradient of the sum of all targets, each times its `target_gradients` if it has one."""

    def listed(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) else [value]

    outputs = listed(targets)
    weights = [None] * len(outputs) if target_gradients is None else listed(target_gradients)
    if not outputs or not all(isinstance(each, Variable) for each in outputs + listed(inputs)):
        raise TypeError("targets and inputs must be Variables, or lists of them")
    if len(weights) != len(outputs):
        raise ValueError(f"there are {len(weights)} target_gradients for {len(outputs)} targets")
    with program_guard(outputs[0].block.program):
        terms = []
        for target, weight in zip(outputs, weights):
            if weight is not None:
                if tuple(weight.shape) != target.shape and -1 not in (*weight.shape, *target.shape):
                    raise ValueError(f"'{target.name}' has the shape {target.shape}, but its gradient {weight.shape}")
                weight = layers.assign(weight)
                weight.stop_gradient = True
            terms.append(target if weight is None else layers.elementwise_mul(target, weight))
        is_computed = len(terms) == 1 and terms[0].op is not None
        total = terms[0] if is_computed else layers.sums([layers.reduce_sum(term) for term in terms])
    names = [each.name for each in listed(inputs)]
    found, _ = _differentiate(total, list(dict.fromkeys(names)), {name_of(each) for each in no_grad_set or ()})
    return [found.get(name) for name in names]


calc_gradient = gradients
