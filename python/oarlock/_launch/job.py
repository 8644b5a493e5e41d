"""What the launcher runs, and the seam between its policy and the machines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol


class Member(NamedTuple):
    """One place in a job, such as trainer 3. A restart puts a new process in the same place."""

    role: str  # "server" or "trainer"
    rank: int

    def __str__(self) -> str:
        return f"{self.role} {self.rank}"

    @property
    def is_server(self) -> bool:
        return self.role == "server"


@dataclass(frozen=True)
class Job:
    command: list[str]
    servers: int
    trainers: int
    log_dir: Path | None = None
    max_restarts: int = 0
    grace: float = 60

    @property
    def members(self) -> list[Member]:
        servers = [Member("server", rank) for rank in range(self.servers)]
        return servers + [Member("trainer", rank) for rank in range(self.trainers)]


def role_environment(member: Member, endpoints: Sequence[str], trainers: int) -> dict[str, str]:
    """The variables that tell a process its place. Scripts read them too, so every process has all of them."""
    host, _, port = endpoints[member.rank if member.is_server else 0].rpartition(":")
    return {
        "TRAINING_ROLE": "PSERVER" if member.is_server else "TRAINER",
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(endpoints),
        "PADDLE_TRAINERS_NUM": str(trainers),
        "PADDLE_TRAINER_ID": "0" if member.is_server else str(member.rank),
        "POD_IP": host,
        "PADDLE_PORT": port,
    }


class Exit(NamedTuple):
    """How a process ended."""

    status: int | None  # Negative for a signal; None if its machine was lost.
    replaceable: bool = False  # It had announced that the job can go on with another in its place.


# Takes whole lines, and whether they came from stderr.
OnOutput = Callable[[list[bytes], bool], None]
# Called once, after the last output.
OnExit = Callable[[Exit], None]


class Process(Protocol):
    @property
    def where(self) -> str:
        """How a person finds it, such as "pid 12"."""

    def send_signal(self, number: int) -> None:
        """Signals the process itself, not its children. Does nothing once it has ended."""


class Machines(Protocol):
    """Where a job runs."""

    def place(self, job: Job) -> list[str]:
        """Finds room for every member, none of which is running, and returns the servers' endpoints."""

    def start(
        self, member: Member, command: list[str], variables: Mapping[str, str], on_output: OnOutput, on_exit: OnExit
    ) -> Process:
        """Starts a member, with `variables` added to its environment. The callbacks run on other threads."""
