"""Fluid's hints about memory and placement. Oarlock decides both by itself, and neither changes a result."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


def memory_optimize(
    input_program: Any, skip_opt_set: Any = None, print_log: bool = False, level: int = 0, skip_grads: bool = True
) -> None:
    """Does nothing: temporaries always share memory."""


def release_memory(input_program: Any, skip_opt_set: Any = None) -> None:
    """Does nothing: temporaries always share memory."""


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Does nothing: each op runs on the executor's place if it can, and otherwise on the CPU."""
    if device not in (None, "", "cpu", "gpu"):
        raise ValueError(f"device must be 'cpu' or 'gpu', not {device!r}")
    yield
