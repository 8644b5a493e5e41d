"""Finds a model's fields in a file, which may be laid out otherwise than the one that they were decided from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from oarlock._train import cells
from oarlock._train.fields import Field, counts_rows, is_made_up
from oarlock._train.layout import Layout
from oarlock.errors import Error

# For each of the model's fields that the file has, its column there, counted from 0.
Places = dict[int, int]


def match(fields: Sequence[Field], layout: Layout, needed: Sequence[int]) -> Places:
    """By name where both sides have real names, and else by position. `needed` indexes `fields`."""
    if layout.names is not None:
        lowered = [name.lower() for name in layout.names]
        wanted = {at: field.name.lower() for at, field in enumerate(fields)}
        places = {at: lowered.index(name) for at, name in wanted.items() if name in lowered}
        absent = [fields[at].name for at in needed if at not in places]
        numbered = [is_made_up(names) for names in (layout.names, list(wanted.values()))]
        # Numbered names shift when a column is left out, so they count only if the widths agree too.
        if not absent and (not all(numbered) or len(places) == len(fields) or _keeps_label_name(fields)):
            return places
        if not any(numbered) or (not numbered[1] and any(fields[at].is_feature for at in places)):
            raise Error(f"{layout.path} has no column {', '.join(absent[:10])}, read as {layout.describe()}")
    return _by_position(fields, layout, needed)


def _keeps_label_name(fields: Sequence[Field]) -> bool:
    """Whether the label stands apart from the numbering, as in `label, f1, f2`."""
    return any(field.role == "label" and not field.name[-1:].isdigit() for field in fields)


def _orders(fields: Sequence[Field]) -> Iterator[list[int | None]]:
    """The fields in each order that a file may have them. None is a row number that the model has not seen."""
    for without in ((), ("label",), ("row number",), ("label", "row number")):
        order: list[int | None] = [at for at, field in enumerate(fields) if field.role not in without]
        yield order
        yield [None, *order]


def _by_position(fields: Sequence[Field], layout: Layout, needed: Sequence[int]) -> Places:
    # Rows of tabs lose their empty cells when a line's end is stripped, perhaps in every row.
    may_be_short = layout.ragged or (
        layout.delimiter == "\t" and layout.names is None and len(layout.rows) < 20 and all(r[-1] for r in layout.rows)
    )
    ranked: dict[tuple[int, bool], list[Places]] = {}
    # A delimiter at the end of each row adds a column with nothing in it.
    padded = layout.names is None and not any(any(row[layout.width - 1 :]) for row in layout.rows)
    for order in _orders(fields):
        fits = layout.width - padded <= len(order) and (len(order) <= layout.width or may_be_short)
        if not fits or not set(needed) <= set(order):
            continue
        doubts = sum(_doubt(None if at is None else fields[at], layout, place) for place, at in enumerate(order))
        places = {at: place for place, at in enumerate(order) if at is not None}
        ranked.setdefault((doubts, len(order) > layout.width), []).append(places)
    features = sum(field.role not in ("label", "row number") for field in fields)
    expected = f"the model has {features} columns, beside a label and perhaps a row number"
    if not ranked:
        needs = " Here the label is needed." if any(fields[at].role == "label" for at in needed) else ""
        raise Error(f"{layout.path} has {layout.describe()}, but {expected}.{needs}")
    doubts, short = min(ranked)
    best = ranked[doubts, short]
    if len({tuple(places[at] for at in needed) for places in best}) > 1 or doubts >= _WRONG:
        raise Error(f"cannot tell which columns of {layout.path} are which: it has {layout.describe()}, and {expected}")
    return best[0]


_WRONG = 1000


def _doubt(field: Field | None, layout: Layout, place: int) -> int:
    """0 if the file's column looks like the field, 1 if it is odd, and _WRONG if it cannot be that."""
    column = layout.column(place)
    present = [cell for cell in column if cell]
    if not column:
        return 0
    if field is None or field.role == "row number":
        name = layout.names[place] if layout.names else None
        if counts_rows(name, column, place == 0):
            return 0
        return 1 if len(set(present)) == len(column) and (field is not None or len(column) < 20) else _WRONG
    if field.role == "label":  # A file to predict may keep the column, and leave it blank.
        return 0 if cells.mostly(cells.is_label, column) else 1 if not present else _WRONG
    numbers = sum(map(cells.resembles_number, present))
    if field.role == "number":
        return _WRONG if 2 * numbers < len(present) else 0
    return int(field.textual and 2 * numbers > len(present))
