"""Parquet as CSV text, a batch at a time, so that one parser and one set of rules serve both."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock._data.sources import Location, import_extra
from oarlock.data import Column
from oarlock.errors import Error

pa, compute, csv, parquet = (
    import_extra(name, "parquet", "reading Parquet")
    for name in ("pyarrow", "pyarrow.compute", "pyarrow.csv", "pyarrow.parquet")
)

# Ends each row, or one with no values would pass for a blank line.
FILLER = Column("", "ignore")


def _text(values: Any, separator: str) -> Any:
    kind = values.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        lists = values.cast(pa.large_list(kind.value_type))
        items = _text(lists.values, separator).fill_null("")
        if compute.any(compute.match_substring(items, separator)).as_py():
            raise Error(f"an item of a list holds the separator {separator!r}")
        joined = compute.binary_join(pa.LargeListArray.from_arrays(lists.offsets, items), separator)
        return compute.if_else(lists.is_valid(), joined, None)
    text = values.cast(pa.string())
    if not pa.types.is_floating(kind):
        return text
    # Whole numbers lose any exponent, so that as categories they equal those of an integer column.
    whole = compute.and_(compute.equal(compute.floor(values), values), compute.less(compute.abs(values), 2.0**63))
    return compute.if_else(whole, compute.if_else(whole, values, 0).cast(pa.int64()).cast(pa.string()), text)


def _cells(values: Any, name: str, separator: str) -> Any:
    try:
        text = _text(values, separator)
        if (
            not pa.types.is_primitive(values.type)
            and compute.any(compute.match_substring_regex(text, "[\r\n]")).as_py()
        ):
            raise Error("a value cannot hold a line break")
    except (Error, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise Error(
            f"column {name!r}, of type {values.type}, cannot be read, so convert or ignore it: {error}"
        ) from None
    return text


def _previewed(values: Any) -> Any:
    """A column that cannot be read looks empty. It is in the way only if it is wanted."""
    try:
        return _cells(values, "", "|")
    except Error:
        return pa.nulls(len(values), pa.string())


def _csv(cells: Sequence[Any], names: Sequence[str], header: bool) -> bytes:
    sink = pa.BufferOutputStream()
    csv.write_csv(pa.record_batch(cells, names=names), sink, csv.WriteOptions(include_header=header))
    return sink.getvalue().to_pybytes()


def _find(names: Sequence[str], wanted: str) -> str:
    found = [name for name in names if name.strip().lower() == wanted.strip().lower()]
    if len(found) != 1:
        raise Error(f"found {len(found)} columns named {wanted!r}, expected one; the file has {', '.join(names)}")
    return found[0]


def _open(file: Any) -> Any:
    return parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def rows(location: Location, columns: Sequence[Column]) -> Callable[[], Iterator[bytes]]:
    """The given columns and FILLER, with no header, so that a line's number is its row's."""
    # In delimited text, neighbours of one name read the same cell.
    distinct = [each for i, each in enumerate(columns) if i == 0 or not each.name or each.name != columns[i - 1].name]

    def generate() -> Iterator[bytes]:
        with location.open() as file:
            table = _open(file)
            names = [_find(table.schema_arrow.names, column.name) for column in distinct]
            for batch in table.iter_batches(8192, columns=list(dict.fromkeys(names)), use_threads=False):
                cells = [_cells(batch[name], name, column.separator) for name, column in zip(names, distinct)]
                yield _csv([*cells, pa.repeat(0, len(batch))], [*names, ""], header=False)

    return generate


def whole_table(location: Location) -> Callable[[], Iterator[bytes]]:
    def generate() -> Iterator[bytes]:
        with location.open() as file:
            for number, batch in enumerate(_open(file).iter_batches(1024, use_threads=False)):
                yield _csv([_previewed(values) for values in batch.columns], batch.schema.names, header=number == 0)

    return generate
