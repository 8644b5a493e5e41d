"""What each column is to the model: decided from a sample, and overruled by flags."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oarlock._train import cells, drift
from oarlock._train.layout import TABLES, Layout
from oarlock.errors import Error

LABEL_NAMES = ("label", "click", "clicked", "is_click", "target", "y")
_ROW_NAMES = ("id", "index", "row", "row_id", "rowid", "#", "unnamed: 0", "__index_level_0__")
_QUANTILES = 32


@dataclass(frozen=True)
class Field:
    name: str  # From the header, or else the position from 1.
    role: str  # label, number, category, list, row number or ignored.
    count: int = 1  # Of name:value lines, how often the name occurs in each; 0 if that varies.
    presence: float = 1.0  # Of name:value lines, the share that have the name.
    textual: bool = False  # Its cells are seldom numbers.
    boundaries: Sequence[float] = ()  # Of a number's buckets. Without them, buckets grow with the logarithm.
    centre: float = 0.0  # The mean and the deviation of a number's logarithm.
    spread: float = 1.0
    common: Mapping[str, float] = dataclasses.field(default_factory=dict)  # A category's frequent values.

    @property
    def is_feature(self) -> bool:
        return self.role in ("number", "category", "list")


def find(names: Sequence[str], wanted: str, flag: str) -> int:
    """The column that a flag means: by name in any letter case, or by position from 1."""
    lowered = [name.lower() for name in names]
    if wanted.lower() in lowered:
        return lowered.index(wanted.lower())
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    shown = ", ".join(names[:50]) + (", ..." if len(names) > 50 else "")
    raise Error(f"{flag} {wanted}: there is no such column. The columns are {shown}")


def is_made_up(names: Sequence[str]) -> bool:
    """Whether a program numbered the columns, as in _1, _2 or V0, V1. Such names say only what positions do."""
    names = [name for name in names if name and name.lower() not in (*_ROW_NAMES, *LABEL_NAMES)]
    stems = {name.rstrip("0123456789") for name in names}
    return len(stems) <= 1 and all(name[-1].isdigit() for name in names)


def counts_rows(name: str | None, column: Sequence[str], first: bool) -> bool:
    if name == "" or (name is not None and name.lower() in _ROW_NAMES and len(set(column)) >= 0.99 * len(column)):
        return True
    numbers = [cells.number(cell) for cell in column]
    if None in numbers or len(numbers) < 5:
        return False
    steps = np.diff(np.array(numbers, "float64"))
    return bool((steps == 1).all() or (first and len(numbers) >= 20 and (steps >= 1).all() and (steps % 1 == 0).all()))


def decide(layout: Layout, roles: Mapping[str, Sequence[str]]) -> list[Field]:
    """`roles` has the columns that the flags --label, --number, --category, --list and --ignore name."""
    if layout.kind in ("libsvm", "libffm"):
        for flag in (flag for flag, columns in roles.items() if columns and (flag, *columns) != ("label", "label")):
            raise Error(f"--{flag} does not apply to {layout.kind} text: each line is a label, then the features")
        return [Field("label", "label"), Field("index", "list")]
    names = layout.names or [str(position) for position in range(1, layout.width + 1)]
    given: dict[int, str] = {}
    for flag, columns in roles.items():
        for at in (find(names, column, f"--{flag}") for column in columns):
            if given.setdefault(at, flag) != flag:
                raise Error(f"the column {names[at]} is given to both --{given[at]} and --{flag}")
    samples = [_Sample(layout, name, at) for at, name in enumerate(names)]
    if "label" not in given.values():
        free = [sample for sample in samples if sample.at not in given]
        given[_label(free, is_made_up(names), layout.path)] = "label"
    fields = [sample.field(given.get(sample.at)) for sample in samples]
    if not any(field.is_feature for field in fields):
        raise Error(f"{layout.path} has no column to learn from, read as {layout.describe()}")
    return fields


def _label(samples: list[_Sample], anonymous: bool, path: str) -> int:
    by_name = {sample.name.lower(): sample for sample in samples}
    candidates = [sample for sample in samples if cells.mostly(cells.is_label, sample.cells)]
    candidates = [sample for sample in candidates if sample.count == 1 and not sample.counts_rows()]
    named = [by_name[name] for name in LABEL_NAMES if name in by_name]
    named = [sample for sample in named if sample in candidates] or named
    real = [sample for sample in samples if not sample.counts_rows()]
    at_an_end = [sample for sample in candidates if sample in (real[0], real[-1])]
    chosen = named or (at_an_end if anonymous else candidates)
    if len(chosen) == 1:
        return chosen[0].at
    if chosen or candidates:
        names = " or ".join(sample.name for sample in (chosen or candidates)[:10])
        raise Error(f"{path}: the label may be column {names}. Say which it is with --label")
    raise Error(f"{path} seems to have no label: no column holds 0 or 1 (or -1, true, false, yes, no) in each row")


class _Sample:
    """The first cells of one column."""

    def __init__(self, layout: Layout, name: str, at: int) -> None:
        self.layout, self.name, self.at = layout, name, at
        if layout.kind in TABLES:
            self.count, self.lines, self.cells = 1, layout.line_numbers, layout.column(at)
        else:
            found = [[item[len(name) + 1 :] for item in row if item.startswith(f"{name}:")] for row in layout.rows]
            counts = set(map(len, found))
            self.count = 1 if max(counts) == 1 else counts.pop() if len(counts) == 1 else 0
            self.lines = [line for line, row in zip(layout.line_numbers, found) for _ in row]
            self.cells = ["" if cell in layout.missing else cell for row in found for cell in row]
        self.numbers = {cell: cells.number(cell, layout.decimal) for cell in set(self.cells) if cell}

    def counts_rows(self) -> bool:
        return self.count == 1 and counts_rows(self.name if self.layout.names else None, self.cells, self.at == 0)

    def field(self, flag: str | None) -> Field:
        role = self._role() if flag is None else "ignored" if flag == "ignore" else flag
        textual = sum(number is None for number in self.numbers.values()) > len(self.numbers) / 2
        presence = len(set(self.lines)) / len(self.layout.rows)
        field = Field(self.name, role, self.count, presence, textual)
        if role == "category" and self.layout.kind in TABLES:
            return replace(field, common=drift.common_values(self.cells))
        return self._with_scale(field) if role == "number" else field

    def _role(self) -> str:
        if self.counts_rows():
            return "row number"
        values = [number for number in self.numbers.values() if number is not None]
        if values and len(values) == len(self.numbers) and not self._holds_codes(values):
            return "number"
        self._refuse_spoilt_numbers()
        in_lists = self.layout.kind in TABLES and sum("|" in cell for cell in self.cells) > len(self.cells) / 10
        return "list" if in_lists or self.count == 0 else "category"

    def _holds_codes(self, values: list[float]) -> bool:
        """Whether the numbers name things, so that their size means nothing."""
        if not all(value.is_integer() for value in values):
            return False
        if self.layout.kind not in TABLES:  # Fluid's slots hold whole numbers as ids.
            return all(cell.lstrip("-").isdigit() for cell in self.numbers)
        name = self.name.lower()
        if name.endswith(("_id", " id", "code", "zip")) or self.name.endswith(("Id", "ID")) or name == "id":
            return True
        if any(len(cell) > 1 and cell[0] == "0" and cell.isdigit() for cell in self.numbers):
            return True
        far_from_zero = all(value >= 100 or value == -1 for value in values)
        return far_from_zero and (5 * len(values) <= len(self.cells) or max(values) >= 2**53)

    def _refuse_spoilt_numbers(self) -> None:
        strays = {cell for cell, number in self.numbers.items() if number is None}
        distinct = list(self.numbers)
        few_words = len(strays) <= 2 and len(distinct) >= len(strays) + 5 and cells.mostly(self._is_number, self.cells)
        if not strays or not (few_words or (len(distinct) >= 3 and cells.mostly(cells.resembles_number, distinct))):
            return
        line, cell = next((line, cell) for line, cell in zip(self.lines, self.cells) if cell in strays)
        raise Error(
            f"{self.layout.path}, line {line}: column {self.name} seems to hold numbers, but {cell!r} is not a plain "
            f"one. Give --missing if it stands for no value, --category {self.name} if these are not amounts, or "
            f"--number {self.name} to count such lines as bad"
        )

    def _is_number(self, cell: str) -> bool:
        return self.numbers.get(cell, 0) is not None

    def _with_scale(self, field: Field) -> Field:
        values = np.array([number for cell in self.cells if (number := self.numbers.get(cell)) is not None] or [0.0])
        logarithms = np.sign(values) * np.log1p(np.abs(values))
        spread = float(logarithms.std())
        field = replace(field, centre=float(logarithms.mean()), spread=spread if spread > 1e-3 else 1.0)
        if (values % 1 == 0).all() and np.abs(values).min() < 100:  # Counts, for which the logarithm suits.
            return field
        buckets = min(_QUANTILES, math.isqrt(len(values)) // 2 + 2)
        quantiles = np.quantile(values, np.arange(1, buckets) / buckets, method="higher")
        return replace(field, boundaries=sorted(set(quantiles.tolist())))


def describe(fields: Sequence[Field]) -> Iterator[str]:
    """One line for each role, with runs of neighbouring columns shortened."""
    runs: dict[str, list[str]] = {}
    for role, group in itertools.groupby(fields, lambda field: field.role):
        names = [field.name or "(unnamed)" for field in group]
        runs.setdefault(role, []).extend(names if len(names) < 4 else [f"{names[0]} to {names[-1]}"])
    for role, names in runs.items():
        yield f"{role}{' (not used)' if role == 'row number' else ''}: {', '.join(names)}"
