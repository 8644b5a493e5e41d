"""The feed variables of a model, and the reader's rules that fill them from a file."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence

import numpy as np

from oarlock import data, fluid, models
from oarlock._train import drift
from oarlock._train import layout as layouts
from oarlock._train.fields import Field
from oarlock._train.matching import Places, match
from oarlock._train.settings import Settings
from oarlock.errors import Error

_SAMPLE_LINES = 300
_PAIR_FORMATS = {kind.kind: kind for kind in (data.NamedValues, data.Libsvm, data.Libffm)}


def _rules(settings: Settings) -> Iterator[tuple[Field, data.Column]]:
    """A number is read twice: its bucket is an id like any category, and its logarithm goes in as it is."""
    for rank, at in enumerate(settings.features):
        field = settings.columns[at]
        # The salt is the rank, so that a header's spelling changes nothing.
        slot = "ids" if field.role != "list" and field.count > 0 else f"list{rank}"
        hashed = data.Column(field.name, "category", slot, size=settings.table_rows, salt=str(rank))
        if field.role != "number":
            yield field, dataclasses.replace(hashed, rule=field.role, ignore_case=True)
        if field.role == "number" and field.count <= 1:
            yield field, dataclasses.replace(hashed, rule="bucket", boundaries=field.boundaries)
        if field.role == "number" and field.count >= 1:
            typical = float(np.sign(field.centre) * np.expm1(abs(field.centre)))
            yield field, data.Column(field.name, "number", "numbers", log=True, fill=typical)
        if settings.format in ("libsvm", "libffm"):
            yield field, data.Column("value", "number", f"{slot}_weights", log=True)


def declare(settings: Settings) -> tuple[list[fluid.Variable], models.Features]:
    """Adds the feeds to the default program."""
    slots: dict[str, list[Field]] = {}
    for field, column in _rules(settings):
        slots.setdefault(str(column.slot), []).extend([field] * max(field.count, 1))
    feeds = {}
    for slot, fields in slots.items():
        dtype = "float32" if slot == "numbers" or slot.endswith("_weights") else "int64"
        ragged = slot.startswith("list")
        feeds[slot] = fluid.data(slot, [None, 1 if ragged else len(fields)], dtype, lod_level=int(ragged))
    numbers = feeds.get("numbers")
    if numbers is not None:
        scales = np.array([(field.centre, 1 / field.spread) for field in slots["numbers"]], "float32")
        centred = (numbers - fluid.layers.assign(scales[:, 0])) * fluid.layers.assign(scales[:, 1])
        numbers = fluid.layers.clip(centred, -5, 5)  # The sample may have missed the outliers.
    lists = [slot for slot in feeds if slot.startswith("list") and not slot.endswith("_weights")]
    bags = [models.Bag(feeds[slot], feeds.get(f"{slot}_weights")) for slot in lists]
    return list(feeds.values()), models.Features(settings.table_rows, feeds.get("ids"), numbers, bags)


def column_rules(settings: Settings) -> bytes:
    """What lets a predictor take raw values. inference/raw_columns.cc reads it."""
    columns = [
        dataclasses.replace(column, name=column.name or str(settings.columns.index(field) + 1), salt=_salt(column))
        for field, column in _rules(settings)
    ]
    rules = {
        "format": 1,
        "kind": settings.format if settings.format in _PAIR_FORMATS else "delimited",
        "missing": [*data.Format([]).missing, *settings.missing],
        "columns": [dataclasses.asdict(column) for column in columns],
    }
    return json.dumps(rules, indent=1).encode()


def formats(
    settings: Settings,
    paths: Sequence[str],
    hints: layouts.Hints,
    labelled: bool,
    group: int | None = None,
    warn_of_drift: bool = True,
) -> dict[str, data.Format]:
    """How to read each file that has rows. Beside the model's feeds it fills "label" and "group", if asked to."""
    wanted = [(settings.columns.index(field), column) for field, column in _rules(settings)]
    if labelled:
        wanted.append((settings.label, data.Column(settings.columns[settings.label].name, "label", "label")))
    if group is not None:
        wanted.append((group, data.Column(settings.columns[group].name, "category", "group", ignore_case=True)))
    hints = dataclasses.replace(hints, missing=(*settings.missing, *hints.missing))
    known_names = {field.name.lower() for field in settings.columns if field.name}
    result: dict[str, data.Format] = {}
    doubts: dict[int | str, str] = {}  # One for each column is enough.
    for path in dict.fromkeys(paths):
        layout = layouts.inspect(path, hints, _SAMPLE_LINES, known_names)
        if layout.empty:
            continue
        if settings.format in layouts.TABLES and layout.kind in layouts.TABLES:
            places = match(settings.columns, layout, sorted({at for at, _ in wanted}))
            result[path] = _table_format(layout, places, wanted)
            if warn_of_drift:
                doubts = drift.doubts(settings.columns, layout, places) | doubts
        else:
            result[path] = _pair_format(settings, layout, wanted)
            if layout.names:
                doubts = drift.name_doubts(settings.columns, layout) | doubts
    drift.report(doubts.values())
    return result


def _pair_format(settings: Settings, layout: layouts.Layout, wanted: list[tuple[int, data.Column]]) -> data.Format:
    # A name may be in another letter case, as in a header.
    spelling = {name.lower(): name for name in layout.names or ()}
    columns = [
        column
        if column.name in (layout.names or ())
        else dataclasses.replace(column, name=spelling.get(column.name.lower(), column.name), salt=_salt(column))
        for _, column in wanted
    ]
    # Without its label, a line of numbered slots looks like libsvm text.
    alike = layout.kind == settings.format or (settings.format, layout.kind) == ("named_values", "libsvm")
    if not alike or (layout.names and not {column.name for column in columns} & set(layout.names)):
        trained_on = layouts.Layout("", settings.format, ()).describe() if settings.format != "delimited" else "a table"
        raise Error(f"{layout.path} holds {layout.describe()}, without the features of the model's {trained_on}")
    return _PAIR_FORMATS[settings.format](columns, missing=layout.missing, encoding=layout.encoding)


def _table_format(layout: layouts.Layout, places: Places, wanted: list[tuple[int, data.Column]]) -> data.Format:
    width = layout.width if layout.names else max(places.values()) + 1
    names = layout.names or [str(place + 1) for place in range(width)]
    columns = [dataclasses.replace(column, name=names[places[at]], salt=_salt(column)) for at, column in wanted]
    if layout.kind == "parquet":
        return data.Parquet(columns, missing=layout.missing)
    if layout.names is None:
        unread = set(names) - {column.name for column in columns}
        columns = sorted([*columns, *(data.Column(name, "ignore") for name in unread)], key=lambda c: int(c.name))
    return data.Delimited(
        columns,
        delimiter=layout.delimiter,
        header=layout.names is not None,
        skip_lines=layout.skip_lines,
        ragged=layout.ragged or width > layout.width,
        decimal=layout.decimal,
        missing=layout.missing,
        encoding=layout.encoding,
    )


def _salt(column: data.Column) -> str | None:
    """A rule that hashes keeps its salt under another name. Any other must have none."""
    return column.salt if column.rule in ("bucket", "category", "list") else None
