"""Python functions as ops."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

from oarlock.errors import Error
from oarlock.fluid.framework import Variable
from oarlock.fluid.layer_helper import LayerHelper
from oarlock.fluid.layers._arguments import require_variable

__all__ = ["py_func"]

# An op names its function by number. That means nothing in another process, where this differs.
_PROCESS = uuid.uuid4().hex
_functions: list[Callable[..., Any]] = []


def _number_of(function: Callable[..., Any]) -> int:
    if not callable(function):
        raise TypeError(f"py_func needs a function, not {type(function).__name__}")
    if function not in _functions:
        _functions.append(function)
    return _functions.index(function)


def call(process: str, number: int, tensors: list[Any]) -> list[Any]:
    """The op's kernel calls this."""
    if process != _PROCESS:
        raise Error("this py_func was made by another process, and a saved program does not hold its function")
    results = _functions[number](*tensors)
    return list(results) if isinstance(results, list | tuple) else [results]


def _listed(variables: Any, what: str) -> list[Variable]:
    given = [] if variables is None else variables if isinstance(variables, list | tuple) else [variables]
    return [require_variable(each, what) for each in given]


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Each step calls `func` with a LoDTensor for each of `x`, and puts its results into `out`, which is returned.

    `backward_func` gets `x` and `out`, without the skipped ones, then the gradients of `out`. It returns a gradient,
    or None, for each of `x`.
    """
    inputs, outputs = _listed(x, "each of x"), _listed(out, "each of out")
    names = [each.name for each in inputs + outputs]
    skipped = {each.name for each in _listed(skip_vars_in_backward_input, "a skipped variable")}
    if strangers := skipped.difference(names):
        raise ValueError(f"{', '.join(sorted(strangers))} cannot be skipped: it is neither in x nor in out")
    if shapeless := [each.name for each in outputs if not each.shape]:
        raise ValueError(f"the outputs of py_func need shapes, but {', '.join(shapeless)} has none")
    attrs = {
        "forward_callable_id": _number_of(func),
        "backward_callable_id": -1 if backward_func is None else _number_of(backward_func),
        "process": _PROCESS,
        "out_dtypes": [int(each.dtype) for each in outputs],
        "out_ranks": [len(each.shape) for each in outputs],
        "out_sizes": [size for each in outputs for size in each.shape],
        "out_lod_levels": [each.lod_level for each in outputs],
        "backward_skips": [place for place, name in enumerate(names) if name in skipped],
    }
    LayerHelper("py_func").append_op("py_func", {"X": inputs}, {"Out": outputs}, attrs)
    return out
