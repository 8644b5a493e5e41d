"""Where a step's time goes: a table by op, and a trace for Chrome or Perfetto."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oarlock import _core

__all__ = ["profiler", "reset_profiler", "start_profiler", "stop_profiler"]

_ACTIVITIES = ("reading", "computing", "waiting on servers")
_SORT_KEYS = (None, "default", "calls", "total", "max", "min", "ave")
_DEFAULT_PATH = "/tmp/profile"


class _Total(NamedTuple):
    name: str
    activity: int
    calls: int
    total: int
    min: int
    max: int

    @property
    def ave(self) -> float:
        return self.total / self.calls


def _require_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def start_profiler(state: str = "All", tracer_option: str = "Default") -> None:
    """Starts to record all threads. The arguments change nothing: there is one way to record."""
    _require_choice("state", state, ("CPU", "GPU", "All"))
    _require_choice("tracer_option", tracer_option, ("Default", "OpDetail", "AllOpDetail"))
    _core.set_profiling(True)


def reset_profiler() -> None:
    """Forgets what has been recorded."""
    _core.take_profile()


def stop_profiler(sorted_key: str | None = None, profile_path: str | os.PathLike[str] = _DEFAULT_PATH) -> None:
    """Prints the table, and writes the first million events to `profile_path` as JSON in Chrome's trace format."""
    _require_choice("sorted_key", sorted_key, _SORT_KEYS)
    _core.set_profiling(False)
    rows, events = _core.take_profile()
    totals = [_Total(*row) for row in rows]
    _print_table(totals, sorted_key)
    common = [{"name": each.name, "cat": _ACTIVITIES[each.activity], "ph": "X", "pid": os.getpid()} for each in totals]
    trace = [{**common[i], "tid": thread, "ts": start / 1e3, "dur": time / 1e3} for i, thread, start, time in events]
    with open(profile_path, "w", encoding="utf-8") as file:
        json.dump({"traceEvents": trace}, file)


def _print_table(totals: list[_Total], sorted_key: str | None) -> None:
    if sorted_key not in (None, "default"):
        totals = sorted(totals, key=lambda each: getattr(each, sorted_key), reverse=True)
    whole = max(1, sum(each.total for each in totals))
    width = max([20, *(len(each.name) for each in totals)])
    headings = ("calls", "total ms", "min ms", "max ms", "mean ms", "share")
    lines = ["event".ljust(width) + "".join(f"{heading:>11}" for heading in headings)]
    for each in totals:
        times = "".join(f"{time / 1e6:11.3f}" for time in (each.total, each.min, each.max, each.ave))
        lines.append(f"{each.name:{width}}{each.calls:11}{times}{each.total / whole:11.1%}")
    shares = [sum(each.total for each in totals if each.activity == i) / whole for i in range(len(_ACTIVITIES))]
    lines.append(", ".join(f"{name} {share:.1%}" for name, share in zip(_ACTIVITIES, shares, strict=True)))
    print("\n".join(lines), flush=True)


@contextlib.contextmanager
def profiler(
    state: str = "All",
    sorted_key: str | None = None,
    profile_path: str | os.PathLike[str] = _DEFAULT_PATH,
    tracer_option: str = "Default",
) -> Iterator[None]:
    """Profiles the block."""
    _require_choice("sorted_key", sorted_key, _SORT_KEYS)
    start_profiler(state, tracer_option)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)
