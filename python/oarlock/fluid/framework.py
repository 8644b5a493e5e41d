"""Programs and their parts, and the default programs that layers add to."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from oarlock._compat.version import full_version
from oarlock.errors import Error
from oarlock.fluid._block import Block
from oarlock.fluid._dtypes import convert_np_dtype_to_dtype_
from oarlock.fluid._flags import get_flags, set_flags
from oarlock.fluid._operator import Operator
from oarlock.fluid._program import Program
from oarlock.fluid._variable import Parameter, Variable
from oarlock.fluid.core import CPUPlace, CUDAPlace, get_cuda_device_count, is_compiled_with_cuda

__all__ = [
    "Block",
    "Operator",
    "Parameter",
    "Program",
    "Variable",
    "convert_np_dtype_to_dtype_",
    "cpu_places",
    "cuda_places",
    "default_main_program",
    "default_startup_program",
    "get_flags",
    "grad_var_name",
    "in_dygraph_mode",
    "is_compiled_with_cuda",
    "name_scope",
    "program_guard",
    "require_version",
    "set_flags",
    "switch_main_program",
    "switch_startup_program",
]


_main_program = Program()
_startup_program = Program()


def default_main_program() -> Program:
    return _main_program


def default_startup_program() -> Program:
    """The program that gives parameters their first values."""
    return _startup_program


def _checked(program: Program) -> Program:
    if not isinstance(program, Program):
        raise TypeError(f"expected a Program, but got {type(program).__name__}")
    return program


def switch_main_program(program: Program) -> Program:
    global _main_program
    previous, _main_program = _main_program, _checked(program)
    return previous


def switch_startup_program(program: Program) -> Program:
    global _startup_program
    previous, _startup_program = _startup_program, _checked(program)
    return previous


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Makes these the default programs inside the block. Generated names count on: see `unique_name.guard`."""
    startup = _startup_program if startup_program is None else _checked(startup_program)
    previous = switch_main_program(main_program), switch_startup_program(startup)
    try:
        yield
    finally:
        switch_main_program(previous[0])
        switch_startup_program(previous[1])


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Ignored: in Fluid it only labels ops for drawing, and changes no variable's name."""
    yield


def grad_var_name(var_name: str) -> str:
    return var_name + "@GRAD"


def in_dygraph_mode() -> bool:
    return False


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """One place for each data-parallel replica: by default, `CPU_NUM` of them."""
    count = os.environ.get("CPU_NUM", "1").strip() if device_count is None else str(device_count)
    if not count.isdecimal() or int(count) < 1:
        raise Error(f"{'CPU_NUM' if device_count is None else 'device_count'} is {count!r}; it must be 1 or more")
    return [CPUPlace()] * int(count)


def cuda_places(device_ids: Sequence[int] | int | None = None) -> list[CUDAPlace]:
    """By default the GPUs that `FLAGS_selected_gpus` lists, or else all."""
    if device_ids is not None:
        return [CUDAPlace(each) for each in (device_ids if isinstance(device_ids, Sequence) else [device_ids])]
    if not (selected := os.environ.get("FLAGS_selected_gpus", "").strip()):  # noqa: SIM112
        return [CUDAPlace(each) for each in range(max(get_cuda_device_count(), 1))]  # With none, this says why.
    if not re.fullmatch(r"[0-9]{1,9}(\s*,\s*[0-9]{1,9})*", selected):
        raise Error(f"FLAGS_selected_gpus is {selected!r}; it must list GPUs by number, as in '0,2'")
    return [CUDAPlace(int(each)) for each in selected.split(",")]


def _parse_version(text: str) -> tuple[int, ...]:
    if not isinstance(text, str) or not re.fullmatch(r"\d+(\.\d+){0,3}", text):
        raise ValueError(f"a version looks like '1.6.1', not like {text!r}")
    return (*map(int, text.split(".")), 0, 0, 0)[:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Passes if the range holds one of the Fluid versions whose API Oarlock has: 1.5 to 1.8.5."""
    too_new = max_version is not None and _parse_version(max_version) < (1, 5, 0, 0)
    if _parse_version(min_version) > _parse_version(full_version) or too_new:
        raise Error(f"the script needs Paddle {min_version} to {max_version or 'any'}; Oarlock has Fluid 1.5 to 1.8.5")
