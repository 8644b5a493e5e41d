"""Reads a process's place in a job from the variables that PaddleCloud, Kubernetes, Slurm or MPI set."""

import re
import socket
from collections.abc import Mapping
from typing import NamedTuple

from oarlock.errors import Error

Environment = Mapping[str, str]

_DEFAULT_PORT = "6174"
_MOST_HOSTS = 100_000
# The variables that hold a process's rank and the number of ranks. mpirun comes first, as it may run inside srun.
_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Seat(NamedTuple):
    """A process's place in a job. A job without endpoints is this process alone."""

    is_server: bool
    rank: int  # Among the servers, or among the trainers.
    trainers: int
    endpoints: list[str]

    def checked(self) -> "Seat":
        for endpoint in self.endpoints:
            host, _, port = endpoint.rpartition(":")
            if not (host and port.isdecimal() and 0 < int(port) < 65536):
                raise Error(f"the server endpoint {endpoint!r} is not host:port")
        if len(set(self.endpoints)) < len(self.endpoints):
            raise Error(f"two servers have the same endpoint in {','.join(self.endpoints)}")
        if self.trainers < 1:
            raise Error(f"a job needs at least one trainer, not {self.trainers}")
        role, count = ("server", len(self.endpoints)) if self.is_server else ("trainer", self.trainers)
        if not 0 <= self.rank < count:
            raise Error(f"there is no {role} {self.rank}: the job has {count}, numbered from 0")
        return self


def read_seat(environment: Environment) -> Seat:
    environment = {name: value.strip() for name, value in environment.items() if value.strip()}
    endpoints = _listed_endpoints(environment)
    if "TRAINING_ROLE" not in environment:
        for rank_name, size_name in _RANK_VARIABLES:
            if rank_name in environment and (size := _number(environment, size_name, default=1)) > 1:
                return _seat_by_rank(environment, rank_name, size, endpoints).checked()
        if not endpoints and _number(environment, "PADDLE_TRAINERS_NUM", default=1) == 1:
            return Seat(is_server=False, rank=0, trainers=1, endpoints=[])
    return _seat_by_role(environment, endpoints).checked()


def _number(environment: Environment, *names: str, default: int | None = None) -> int:
    """The value of the first of these variables that is set."""
    for name in names:
        if name in environment:
            if not environment[name].isdecimal():
                raise Error(f"{name} must be a whole number, not {environment[name]!r}")
            return int(environment[name])
    if default is None:
        raise Error(f"{names[0]} is not set, though other variables describe a cluster")
    return default


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _listed_endpoints(environment: Environment) -> list[str]:
    if "PADDLE_PSERVERS_IP_PORT_LIST" in environment:
        return _items(environment["PADDLE_PSERVERS_IP_PORT_LIST"])
    # Fluid 1.5 and 1.6.0 list hosts and ports apart.
    hosts = _items(environment.get("PADDLE_PSERVERS", ""))
    ports = _items(environment.get("PADDLE_PORT", _DEFAULT_PORT))
    if hosts and len(ports) not in (1, len(hosts)):
        raise Error(f"PADDLE_PORT has {len(ports)} ports for the {len(hosts)} hosts in PADDLE_PSERVERS")
    return [f"{host}:{ports[i % len(ports)]}" for i, host in enumerate(hosts)]


def _seat_by_role(environment: Environment, endpoints: list[str]) -> Seat:
    """PaddleCloud's variables. In an indexed Kubernetes Job, the pod's index numbers the process."""
    if not endpoints:
        raise Error("PADDLE_PSERVERS_IP_PORT_LIST is not set, though other variables describe a cluster")
    role = environment.get("TRAINING_ROLE", "")
    is_old_form = "PADDLE_PSERVERS_IP_PORT_LIST" not in environment  # It has defaults for everything else.
    if not is_old_form and role.upper() not in ("PSERVER", "TRAINER"):
        raise Error(f"TRAINING_ROLE must be TRAINER or PSERVER, not {role!r}")
    trainers = _number(environment, "PADDLE_TRAINERS_NUM", default=1 if is_old_form else None)
    if role.upper() == "PSERVER":
        return Seat(True, _server_rank(environment, endpoints), trainers, endpoints)
    only = 0 if is_old_form or trainers == 1 else None
    rank = _number(environment, "PADDLE_TRAINER_ID", "JOB_COMPLETION_INDEX", default=only)
    return Seat(False, rank, trainers, endpoints)


def _server_rank(environment: Environment, endpoints: list[str]) -> int:
    host, ports = environment.get("POD_IP", "localhost"), _items(environment.get("PADDLE_PORT", _DEFAULT_PORT))
    on_port = {rank: e.rpartition(":")[0] for rank, e in enumerate(endpoints) if e.rpartition(":")[2] in ports}
    ranks = [rank for rank, listed in on_port.items() if listed == host]
    if len(ranks) != 1 and environment.keys() & {"PADDLE_PSERVER_ID", "JOB_COMPLETION_INDEX"}:
        return _number(environment, "PADDLE_PSERVER_ID", "JOB_COMPLETION_INDEX")
    ranks = ranks or [rank for rank, listed in on_port.items() if _addresses(listed) & _addresses(host)]
    if len(ranks) != 1:
        raise Error(
            f"POD_IP and PADDLE_PORT say that this server is {host}:{','.join(ports)}, which matches {len(ranks)} of "
            f"the job's servers ({','.join(endpoints)}); correct them, or set PADDLE_PSERVER_ID"
        )
    return ranks[0]


def _addresses(host: str) -> set[object]:
    if host == "localhost":  # Also on a system without /etc/hosts.
        return {"127.0.0.1", "::1"}
    try:
        return {entry[4][0] for entry in socket.getaddrinfo(host.strip("[]"), None)}
    except (OSError, UnicodeError):
        return set()


def _seat_by_rank(environment: Environment, rank_name: str, size: int, endpoints: list[str]) -> Seat:
    """Slurm and MPI number all processes alike. The first ranks become the servers."""
    rank = _number(environment, rank_name)
    if not endpoints and "OARLOCK_SERVER_COUNT" not in environment:
        raise Error(
            f"this is rank {rank} of {size} ({rank_name}), but no rank is a server: "
            "set OARLOCK_SERVER_COUNT or PADDLE_PSERVERS_IP_PORT_LIST"
        )
    servers = len(endpoints) or _number(environment, "OARLOCK_SERVER_COUNT")
    if not 0 < servers < size:
        raise Error(f"{size} ranks cannot hold {servers} servers: a job needs a server and a trainer at least")
    if not endpoints:
        port = _number(environment, "PADDLE_PORT", default=int(_DEFAULT_PORT))
        hosts = _hosts_by_rank(environment, rank, size)[:servers]
        endpoints = [f"{host}:{port + i}" for i, host in enumerate(hosts)]
    return Seat(rank < servers, rank if rank < servers else rank - servers, size - servers, endpoints)


def _hosts_by_rank(environment: Environment, rank: int, size: int) -> list[str]:
    if _number(environment, "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", default=0) == size:
        return ["127.0.0.1"] * size
    if environment.get("SLURM_STEP_NUM_TASKS") != str(size):
        raise Error("MPI does not say on which hosts the other ranks run: set PADDLE_PSERVERS_IP_PORT_LIST")
    nodes = _expand_host_list(environment.get("SLURM_STEP_NODELIST", ""))
    # "2(x3),1" is three nodes with two tasks each, then a node with one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = [int(count) for count, repeat in runs for _ in range(min(int(repeat or 1), _MOST_HOSTS))]
    if len(tasks) != len(nodes) or sum(tasks) != size or rank >= size:
        raise Error(f"SLURM_STEP_NODELIST and SLURM_STEP_TASKS_PER_NODE do not describe rank {rank} of {size} tasks")
    hosts = [node for node, count in zip(nodes, tasks) for _ in range(count)]
    if environment.get("SLURMD_NODENAME", hosts[rank]) != hosts[rank]:
        raise Error(
            f"rank {rank} runs on {environment['SLURMD_NODENAME']}, not on {hosts[rank]}: "
            "use `srun --distribution=block`, or set PADDLE_PSERVERS_IP_PORT_LIST"
        )
    return hosts


def _expand_host_list(text: str) -> list[str]:
    """Slurm's "a[08-10,15],b" as a08, a09, a10, a15 and b. `scontrol` would do it, but containers lack it."""
    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        names = [""]
        for literal, ranges in re.findall(r"([^\[]+)|\[([^\]]*)\]", pattern):
            parts = [literal] if literal else []
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
                numbers = range(int(first), int(last or first) + 1)
                if len(hosts) + len(names) * (len(parts) + numbers.stop - numbers.start) > _MOST_HOSTS:
                    raise Error(f"SLURM_STEP_NODELIST names more than {_MOST_HOSTS} hosts")
                parts += [str(number).zfill(len(first)) for number in numbers]
            names = [name + part for name in names for part in parts]
        hosts += names
    return hosts
