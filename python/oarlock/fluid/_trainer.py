"""This process as one trainer of a job. Both fleet and DistributeTranspiler are ways to set it up."""

from __future__ import annotations

import atexit
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._notices import announce_replaceable
from oarlock._tables import Table
from oarlock.errors import Error
from oarlock.fluid import _cluster
from oarlock.fluid._dtypes import VarType
from oarlock.fluid._program import Program
from oarlock.fluid._roles import OpRole
from oarlock.fluid._storage import background
from oarlock.fluid._storage.loading import require_same_order
from oarlock.fluid._variable import Variable


class Trainer:
    """With no endpoints, the job is this process alone, and a server runs inside it."""

    def __init__(self, rank: int, trainers: int, endpoints: Sequence[str]) -> None:
        self.place = (rank, trainers, list(endpoints))
        self._load_from = ""
        self.closed = False
        self._client: Any = None
        self._programs: tuple[Program, Program] | None = None
        self._mode = "sync"
        self._geo_steps = 1
        self._scope: Any = None
        self._held: dict[str, _HeldVariable] = {}
        self._is_setting_up = False  # In a mode that can replace trainers, and before the first step.
        self._skipped_calls = 0

    @staticmethod
    def of_process(rank: int, trainers: int, endpoints: Sequence[str]) -> Trainer:
        """Makes the process this trainer, unless it already is: servers take each rank only once."""
        current = _cluster.current
        if isinstance(current, Trainer) and endpoints and current.place == (rank, trainers, list(endpoints)):
            return current
        _cluster.current = trainer = Trainer(rank, trainers, endpoints)
        return trainer

    @property
    def started(self) -> bool:
        return self._scope is not None

    def distribute(self, main: Program, startup: Program, mode: str, geo_steps: int) -> None:
        if self.started or self.closed:
            raise Error("this job has already started, and its servers hold one program for good")
        _core.check_partition(main.desc, startup.desc, mode, len(self.place[2]) or 1)
        self._programs, self._mode, self._geo_steps = (main, startup), mode, geo_steps
        main._cluster = startup._cluster = self

    def load_embedded_from(self, folder: str) -> None:
        if self.started:
            raise Error("the server has already started; use fleet.load_persistables")
        self._load_from, self._client = folder, None

    def client(self) -> Any:
        if self.closed:
            raise Error("this trainer has stopped, so it can no longer reach the servers")
        if self._client is None:
            self._client = _core.Client.connect(*self.place) if self.place[2] else _core.Client.embed(self._load_from)
        return self._client

    def serves(self, program: Program, scope: Any) -> bool:
        """The job lives in the first scope that one of its programs is used in. Every other scope is local."""
        if self.closed or self._programs is None:
            return False
        if program._cluster is self and not self.started:
            self._start(*self._programs, scope)
        if scope is not self._scope:
            return False
        return program._cluster is self or not self._held.keys().isdisjoint(program.global_block().vars)

    def _start(self, main: Program, startup: Program, scope: Any) -> None:
        client = self.client()
        if manifest := client.start(main.desc, startup.desc, self._mode, self._geo_steps, scope):
            require_same_order(main, manifest)
        self._scope = scope
        holder = client.holder()
        scope._remote = self._held = {
            variable.name: _HeldVariable(client, variable, _core.Scope.find_var(scope, variable.name))
            for variable in main.list_vars()
            if variable.persistable and holder.holds(variable.name)
        }
        self._is_setting_up = bool(self.place[2]) and not client.in_lockstep
        if self.place[2] and self._mode == "geo":
            atexit.register(self._send_last_changes, os.getpid())

    def _send_last_changes(self, process: int) -> None:
        if not self.closed and os.getpid() == process:
            with contextlib.suppress(Error):  # The client keeps the failure, and sets the exit status.
                self._client.catch_up()

    def desc_for(self, program: Program) -> Any:
        if self._programs is not None and program is self._programs[1]:
            return self.client().startup_program(program.desc)
        if self._is_setting_up and any(op._role & OpRole.Optimize for op in program.global_block().ops):
            self._end_set_up()
        return self.client().trainer_program(program.desc)

    def _end_set_up(self) -> None:
        """A replacement runs the script from its first line, in a job that has gone on.

        There a load would undo the training, and a barrier would pair with a later one of the other trainers.
        """
        self._is_setting_up = False
        if self.client().joint_calls == self._skipped_calls:
            announce_replaceable()

    @contextlib.contextmanager
    def skipped_by_replacements(self) -> Iterator[None]:
        """Marks the loads and collective calls inside the block as ones that a replacement leaves out."""
        before = self.client().joint_calls
        yield
        self._skipped_calls += self.client().joint_calls - before

    def holder(self) -> Any:
        return self.client().holder()

    def hash_table(self, name: str, scope: Any) -> Any:
        return self.client().hash_table(name) if scope is self._scope and name in self._held else None

    def hash_tables(self) -> dict[str, Table]:
        if not self.started:
            raise Error("the job has not started: run the startup program first")
        return {name: Table(name, self._scope) for name, held in self._held.items() if held._kind() == VarType.RAW}

    def close(self) -> None:
        if self.closed:
            return
        client = self.client()
        background.finish_all()  # Saves that are still being written read from the servers.
        client.catch_up()
        client.finish()
        self.closed, self._client, self._held = True, None, {}
        if self.started:
            self._scope._remote = {}
        for program in self._programs or ():
            program._compiled.clear()
        if _cluster.current is self:
            _cluster.current = None


class _HeldVariable:
    """Stands in a scope for a variable of the servers, and for its tensor."""

    def __init__(self, client: Any, declared: Variable, copy: Any) -> None:
        self._client = client
        self._declared = declared
        self._copy = copy if copy is not None and copy._is_initialized() else None

    def get_tensor(self) -> _HeldVariable:
        return self

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        tensor = _core.LoDTensor()
        tensor.set(array)
        self._client.write(self._declared.name, tensor)

    def _tensor(self) -> Any:
        return self._client.read(self._declared.name) if self._copy is None else self._copy.get_tensor()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self._tensor().__array__(dtype)

    def shape(self) -> list[int]:
        return list(self._declared.shape)

    _get_dims = shape

    def _is_initialized(self) -> bool:
        return True

    def _kind(self) -> int:
        return int(self._declared.type)

    def _dtype(self) -> int:
        return int(self._declared.dtype)

    def _get_float_element(self, index: int) -> float:
        return self._tensor()._get_float_element(index)

    def lod(self) -> list[list[int]]:
        return []

    recursive_sequence_lengths = lod
