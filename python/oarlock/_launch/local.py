"""Runs a job's processes on this machine."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from typing import IO

from oarlock._compat.environment import script_environment
from oarlock._launch.job import Exit, Job, Member, OnExit, OnOutput
from oarlock._notices import REPLACEABLE_FILE

_LONGEST_LINE = 1 << 16
# How long to wait for the end of a dead process's output, which a daemon that it left behind may hold open.
_DRAIN_SECONDS = 10
# Only the launcher holds the other end of this shell's stdin, so `read` returns when the launcher is gone.
_GUARD = 'read -r _; kill -s KILL -- "-$1"; rm -rf -- "$2"'


def reserve_port(host: str) -> socket.socket:
    """Holds a free port. While the socket is open the kernel gives it to nobody, yet a server can listen on it."""
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, 0))
    return holder


class LocalProcess:
    """A child in a process group of its own. The group ends when the child does, or the launcher, however that dies."""

    def __init__(self, command: list[str], variables: Mapping[str, str], on_output: OnOutput, on_exit: OnExit) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="oarlock-launch-")
        self._replaceable_file = os.path.join(self._folder.name, "replaceable")
        environment = {"PYTHONUNBUFFERED": "1", **os.environ, **variables, REPLACEABLE_FILE: self._replaceable_file}
        self._child = subprocess.Popen(
            command,
            env=script_environment(environment),
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "oarlock-guard", str(self._child.pid), self._folder.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            self._child.kill()
            raise
        self._reaping = threading.Lock()
        self._readers = [
            threading.Thread(target=_read_lines, args=(stream, stream is self._child.stderr, on_output), daemon=True)
            for stream in (self._child.stdout, self._child.stderr)
        ]
        for thread in (*self._readers, threading.Thread(target=self._await_exit, args=(on_exit,), daemon=True)):
            thread.start()

    @property
    def where(self) -> str:
        return f"pid {self._child.pid}"

    @property
    def replaceable(self) -> bool:
        return os.path.exists(self._replaceable_file)

    def send_signal(self, number: int) -> None:
        with self._reaping:
            if self._child.returncode is None:
                os.kill(self._child.pid, number)

    def _await_exit(self, on_exit: OnExit) -> None:
        # Until the child is reaped its id cannot be reused, so the group that is killed here is surely its own.
        os.waitid(os.P_PID, self._child.pid, os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._guard.kill()
        self._guard.communicate()
        with self._reaping:
            status = self._child.wait()
        for reader in self._readers:
            reader.join(_DRAIN_SECONDS)
        ending = Exit(status, self.replaceable)
        self._folder.cleanup()
        on_exit(ending)


def _read_lines(stream: IO[bytes], is_stderr: bool, on_output: OnOutput) -> None:
    """Passes on whole lines. A carriage return ends one too, or a progress bar would never show."""
    rest = b""
    with stream:
        while chunk := stream.read(_LONGEST_LINE):
            lines = (rest + chunk).splitlines(keepends=True)
            is_whole = lines[-1].endswith((b"\n", b"\r")) or len(lines[-1]) >= _LONGEST_LINE
            rest = b"" if is_whole else lines.pop()
            if lines:
                on_output(lines, is_stderr)
    if rest:
        on_output([rest], is_stderr)


class LocalMachine(contextlib.ExitStack):
    """Places a whole job on this machine: on the given endpoints, or on free loopback ports."""

    def __init__(self, endpoints: list[str] | None = None) -> None:
        super().__init__()
        self._endpoints = endpoints

    def place(self, job: Job) -> list[str]:
        if self._endpoints is None:
            holders = [self.enter_context(reserve_port("127.0.0.1")) for _ in range(job.servers)]
            self._endpoints = [f"127.0.0.1:{holder.getsockname()[1]}" for holder in holders]
        return self._endpoints

    def start(
        self, member: Member, command: list[str], variables: Mapping[str, str], on_output: OnOutput, on_exit: OnExit
    ) -> LocalProcess:
        return LocalProcess(command, variables, on_output, on_exit)
