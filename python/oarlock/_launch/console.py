"""Shows the output of a job's processes, a whole line at a time, and keeps their logs."""

import contextlib
import os
import sys
import threading
from pathlib import Path

from oarlock._launch.job import Job, Member


class Console:
    def __init__(self, job: Job) -> None:
        self._lock = threading.Lock()
        self._logs: dict[Member, Path] = {}
        if job.log_dir is not None:
            job.log_dir.mkdir(parents=True, exist_ok=True)
            for member in job.members:
                self._logs[member] = job.log_dir / f"{'server' if member.is_server else 'worker'}log.{member.rank}"
                self._logs[member].write_bytes(b"")

    def say(self, message: str) -> None:
        self._write(sys.stderr.fileno(), os.fsencode(f"oarlock launch: {message}\n"))

    def show(self, member: Member, lines: list[bytes], is_stderr: bool) -> None:
        """Stdout carries the trainers' stdout alone; the rest goes to stderr."""
        label = f"[{member}] ".encode()
        text = b"".join(label + line.rstrip(b"\r\n") + b"\n" for line in lines if line != b"\r")
        self._write((sys.stderr if is_stderr or member.is_server else sys.stdout).fileno(), text)
        if log := self._logs.get(member):
            try:
                with log.open("ab") as file:
                    file.write(b"".join(lines))
            except OSError as error:
                if self._logs.pop(member, None):
                    self.say(f"no longer writing {log}: {error.strerror}")

    def _write(self, descriptor: int, text: bytes) -> None:
        # A job goes on when nobody reads its output any more.
        with self._lock, contextlib.suppress(OSError):
            while text:
                text = text[os.write(descriptor, text) :]
