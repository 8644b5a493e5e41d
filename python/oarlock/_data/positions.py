"""Works out where one trainer starts from the positions that a job saved. io/position.h says what a position holds.

Async trainers may stand in different passes, and their positions come with their pushes: so there may be one for each
thread, and none for a trainer that has not pushed yet.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.errors import Error

Position = dict[str, Any]
Place = tuple[int, int]  # A trainer's number, and the number of trainers.

_VERSION = 1
_ALL_KEYS = [[0, 2**64 - 1]]
_ADVICE = "To start the pass anew, restore without the dataset"


def position(passes: int, place: Place, files: Mapping[str, int], done: list[dict[str, Any]]) -> Position:
    trainer, trainers = place
    return {"version": _VERSION, "pass": passes, "trainer": trainer, "trainers": trainers, "files": files, "done": done}


def _place(saved: Position) -> Place:
    return saved["trainer"], saved["trainers"]


def _latest_passes(saved: Sequence[Position]) -> dict[Place, int]:
    return {_place(each): each["pass"] for each in sorted(saved, key=lambda each: each["pass"])}


def _has_all(saved: Sequence[Position], trainers: int) -> bool:
    return len({each["trainer"] for each in saved if each["trainers"] == trainers}) == trainers


def updated(known: Sequence[Position], pushed: Sequence[Position]) -> list[Position]:
    """The positions that came with pushes, and those known from a restore or a joint save that they do not replace."""
    latest = _latest_passes(pushed)
    whole = bool(pushed) and _has_all(pushed, pushed[0]["trainers"])

    def matters(each: Position) -> bool:
        return each["pass"] > latest[_place(each)] if _place(each) in latest else not whole

    return [*filter(matters, known), *pushed]


class Resumption:
    """What the trainer at `place` takes from saved positions. None stands for a trainer that had finished."""

    def __init__(self, saved: Sequence[Position | None], place: Place) -> None:
        present = [each for each in saved if each is not None]
        for each in present:
            if not isinstance(each, dict) or each.get("version") != _VERSION:
                raise Error(f"this Oarlock reads data positions of version {_VERSION}, but got {each!r:.200}")
        self._latest = _latest_passes(present)
        self._saved = [each for each in present if each["pass"] == self._latest[_place(each)]]
        self._own = [each for each in self._saved if _place(each) == place]
        self._some_finished = bool(present) and None in saved
        self._place = place
        self.first_pass = self._latest[place] if self._own else self._passes_of_all()

    def _passes_of_all(self) -> int:
        """The number of passes that every trainer is known to have finished."""
        sizes = {size for _, size in self._latest if self._some_finished or _has_all(self._saved, size)}
        return max((min(each["pass"] for each in self._saved if each["trainers"] == size) for size in sizes), default=0)

    def reaches(self, current: int) -> bool:
        """Whether it has anything to say about this pass."""
        return current == self.first_pass or (not self._own and current <= max(self._latest.values(), default=-1))

    def unchanged(self, current: int) -> Position:
        """This trainer's position for a save that comes before it has trained again."""
        files = {name: size for each in self._own or self._saved for name, size in each["files"].items()}
        return position(current, self._place, files, self.done(current, files, shared_out=False))

    def done(self, current: int, files: Mapping[str, int], shared_out: bool) -> list[dict[str, Any]]:
        """The marks of what this trainer, with files of these names and sizes, must leave out of a pass."""
        # Trainers that each read the same files must not take one another's progress for their own.
        alone = bool(self._own) and not shared_out and all(each["files"].keys() == files.keys() for each in self._own)
        saved = [each for each in (self._own if alone else self._saved) if each["pass"] >= current]
        marks = [mark for each in saved for mark in (each["done"] if each["pass"] == current else _everything(each))]
        known = {name: size for each in saved for name, size in each["files"].items()}

        for name in known.keys() & files.keys():
            if marks and known[name] != files[name]:
                raise Error(
                    f"cannot resume the pass: {name} had {known[name]} bytes when the checkpoint was saved, and now "
                    f"has {files[name]}. {_ADVICE}"
                )
        if self._some_finished and not alone:
            marks += [{"file": name, "keys": _ALL_KEYS} for name in files.keys() - known.keys()]
        elif marks and files and known.keys().isdisjoint(files) and _has_all(saved, saved[0]["trainers"]):
            raise Error(
                f"cannot resume the pass: the checkpoint was reading other files, such as {min(known, default='none')},"
                f" where the dataset has {min(files)}. Files are known by their paths as they were written. {_ADVICE}"
            )
        return [mark for mark in marks if shared_out or not mark["file"] or mark["file"] in files]


def _everything(saved: Position) -> list[dict[str, Any]]:
    """The marks for all of a trainer's data: its share of a global shuffle, or else its files."""
    shares = [mark for mark in saved["done"] if mark.get("share") == list(_place(saved))]
    return [{**mark, "keys": _ALL_KEYS} for mark in shares or [{"file": name} for name in saved["files"]]]
