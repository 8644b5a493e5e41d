"""The launcher's policy: what to start, whom to blame, when to restart, and how to stop."""

import functools
import os
import queue
import secrets
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from oarlock import _notices
from oarlock._launch.console import Console
from oarlock._launch.job import Exit, Job, Machines, Member, Process, role_environment

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# How long a process that lost a peer waits for its blame to pass to that peer.
_CAUSE_SECONDS = 10
# How long the others get to end after a failure, before they are killed.
_ABORT_SECONDS = 5
# A killed process can be stuck in the kernel, on a dead network disk for example.
_KILL_SECONDS = 60


def supervise(job: Job, machines: Machines) -> int:
    """Runs a job to its end, and returns the launcher's exit status."""
    return _Supervisor(job, machines).run()


@dataclass(eq=False)
class _Run:
    """One process in a member's place."""

    member: Member
    attempt: int
    process: Process = field(init=False)
    last_errors: deque[bytes] = field(default_factory=lambda: deque(maxlen=20))
    exit: Exit | None = None

    @property
    def lost_a_peer(self) -> str | None:
        """What it said, if its failure only follows from another's."""
        if self.exit is None or self.exit.status != 1:
            return None
        return next(filter(None, map(_notices.peer_error, reversed(list(self.last_errors)))), None)

    def describe_exit(self) -> str:
        status = self.exit.status if self.exit else None
        if status is None:
            ending = "was lost with its machine"
        elif status < 0:
            ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        elif self.lost_a_peer:  # A frozen process never exits, so only the others can name it.
            ending = f"gave up: {self.lost_a_peer}"
        else:
            ending = f"exited with status {status}"
        return f"{self.member} ({self.process.where}) {ending}"


class _Supervisor:
    def __init__(self, job: Job, machines: Machines) -> None:
        self._job = job
        self._machines = machines
        self._console = Console(job)
        # What other threads have seen, to be acted on in this one. A signal handler may put into a SimpleQueue.
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._running: list[_Run] = []
        self._failed: list[_Run] = []
        self._signals: list[int] = []
        self._restarts = 0
        self._is_placing = False
        self._endpoints: list[str] = []
        self._token = ""

    def run(self) -> int:
        # A signal that the launcher was told to ignore, as by nohup, stays ignored.
        caught = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        handlers = {number: signal.signal(number, self._on_signal) for number in caught}
        try:
            self._start_all()
            return self._watch()
        finally:
            self._kill_all()
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: object) -> None:
        if self._is_placing:  # Nothing runs yet, and the wait for room can be long.
            raise SystemExit(128 + number)
        self._signals.append(number)
        self._events.put(lambda: None)

    def _start_all(self) -> None:
        self._failed.clear()
        self._is_placing = True
        self._endpoints = self._machines.place(self._job)
        self._is_placing = False
        # A new token for each start shuts out whatever is left of the one before.
        self._token = os.environ.get("OARLOCK_JOB_TOKEN") or secrets.token_hex(16)
        for member in self._job.members:
            self._start(member)

    def _start(self, member: Member) -> None:
        variables = role_environment(member, self._endpoints, self._job.trainers)
        variables |= {"OARLOCK_JOB_TOKEN": self._token, "OARLOCK_ATTEMPT": str(self._restarts)}
        if self._job.max_restarts:
            variables["OARLOCK_REPLACE_TRAINERS"] = "1"
        run = _Run(member, self._restarts)

        def on_output(lines: list[bytes], is_stderr: bool) -> None:
            if is_stderr:
                run.last_errors.extend(lines)
            self._console.show(member, lines, is_stderr)
            if is_stderr and member.is_server:
                for rank, attempt in filter(None, map(_notices.silent_trainer, lines)):
                    self._events.put(functools.partial(self._kill_silent, Member("trainer", rank), attempt))

        def on_exit(ending: Exit) -> None:
            self._events.put(lambda: self._note_exit(run, ending))

        run.process = self._machines.start(member, self._job.command, variables, on_output, on_exit)
        self._running.append(run)

    def _note_exit(self, run: _Run, ending: Exit) -> None:
        if run in self._running:
            run.exit = ending
            self._running.remove(run)
            if ending.status != 0:
                self._failed.append(run)

    def _kill_silent(self, member: Member, attempt: int) -> None:
        """The servers go on without this trainer. Should it be frozen, it would hold its place for ever."""
        for run in self._running:
            if (run.member, run.attempt) == (member, attempt):
                run.process.send_signal(signal.SIGKILL)

    def _watch(self) -> int:
        while True:
            # No deadline here: training takes as long as it takes, and the processes watch each other's heartbeats.
            self._wait(lambda: self._signals or self._failed or not self._trainers(), None)
            self._wait(lambda: self._signals or self._failed or not self._running, self._job.grace)
            if self._signals:
                return self._stop()
            if self._failed:
                if not self._recover():
                    return 128 + self._signals[0] if self._signals else 1
            elif self._running:
                self._console.say(f"{self._names()} did not end within {self._job.grace:g} s of the last trainer")
                return 1
            else:
                return 0

    def _recover(self) -> bool:
        """Names the process that failed. Restarts it or the whole job if that is allowed, and ends the job if not."""
        self._wait(lambda: self._signals or self._cause() or self._found_silence() or not self._running, _CAUSE_SECONDS)
        cause = self._cause() or self._failed[0]
        if self._signals or self._restarts == self._job.max_restarts:
            self._abort()
            # Said last, so that it is not buried under the others' complaints.
            spent = f" after {self._restarts} of {self._job.max_restarts} restarts" if self._restarts else ""
            self._console.say(f"the job failed{spent}: {cause.describe_exit()}")
            return False
        self._restarts += 1
        count = f"restart {self._restarts} of {self._job.max_restarts}"
        servers_are_up = len(self._running) - len(self._trainers()) == self._job.servers
        if cause.exit and cause.exit.replaceable and servers_are_up and not any(r.lost_a_peer for r in self._failed):
            self._console.say(f"{cause.describe_exit()}; replacing it ({count})")
            self._failed.remove(cause)
            self._start(cause.member)
        else:
            self._console.say(f"{cause.describe_exit()}; starting the job again ({count})")
            self._kill_all()
            self._start_all()
        return True

    def _stop(self) -> int:
        """Passes a signal on to the trainers, which may want to save, and only then ends the servers."""
        number = self._signals[0]
        self._console.say(f"got {signal.Signals(number).name}; the trainers have {self._job.grace:g} s to end")
        for run in self._trainers():
            run.process.send_signal(signal.SIGINT if number == signal.SIGINT else signal.SIGTERM)
        self._wait(lambda: len(self._signals) > 1 or not self._trainers(), self._job.grace)
        if self._trainers():
            self._console.say(f"killing {self._names()}")
        else:
            self._abort()
        return 128 + number

    def _abort(self) -> None:
        for run in self._running:
            run.process.send_signal(signal.SIGTERM)
        self._wait(lambda: not self._running, _ABORT_SECONDS)
        self._kill_all()

    def _kill_all(self) -> None:
        for run in self._running:
            run.process.send_signal(signal.SIGKILL)
        self._wait(lambda: not self._running, _KILL_SECONDS)
        if self._running:
            self._console.say(f"{self._names()} did not end within {_KILL_SECONDS} s of SIGKILL")
            self._running.clear()

    def _wait(self, is_over: Callable[[], object], seconds: float | None) -> None:
        """Acts on events until `is_over` holds or the time is up."""
        start = time.monotonic()
        while not is_over():
            left = None if seconds is None else start + seconds - time.monotonic()
            if left is not None and left <= 0:
                return
            try:
                # Python runs a handler only when this thread wakes, and a signal may have gone to another one.
                event = self._events.get(timeout=min(left or 1, 1))
            except queue.Empty:
                continue
            event()

    def _trainers(self) -> list[_Run]:
        return [run for run in self._running if not run.member.is_server]

    def _cause(self) -> _Run | None:
        return next((run for run in self._failed if not run.lost_a_peer), None)

    def _found_silence(self) -> bool:
        """A process that has been silent for so long will not exit to take the blame."""
        return any(_notices.SILENCE in (run.lost_a_peer or "") for run in self._failed)

    def _names(self) -> str:
        return ", ".join(str(run.member) for run in self._running)
