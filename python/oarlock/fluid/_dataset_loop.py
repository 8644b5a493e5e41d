"""`train_from_dataset` and `infer_from_dataset`. The steps run in C++; this reports on them and saves between them."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock import _core
from oarlock._arguments import whole_number
from oarlock.errors import Error, PeerError
from oarlock.fluid import _cluster
from oarlock.fluid._program import name_of, names_of
from oarlock.fluid.dataset import _MAX_THREADS, DatasetBase

_ALL_STEPS = 2**63 - 1
# Trainers in lockstep must stop at the same step, so this often they ask one another whether to.
_STEPS_BETWEEN_ROLL_CALLS = 50
_WATCH_PERIOD_SECONDS = 0.02
# Trainers that send no update for this long may be waiting for the first one.
_WATCH_PATIENCE_SECONDS = 60


class Progress(NamedTuple):
    """What `on_fetch` is told. Steps and samples count from the start of the call, on this trainer."""

    steps: int
    samples: int
    fraction: float  # Of the pass, with what was done before a restart. Only an estimate for a QueueDataset.


def _printer(labels: Sequence[str]) -> Callable[[Progress, list[np.ndarray]], None]:
    def show(progress: Progress, values: list[np.ndarray]) -> None:
        texts = (np.array2string(value.ravel(), threshold=20, max_line_width=1000) for value in values)
        parts = [f"step {progress.steps}", *(f"{label}: {text}" for label, text in zip(labels, texts))]
        print("  ".join(parts) + "\n", end="", flush=True)  # In one piece: other threads print too.

    return show


class _Watcher:
    """Calls a FetchHandler when it is due."""

    def __init__(self, handler: Any, program: Any, scope: Any) -> None:
        self._handler, self._scope = handler, scope
        watched = handler.var_dict
        self._keys = list(watched) if isinstance(watched, dict) else None
        self._names = [name_of(each) for each in (watched.values() if isinstance(watched, dict) else watched)]
        variables = program.global_block().vars
        for name in self._names:
            if name not in variables:
                raise Error(f"the FetchHandler watches '{name}', which is not in the program")
        # No scope holds these, so every step fetches them.
        self.fetches = [name for name in self._names if not variables[name].persistable]
        self._latest: dict[str, np.ndarray] = {}
        self._due = time.monotonic() + handler.period_secs

    def keep(self, tensors: list[Any]) -> None:
        self._latest = {name: np.array(tensor) for name, tensor in zip(self.fetches, tensors)}

    def poll(self) -> None:
        if time.monotonic() < self._due or (self.fetches and not self._latest):
            return
        values = [self._value(name) for name in self._names]
        self._handler.handler(values if self._keys is None else dict(zip(self._keys, values)))
        self._due = time.monotonic() + self._handler.period_secs

    def _value(self, name: str) -> Any:
        if name in self._latest:
            return self._latest[name]
        variable = self._scope.find_var(name)
        if variable is None or not variable._is_initialized():
            return None
        return np.array(variable.get_tensor()) if getattr(self._handler, "return_np", True) else variable.get_tensor()


class _Termination:
    """Holds SIGTERM back inside the block, and acts on it at the end. Only the main thread can."""

    def __init__(self, wanted: bool) -> None:
        self.requested = False
        self._previous = signal.getsignal(signal.SIGTERM)
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._held = wanted and on_main_thread and self._previous not in (None, signal.SIG_IGN)

    def __enter__(self) -> _Termination:
        if self._held:
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "requested", True))
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        if self._held:
            signal.signal(signal.SIGTERM, self._previous)
        if self.requested and failure is None:
            if callable(self._previous):
                self._previous(signal.SIGTERM, None)
            raise SystemExit(128 + signal.SIGTERM)


def _stay_for_the_save(client: Any) -> None:
    """A trainer's exit fails the job, and with it a save that the first trainer is still reading from the servers."""
    can_be_replaced = float(os.environ.get("OARLOCK_REPLACE_TRAINERS") or 0)
    if client.in_lockstep or not (client.rank == 0 or can_be_replaced):
        with contextlib.suppress(PeerError):  # Out of lockstep the first trainer does not call: its exit ends the wait.
            client.all_gather("the save after SIGTERM", b"")


def _train_and_save(loop: Any, client: Any, period: int, save: Callable[[], None], termination: _Termination) -> bool:
    """Returns whether it stopped early. In lockstep, a trainer that is out of data still takes part in the saves."""
    in_lockstep = client is not None and client.in_lockstep
    until_save = period
    while True:
        steps = min(until_save, _STEPS_BETWEEN_ROLL_CALLS) if in_lockstep else until_save
        went_on = loop.run(steps) == steps
        state = b"stop" if termination.requested else b"more" if went_on else b"done"
        states = client.all_gather("dataset", state) if in_lockstep else [state]
        if b"stop" in states:
            termination.requested = True
            save()
            return True
        if b"more" not in states:
            return False
        until_save -= steps
        if until_save == 0:
            save()
            until_save = period


def _save_for_the_others(
    client: Any, passes: int, period: int, save: Callable[[], None], termination: _Termination
) -> bool:
    """Out of lockstep only trainer 0 saves, so it stays until all are out of data. Returns whether it stopped."""
    saved = seen = updates = client.report_passes(passes)
    patience_ends = time.monotonic() + _WATCH_PATIENCE_SECONDS
    while updates is not None and not termination.requested and time.monotonic() < patience_ends:
        if updates - saved >= period:
            save()
            saved = updates
        if updates != seen:
            seen, patience_ends = updates, time.monotonic() + _WATCH_PATIENCE_SECONDS
        time.sleep(_WATCH_PERIOD_SECONDS)
        updates = client.report_passes(passes)
    if not termination.requested:
        return False
    save()
    return True


def run(
    gpu: int | None,
    program: Any,
    dataset: Any,
    *,
    train: bool,
    scope: Any,
    thread: int,
    debug: bool,
    fetch_list: Any,
    fetch_info: Sequence[str] | None,
    print_period: int,
    fetch_handler: Any,
    on_fetch: Callable[[Progress, list[np.ndarray]], object] | None = None,
    checkpoint: Any = None,
    checkpoint_steps: int | None = None,
) -> None:
    if not isinstance(dataset, DatasetBase):
        raise TypeError(f"expected a dataset from fluid.DatasetFactory, but got {type(dataset).__name__}")
    if checkpoint is not None and not hasattr(checkpoint, "_save_position"):
        raise TypeError(f"checkpoint must be an oarlock.CheckpointManager, not {checkpoint!r}")
    if (checkpoint is None) != (checkpoint_steps is None):
        raise ValueError("checkpoint and checkpoint_steps must be given together")
    period = _ALL_STEPS if checkpoint_steps is None else whole_number("checkpoint_steps", checkpoint_steps, 1)
    threads = whole_number("thread", thread, 0, _MAX_THREADS) or dataset.thread_num
    fetches = names_of(fetch_list)
    labels = list(fetch_info or fetches)
    if len(labels) != len(fetches):
        raise ValueError(f"fetch_info has {len(labels)} labels, but fetch_list has {len(fetches)} variables")
    report_period = whole_number("print_period", print_period, 1) if fetches or on_fetch else 0
    report = on_fetch or _printer(labels)
    watcher = None if fetch_handler is None else _Watcher(fetch_handler, program, scope)
    watched = [] if watcher is None else watcher.fetches

    if not train:
        program = program.clone(for_test=True)
    cluster = _cluster.find(program, scope)
    desc, client = (program.desc, None) if cluster is None else (cluster.desc_for(program), cluster.client())
    in_lockstep = client is not None and client.in_lockstep
    started = time.monotonic()

    with dataset._pass(threads, train, client) as data, _Termination(checkpoint is not None) as termination:

        def on_step(steps: int, samples: int, tensors: list[Any]) -> None:
            if watcher is not None:
                watcher.keep(tensors[len(fetches) :])
            if report_period and steps % report_period == 0:
                values = [tensor.__array__() for tensor in tensors[: len(fetches)]]
                report(Progress(steps, samples, data.fraction()), values)

        def poll() -> bool:
            if watcher is not None:
                watcher.poll()
            return in_lockstep or not termination.requested

        loop = _core.data.TrainingLoop(
            desc,
            scope,
            data,
            dataset._feeds,
            batch_size=dataset._batch_size,
            threads=threads,
            client=client,
            send_positions=train and client is not None and not in_lockstep,
            fetches=fetches + watched,
            report_period=1 if watched else report_period,
            report=on_step,
            poll=poll,
            gpu=gpu,
        )

        def save() -> None:
            checkpoint._save_position(program, dataset, scope)

        stopped = False
        if checkpoint is None:
            loop.run(_ALL_STEPS)
        else:
            stopped = _train_and_save(loop, client, period, save, termination)
        if train and client is not None and not stopped:
            client.end_pass()
            if not in_lockstep and checkpoint is not None and client.rank == 0:
                stopped = _save_for_the_others(client, dataset.passes + 1, period, save, termination)
            elif not in_lockstep:
                client.report_passes(dataset.passes + 1)
        if checkpoint is not None:
            checkpoint.wait()
            if stopped and client is not None:
                _stay_for_the_save(client)

    if debug:
        steps, samples, waited = loop.progress()
        seconds = time.monotonic() - started
        print(
            f"{steps} steps and {samples} samples in {seconds:.2f} s ({samples / seconds:.0f} samples/s); the threads "
            f"waited for data {waited / threads / seconds:.0%} of the time",
            file=sys.stderr,
        )
