"""Decides what a load takes from where, and explains a load that cannot be done."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock import _core
from oarlock._warnings import warn
from oarlock.errors import Error
from oarlock.fluid._dtypes import VarType, convert_dtype
from oarlock.fluid._storage import variables
from oarlock.fluid._storage.fingerprints import COUNTER, fingerprints
from oarlock.fluid._storage.matching import Described, crosswise, fits, shifted_names
from oarlock.fluid._storage.places import Place
from oarlock.fluid.framework import Program, Variable, default_startup_program

_MOST_LISTED = 40
_GUARD = "Build each copy of the network inside its own `with fluid.unique_name.guard():` to get the same names."


@dataclasses.dataclass
class LoadReport:
    """What `load_persistables(..., strict=False)` did with each variable."""

    loaded: list[str] = dataclasses.field(default_factory=list)
    # The overlap was loaded. The values are the saved shape and the program's. Of a hash table, the weights overlap.
    partial: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = dataclasses.field(default_factory=dict)
    missing: list[str] = dataclasses.field(default_factory=list)  # Not saved, and left as they were.
    mismatched: list[str] = dataclasses.field(default_factory=list)  # Of another type or rank, and left as they were.
    unused: list[str] = dataclasses.field(default_factory=list)  # Saved, but not asked for.
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)  # From the program's names to the saved ones.


class Transfer(NamedTuple):
    """What `_core.SavedState.restore` takes for each variable."""

    source: Any
    name: str
    shape: tuple[int, ...] | None = None  # The holder's, if only the overlap is to be written.
    weights_only: bool = False


@dataclasses.dataclass
class Catalog:
    """The variables that a save offers."""

    where: str
    stored: dict[str, Described]
    other_files: list[str] = dataclasses.field(default_factory=list)

    @property
    def has_fingerprints(self) -> bool:
        return any(each.fingerprint is not None for each in self.stored.values())


def listing(names: Iterable[str], separator: str = ", ") -> str:
    names = list(names)
    more = f"{separator}and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return separator.join(names[:_MOST_LISTED]) + more or "nothing"


def describe(program: Program, chosen: Sequence[Variable]) -> list[Described]:
    known = fingerprints(program)
    reads = (op for op in program.global_block().ops if op.type == "hash_table_read")
    trained = {op.input("W")[0]: tuple(op.attr("state")) for op in reads}
    return [
        Described(
            v.name, int(v.type), convert_dtype(v.dtype), v.shape, known.get(v.name, ""), None, trained.get(v.name)
        )
        for v in chosen
    ]


def describe_stored(stored: Any, listed: bool, name: str | None = None) -> Described:
    record, entry = stored.record, stored.record.entry
    fingerprint = record.fingerprint if listed else None
    has_state = entry.kind == variables.HASH_TABLE and record.content != _core.SnapshotKind.WEIGHTS
    accumulators = tuple(record.accumulators) if has_state else None
    return Described(name or entry.name, entry.kind, entry.dtype, tuple(entry.shape), fingerprint, stored, accumulators)


def listed_files(saved: Any) -> dict[str, Any]:
    return saved.manifest.files if saved.manifest is not None else {}


def catalog_of_folder(place: Place, saved: Any, wanted: Sequence[Described], filename: str | None = None) -> Catalog:
    folder, listed = Place(place.fs, os.fsdecode(saved.folder)), listed_files(saved)
    stored: dict[str, Described] = {}
    # A hash table has a file of its own even beside a combined one.
    separate = [each for each in wanted if filename is None or each.kind == variables.HASH_TABLE]
    for name, record in listed.items():
        if not record.pickle and [each.entry.name for each in record.variables] == [name]:
            each = describe_stored(saved.find(name, 0), True)
            if filename is None or each.kind == variables.HASH_TABLE:
                stored[name] = each
    for each in separate:
        if each.name not in listed and (found := saved.find(each.name, each.kind)) is not None:
            stored[each.name] = describe_stored(found, False)
    if filename is not None:
        records = saved.find_combined(filename)
        names = [each.record.entry.name for each in records]
        if filename not in listed:
            names = [each.name for each in wanted if each.kind != variables.HASH_TABLE]
        if len(names) != len(records):
            raise Error(
                f"{folder.child(filename)} holds {len(records)} tensors, without names, and {len(names)} are asked for:"
                f" {listing(names)}. Nothing was loaded. Such a file loads only into the very variables that it was"
                " saved from (save_params with load_params, save_persistables with load_persistables)."
            )
        stored.update((name, describe_stored(each, filename in listed, name)) for name, each in zip(names, records))
    others = {name for name in folder.names() if not name.startswith((".", "oarlock-"))} | set(listed)
    return Catalog(folder.path, stored, sorted(others - set(stored)))


def _likely_cause(missing: Sequence[str], catalog: Catalog) -> str:
    held = {COUNTER.sub("", name): name for name in sorted([*catalog.stored, *catalog.other_files], reverse=True)}
    for name in missing:
        if COUNTER.search(name) and (twin := held.get(COUNTER.sub("", name))):
            why = (
                "no single shift of the counters gives variables with the same shapes and the same feeds and ops"
                " upstream, so either the network has changed or the folder holds several like it"
                if catalog.has_fingerprints
                else "the save has no fingerprints of the network's structure, so names cannot safely be mapped"
            )
            return f"'{name}' looks like '{twin}' of a network that was built a second time, but {why}. {_GUARD}"
    if any(name.endswith(".pdparams") for name in catalog.other_files):
        return "The folder holds files of fluid.save, which fluid.load reads."
    if not catalog.stored and not set(missing).intersection(catalog.other_files):
        return "This may be the wrong folder, or a save into one file, which needs the same filename to load."
    return "The save may be of another network, or of fewer variables (save_params leaves out optimizer state)."


def _refusal(catalog: Catalog, missing: Sequence[str], differences: Sequence[str], swapped: Sequence[str]) -> Error:
    lines = [f"{catalog.where} does not hold this program's variables, and nothing was loaded."]
    if missing:
        lines += [f"Missing: {listing(missing)}", f"It holds: {listing([*catalog.stored, *catalog.other_files])}"]
        lines.append(_likely_cause(missing, catalog))
    if differences:
        lines.append("Different:\n  " + listing(differences, "\n  "))
    if swapped:
        lines.append(
            f"Built in another order than when they were saved, so they would load crosswise: {listing(swapped)}"
        )
    lines.append("To keep what overlaps and leave the rest as it is, use load_persistables(..., strict=False).")
    return Error("\n".join(lines))


def require_same_order(program: Program, manifest: str) -> None:
    """Servers that load a save by themselves check names and shapes. Only a trainer knows the fingerprints."""
    files = json.loads(manifest)["files"].items()
    stored = {
        name: each.get("fingerprint") for name, file in files for each in file["variables"] if each["name"] == name
    }
    if swapped := crosswise(fingerprints(program), stored):
        raise Error(
            f"the servers started from a save whose layers were built in another order, so these are loaded crosswise:"
            f" {listing(swapped)}"
        )


def _own_learning_rate(name: str, holder: Any) -> np.ndarray | None:
    """The value that the startup program would give it, or None if it has one."""
    if holder.holds(name):
        return None
    for op in default_startup_program().global_block().ops:
        if op.type == "fill_constant" and op.output_arg_names == [name]:
            return np.full(op.attr("shape"), op.attr("value"), convert_dtype(op.attr("dtype")))
    raise Error(f"the save has no '{name}', and nor has the scope: run the startup program before loading")


class Load:
    """One load, all of it decided before anything changes. `weights_only` leaves out hash tables' optimizer state."""

    def __init__(
        self,
        holder: Any,
        wanted: Sequence[Described],
        catalog: Catalog,
        strict: bool = True,
        weights_only: bool = False,
    ) -> None:
        self._holder, self._catalog, self._weights_only = holder, catalog, weights_only
        self._files: list[Transfer] = []
        self._arrays: dict[str, np.ndarray] = {}
        self._notes: list[str] = []
        self.report = LoadReport()
        if not wanted:
            warn(f"nothing is loaded from {catalog.where}: no variable was asked for. Is this the right program?")
        names = self._saved_names(wanted)
        differences = []
        for each in wanted:
            stored = catalog.stored.get(names.get(each.name, each.name))
            if stored is None:
                self.report.missing.append(each.name)
            elif not self._take(each, stored, strict):
                self.report.mismatched.append(each.name)
                differences.append(f"{each.name} is {stored} there, and {each} in the program")
        used = {names.get(each.name, each.name) for each in wanted}
        self.report.unused = [name for name in sorted([*catalog.stored, *catalog.other_files]) if name not in used]
        if strict:
            stored_prints = {name: each.fingerprint for name, each in catalog.stored.items()}
            swapped = [] if names else crosswise({each.name: each.fingerprint for each in wanted}, stored_prints)
            self._require_all(differences, swapped)
        else:
            self._require_first_values()

    def _saved_names(self, wanted: Sequence[Described]) -> dict[str, str]:
        catalog = self._catalog
        if not catalog.has_fingerprints or all(each.name in catalog.stored for each in wanted):
            return {}
        names = shifted_names(wanted, catalog.stored) or {}
        self.report.renamed = {new: old for new, old in sorted(names.items()) if new != old}
        if names:
            pairs = listing((f"{new} <- {old}" for new, old in self.report.renamed.items()), "\n  ")
            self._notes.append(
                f"The program's generated names are not those in {catalog.where}, as happens when a network is built"
                f" twice in one process. The structure is the same, so it was loaded like this:\n  {pairs}\n{_GUARD}"
            )
        return names

    def _take(self, wanted: Described, stored: Described, strict: bool) -> bool:
        if fits(wanted, stored) and wanted.kind == variables.HASH_TABLE:
            return self._take_table(wanted, stored, strict)
        if fits(wanted, stored):
            self.report.loaded.append(wanted.name)
            if isinstance(stored.source, np.ndarray):
                self._arrays[wanted.name] = stored.source
            else:
                self._files.append(Transfer(stored.source, wanted.name))
            return True
        open_sizes = wanted._replace(shape=(-1,) * len(wanted.shape))
        if strict or wanted.kind != VarType.LOD_TENSOR or -1 in wanted.shape or not fits(open_sizes, stored):
            return False
        self.report.partial[wanted.name] = (stored.shape, wanted.shape)
        self._files.append(Transfer(stored.source, wanted.name, wanted.shape))
        return True

    def _take_table(self, wanted: Described, stored: Described, strict: bool) -> bool:
        other_optimizer = not self._weights_only and wanted.accumulators not in (None, stored.accumulators)
        if other_optimizer and strict:
            return False
        if other_optimizer:
            self.report.partial[wanted.name] = (stored.shape, wanted.shape)
        else:
            self.report.loaded.append(wanted.name)
        self._files.append(Transfer(stored.source, wanted.name, weights_only=self._weights_only or other_optimizer))
        return True

    def _require_all(self, differences: list[str], swapped: list[str]) -> None:
        missing = self.report.missing
        # Paddle's clusters leave the learning rate out of their saves.
        excused = self.report.loaded and not self._catalog.has_fingerprints
        rates = [name for name in missing if excused and re.fullmatch(r"learning_rate_\d+", name)]
        if len(rates) < len(missing) or differences or swapped:
            raise _refusal(self._catalog, missing, differences, swapped)
        for name in rates:
            if (value := _own_learning_rate(name, self._holder)) is not None:
                self._arrays[name] = value
            self._notes.append(f"{self._catalog.where} has no '{name}', so the program's own learning rate is kept")

    def _require_first_values(self) -> None:
        report = self.report
        empty = [
            name for name in [*report.partial, *report.missing, *report.mismatched] if not self._holder.holds(name)
        ]
        if empty:
            raise Error(f"run the startup program before a partial load: it leaves {listing(empty)} without values")
        if not report.loaded and not report.partial and (report.missing or report.mismatched):
            self._notes.append(f"nothing in {self._catalog.where} overlaps with the program, so nothing was loaded")

    def run(self, saved: Any, scope: Any) -> LoadReport:
        variables.delta_owners.pop(scope, None)
        if self._files:
            saved.restore(self._holder, self._files)
        if self._arrays:
            variables.assign(self._holder, self._arrays)
        for note in self._notes:
            warn(note)
        return self.report


def load_folder(
    place: Place,
    saved: Any,
    program: Program,
    scope: Any,
    chosen: Sequence[Variable],
    filename: str | None,
    strict: bool,
    weights_only: bool = False,
) -> LoadReport:
    wanted = describe(program, chosen)
    catalog = catalog_of_folder(place, saved, wanted, filename)
    return Load(variables.holder_of(program, scope), wanted, catalog, strict, weights_only).run(saved, scope)


def add_plain_files(place: Place, saved: Any, catalog: Catalog) -> None:
    """Adds each file that the manifest does not list and that starts like a variable."""
    listed = listed_files(saved)
    pending = [name for name in catalog.other_files if name not in listed]
    if catalog.where != place.path or (saved.manifest is not None and saved.manifest.checkpoint is not None):
        return
    while pending:
        name = pending.pop()
        if place.child(name).kind() == _core.FileKind.FOLDER:
            children = place.child(name).names()
            if _core.MANIFEST_NAME not in children:  # Otherwise it is another save.
                pending += [f"{name}/{child}" for child in children if not child.startswith(".")]
        elif name not in listed and (found := saved.find_plain(name)) is not None:
            catalog.stored[name] = describe_stored(found, False)
