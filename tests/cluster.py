"""Real processes for tests: start them, wait for what they print, and never leave one behind."""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

from oarlock._compat.environment import script_environment
from oarlock._launch.job import Member, role_environment
from oarlock._launch.local import reserve_port

# Only a broken test waits this long, however busy the machine is.
DEADLINE = 240


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Process:
    """A child in a session of its own. `output` is its stdout and stderr so far."""

    def __init__(self, argv, env, cwd, name):
        self.name = name
        self._lines = []
        self._taken = 0
        self._ended = False
        self._changed = threading.Condition()
        self._child = subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.pid = self._child.pid
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self._child.stdout:
            for line in self._child.stdout:
                with self._changed:
                    self._lines.append(line)
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    @property
    def output(self):
        return "".join(self._lines)

    @property
    def status(self):
        """The exit status, negative for a signal, or None while it runs."""
        return self._child.poll()

    def wait_for(self, pattern, timeout=DEADLINE):
        """The match in the first line that has `pattern`, after the line that the last call matched."""

        def search():
            while self._taken < len(self._lines):
                self._taken += 1
                if match := re.search(pattern, self._lines[self._taken - 1]):
                    return match
            return self._ended

        with self._changed:
            found = self._changed.wait_for(search, timeout)
        assert isinstance(found, re.Match), f"{self.name} did not print {pattern!r}:\n{self.output}"
        return found

    def wait(self, timeout=DEADLINE):
        """Waits for the exit and for the end of the output, and returns the status."""
        with self._changed:
            ended = self._changed.wait_for(lambda: self._ended, timeout)
        assert ended, f"{self.name}, or a child of it, still runs after {timeout} s:\n{self.output}"
        return self._child.wait(timeout)

    def write_line(self, line=""):
        """Lets a script that waits in input() go on."""
        self._child.stdin.write(line + "\n")
        self._child.stdin.flush()

    def close_input(self):
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.close()

    def send_signal(self, number):
        self._child.send_signal(number)

    def kill(self):
        """Ends the process and its children."""
        if self._child.returncode is None or not self._ended:  # Otherwise its id may be somebody else's by now.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()
        self.close_input()


class Processes(contextlib.ExitStack):
    """All that one test starts. Children work in `folder`, and `import paddle` gives them Oarlock."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)
        self._numbers = itertools.count()

    def script(self, source):
        """A file with this source. A Path is returned as it is."""
        if isinstance(source, Path):
            return source
        path = self.folder / f"script_{next(self._numbers)}.py"
        path.write_text(textwrap.dedent(source))
        return path

    def port(self):
        """A loopback port that no other test can get until this one ends. A server binds it with SO_REUSEADDR."""
        return self.enter_context(reserve_port("127.0.0.1")).getsockname()[1]

    def start(self, argv, env=None, cwd=None, name=None, aliases=True):
        """`env` adds to the environment; a value of None removes a variable."""
        argv = [str(word) for word in argv]
        environment = {**(script_environment(os.environ) if aliases else os.environ), "PYTHONUNBUFFERED": "1"}
        environment = {key: str(value) for key, value in {**environment, **(env or {})}.items() if value is not None}
        process = Process(argv, environment, cwd or self.folder, name or " ".join(argv))
        self.callback(lambda: print(f"--- {process.name}: status {process.status}\n{process.output}"))
        self.callback(process.kill)
        return process

    def run(self, argv, check=True, **options):
        """Starts a process and waits for it."""
        process = self.start(argv, **options)
        status = process.wait()
        assert status == 0 or not check, f"{process.name} exited with status {status}:\n{process.output}"
        return process


class Cluster:
    """A script's servers and trainers. With `native`, the servers are `trainer --role=pserver` instead."""

    def __init__(self, processes, script, *arguments, servers=2, trainers=2, native=False, env=None, start=True):
        self._processes = processes
        self._command = [sys.executable, processes.script(script), *arguments]
        self._native = native
        self._env = env or {}
        self.endpoints = [f"127.0.0.1:{processes.port()}" for _ in range(servers)]
        self.servers = [None] * servers
        self.trainers = [None] * trainers
        if start:
            for rank in range(servers):
                self.start_server(rank)
            for rank in range(trainers):
                self.start_trainer(rank)

    def start_server(self, rank, env=None):
        command = ["trainer", "--role=pserver"] if self._native else self._command
        self.servers[rank] = self._start(Member("server", rank), command, env)
        return self.servers[rank]

    def start_trainer(self, rank, env=None):
        self.trainers[rank] = self._start(Member("trainer", rank), self._command, env)
        return self.trainers[rank]

    def _start(self, member, command, env):
        variables = {**role_environment(member, self.endpoints, len(self.trainers)), **self._env, **(env or {})}
        return self._processes.start(command, env=variables, name=str(member))

    def wait(self):
        """Waits until every process has exited with status 0. Fails as soon as one exits otherwise."""
        waiting = [process for process in self.trainers + self.servers if process]
        for _ in range(DEADLINE * 20):
            for process in [process for process in waiting if process.status is not None]:
                assert process.wait() == 0, f"{process.name} exited with status {process.status}:\n{process.output}"
                waiting.remove(process)
            if not waiting:
                return self
            time.sleep(0.05)
        raise AssertionError(f"still running after {DEADLINE} s: {', '.join(process.name for process in waiting)}")
