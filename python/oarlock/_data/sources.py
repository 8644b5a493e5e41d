"""Turns the entries of a file list into what the C++ readers read. Local text they open themselves."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from types import ModuleType
from typing import IO, Any

from oarlock import _core, data
from oarlock.errors import Error, IoError

_URL = re.compile(r"[a-z][a-z0-9+.-]*://|[a-z]+::")
_HADOOP_PATH = re.compile(r"(?:hdfs|afs):(?!//)(.*)", re.DOTALL)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"{purpose} needs {module}: pip install 'oarlock[{extra}]'") from error


class Location:
    """A local path, or a URL that fsspec opens. `hadoop` holds the arguments of set_hdfs_config."""

    def __init__(self, path: str | os.PathLike[str], hadoop: tuple[str, str] | None = None) -> None:
        self.path = os.fsdecode(path)
        self.name = os.fsencode(self.path).decode(errors="backslashreplace")
        self._url = self.path if _URL.match(self.path) else None
        self._options: dict[str, str] = {}
        if match := _HADOOP_PATH.match(self.path):
            self._url = f"{hadoop[0].rstrip('/') if hadoop else 'hdfs://'}/{match[1].lstrip('/')}"
        if hadoop and hadoop[1] and (match or self.path.startswith("hdfs://")):
            self._options["user"] = hadoop[1].split(",")[0]

    @property
    def remote(self) -> bool:
        return self._url is not None

    def _ask(self, question: Callable[[Any, str], Any]) -> Any:
        fsspec = import_extra("fsspec", "remote", f"reading {self.name}")
        try:
            return question(*fsspec.core.url_to_fs(self._url, **self._options))
        except Exception as error:  # Each of fsspec's back ends has exceptions of its own.
            raise IoError(f"{self.name}: cannot open it: {type(error).__name__}: {error}") from error

    def open(self) -> IO[bytes]:
        return self._ask(lambda system, path: system.open(path, "rb")) if self.remote else open(self.path, "rb")

    def size(self) -> int:
        """-1 if it is not known."""
        size = self._ask(lambda system, path: system.size(path)) if self.remote else os.path.getsize(self.path)
        return -1 if size is None else size

    def file_names(self) -> list[str] | None:
        """Of the files in this folder. None if it is not one."""
        if not self.remote:
            return [each.name for each in os.scandir(self.path) if each.is_file()] if os.path.isdir(self.path) else None

        def listing(system: Any, path: str) -> list[str] | None:
            if system.isfile(path) or not system.isdir(path):
                return None
            names = (each["name"].rpartition("/")[2] for each in system.ls(path, detail=True) if each["type"] == "file")
            return list(filter(None, names))  # An object store may mark a folder with an object of its name.

        return self._ask(listing)

    def is_parquet(self) -> bool:
        """Goes by the first bytes."""
        if not self.remote and not os.path.isfile(self.path):
            return False  # What is read from a pipe is gone.
        with self.open() as file:
            return file.read(4) == b"PAR1"


def _source(
    location: Location,
    parser: Any = None,
    encoding: str | None = None,
    generator: Callable[[], Iterator[bytes]] | None = None,
    name: str | None = None,
) -> Any:
    size = location.size() if location.remote or generator else -1

    def download() -> Iterator[bytes]:
        received = 0
        with location.open() as file:
            while piece := file.read(1 << 20):
                received += len(piece)
                yield piece
        if received < size:
            raise IoError(f"the transfer ended after {received} of {size} bytes")

    if generator is None and location.remote:
        generator = download
    return _core.data.Source.make(
        name or location.name, os.fsencode(location.path), parser, encoding or "", generator, size
    )


def source(location: Location, name: str, format: data.Format | None, slots: Collection[str]) -> Any:
    """A `_core.data.Source` that fills the named slots. No format means MultiSlot text."""
    if format is None:
        return _source(location, name=name)
    if not isinstance(format, data.Parquet):
        parser = getattr(_core.data.Format, format.kind)(format)
        return _source(location, parser, getattr(format, "encoding", None), name=name)
    from oarlock._data import parquet

    columns = [column for column in format.columns if column.slot in slots and column.rule != "ignore"]
    text = data.Delimited([*columns, parquet.FILLER], delimiter=",", missing=format.missing)
    return _source(location, _core.data.Format.delimited(text), None, parquet.rows(location, columns), name)


def preview(location: Location, encoding: str | None) -> Any:
    if not location.is_parquet():
        return _source(location, encoding=encoding)
    from oarlock._data import parquet

    return _source(location, generator=parquet.whole_table(location))
