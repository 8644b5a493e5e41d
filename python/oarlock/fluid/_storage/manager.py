"""Numbered checkpoints from which training resumes exactly."""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock import _core
from oarlock._arguments import whole_number
from oarlock._data.positions import updated
from oarlock._warnings import warn
from oarlock.errors import Error, IoError
from oarlock.fluid._storage import variables
from oarlock.fluid._storage.background import BackgroundSave
from oarlock.fluid._storage.loading import load_folder
from oarlock.fluid._storage.places import PathLike, Place, write_file
from oarlock.fluid._storage.saving import Cut
from oarlock.fluid._storage.trainers import Part, Team, first_present, pack, unpack
from oarlock.fluid.compiler import CompiledProgram, _program_or_default
from oarlock.fluid.dataset import DatasetBase
from oarlock.fluid.executor import Executor, global_scope
from oarlock.fluid.framework import Program

_MOST_FULL_EVERY = 1000


class _Base(NamedTuple):
    """The checkpoint that a delta would follow."""

    name: str
    id: str
    length: int  # Of its chain, the full save included.
    finite: bool
    tables: list[str]


def _json_copy(state: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if hasattr(value, "tolist"):  # NumPy's scalars and arrays, as fetched.
            return value.tolist()
        raise TypeError(f"a checkpoint's state must be JSON-able, but holds {value!r}")

    if not isinstance(state, dict):
        raise TypeError(f"a checkpoint's state is a dict, not {type(state).__name__}")
    return json.loads(json.dumps(state, default=plain))


def _program(executor: Any, program: Program | CompiledProgram | None) -> Program:
    # A program in the executor's place would otherwise leave the default program to be saved.
    if isinstance(executor, Program | CompiledProgram | dict):
        raise TypeError(f"expected an Executor, but got {type(executor).__name__}: are the arguments in order?")
    return _program_or_default(program)


def _trainer_file(rank: int) -> str:
    return f"oarlock-trainer-{rank}.npy"


class CheckpointManager:
    """Keeps the newest `keep` checkpoints under `root`, a folder or the URL of an object store.

    With `full_every=N`, one save in N is whole, and the others hold only the rows of hash tables that have changed.
    On a cluster every trainer calls `save` and `restore`; only the first needs to reach `root`.
    """

    def __init__(self, root: PathLike, keep: int = 3, full_every: int = 1) -> None:
        self._place = Place.of(root)
        self._root = _core.CheckpointRoot(self._place.fs, self._place.encoded)
        self._keep = whole_number("keep", keep, 1)
        self._full_every = whole_number("full_every", full_every, 1, _MOST_FULL_EVERY)
        self._newest: int | None = None  # The last number that we know to be taken. A later one is another job's.
        self._last_try = ""
        self._base: _Base | None = None
        self._token = object()  # For `variables.delta_owners`.
        self._background: BackgroundSave | None = None
        self._state: dict[str, Any] = {}
        self._dataset: Any = None
        self._positions: list[Any] = []  # Of all trainers, at the last restore or joint save.

    def save(
        self,
        executor: Executor,
        program: Program | CompiledProgram | None = None,
        state: dict[str, Any] | None = None,
        wait: bool = True,
        *,
        full: bool = False,
    ) -> None:
        """Writes the next checkpoint: persistables, step, random state, data position and `state`.

        With `wait=False` it returns once the cut is taken. A failure is then raised by the next call, or at exit.
        With `full=True` it is no delta, whatever `full_every` says.
        """
        program, self._state = _program(executor, program), _json_copy({} if state is None else state)
        self._save_together(program, global_scope(), wait, full)

    def wait(self) -> None:
        """Returns once the last save is durable, or raises its failure."""
        if self._background is not None:
            self._background.finish()

    def restore(
        self, executor: Executor, program: Program | CompiledProgram | None = None, dataset: Any = None
    ) -> dict[str, Any] | None:
        """Loads the newest whole checkpoint and returns its state, or returns None if there is no checkpoint.

        The next `train_from_dataset` on `dataset` carries on where the checkpoint was taken.
        """
        if not isinstance(dataset, DatasetBase | None):
            raise TypeError(f"expected a dataset from fluid.DatasetFactory, but got {type(dataset).__name__}")
        program, scope = _program(executor, program), global_scope()
        team = Team(program, scope)
        self._dataset = dataset
        if getattr(team.client, "replaces_trainer", False):
            return self._rejoin(team)
        with contextlib.nullcontext() if team.cluster is None else team.cluster.skipped_by_replacements():
            leader = first_present(team.gather("restore", Part({}, {})))
            found = team.lead("restored", leader, lambda: self._load_newest(program, scope, team))
        if not found.details:
            return None
        trainers = found.details["trainers"]
        own = trainers[team.rank] if team.rank < len(trainers) else None
        details = own or trainers[found.details["leader"]]
        steps, draws, seed = details["progress"]
        scope._set_progress(steps, draws, seed if own else scope._progress()[2])
        arrays = {}
        for owner in ("all", str(team.rank)):
            arrays.update({k.partition("/")[2]: v for k, v in found.arrays.items() if k.partition("/")[0] == owner})
        variables.assign(_core.ScopeState(scope), arrays)
        self._seek(found.details["positions"])
        self._state = details["state"]
        return _json_copy(self._state)

    def _save_position(self, program: Program, dataset: Any, scope: Any) -> None:
        """The save that `train_from_dataset` takes between batches, with the state of the last one."""
        self._dataset = dataset
        team = Team(program, scope)
        if team.size == 1 or team.client.in_lockstep:
            self._save_together(program, scope, wait=False)
        elif team.rank == 0:
            own = self._own_part(scope, {})
            parts = [own, *[None] * (team.size - 1)]
            self._begin(program, scope, parts, lambda: self._with_pushed(team.client.cut_positions()), wait=False)

    def _own_part(self, scope: Any, arrays: dict[str, Any]) -> Part:
        position = None if self._dataset is None else self._dataset._position()
        return Part({"state": self._state, "progress": scope._progress(), "position": position}, arrays)

    def _save_together(self, program: Program, scope: Any, wait: bool, full: bool = False) -> None:
        team = Team(program, scope)
        parts = team.gather("save", self._own_part(scope, team.local_arrays(changing_only=True)))

        self._positions = [part and part.details["position"] for part in parts]

        def begin() -> Part:
            self._begin(program, scope, parts, lambda: self._positions, wait, full)
            return Part({}, {})

        team.lead("saved", first_present(parts), begin)

    def _begin(
        self,
        program: Program,
        scope: Any,
        parts: list[Part | None],
        positions: Callable[[], list[Any]],
        wait: bool,
        full: bool = False,
    ) -> None:
        self.wait()
        chosen = variables.select(program, None)
        if not chosen:
            warn(f"no variable is saved in {self._place}. Is this the right program?")
        tables = [each.name for each in chosen if each.type == variables.HASH_TABLE]
        number, base = self._next_number(), None if full else self._delta_base(scope, tables)
        self._claim(scope, base)
        cut = Cut(program, scope, chosen, _core.SnapshotKind.WHOLE if base is None else _core.SnapshotKind.DELTA)
        try:
            leader = first_present(parts)
            trainers = [part and {key: part.details[key] for key in ("state", "progress")} for part in parts]
            details = {"leader": leader, "trainers": trainers, "positions": positions()}
            files = {_core.CHECKPOINT_DETAILS_NAME: json.dumps(details, indent=1).encode() + b"\n"}
            for rank, part in enumerate(parts):
                if part is not None and part.arrays and rank != leader:
                    files[_trainer_file(rank)] = pack(part.arrays)
            if wait:
                self._write(number, cut, files, base, tables)
            else:
                self._background = BackgroundSave(lambda: self._write(number, cut, files, base, tables))
        except Exception:
            cut.close()
            raise

    def _write(self, number: int, cut: Cut, files: dict[str, bytes], base: _Base | None, tables: list[str]) -> None:
        name, identity = _core.CheckpointRoot.name(number), uuid.uuid4().hex
        self._last_try, finite = identity, True

        def fill(staging: Any) -> None:
            nonlocal finite
            after = (base.name, base.id, base.finite) if base else ("", "", True)
            staging.manifest.checkpoint = _core.CheckpointRecord(identity, *after)
            cut.write(staging, cut.names)
            for file, content in files.items():
                write_file(staging, file, content)
            finite = staging.manifest.checkpoint.finite

        with contextlib.closing(cut):
            self._root.add(number, fill)
            self._newest, self._last_try = number, ""
            self._base = None
            cut.snapshot.mark_saved()
            self._base = _Base(name, identity, base.length + 1 if base else 1, finite, tables)
        try:
            self._root.clean(self._keep)
        except IoError as error:
            raise IoError(f"{name} is saved and whole, but older ones could not be removed: {error}") from None
        if not finite:
            warn(f"{self._place.child(name)} holds NaN or infinity; the last checkpoint without any is kept as well")

    def _open(self, name: str) -> Any:
        place = self._place.child(name)
        saved = _core.SavedState(place.fs, place.encoded)
        if saved.manifest is None or saved.manifest.checkpoint is None:
            raise IoError(f"{place.child(_core.MANIFEST_NAME)} is missing, or is not a checkpoint's")
        return saved

    def _has_id(self, name: str, identity: str) -> bool:
        try:
            return self._open(name).manifest.checkpoint.id == identity
        except IoError:
            return False

    def _next_number(self) -> int:
        if self._newest is None:
            self._newest = max(self._root.numbers(), default=0)
        elif self._last_try and self._has_id(_core.CheckpointRoot.name(self._newest + 1), self._last_try):
            self._newest += 1  # The save that failed could not be taken back.
        return self._newest + 1

    def _delta_base(self, scope: Any, tables: list[str]) -> _Base | None:
        base = self._base
        if base is None or not tables or base.tables != tables or base.length >= self._full_every:
            return None
        return base if variables.delta_owners.get(scope) is self._token and self._has_id(base.name, base.id) else None

    def _claim(self, scope: Any, base: _Base | None) -> None:
        """From now on the scope's tables count their changes for this manager: since `base`, or since its next save."""
        self._base = base
        variables.delta_owners[scope] = self._token

    def _newest_that(self, works: Callable[[str, Any], Part]) -> Part:
        """Tries the checkpoints from the newest on, and announces those that it passes over."""
        if self._place.kind() == _core.FileKind.FILE or _core.MANIFEST_NAME in self._place.names():
            raise Error(f"{self._place} is a file or a single save, not a folder that holds checkpoints")
        if self._place.kind() == _core.FileKind.LINK and not self._place.is_folder():
            raise IoError(f"{self._place} is a link that leads to no folder. Is its disk mounted?")
        found = self._root.numbers()
        self._newest = max(found, default=0)
        problems = ""
        for name in map(_core.CheckpointRoot.name, reversed(found)):
            try:
                result = works(name, self._open(name))
            except IoError as error:
                problems += f"\n{name}: {error}"
                continue
            if problems:
                warn(f"Restored {self._place.child(name)}, because later checkpoints are damaged:{problems}")
            return result
        if problems:
            raise IoError(f"none of the checkpoints in {self._place} is whole:{problems}")
        return Part({}, {})

    def _load_newest(self, program: Program, scope: Any, team: Team) -> Part:
        self.wait()
        chosen = variables.select(program, None)

        def load(name: str, saved: Any) -> Part:
            details = _read_details(saved)
            files = [saved.read_file(_trainer_file(rank)) for rank in range(len(details["trainers"]))]
            report = load_folder(self._place, saved, program, scope, chosen, None, strict=True)
            common = team.local_arrays(changing_only=False)
            arrays = {f"all/{name}": array for name, array in common.items()}
            for rank, content in enumerate(files[: team.size]):
                own = unpack(content) if content else {}
                arrays.update(
                    {f"{rank}/{new}": own[old] for new in common if (old := report.renamed.get(new, new)) in own}
                )
            self._follow(name, saved, program, scope, [] if report.renamed else chosen)
            return Part(details, arrays)

        return self._newest_that(load)

    def _follow(self, name: str, saved: Any, program: Program, scope: Any, chosen: list[Any]) -> None:
        record, length, link = saved.manifest.checkpoint, 1, saved
        while (link := link.base) is not None:
            length += 1
        tables = [each.name for each in chosen if each.type == variables.HASH_TABLE]
        if tables and length < self._full_every:
            holder = variables.holder_of(program, scope)
            with contextlib.closing(holder.snapshot(tables, _core.SnapshotKind.WHOLE)) as snapshot:
                snapshot.mark_saved()  # They are what the checkpoint holds, so the next delta counts from here.
            self._claim(scope, _Base(name, record.id, length, record.finite, tables))
        if not record.finite:
            warn(f"{self._place.child(name)} holds NaN or infinity; remove it to go back to the last one without any")

    def _rejoin(self, team: Team) -> dict[str, Any] | None:
        """For a trainer that replaces a lost one: the servers are ahead of any checkpoint, and know where it stood."""
        details = self._newest_that(lambda _, saved: Part(_read_details(saved), {})).details
        self._positions = details.get("positions", [])
        self._seek(self._with_pushed(team.client.positions()))
        if not details:
            return None
        own = details["trainers"][team.rank] if team.rank < len(details["trainers"]) else None
        self._state = (own or details["trainers"][details["leader"]])["state"]
        return _json_copy(self._state)

    def _with_pushed(self, by_trainer: dict[int, dict[int, bytes]]) -> list[Any]:
        """A trainer that has not pushed since the last restore or joint save still stands where it stood then."""
        return updated([each for each in self._positions if each is not None], _decode_positions(by_trainer))

    def _seek(self, positions: list[Any]) -> None:
        self._positions = positions
        if self._dataset is not None and any(position is not None for position in positions):
            self._dataset._seek(positions)


def _read_details(saved: Any) -> dict[str, Any]:
    try:
        return json.loads(saved.read_file(_core.CHECKPOINT_DETAILS_NAME) or b"")
    except ValueError as error:
        raise IoError(f"its {_core.CHECKPOINT_DETAILS_NAME} is missing or is not JSON: {error}") from None


def _decode_positions(by_trainer: dict[int, dict[int, bytes]]) -> list[Any]:
    return [json.loads(position) for replicas in by_trainer.values() for position in replicas.values() if position]
