"""Where a save is: a folder on a disk, or a prefix in an object store."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock import _core
from oarlock._warnings import warn
from oarlock.errors import Error

PathLike = str | bytes | os.PathLike[Any]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def as_text(path: PathLike) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"expected a path, but got {path!r}")
    text = os.fsdecode(path)
    if "\0" in text:
        raise Error(f"the path {text!r} holds a null character")
    return text


class Place(NamedTuple):
    fs: Any
    path: str

    @staticmethod
    def of(path: PathLike) -> Place:
        text = as_text(path).removeprefix("file://")
        if _URL.match(text):
            from oarlock.fluid._storage.object_store import StoreClient

            return Place(_core.ObjectStore(StoreClient(text)), text.rstrip("/"))
        # Absolute, because a background save must not follow a change of the working folder.
        return Place(_core.local_file_system(), text if os.path.isabs(text) else os.path.join(os.getcwd(), text))

    def __str__(self) -> str:
        return self.path

    @property
    def encoded(self) -> bytes:
        return os.fsencode(self.path)

    def child(self, name: str) -> Place:
        return Place(self.fs, os.path.join(self.path, name))

    def parent_and_name(self) -> tuple[Place, str]:
        folder, name = os.path.split(self.path)
        return Place(self.fs, folder), name

    def kind(self) -> Any:
        return self.fs.kind(self.encoded)

    def is_folder(self) -> bool:
        kind = self.kind()
        return kind == _core.FileKind.FOLDER or (kind == _core.FileKind.LINK and os.path.isdir(self.path))

    def names(self) -> list[str]:
        return [os.fsdecode(name) for name in self.fs.list(self.encoded)]

    def open(self) -> Any:
        """The `_core.SavedState` of this folder or, if it is a root of checkpoints, of the newest whole one."""
        return _core.open_saved(self.fs, self.encoded, lambda text: warn(os.fsdecode(text)))

    def commit(self, fill: Callable[[Any], None]) -> None:
        _core.commit_save(self.fs, self.encoded, fill)


def write_file(staging: Any, name: str, content: bytes) -> None:
    staging.begin_file(name)
    staging.write(content)
    staging.end_file([], False)
