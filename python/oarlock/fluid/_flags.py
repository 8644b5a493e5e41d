"""Fluid's process-wide flags."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock import _core

_CHECK, _LEVEL = "FLAGS_check_nan_inf", "FLAGS_check_nan_inf_level"
# They tune Paddle's allocators and libraries, and cannot change results. The values are Paddle's defaults.
_ignored: dict[str, Any] = {
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_enable_parallel_graph": False,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
    "FLAGS_free_idle_chunk": False,
    "FLAGS_free_when_no_cache_hit": False,
    "FLAGS_use_system_allocator": False,
}

changes = 0  # A plan serves only while this stays the same.


def _require_known(name: str) -> None:
    if name not in (_CHECK, _LEVEL, *_ignored):
        raise ValueError(f"Oarlock has no flag {name!r}; it has {', '.join([_CHECK, _LEVEL, *_ignored])}")


def set_flags(flags: Mapping[str, Any]) -> None:
    """Takes the place of the environment variables of the same names, for all programs that run from now on."""
    global changes
    if not isinstance(flags, Mapping):
        raise TypeError(f"flags must be a dict, not {type(flags).__name__}")
    for name in flags:
        _require_known(name)
    if flags.get(_CHECK, False) not in (False, True):
        raise ValueError(f"{_CHECK} must be True or False, not {flags[_CHECK]!r}")
    if not isinstance(level := flags.get(_LEVEL, 0), numbers.Integral) or level not in range(4):
        raise ValueError(f"{_LEVEL} must be 0, 1, 2 or 3, not {level!r}")
    _core.set_non_finite_check(
        bool(flags[_CHECK]) if _CHECK in flags else None, int(level) if _LEVEL in flags else None
    )
    _ignored.update({name: value for name, value in flags.items() if name in _ignored})
    changes += _CHECK in flags or _LEVEL in flags


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    if not isinstance(flags, str | list | tuple):
        raise TypeError(f"flags must be a name or a list of names, not {type(flags).__name__}")
    names = [flags] if isinstance(flags, str) else flags
    for name in names:
        _require_known(name)
    values = {**_ignored, **dict(zip((_CHECK, _LEVEL), _core.non_finite_check()))}
    return {name: values[name] for name in names}
