"""Pairs a program's variables with saved ones: by name or, for a network that was built twice, by structure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.fluid._dtypes import VarType
from oarlock.fluid._storage.fingerprints import COUNTER


class Described(NamedTuple):
    """A variable of a program, or of a save. A size of -1 is open, and a fingerprint of None is not known."""

    name: str
    kind: int
    dtype: str
    shape: tuple[int, ...]
    fingerprint: str | None = None
    source: Any = None  # Of a saved one: a `_core.StoredVariable` or an array.
    # Of a hash table that the program trains, or that was saved with more than its weights.
    accumulators: tuple[str, ...] | None = None

    def __str__(self) -> str:
        kind = {VarType.SELECTED_ROWS: "sparse rows of ", VarType.RAW: "a hash table of "}.get(VarType(self.kind), "")
        state = "" if self.accumulators is None else f" with {' and '.join(self.accumulators) or 'no accumulators'}"
        return f"{kind}{self.dtype}{list(self.shape)}{state}"


def fits(wanted: Described, stored: Described) -> bool:
    if (wanted.kind, wanted.dtype) != (stored.kind, stored.dtype):
        return False
    first = 0 if wanted.kind == VarType.LOD_TENSOR else 1  # The height of a table is only a hint.
    sizes = zip(wanted.shape[first:], stored.shape[first:])
    return not wanted.shape or (len(wanted.shape) == len(stored.shape) and all(a in (b, -1) for a, b in sizes))


def crosswise(wanted: Mapping[str, str | None], stored: Mapping[str, str | None]) -> list[str]:
    """Given fingerprints by name, the variables that are saved for a twin: their layers were built in another order."""
    moved = [name for name, own in wanted.items() if own and stored.get(name, own) != own]
    left = {(COUNTER.sub("", name), stored[name]) for name in moved}
    return [name for name in moved if (COUNTER.sub("", name), wanted[name]) in left]


def shifted_names(wanted: Sequence[Described], stored: Mapping[str, Described]) -> dict[str, str] | None:
    """The saved name of every variable, if one constant offset for each counter gives them all, in just one way."""
    return _solve([(each, each.name) for each in wanted], "", stored)


def _solve(group: list[tuple[Described, str]], done: str, stored: Mapping[str, Described]) -> dict[str, str] | None:
    """Each variable comes with the rest of its name; the part before has become `done`.

    A name may hold several counters, as `fc_4.w_0_moment1_0` does, and each counts apart under what stands before it.
    """
    names: dict[str, str] = {}
    by_stem: dict[str, dict[int, list[tuple[Described, str]]]] = defaultdict(lambda: defaultdict(list))
    for variable, rest in group:
        if counter := COUNTER.search(rest):
            by_stem[done + rest[: counter.start()]][int(counter[1])].append((variable, rest[counter.end() :]))
        elif done + rest in stored and _is_same(variable, stored[done + rest]):
            names[variable.name] = done + rest
        else:
            return None
    for stem, by_number in by_stem.items():
        solution = _shift(stem, by_number, 0, stored)
        if solution is None:
            saved = {int(m[1]) for name in stored if name.startswith(stem) and (m := COUNTER.match(name, len(stem)))}
            tried = (_shift(stem, by_number, number - min(by_number), stored) for number in saved - {min(by_number)})
            solutions = [each for each in tried if each is not None]
            if len(solutions) != 1:
                return None
            solution = solutions[0]
        names.update(solution)
    return names


def _shift(
    stem: str, by_number: Mapping[int, list[tuple[Described, str]]], offset: int, stored: Mapping[str, Described]
) -> dict[str, str] | None:
    names: dict[str, str] = {}
    for number, group in by_number.items():
        solution = _solve(group, f"{stem}_{number + offset}", stored)
        if solution is None:
            return None
        names.update(solution)
    return names


def _is_same(wanted: Described, stored: Described) -> bool:
    named_by_hand = COUNTER.search(wanted.name) is None
    return fits(wanted, stored) and (named_by_hand or wanted.fingerprint == stored.fingerprint)
