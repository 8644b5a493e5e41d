"""Adding the ops that compute gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oarlock.errors import Error
from oarlock.fluid._program import name_of
from oarlock.fluid.framework import Parameter, Variable

__all__ = ["append_backward", "gradients"]

Variables = Iterable[Variable | str]


def _differentiate(target: Variable, sources: list[str], no_grad_set: Variables | None) -> dict[str, Variable]:
    block = target.block
    try:
        pairs = block.desc.append_backward(target.name, sources, {name_of(each) for each in no_grad_set or ()})
    finally:
        block._sync_with_cpp()
    return {source: block.var(gradient) for source, gradient in pairs}


def append_backward(
    loss: Variable,
    parameter_list: Variables | None = None,
    no_grad_set: Variables | None = None,
    callbacks: Any = None,
    checkpoints: Any = None,
) -> list[tuple[Any, Variable]]:
    """Returns (parameter, gradient) for each trainable parameter that the loss depends on.

    `checkpoints` would trade time for memory and cannot change results; it is ignored.
    """
    if callbacks:
        raise Error("Oarlock's append_backward takes no callbacks")
    if not isinstance(loss, Variable):
        raise TypeError(f"the loss must be a Variable, but is {loss!r}")
    block = loss.block
    listed = [block.var(name_of(each)) for each in parameter_list] if parameter_list else block.all_parameters()
    sources = [each.name for each in listed if not isinstance(each, Parameter) or each.trainable]
    return [(block.var(name), gradient) for name, gradient in _differentiate(loss, sources, no_grad_set).items()]


def gradients(
    targets: Variable | list[Variable],
    inputs: Variable | list[Variable],
    target_gradients: Any = None,
    no_grad_set: Variables | None = None,
) -> list[Variable | None]:
    """For each input, the gradient of the sum of all targets, each times its `target_gradients` if it has one."""
    from oarlock.fluid import layers

    def listed(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) else [value]

    weights = [None] * len(listed(targets)) if target_gradients is None else listed(target_gradients)
    terms = []
    for target, weight in zip(listed(targets), weights, strict=True):
        if weight is not None:
            weight = layers.assign(weight)
            weight.stop_gradient = True
        terms.append(target if weight is None else layers.elementwise_mul(target, weight))
    total = terms[0] if len(terms) == 1 else layers.sums([layers.reduce_sum(term) for term in terms])
    names = [name_of(each) for each in listed(inputs)]
    found = _differentiate(total, list(dict.fromkeys(names)), no_grad_set)
    return [found.get(name) for name in names]
