"""Role makers tell `fleet.init` which process of a job this is, and where the servers are."""

import os
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from oarlock.errors import Error
from oarlock.fleet._environments import Seat, read_seat

__all__ = ["PaddleCloudRoleMaker", "Role", "RoleMakerBase", "UserDefinedRoleMaker"]


class Role(IntEnum):
    WORKER = 1
    SERVER = 2


class RoleMakerBase:
    """The questions that every role maker answers."""

    def __init__(self) -> None:
        self._known_seat: Seat | None = None
        self._collective: Any = None  # Set by fleet.init.

    def _find_seat(self) -> Seat:
        raise Error(f"{type(self).__name__} cannot find a role; use PaddleCloudRoleMaker or UserDefinedRoleMaker")

    @property
    def _seat(self) -> Seat:
        if self._known_seat is None:
            self._known_seat = self._find_seat()
        return self._known_seat

    def generate_role(self) -> None:
        """Finds the role now. Otherwise the first question does, so a script may set variables until then."""
        self._known_seat = self._seat

    def is_server(self) -> bool:
        return self._seat.is_server

    def is_worker(self) -> bool:
        return not self._seat.is_server

    def is_first_worker(self) -> bool:
        return self.is_worker() and self._seat.rank == 0

    def worker_index(self) -> int:
        """This process's number among those of its role."""
        return self._seat.rank

    def server_index(self) -> int:
        """This process's number among those of its role."""
        return self._seat.rank

    def worker_num(self) -> int:
        return self._seat.trainers

    def server_num(self) -> int:
        return len(self._seat.endpoints)

    def get_pserver_endpoints(self) -> list[str]:
        """Each server's host:port. Empty when this process is the whole job."""
        return list(self._seat.endpoints)

    def get_trainer_endpoints(self) -> list[str]:
        """Always empty: trainers listen on no port."""
        return []

    def barrier_worker(self) -> None:
        """Waits until every trainer has called it."""
        self._joined().barrier_worker()

    def all_reduce_worker(self, input: Any, output: Any, mode: str = "sum") -> None:
        """Fills the array `output` with the "sum", "max" or "min" of every trainer's `input`."""
        self._joined().all_reduce_worker(input, output, mode)

    def to_string(self) -> str:
        role, seat = "server" if self.is_server() else "trainer", self._seat
        return f"{role} {seat.rank} of a job with {seat.trainers} trainers and the servers {seat.endpoints}"

    def _joined(self) -> Any:
        if self._collective is None:
            raise Error("trainers can meet only after fleet.init was given this role maker")
        return self._collective


class PaddleCloudRoleMaker(RoleMakerBase):
    """Reads the role from the environment of `oarlock launch`, PaddleCloud, Kubernetes, Slurm or MPI.

    With none of these the process is a job of its own: one trainer, with a server inside it.
    """

    def __init__(self, is_collective: bool = False) -> None:
        if is_collective:
            raise Error("Oarlock trains with parameter servers; it has no collective mode")
        super().__init__()

    def _find_seat(self) -> Seat:
        return read_seat(os.environ)


class UserDefinedRoleMaker(RoleMakerBase):
    """Takes the role from its arguments. `current_id` counts servers or trainers, each from 0."""

    def __init__(
        self,
        current_id: int = 0,
        role: int = Role.WORKER,
        worker_num: int = 0,
        server_endpoints: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        if role not in tuple(Role):
            raise TypeError(f"role must be Role.WORKER or Role.SERVER, not {role!r}")
        for name, value in (("current_id", current_id), ("worker_num", worker_num)):
            if not isinstance(value, int):
                raise TypeError(f"{name} must be an int, not {value!r}")
        is_list = isinstance(server_endpoints, (list, tuple))
        if not (server_endpoints and is_list and all(isinstance(endpoint, str) for endpoint in server_endpoints)):
            raise TypeError(f'server_endpoints must be a list of "host:port", not {server_endpoints!r}')
        self._known_seat = Seat(role == Role.SERVER, current_id, worker_num, list(server_endpoints)).checked()


def __dir__() -> list[str]:
    return __all__
