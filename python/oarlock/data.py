"""Formats that a Dataset reads by itself, with no pipe command. See docs/data.md.

columns = [Column("click", "label"), Column("price", "number"), Column("site", "category", size=100_000)]
dataset.set_format(Delimited(columns, delimiter=",", header=True))
"""

from __future__ import annotations

import dataclasses
import math
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

__all__ = [
    "Column",
    "Delimited",
    "Format",
    "Libffm",
    "Libsvm",
    "NamedValues",
    "Parquet",
    "from_dict",
    "head",
]

_HASHING = ("size", "offset", "salt")
_OPTIONS = {
    "number": ("fill", "log"),
    "bucket": (*_HASHING, "boundaries"),
    "category": (*_HASHING, "ignore_case"),
    "list": (*_HASHING, "ignore_case", "separator"),
    "id": (),
    "label": (),
    "weight": (),
    "ignore": (),
}


def _check(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_character(what: str, value: Any) -> None:
    usable = isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '\0\r\n"'
    _check(usable, f"{what} must be one ASCII character other than a quote or a line end, not {value!r}")


def _settle(frozen: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


@dataclass(frozen=True)
class Column:
    """How the cells of one column become values of the feed variable named `slot`."""

    name: str
    rule: str
    slot: str | None = None
    _: KW_ONLY
    size: int = 0
    offset: int = 0
    salt: str | None = None
    boundaries: Sequence[float] = ()
    log: bool = False
    fill: float = 0.0
    ignore_case: bool = False
    separator: str = "|"

    def __post_init__(self) -> None:
        _settle(
            self,
            slot=self.name if self.slot is None else getattr(self.slot, "name", self.slot),
            size=operator.index(self.size),
            offset=operator.index(self.offset),
            salt=self.name if self.salt is None else self.salt,
            boundaries=tuple(float(bound) for bound in self.boundaries),
            log=bool(self.log),
            fill=float(self.fill),
            ignore_case=bool(self.ignore_case),
        )
        where = f"column {self.name!r}"
        named = all(isinstance(text, str) for text in (self.name, self.slot, self.salt))
        _check(named, f"{where}: its name, slot and salt must be strings")
        _check(self.rule in _OPTIONS, f"{where}: the rule {self.rule!r} is none of {', '.join(_OPTIONS)}")
        for field in dataclasses.fields(self):
            unused = field.kw_only is True and field.name not in _OPTIONS[self.rule]
            default = self.name if field.name == "salt" else field.default
            given = getattr(self, field.name) != default
            _check(not (unused and given), f"{where}: the rule {self.rule!r} takes no {field.name}")
        fits = self.size >= 0 and self.offset >= 0 and self.offset + self.size < 2**63
        _check(fits, f"{where}: size and offset must not be negative, and must add up to less than 2**63")
        finite = all(map(math.isfinite, (self.fill, *self.boundaries)))
        _check(finite, f"{where}: boundaries and fill must be finite")
        _check(list(self.boundaries) == sorted(self.boundaries), f"{where}: its boundaries must ascend")
        _check_character(f"{where}: the separator", self.separator)


@dataclass(frozen=True)
class Format:
    """What the formats share. A cell that is empty, or one of the words in `missing`, has no value."""

    kind: ClassVar[str]

    columns: Sequence[Column]
    _: KW_ONLY
    missing: Sequence[str] = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N")

    def __post_init__(self) -> None:
        _check(not isinstance(self.missing, str), "missing must be a list of words, not one string")
        _settle(self, columns=tuple(self.columns), missing=tuple(map(str, self.missing)))
        _check(all(isinstance(column, Column) for column in self.columns), "each of the columns must be a Column")

    def to_dict(self) -> dict[str, Any]:
        """Fit for JSON. `from_dict` turns it back."""
        return {"kind": self.kind, **dataclasses.asdict(self)}


@dataclass(frozen=True, kw_only=True)
class _Text(Format):
    encoding: str | None = None  # As iconv names it. Needed only for text that is not UTF-8 and has no byte-order mark.


@dataclass(frozen=True, kw_only=True)
class Delimited(_Text):
    """CSV, TSV and Criteo's logs. With a header, columns are found by name. Without, list all of them, in order."""

    kind = "delimited"

    delimiter: str = "\t"
    header: bool = False
    skip_lines: int = 0
    ragged: bool = False
    decimal: str = "."

    def __post_init__(self) -> None:
        super().__post_init__()
        _settle(self, header=bool(self.header), ragged=bool(self.ragged), skip_lines=operator.index(self.skip_lines))
        _check_character("the delimiter", self.delimiter)
        _check(self.decimal in (".", ","), f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        _check(0 <= self.skip_lines < 2**31, f"cannot skip {self.skip_lines} lines")


class NamedValues(_Text):
    """Lines of `name:value`. The names are the columns, and may repeat."""

    kind = "named_values"


class Libsvm(_Text):
    """Lines of `label index:value ...`, with the columns label, qid, index and value."""

    kind = "libsvm"


class Libffm(_Text):
    """Lines of `label field:index:value ...`. Beside those four columns, "7" and "7.value" are field 7's share."""

    kind = "libffm"


class Parquet(Format):
    """Parquet files, through pyarrow. Columns are found by name, and read as they would be from a CSV file."""

    kind = "parquet"


def from_dict(description: Mapping[str, Any]) -> Format:
    """The format that `to_dict` described."""
    kinds = {kind.kind: kind for kind in (Delimited, NamedValues, Libsvm, Libffm, Parquet)}
    fields = dict(description)
    kind = fields.pop("kind", None)
    _check(kind in kinds, f"the kind of format, {kind!r}, is none of {', '.join(kinds)}")
    try:
        columns = [Column(**column) for column in fields.pop("columns", ())]
        return kinds[kind](columns, **fields)
    except TypeError as error:
        raise ValueError(f"this does not describe a {kind} format: {error}") from None


def head(path: str | os.PathLike[str], count: int = 10, encoding: str | None = None) -> list[str]:
    """The first lines of a file, decompressed and decoded as a Dataset would. Parquet comes as CSV with a header."""
    from oarlock._data import sources

    lines = sources.preview(sources.Location(path), encoding).first_lines(count)
    return [line.decode(errors="replace") for line in lines]


def __dir__() -> list[str]:
    return __all__
