"""How a file is laid out, judged from its first lines."""

from __future__ import annotations

import csv
import functools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from oarlock import data
from oarlock._data.sources import Location
from oarlock._train import cells
from oarlock.errors import Error

TABLES = ("delimited", "parquet")
_DELIMITERS = "\t\x01;,| "  # Where several fit equally well, the earlier is taken.
_DELIMITER_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", " ": "spaces"}
_MOST_TITLE_LINES = 20
_ARCHIVES = {
    "PK\x03\x04": "a zip archive or a workbook",
    r"BZh\d1AY": "compressed with bzip2",
    ".7zXZ\0": "compressed with xz",
    ".{100,257}ustar[\0 ]": "a tar archive",
}
# Formats of this field that would pass for a table.
_FOREIGN = {
    "JSON": re.compile(r'\s*\[?\{\s*".*\}[,\]]?\s*'),
    "Vowpal Wabbit's text": re.compile(
        r"[-+\d.]+ ([^\s|]+ ){0,3}('[^\s|]*)?\|([^\W\d][^\s|]* \S.*| [^|]*\S:[-\d.][^|]*)"
    ),
}
_PAIRS = {
    "libffm": re.compile(r"([^\s:,;]+)?(\s*\d+:\d+:[^\s:]+(?!\S))+"),
    "libsvm": re.compile(r"([^\s:,;]+\s+)?(qid:\d+\s+)?\d+:[^\s:]+(\s+\d+:[^\s:]+)*"),
    "named_values": re.compile(r"[^\s:,;]+:\S*(\s+[^\s:,;]+:\S*)*"),
}


@dataclass(frozen=True)
class Hints:
    """What the user has said about the files. None leaves a choice to us."""

    format: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    ragged: bool = False
    missing: Sequence[str] = ()


@dataclass
class Layout:
    path: str
    kind: str  # A `kind` of oarlock.data.
    missing: Sequence[str]
    encoding: str | None = None
    whole: bool = False  # The sample is the whole file.
    names: list[str] | None = None  # From a header, or of name:value lines.
    rows: list[list[str]] = field(default_factory=list)  # The cells of a table, or else the items of a line.
    line_numbers: list[int] = field(default_factory=list)
    width: int = 0
    delimiter: str = ","
    skip_lines: int = 0
    ragged: bool = False
    decimal: str = "."

    @property
    def empty(self) -> bool:
        return not self.rows and self.whole

    def column(self, index: int) -> list[str]:
        """A table's cells, with "" for each that is missing."""
        return [row[index] if index < len(row) and row[index] not in self.missing else "" for row in self.rows]

    def describe(self) -> str:
        if self.kind != "delimited":
            return {"named_values": "name:value lines", "parquet": "Parquet"}.get(self.kind, f"{self.kind} text")
        facts = {
            f"{self.width} columns between {_DELIMITER_NAMES.get(self.delimiter, repr(self.delimiter))}": True,
            "a header" if self.names else "no header": True,
            f"{self.skip_lines} lines of title": self.skip_lines > 0,
            "decimal commas": self.decimal == ",",
            "empty cells at the end of a row left out": self.ragged,
        }
        return ", ".join(fact for fact, holds in facts.items() if holds)


def list_files(paths: Iterable[str]) -> list[str]:
    """A folder stands for its files, without hidden ones and markers such as _SUCCESS."""
    files = []
    for path in paths:
        if (names := Location(path).file_names()) is not None:
            inside = [os.path.join(path, name) for name in sorted(names) if name[0] not in "._"]
            if not inside:
                raise Error(f"the folder {path} holds no files")
            files += inside
        elif os.path.exists(path) and not os.path.isfile(path):
            raise Error(f"{path} is not a regular file; it must be read twice, so save its contents first")
        else:
            files.append(path)
    return files


def inspect(path: str, hints: Hints, lines_wanted: int, known_names: Collection[str] = ()) -> Layout:
    """`known_names` are in lower case. A first row that holds one of them is a header."""
    lines = data.head(path, lines_wanted, hints.encoding)
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    _require_text(path, [line for _, line in numbered[:100]])
    kind = "parquet" if Location(path).is_parquet() else hints.format
    if kind is None and hints.delimiter is None:
        _refuse_foreign(path, [line for _, line in numbered[:100]])
    kind = kind or _kind([line for _, line in numbered[:100]])
    missing = (*data.Format([]).missing, *hints.missing)
    layout = Layout(path, kind, missing, hints.encoding, whole=len(lines) < lines_wanted)
    if kind in TABLES:
        _read_table(layout, numbered, Hints(delimiter=",", header=True) if kind == "parquet" else hints, known_names)
        return layout
    for number, line in numbered:
        if items := (line if kind == "named_values" else line.partition("#")[0]).split():
            layout.rows.append(items)
            layout.line_numbers.append(number)
    if kind == "named_values":
        layout.names = list(dict.fromkeys(item.partition(":")[0] for row in layout.rows for item in row if ":" in item))
    return layout


def _require_text(path: str, lines: list[str]) -> None:
    """Or else the guesses about such a file would be blamed. A few lines of junk are left to the reader."""
    for start, what in _ARCHIVES.items():
        if lines and re.match(start, lines[0]):
            raise Error(f"{path} is {what}. Save its table as text, which may be compressed with gzip or zstd")
    if 2 * sum(bool(re.search(r"[\0\x02-\x08\x0e-\x1f]", line)) for line in lines) > len(lines):
        raise Error(f"{path} is not text. If it is UTF-16 without a byte-order mark, give --encoding utf-16le")


def _refuse_foreign(path: str, lines: list[str]) -> None:
    found = [name for name, pattern in _FOREIGN.items() if cells.mostly(pattern.fullmatch, lines)]
    slots = {_count_slots(line.split()) for line in lines}
    if len(lines) >= 5 and len(slots) == 1 and slots.pop() > 1:
        found.append("MultiSlot text, which only a script's Dataset reads")
    if found:
        raise Error(f"{path} seems to be {found[0]}. Save it as a table; if it is one, give --format delimited")


def _count_slots(words: list[str]) -> int:
    """0 unless the words are counts, each followed by that many values."""
    at = slots = 0
    while at < len(words) and re.fullmatch(r"[1-9][0-9]{0,5}", words[at]):
        at, slots = at + 1 + int(words[at]), slots + 1
    return slots if at == len(words) else 0


def _kind(lines: list[str]) -> str:
    # A libsvm row may be a bare label, so only lines with pairs have a say.
    telling = [text for line in lines if (text := line.partition(" #")[0].strip()) and text[0] != "#"]
    telling = [text[:2000].rsplit(None, 1)[0] if len(text) > 2000 else text for text in telling]
    telling = [text for text in telling if not cells.is_label(text)]
    return next((kind for kind, pattern in _PAIRS.items() if cells.mostly(pattern.fullmatch, telling)), "delimited")


def _split(line: str, delimiter: str) -> list[str]:
    try:
        parts = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "))
    except csv.Error:
        parts = line.split(delimiter)
    return [part.strip(" \t") for part in parts]


def _filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell)


def _delimiter(lines: list[str]) -> str:
    def regularity(delimiter: str) -> float:
        widths = [len(_split(line, delimiter)) for line in lines]
        while len(widths) > 1 and widths[0] == 1 and len(lines) - len(widths) < _MOST_TITLE_LINES:
            del widths[0]
        if sum(width > 1 for width in widths) < 0.8 * len(widths):
            return 0
        # Stripping a line's end leaves rows of tabs uneven. Spaces occur in any text.
        return {"\t": 2, " ": 0.001}.get(delimiter, max(Counter(widths).values()) / len(lines))

    best = max(_DELIMITERS, key=regularity)
    return best if regularity(best) > 0 else ","


def _read_table(layout: Layout, lines: list[tuple[int, str]], hints: Hints, known_names: Collection[str]) -> None:
    if not lines:
        return
    layout.delimiter = hints.delimiter or _delimiter([line for _, line in lines[:200]])
    table = [(number, row) for number, line in lines if any(row := _split(line, layout.delimiter))]
    if not table:
        return
    rows = [row for _, row in table]
    start = 0 if layout.kind == "parquet" else _title_length(layout.path, rows, hints, known_names)
    layout.skip_lines = table[start][0] - 1 if start > 0 else 0
    if _is_header(rows[start], rows[start + 1 : start + 100], known_names) if hints.header is None else hints.header:
        layout.names = rows[start][: max(at + 1 for at, name in enumerate(rows[start]) if name)]
        start += 1
    # The halves of a cell with a line break must not sway decisions. The reader names them later.
    halves = {number for number, line in lines if line.count('"') % 2}
    table = [(number, row) for number, row in table[start:] if number not in halves] or table[start:]
    layout.rows, layout.line_numbers = [row for _, row in table], [number for number, _ in table]

    widths = Counter(map(len, layout.rows))
    stripped = layout.delimiter == "\t" and all(row[-1] for row in layout.rows)
    if layout.names:
        layout.width = len(layout.names)
    elif widths:
        layout.width = max(widths) if stripped or hints.ragged else widths.most_common(1)[0][0]
    longer = [line for line, row in zip(layout.line_numbers, layout.rows) if any(row[layout.width :])]
    if not layout.names and len(longer) > max(2, len(layout.rows) / 10):
        raise Error(
            f"{layout.path}, line {longer[0]}: its rows have from {min(widths)} to {max(widths)} cells. "
            "Give --ragged if empty cells at their ends are left out; or else quote cells that hold the delimiter"
        )
    # A short last row alone is more likely a file that was cut off.
    layout.ragged = hints.ragged or (stripped and any(len(row) < layout.width for row in layout.rows[:-1]))
    if layout.kind == "delimited":
        layout.decimal = hints.decimal or _decimal(layout)


def _title_length(path: str, rows: list[list[str]], hints: Hints, known_names: Collection[str]) -> int:
    """The number of rows above the header or the data. They are text, and fill few cells."""
    widest, longest = max(map(_filled, rows[:100])), max(map(len, rows[:100]))

    def is_comment(row: list[str]) -> bool:
        return row[0].startswith("#") and len(row) < longest

    def may_be_title(row: list[str]) -> bool:
        is_text = bool(row[0]) and cells.number(row[0]) is None and not cells.is_label(row[0])
        return is_text and _filled(row) < widest and (_filled(row) <= max(widest // 2, 1) or is_comment(row))

    length = next((at for at, row in enumerate(rows[:_MOST_TITLE_LINES]) if not may_be_title(row)), 0)
    above, below = rows[:length], rows[length:100]
    if all(len(row) == 1 or is_comment(row) for row in above):
        return length
    if hints.header is not False and _is_header(below[0], below[1:], known_names):
        return length
    # A spreadsheet pads its title to a whole row. With no header below, that may be a row of data too.
    if any(_filled(row) > 1 or row[0] in data.Format([]).missing for row in above):
        return 0
    if cells.mostly(cells.resembles_number, [row[0] for row in below if row[0]]):
        return length
    if hints.header is None:
        raise Error(f"{path} starts with a lone {above[0][0]!r}. Remove it if it is a title, or else give --no-header")
    return length if hints.header else 0


def _is_header(first: list[str], rows: list[list[str]], known_names: Collection[str]) -> bool:
    def is_value(cell: str) -> bool:
        return cells.resembles_number(cell) or cells.is_label(cell)

    if any(cell.lower() in known_names and not is_value(cell) for cell in first):
        return True
    if len(first) > 3 and first[1:] == [str(at) for at in range(len(first) - 1)] and not first[0]:
        return True  # pandas numbers columns that have no names.
    if len(first) > 3 and first == [str(at) for at in range(len(first))]:
        return True
    if not rows:
        return len(first) > 1 and all(first[1:]) and not any(map(is_value, first))
    # Words above columns of numbers are names.
    typed = [
        at for at in range(len(first)) if cells.mostly(is_value, [row[at] for row in rows if row[at:] and row[at]])
    ]
    words = [at for at in typed if first[at] and not is_value(first[at]) and first[at] not in data.Format([]).missing]
    return 2 * len(words) > len(typed)


def _decimal(layout: Layout) -> str:
    marks: dict[str, list[tuple[int, int, str]]] = {".": [], ",": []}
    for line, row in zip(layout.line_numbers, layout.rows):
        for at, cell in enumerate(row):
            if ("." in cell or "," in cell) and (found := re.fullmatch(r"[+-]?\d+([.,])\d+([eE][+-]?\d+)?", cell)):
                marks[found[1]].append((line, at, cell))
    doubtful = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
    certain = {mark: sum(not doubtful.fullmatch(cell) for *_, cell in seen) for mark, seen in marks.items()}
    if any(certain.values()):
        return max(certain, key=certain.__getitem__)

    @functools.cache
    def may_group_with_points(at: int) -> bool:
        """1.234 is what programs write for a fraction, but seldom between semicolons, or among whole numbers."""
        return layout.delimiter == ";" or (layout.delimiter != "," and any(map(str.isdecimal, layout.column(at))))

    for line, _, cell in [*marks[","], *(mark for mark in marks["."] if may_group_with_points(mark[1]))][:1]:
        raise Error(
            f"{layout.path}, line {line}: '{cell}' may be a fraction or thousands. "
            "Give --decimal for a fraction, or save the file without thousands separators"
        )
    return "."
