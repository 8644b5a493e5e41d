"""Works out where one trainer starts from the positions that a job saved. io/position.h says what a position holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.errors import Error

Position = dict[str, Any]

_VERSION = 1
_ALL_KEYS = [[0, 2**64 - 1]]


class Resumption:
    """The saved positions. There may be several for one trainer; None stands for a trainer that had finished."""

    def __init__(self, positions: Sequence[Position | None]) -> None:
        self._saved = [position for position in positions if position is not None]
        self._some_finished = bool(self._saved) and None in positions
        for position in self._saved:
            if not isinstance(position, dict) or position.get("version") != _VERSION:
                raise Error(f"this Oarlock reads data positions of version {_VERSION}, but got {position!r:.200}")

    def _own(self, trainer: int, trainers: int) -> list[Position]:
        return [each for each in self._saved if (each["trainer"], each["trainers"]) == (trainer, trainers)]

    def passes(self, trainer: int, trainers: int) -> int:
        return max((position["pass"] for position in self._own(trainer, trainers) or self._saved), default=0)

    def unchanged(self, trainer: int, trainers: int) -> Position:
        """This trainer's position for a save that comes before it has trained again."""
        current = self.passes(trainer, trainers)
        saved = [each for each in self._own(trainer, trainers) or self._saved if each["pass"] == current]
        files = {name: size for each in saved for name, size in each["files"].items()}
        return position(current, trainer, trainers, files, [mark for each in saved for mark in each["done"]])

    def done(self, trainer: int, trainers: int, files: Mapping[str, int], shared_out: bool) -> list[Position]:
        """The marks of what this trainer, with files of these names and sizes, must leave out of its first pass."""
        current = self.passes(trainer, trainers)
        own = [position for position in self._own(trainer, trainers) if position["pass"] == current]
        # Trainers that each read the same files must not take one another's progress for their own.
        if own and not shared_out and all(position["files"].keys() == files.keys() for position in own):
            positions, some_finished = own, False
        else:
            positions = [position for position in self._saved if position["pass"] == current]
            some_finished = self._some_finished
        marks = [mark for position in positions for mark in position["done"]]
        known = {name: size for position in positions for name, size in position["files"].items()}

        for name in known.keys() & files.keys():
            if marks and known[name] != files[name]:
                raise Error(
                    f"cannot resume the pass: {name} had {known[name]} bytes when the checkpoint was saved, and now "
                    f"has {files[name]}. To start the pass anew, restore without the dataset"
                )
        if some_finished:
            marks += [{"file": name, "keys": _ALL_KEYS} for name in files.keys() - known.keys()]
        elif marks and files and known.keys().isdisjoint(files) and _all_present(positions):
            raise Error(
                f"cannot resume the pass: the checkpoint was reading other files, such as {min(known, default='none')}, "
                f"where the dataset has {min(files)}. Files are known by their paths as they were written. To start the "
                "pass anew, restore without the dataset"
            )
        return [mark for mark in marks if shared_out or not mark["file"] or mark["file"] in files]


def _all_present(positions: Sequence[Position]) -> bool:
    return len({position["trainer"] for position in positions}) == positions[0]["trainers"]


def position(passes: int, trainer: int, trainers: int, files: Mapping[str, int], done: list[Position]) -> Position:
    return {
        "version": _VERSION,
        "pass": passes,
        "trainer": trainer,
        "trainers": trainers,
        "files": dict(files),
        "done": done,
    }
