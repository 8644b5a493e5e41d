"""Takes a cut of some variables, and writes it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock import _core
from oarlock.errors import Error
from oarlock.fluid._dtypes import VarType
from oarlock.fluid._storage import variables
from oarlock.fluid._storage.fingerprints import fingerprints
from oarlock.fluid._storage.packing import Packing
from oarlock.fluid._storage.places import Place, write_file
from oarlock.fluid.framework import Program, Variable


class Cut:
    """The values of the variables at the moment of its making. Updates may wait until it is written or closed."""

    def __init__(
        self, program: Program, scope: Any, chosen: Sequence[Variable], kind: Any = _core.SnapshotKind.WHOLE
    ) -> None:
        known = fingerprints(program)
        self.names = [each.name for each in chosen]
        self.fingerprints = [known.get(name, "") for name in self.names]
        self.step = scope._progress()[0]
        self.snapshot = variables.holder_of(program, scope).snapshot(self.names, kind)

    def write(self, staging: Any, files: Sequence[str], first: int = 0) -> None:
        """Writes the variables from `first` on into `files`, one name for each."""
        staging.manifest.step = self.step
        staging.write_variables(self.snapshot, first, files, self.fingerprints[first:])

    def close(self) -> None:
        self.snapshot.close()


def _holds_table_state(place: Place, chosen: Sequence[Variable]) -> bool:
    tables = [each.name for each in chosen if each.type == variables.HASH_TABLE]
    manifest = _core.read_manifest(place.fs, place.encoded) if tables else None
    records = [record for name in tables if manifest and (record := manifest.files.get(name))]
    return any(each.content != _core.SnapshotKind.WEIGHTS for record in records for each in record.variables)


def save_folder(
    place: Place,
    program: Program,
    scope: Any,
    chosen: Sequence[Variable],
    filename: str | None,
    weights_only: bool = False,
    other_files: Mapping[str, bytes] | None = None,
    packing: Packing | None = None,
) -> None:
    new_names = packing.new_names if packing else {}

    def name_of(variable: Variable) -> str:
        return new_names.get(variable.name, variable.name)

    if new_names:
        chosen = sorted(chosen, key=name_of)
    chosen = sorted(chosen, key=lambda each: each.type == variables.HASH_TABLE)
    if filename is not None and (rows := [each.name for each in chosen if each.type == VarType.SELECTED_ROWS]):
        raise Error(f"'{rows[0]}' holds sparse rows, which a combined file cannot; save it without a filename")
    files = [name_of(each) if filename is None or each.type == variables.HASH_TABLE else filename for each in chosen]

    def fill(staging: Any) -> None:
        cut.write(staging, files)
        for name, content in (other_files or {}).items():
            write_file(staging, name, content)
        if filename is not None and filename not in files:
            write_file(staging, filename, b"")

    # A table's optimizer state lies in its own file, and saving weights must not take it from a save that is there.
    whole = not weights_only or _holds_table_state(place, [each for each in chosen if each.name not in new_names])
    kind = _core.SnapshotKind.WHOLE if whole else _core.SnapshotKind.WEIGHTS
    with contextlib.closing(Cut(program, scope, chosen, kind)) as cut:
        if packing:
            cut.snapshot.pack(*packing)
        place.commit(fill)
