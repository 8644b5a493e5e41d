"""Views of a program's ops."""

from __future__ import annotations

import contextlib
import linecache
import numbers
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock import _core

if TYPE_CHECKING:
    from oarlock.fluid._block import Block

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_FRAMES = 6
_BLOCK_OPS = ("while", "conditional_block", "recurrent", "block_grad")


def _user_frames() -> list[str]:
    """The calls that led here from outside Oarlock, innermost first."""
    frames: list[str] = []
    frame = sys._getframe().f_back
    while frame is not None and len(frames) < _MOST_FRAMES:
        file = frame.f_code.co_filename
        if not file.startswith((_PACKAGE, "<frozen", contextlib.__file__)):
            source = linecache.getline(file, frame.f_lineno).strip()
            text = f'  File "{file}", line {frame.f_lineno}, in {frame.f_code.co_name}\n    {source}'
            frames.append(text.encode(errors="backslashreplace").decode())
        elif frames and file.startswith(_PACKAGE + "_c"):
            break  # What started the script is of no interest.
        frame = frame.f_back
    return frames


def _plain(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, list | tuple | range | np.ndarray):
        return [_plain(each) for each in value]
    return value


def _slot_names(slots: Mapping[str, Any] | None) -> dict[str, list[str]]:
    named = {}
    for slot, given in (slots or {}).items():
        values = [] if given is None else given if isinstance(given, list | tuple) else [given]
        names = [getattr(value, "name", value) for value in values]
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"'{slot}' must be a Variable or a list of them, but is {given!r}")
        named[slot] = names
    return named


def describe(
    type: str, inputs: Mapping[str, Any] | None, outputs: Mapping[str, Any] | None, attrs: Mapping[str, Any]
) -> Any:
    """A `_core.OpDesc` that is not yet checked. An attribute that is None takes its default."""
    desc = _core.OpDesc()
    desc.type = type
    desc.inputs = _slot_names(inputs)
    desc.outputs = _slot_names(outputs)
    for name, value in {"op_callstack": _user_frames(), **attrs}.items():
        if value is not None:
            desc.set_attribute(name, _plain(value))
    return desc


class Operator:
    """One op of a block. `Block.append_op` makes it."""

    def __init__(self, block: Block, desc: Any) -> None:
        self.block = block
        self.desc = desc

    @property
    def type(self) -> str:
        return self.desc.type

    @property
    def idx(self) -> int:
        return self.block.ops.index(self)

    def input(self, name: str) -> list[str]:
        return self.desc.inputs.get(name, [])

    def output(self, name: str) -> list[str]:
        return self.desc.outputs.get(name, [])

    @property
    def input_names(self) -> list[str]:
        return list(self.desc.inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self.desc.outputs)

    @property
    def input_arg_names(self) -> list[str]:
        return [name for names in self.desc.inputs.values() for name in names]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for names in self.desc.outputs.values() for name in names]

    @property
    def attr_names(self) -> list[str]:
        return self.desc.attribute_names()

    def has_attr(self, name: str) -> bool:
        return self.desc.attribute(name) is not None

    def attr(self, name: str) -> Any:
        if not self.has_attr(name):
            raise ValueError(f"the op {self.type} has no attribute '{name}'")
        return self.desc.attribute(name)

    def all_attrs(self) -> dict[str, Any]:
        return {name: self.attr(name) for name in self.attr_names}

    @property
    def _role(self) -> int:
        return self.desc.attribute("op_role") or 0

    def _block_attr_id(self, name: str) -> int:
        return self.attr(name)

    def _block_attr(self, name: str) -> Block:
        return self.block.program.block(self.attr(name))

    def _nested_ops(self) -> list[Operator]:
        """This op, and those of the blocks that it runs, at any depth."""
        if self.type not in _BLOCK_OPS:
            return [self]
        return [self, *(each for op in self._block_attr("sub_block").ops for each in op._nested_ops())]

    def _set_attr(self, name: str, val: Any) -> None:
        self.desc.set_attribute(name, _plain(val))
        self.block.program._changed()

    def _remove_attr(self, name: str) -> None:
        self.desc.remove_attribute(name)
        self.block.program._changed()

    def _rename_input(self, old_name: str, new_name: str) -> None:
        self.desc.inputs = _renamed(self.desc.inputs, old_name, new_name)
        self.block.program._changed()

    def _rename_output(self, old_name: str, new_name: str) -> None:
        self.desc.outputs = _renamed(self.desc.outputs, old_name, new_name)
        self.block.program._changed()

    def to_string(self, throw_on_error: bool = False) -> str:
        return f"{self.desc.outputs} = {self.type}({self.desc.inputs})"

    def __repr__(self) -> str:
        return self.to_string()


def _renamed(slots: dict[str, list[str]], old: str, new: str) -> dict[str, list[str]]:
    return {slot: [new if name == old else name for name in names] for slot, names in slots.items()}
