"""Generates a layer that only appends one op, from the op's schema and its `layer`, such as

    smooth_l1(x, y, inside_weight=None, outside_weight=None, sigma=None) -> Out

The name may be left out if it is the op's. A parameter stands for the input or attribute of its own name, or else for
the first that no other parameter takes, and has its default; None means that default too. `...` is all attributes that
are left. `name` is the prefix of the results' names, and `out` or `cond` a variable for the result. The outputs after
the arrow are returned, by default the first, and `!` marks one `stop_gradient`.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock import _core
from oarlock.fluid._dtypes import convert_np_dtype_to_dtype_
from oarlock.fluid.layer_helper import LayerHelper

_Entry = dict[str, Any]
_RESULT_NAMES = ("out", "cond")
# With their types. The last two cannot change a result.
_OUTSIDE_THE_OP = {"name": "str", "out": "Variable", "cond": "Variable", "force_cpu": "bool", "overwrite": "bool"}
_ATTRIBUTE_TYPES = {
    "bool": "bool",
    "int": "int",
    "long": "int",
    "float": "float",
    "string": "str",
    "ints": "int | Sequence[int]",
    "longs": "int | Sequence[int]",
    "floats": "Sequence[float]",
    "strings": "Sequence[str]",
}
_REQUIRED = inspect.Parameter.empty


def _default(entry: _Entry | None) -> Any:
    if entry is None or entry["optional"]:
        return None
    value = entry["default"]
    if isinstance(value, float):
        return float(str(np.float32(value)))  # The schema holds 0.2 as 0.20000000298.
    return _REQUIRED if value is None else value


def _match(declared: list[str], entries: list[_Entry]) -> tuple[inspect.Signature, dict[str, _Entry]]:
    """The layer's signature, and the schema entry that each parameter stands for."""
    names = [each.partition("=")[0] for each in declared]
    taken = {entry["name"]: entry for entry in entries if entry["name"] in names}
    left = [entry for entry in entries if entry["name"] not in taken]
    taken |= {name: left.pop(0) for name in names if name not in (*taken, *_OUTSIDE_THE_OP, "...")}
    parameters = []
    for each in declared:
        if each == "...":
            taken |= {entry["name"]: entry for entry in left}
        for text in [entry["name"] for entry in left] if each == "..." else [each]:
            name, _, default = text.partition("=")
            value = ast.literal_eval(default) if default else _default(taken.get(name))
            parameters.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=value))
    return inspect.Signature(parameters), taken


def _converted(entry: _Entry, value: Any) -> Any:
    if entry["name"] == "dtype":
        return int(convert_np_dtype_to_dtype_(value))
    if entry["list"] or entry["type"] in ("ints", "longs"):
        return list(value) if isinstance(value, Sequence | np.ndarray) else [value]
    return value


def _annotation(parameter: str, entry: _Entry | None) -> str:
    if entry is None:
        return _OUTSIDE_THE_OP[parameter]
    if entry["role"] == "input":
        return "Sequence[Variable]" if entry["list"] else "Variable"
    return "Any" if entry["name"] == "dtype" else _ATTRIBUTE_TYPES[entry["type"]]


def generate(op: str) -> Callable[..., Any]:
    call, _, returned = _core.op_layer(op).partition(" -> ")
    title, _, declared = call.removesuffix(")").partition("(")
    title = title or op
    schema = _core.op_schema(op)
    outputs = [entry["name"] for entry in schema if entry["role"] == "output"]
    wanted = returned.split(", ") if returned else outputs[:1]
    signature, entries = _match(declared.split(", "), [entry for entry in schema if entry["role"] != "output"])

    def layer(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{title}{signature}: {error}") from None
        bound.apply_defaults()
        given: dict[str, dict[str, Any]] = {"input": {}, "attribute": {}}
        for parameter, entry in entries.items():
            value = bound.arguments[parameter]
            if value is not None or _default(entry) is _REQUIRED:
                given[entry["role"]][entry["name"]] = _converted(entry, value)
        targets = dict.fromkeys(outputs)
        targets[outputs[0]] = next((bound.arguments[name] for name in _RESULT_NAMES if name in bound.arguments), None)
        helper = LayerHelper(op, name=bound.arguments.get("name"))
        made = dict(zip(outputs, helper._apply_all(op, given["input"], given["attribute"], **targets)))
        results = tuple(made[slot.removesuffix("!")] for slot in wanted)
        for slot, result in zip(wanted, results):
            result.stop_gradient |= slot.endswith("!")
        return results if len(results) > 1 else results[0]

    layer.__name__ = layer.__qualname__ = title
    layer.__doc__ = f"Appends the op `{op}`."
    layer.__annotations__ = {name: _annotation(name, entries.get(name)) for name in signature.parameters}
    layer.__annotations__["return"] = (
        "Variable" if len(wanted) == 1 else f"tuple[{', '.join(['Variable'] * len(wanted))}]"
    )
    layer.__signature__ = signature  # type: ignore[attr-defined]
    return layer
