"""What `oarlock checkpoint` does. A path is a saved folder, a checkpoint, or a root of checkpoints."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock import _core
from oarlock.errors import Error, IoError
from oarlock.fluid._dtypes import VarType
from oarlock.fluid._storage import loading, pickles, variables
from oarlock.fluid._storage.matching import Described
from oarlock.fluid._storage.places import Place

_KINDS = {int(VarType.LOD_TENSOR): "tensor", int(VarType.SELECTED_ROWS): "rows", int(variables.HASH_TABLE): "table"}


def _opened(place: Place) -> tuple[Place, Any]:
    saved = place.open()
    return Place(place.fs, os.fsdecode(saved.folder)), saved


def _saves_in(place: Place) -> list[Place]:
    """The folder itself if it has a manifest, and else its checkpoints."""
    if _core.MANIFEST_NAME in place.names():
        return [place]
    numbers = _core.CheckpointRoot(place.fs, place.encoded).numbers()
    return [place.child(_core.CheckpointRoot.name(number)) for number in numbers]


def _saves_below(place: Place) -> str:
    """A hint for one who gave a folder too high, such as the output of `oarlock train`."""
    found = []
    for child in (place.child(name) for name in sorted(place.names()) if not name.startswith(".")):
        with contextlib.suppress(IoError):
            if child.is_folder() and _saves_in(child):
                found.append(child.path)
    return f". There are saves in {', '.join(found[:5])}" if found else ""


def _no_manifest(place: Place) -> IoError:
    missing = place.child(_core.MANIFEST_NAME)
    return IoError(f"{missing} is missing, so there are no checksums to go by{_saves_below(place)}")


def _no_variables(place: Place) -> Error:
    return Error(f"{place} holds no saved variables{_saves_below(place)}")


def verify(place: Place) -> Iterator[tuple[Place, list[str]]]:
    """Each save under the path, and its problems."""
    if not place.is_folder():
        raise IoError(f"the folder {place} does not exist")
    if not (folders := _saves_in(place)):
        raise _no_manifest(place)  # It may be PaddlePaddle's, or no save at all, so it is not called damaged.
    whole = set()  # The ids of checkpoints, so that a base is not read again for each of its deltas.
    for folder in folders:
        try:
            saved = _core.SavedState(folder.fs, folder.encoded)
            if saved.manifest is None:
                raise _no_manifest(folder)
            problems = saved.verify(saved.base is not None and saved.base.manifest.checkpoint.id not in whole)
            if not problems and saved.manifest.checkpoint is not None:
                whole.add(saved.manifest.checkpoint.id)
            yield folder, [os.fsdecode(problem) for problem in problems]
        except IoError as error:
            yield folder, [str(error)]


def _bytes_of(entry: Any) -> int:
    rows = entry.shape[:1] if entry.kind == VarType.LOD_TENSOR else [entry.rows]
    return int(np.prod([*rows, *entry.shape[1:]], dtype=object)) * np.dtype(entry.dtype).itemsize


def inspect(path: Place) -> dict[str, Any]:
    place, saved = _opened(path)
    found = []
    listed = loading.listed_files(saved)
    records = [(file, each) for file, record in listed.items() for each in record.variables]
    plain = loading.catalog_of_folder(place, saved, [])
    loading.add_plain_files(place, saved, plain)
    records += [(name, each.source.record) for name, each in sorted(plain.stored.items()) if name not in listed]
    if saved.manifest is None and not records:
        raise _no_variables(place)
    for file, record in records:
        entry = record.entry
        described = {"name": entry.name, "kind": _KINDS[entry.kind], "dtype": entry.dtype, "shape": entry.shape}
        size = listed[file].size if entry.kind == variables.HASH_TABLE and file in listed else _bytes_of(entry)
        found.append({**described, "bytes": size, "file": file})
        if entry.kind != VarType.LOD_TENSOR:
            found[-1].update(rows=entry.rows)
        if entry.kind == variables.HASH_TABLE:
            found[-1].update(content=record.content.name.lower(), accumulators=record.accumulators)
    bases, link = [], saved
    while (link := link.base) is not None:
        bases.append(os.path.basename(os.fsdecode(link.folder)))
    summary = {"path": place.path, "step": saved.manifest and saved.manifest.step, "bases": bases, "variables": found}
    summary["files"] = {name: {"bytes": each.size, "xxh3": f"{each.checksum:016x}"} for name, each in listed.items()}
    if saved.manifest is not None and saved.manifest.checkpoint is not None:
        details = json.loads(saved.read_file(_core.CHECKPOINT_DETAILS_NAME))
        summary.update(finite=saved.manifest.checkpoint.finite, state=details["trainers"][details["leader"]]["state"])
    return summary


class _Values:
    """A save's variables by name, wherever it keeps them. One name in several files stands under each file's."""

    def __init__(self, path: Place) -> None:
        place, self._saved = _opened(path)
        catalog = loading.catalog_of_folder(place, self._saved, [])
        loading.add_plain_files(place, self._saved, catalog)
        listed = loading.listed_files(self._saved)
        found = [(name, each) for name, each in catalog.stored.items()]
        for file in catalog.other_files:
            if file.endswith(pickles.SUFFIXES[:2]):
                arrays = pickles.read_arrays(self._saved.read_file(file), place.child(file))
                found += [(file, pickles.describe_array(name, array)) for name, array in arrays.items()]
            elif file in listed:
                found += [(file, loading.describe_stored(each, True)) for each in self._saved.find_combined(file)]
        for file in catalog.stored.keys() - listed.keys():
            if catalog.stored[file].kind == VarType.LOD_TENSOR:
                # Nothing names the later tensors of a combined file that no manifest lists.
                with contextlib.suppress(IoError):
                    later = self._saved.find_combined(file)[1:]
                    found += [
                        (file, loading.describe_stored(each, False, f"{file}[{i}]")) for i, each in enumerate(later, 1)
                    ]
        if not found:
            raise _no_variables(place)
        names = [each.name for _, each in found]
        self.stored = {
            each.name if names.count(each.name) == 1 else f"{file}: {each.name}": each for file, each in found
        }

    def load(self, each: Described) -> Any:
        """A scope in which it is the variable 'value'."""
        scope = _core.Scope()
        if isinstance(each.source, np.ndarray):
            variables.assign(_core.ScopeState(scope), {"value": each.source})
        else:
            self._saved.restore(_core.ScopeState(scope), [loading.Transfer(each.source, "value")])
        return scope


def _array_difference(left: np.ndarray, right: np.ndarray) -> str:
    if left.shape != right.shape:
        return f"{len(left)} rows against {len(right)}"
    bits = f"u{left.dtype.itemsize}"
    unequal = left.view(bits) != right.view(bits)
    if not unequal.any():
        return ""
    with np.errstate(invalid="ignore"):
        most = np.abs(left[unequal].astype(float) - right[unequal].astype(float)).max()
    return f"{unequal.sum()} of {left.size} values differ, by up to {most:.3g}"


def _difference(kind: int, left: Any, right: Any) -> str:
    if kind == variables.HASH_TABLE:
        return _core.table_difference(left, right)
    if kind == VarType.SELECTED_ROWS:
        left, right = left.get_selected_rows(), right.get_selected_rows()
        if left.rows() != right.rows():
            return "the ids of the rows differ"
    left, right = left.get_tensor(), right.get_tensor()
    return _array_difference(np.array(left), np.array(right)) if left.lod() == right.lod() else "the sequences differ"


def diff(first: Place, second: Place) -> Iterator[str]:
    """A line for each variable that is not the same, bit for bit. One variable of each is in memory at a time."""
    left, right = _Values(first), _Values(second)
    for name in sorted(left.stored.keys() | right.stored.keys()):
        a, b = left.stored.get(name), right.stored.get(name)
        if a is None or b is None:
            yield f"{name}: only in {second if a is None else first}"
        elif a.kind != b.kind or (a.kind != variables.HASH_TABLE and str(a) != str(b)):
            yield f"{name}: {a} against {b}"
        elif difference := _difference(a.kind, left.load(a).var("value"), right.load(b).var("value")):
            yield f"{name}: {difference}"


def export(source: Place, destination: Place) -> list[str]:
    """Copies a save without its manifest, with each chain of deltas folded into one file. Returns the files."""
    place, saved = _opened(source)
    if saved.manifest is None:
        raise _no_manifest(place)
    if "://" in destination.path:
        raise Error("an export goes to a folder on a disk, because on an object store a save needs its manifest")
    if destination.names():
        raise Error(f"{destination} is not empty")
    checkpoint = saved.manifest.checkpoint is not None
    files = {name: record for name, record in saved.manifest.files.items() if record.variables or not checkpoint}

    def fill(staging: Any) -> None:
        for name, record in files.items():
            if not any(each.content == _core.SnapshotKind.DELTA for each in record.variables):
                saved.copy_file(name, staging)
                continue
            holder = _core.ScopeState(_core.Scope())
            saved.restore(holder, [loading.Transfer(saved.find(name, 0), name)])
            with contextlib.closing(holder.snapshot([name], _core.SnapshotKind.WHOLE)) as snapshot:
                staging.write_variables(snapshot, 0, [name], [""])

    destination.commit(fill)
    os.remove(destination.child(_core.MANIFEST_NAME).path)
    return list(files)
