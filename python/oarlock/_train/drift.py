"""Notices names and categories that are spelled otherwise than in training. To the readers, any text is valid."""

from __future__ import annotations

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from oarlock._warnings import warn

if TYPE_CHECKING:
    from oarlock._train.fields import Field
    from oarlock._train.layout import Layout

_MOST_COMMON = 20
_MOST_SHOWN = 3
# So many rows would have held a common value, had the file been like the training sample.
_TELLING_ROWS = 15
_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def _as_hashed(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell).translate(_LOWER_ASCII)


def _as_read_by_people(cell: str) -> str:
    """Without a full stop, and with the sign of a code such as -1 where programs put it."""
    text = unicodedata.normalize("NFKC", cell).casefold().removesuffix(".")
    return re.sub(r"^(?:−(\d+)|\((\d+)\)|(\d+)-)$", r"-\1\2\3", text)


def common_values(cells: Sequence[str]) -> dict[str, float]:
    """The most frequent values of a column, with their shares of its rows."""
    counts: Counter[str] = Counter()
    for cell, count in Counter(filter(None, cells)).items():
        counts[_as_hashed(cell)] += count
    return {value: count / len(cells) for value, count in counts.most_common(_MOST_COMMON) if count > 1}


def doubts(fields: Sequence[Field], layout: Layout, places: Mapping[int, int]) -> dict[int, str]:
    """For each field whose column in the file is suspect, the reason."""
    compared = {at: place for at, place in places.items() if fields[at].common}
    found = {at: _doubt(fields[at].name, fields[at].common, layout, place) for at, place in compared.items()}
    return {at: doubt for at, doubt in found.items() if doubt is not None}


def _doubt(name: str, common: Mapping[str, float], layout: Layout, place: int) -> str | None:
    cells = layout.column(place)
    found = {cell: _as_hashed(cell) for cell in dict.fromkeys(filter(None, cells))}
    usual = {_as_read_by_people(value): value for value in reversed(list(common))}
    for cell, hashed in found.items():
        composed = hashed if hashed in common else unicodedata.normalize("NFC", hashed)
        if (twin := usual.get(_as_read_by_people(hashed), composed)) != hashed:
            return (
                f"{layout.path}, line {layout.line_numbers[cells.index(cell)]}: in column {name}, {cell!a} is another "
                f"category than {twin!a}. They match only as written, apart from the case of A to Z; Unicode is "
                "not normalised"
            )
    if sum(common.values()) * len(cells) >= _TELLING_ROWS and common.keys().isdisjoint(found.values()):
        instead = f"it has {next(iter(found))!r}" if found else "it is empty"
        return (
            f"{layout.path}: column {name} starts with none of the values that were common in training, such as "
            f"{next(iter(common))!r}; {instead}. Are they written in another way?"
        )
    return None


def name_doubts(fields: Sequence[Field], layout: Layout) -> dict[str, str]:
    """For each name that a file of name:value lines has and the model has not, or the other way round, the reason."""
    here, known = {name.lower(): name for name in layout.names or ()}, {field.name.lower() for field in fields}
    found = {
        field.name.lower(): f"{layout.path}: its first lines lack the name {field.name!r}, which was common in training"
        for field in fields
        if field.is_feature and field.name.lower() not in here and field.presence * len(layout.rows) >= _TELLING_ROWS
    }
    for name in sorted(here.keys() - known):
        found[name] = f"{layout.path}: the name {here[name]!r} is not read, since the first lines of training lacked it"
    return found


def report(found: Iterable[str]) -> None:
    messages = list(found)
    if len(messages) > _MOST_SHOWN:
        messages[_MOST_SHOWN:] = [f"there are {len(messages) - _MOST_SHOWN} more such columns"]
    for message in messages:
        warn(message)
