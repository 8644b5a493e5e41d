"""The trainers that take a checkpoint together, and what each brings to it. One process is a team of one."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oarlock import errors
from oarlock.fluid import _cluster
from oarlock.fluid._dtypes import VarType
from oarlock.fluid._storage import variables
from oarlock.fluid.framework import Program


def pack(arrays: dict[str, np.ndarray]) -> bytes:
    out = io.BytesIO()
    np.save(out, np.frombuffer(json.dumps(list(arrays)).encode(), np.uint8))
    for array in arrays.values():
        np.save(out, array)
    return out.getvalue()


def unpack(content: bytes) -> dict[str, np.ndarray]:
    stream = io.BytesIO(content)
    return {name: np.load(stream) for name in json.loads(np.load(stream).tobytes())}


class Part(NamedTuple):
    """One trainer's share of a checkpoint."""

    details: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def to_bytes(self) -> bytes:
        return json.dumps(self.details).encode() + b"\n" + pack(self.arrays)

    @staticmethod
    def from_bytes(content: bytes) -> Part:
        details, _, arrays = content.partition(b"\n")
        return Part(json.loads(details), unpack(arrays))


class Team:
    def __init__(self, program: Program, scope: Any) -> None:
        self._program, self._scope = program, scope
        self.cluster: Any = _cluster.find(program, scope)
        self.client: Any = None if self.cluster is None else self.cluster.client()
        self.rank: int = 0 if self.client is None else self.client.rank
        self.size: int = 1 if self.client is None else self.client.trainers

    def gather(self, tag: str, own: Part) -> list[Part | None]:
        """Each trainer's part, once all have come. None stands for a trainer that has finished."""
        if self.size == 1:
            return [own]
        found = self.client.all_gather(f"checkpoint: {tag}", own.to_bytes())
        return [None if content is None else Part.from_bytes(content) for content in found]

    def lead(self, tag: str, leader: int, work: Callable[[], Part]) -> Part:
        """The leader does the work while the others wait. All get its result, or its failure."""
        if self.rank != leader:
            result = self.gather(tag, Part({}, {}))[leader]
            if result is None:
                raise errors.PeerError(f"trainer {leader} left in the middle of a checkpoint")
            if "failure" in result.details:
                kind, message = result.details["failure"]
                raise getattr(errors, kind, errors.Error)(f"on trainer {leader}: {message}")
            return result
        try:
            own = work()
        except Exception as error:
            self.gather(tag, Part({"failure": [type(error).__name__, str(error)]}, {}))
            raise
        self.gather(tag, own)
        return own

    def local_arrays(self, changing_only: bool) -> dict[str, np.ndarray]:
        """The persistables that the servers do not hold, such as a metric's counts, if other trainers are there."""
        if self.size == 1:
            return {}
        servers = self.cluster.holder()
        written = {name for op in self._program.global_block().ops for name in op.output_arg_names}
        return {
            each.name: np.array(found.get_tensor())
            for each in variables.select(self._program, None)
            if each.type == VarType.LOD_TENSOR
            and not servers.holds(each.name)
            and (each.name in written or not changing_only)
            and (found := self._scope.find_var(each.name)) is not None
        }


def first_present(parts: list[Part | None]) -> int:
    return next(rank for rank, part in enumerate(parts) if part is not None)
