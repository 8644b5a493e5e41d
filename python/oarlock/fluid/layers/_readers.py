"""The readers of early Fluid, which a program takes its input from when it is run with no feed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.fluid import unique_name
from oarlock.fluid.framework import Program, Variable, default_main_program
from oarlock.fluid.reader import PyReader

__all__ = ["create_py_reader_by_data", "double_buffer", "py_reader", "read_file"]


class _LayerReader(PyReader):
    """Belongs to no program until `read_file` gives it variables in one."""

    def __init__(self, capacity: int, templates: Sequence[Variable], name: str | None) -> None:
        super().__init__(templates, capacity)
        self.iterable = False
        self.name = name or unique_name.generate("create_py_reader")


class _Read:
    def __init__(self, reader: _LayerReader, names: Sequence[str]) -> None:
        self._reader, self._names = reader, names

    def _next_feed(self) -> dict[str, Any]:
        return dict(zip(self._names, self._reader._next_feed().values()))


def create_py_reader_by_data(
    capacity: int, feed_list: Sequence[Variable], name: str | None = None, use_double_buffer: bool = True
) -> PyReader:
    """A reader of values like those of `feed_list`. `read_file` gives its variables."""
    return _LayerReader(capacity, feed_list, name)


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[Any],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> PyReader:
    """A reader of values with these shapes, which include the batch axis. `read_file` gives its variables."""
    levels = [0] * len(shapes) if lod_levels is None else lod_levels
    if not len(shapes) == len(dtypes) == len(levels):
        raise ValueError(f"there are {len(shapes)} shapes, {len(dtypes)} dtypes and {len(levels)} lod_levels")
    apart = Program().global_block()
    templates = [
        apart.create_var(name=f"value {index} of the sample", shape=shape, dtype=dtype, lod_level=level)
        for index, (shape, dtype, level) in enumerate(zip(shapes, dtypes, levels))
    ]
    return _LayerReader(capacity, templates, name)


def read_file(reader: PyReader) -> Variable | list[Variable]:
    """The variables that the reader fills: a list, unless there is only one."""
    if not isinstance(reader, _LayerReader):
        raise TypeError(f"read_file takes the result of py_reader or create_py_reader_by_data, not {reader!r}")
    program, prefix = default_main_program(), unique_name.generate("read_file")
    variables = [
        program.global_block().create_var(
            name=unique_name.generate(f"{prefix}.tmp"),
            shape=template.shape,
            dtype=template.dtype,
            lod_level=template.lod_level,
            stop_gradient=True,
            is_data=True,
        )
        for template in reader._variables
    ]
    program._readers.append(_Read(reader, [variable.name for variable in variables]))
    return variables[0] if len(variables) == 1 else variables


def double_buffer(reader: PyReader, place: Any = None, name: str | None = None) -> PyReader:
    """Returns the reader, which already reads ahead."""
    return reader
