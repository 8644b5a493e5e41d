"""Runs a job's processes on a Ray cluster: each is the child of an actor, which holds its place there."""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Mapping
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from oarlock._launch.job import Exit, Job, Member, OnExit, OnOutput
from oarlock._launch.local import LocalProcess, reserve_port
from oarlock.errors import Error

# The launcher's variables that concern the job. The rest describe its machine, not the cluster's.
_FORWARDED = ("OARLOCK_", "FLAGS_", "CPU_NUM", "PYTHONHASHSEED")
_POLL_SECONDS = 1
_BATCHES_HELD = 256

Output = list[tuple[list[bytes], bool]]


class _Host:
    """The actor. When it dies, with its machine or with the launcher, so does its process."""

    def __init__(self, folder: str) -> None:
        if os.path.isdir(folder):  # Otherwise it stays in the working folder of Ray's runtime environment.
            os.chdir(folder)
        self._events: queue.Queue[tuple[list[bytes], bool] | Exit] = queue.Queue(_BATCHES_HELD)

    def reserve(self) -> str:
        address = ray.util.get_node_ip_address()
        self._holder = reserve_port(address)
        return f"{f'[{address}]' if ':' in address else address}:{self._holder.getsockname()[1]}"

    def start(self, arguments: list[str], variables: Mapping[str, str]) -> str:
        command = [sys.executable, *arguments]
        self._process = LocalProcess(command, variables, lambda *output: self._events.put(output), self._events.put)
        return f"{self._process.where} on {ray.util.get_node_ip_address()}"

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def poll(self) -> tuple[Output, bool, Exit | None]:
        """New output, whether the process is replaceable by now, and its exit once all its output was taken."""
        output: Output = []
        with contextlib.suppress(queue.Empty):
            while len(output) < _BATCHES_HELD:
                event = self._events.get(block=not output, timeout=_POLL_SECONDS)
                if isinstance(event, Exit):
                    return output, event.replaceable, event
                output.append(event)
        return output, self._process.replaceable, None


class _RemoteProcess:
    def __init__(self, host: Any, started: Any, patience: float, on_output: OnOutput, on_exit: OnExit) -> None:
        self.where = "not started"
        self._host = host
        self._is_running = False
        threading.Thread(target=lambda: on_exit(self._follow(started, patience, on_output)), daemon=True).start()

    def send_signal(self, number: int) -> None:
        if self._is_running:
            self._host.send_signal.remote(int(number))
        else:
            ray.kill(self._host)

    def _follow(self, started: Any, patience: float, on_output: OnOutput) -> Exit:
        replaceable, ending = False, None
        try:
            self.where = ray.get(started, timeout=patience)
            self._is_running = True
            while ending is None:
                output, replaceable, ending = ray.get(self._host.poll.remote(), timeout=patience)
                for lines, is_stderr in output:
                    on_output(lines, is_stderr)
        except RayError as error:
            on_output(f"Ray: {error}".encode().splitlines(keepends=True), True)
        finally:
            ray.kill(self._host)
        return ending or Exit(None, replaceable)


class RayCluster(contextlib.ExitStack):
    """A running Ray cluster: the one that RAY_ADDRESS names, or else the one that this machine is part of."""

    def __init__(self, cpus: float) -> None:
        super().__init__()
        self._patience = float(os.environ.get("OARLOCK_START_TIMEOUT", 600))
        self._hosts: dict[Member, Any] = {}
        ray.init(address=os.environ.get("RAY_ADDRESS", "auto"), log_to_driver=False, logging_level="ERROR")
        self.callback(ray.shutdown)
        self._cpus = cpus
        # The second thread takes signals while the first waits in poll().
        self._actor: Any = ray.remote(num_cpus=cpus, max_concurrency=2, scheduling_strategy="SPREAD")(_Host)

    def place(self, job: Job) -> list[str]:
        self._hosts = {member: self._actor.remote(os.getcwd()) for member in job.members}
        try:
            endpoints = ray.get([host.reserve.remote() for host in self._hosts.values()], timeout=self._patience)
        except GetTimeoutError:
            raise Error(
                f"Ray found no room for {len(self._hosts)} processes with {self._cpus:g} CPUs each within "
                f"{self._patience:g} s; the cluster has {ray.cluster_resources().get('CPU', 0):g} CPUs (see --ray-cpus)"
            ) from None
        except RayError as error:
            raise Error(f"Ray could not place the job: {error}") from error
        return endpoints[: job.servers]

    def start(
        self, member: Member, command: list[str], variables: Mapping[str, str], on_output: OnOutput, on_exit: OnExit
    ) -> _RemoteProcess:
        # An actor serves one process, so a replacement gets a new one, wherever there is room.
        host = self._hosts.pop(member) if member in self._hosts else self._actor.remote(os.getcwd())
        forwarded = {name: value for name, value in os.environ.items() if name.startswith(_FORWARDED)}
        started = host.start.remote(command[1:], {**forwarded, **variables})
        return _RemoteProcess(host, started, self._patience, on_output, on_exit)
