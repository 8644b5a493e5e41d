"""The course of `oarlock train`: decide, say so, train, test."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from oarlock import fluid
from oarlock._data.sources import Location, import_extra
from oarlock._launch.job import Job
from oarlock._launch.local import LocalMachine
from oarlock._launch.supervisor import supervise
from oarlock._train import drift, feeds, fields, layout, score
from oarlock._train.fit import Run, fit
from oarlock._train.settings import Settings
from oarlock.errors import Error

# Files in the working folder must not hide modules. `python -P -m` would do, but Python 3.10 lacks it.
_MEMBER = "import sys; sys.path = list(filter(None, sys.path)); from oarlock._train.member import main; main()"
_SAMPLE_LINES = 2000
_MEMORY_BYTES = 256 << 20  # Of files. Parsed, gzip text takes about four times as much.


def _absolute(paths: Sequence[str]) -> list[str]:
    """A checkpoint knows files by their paths, and a run may be resumed from another folder."""
    return [path if Location(path).remote else os.path.abspath(path) for path in paths]


def _no_rows(paths: Sequence[str]) -> Error:
    return Error(f"there are no rows in {paths[0]}{' or the files after it' if paths[1:] else ''}")


def decide(run: Run, roles: Mapping[str, Sequence[str]], table_rows: int | None, **choices: Any) -> Settings:
    """Works out the settings from the first file that has rows, and prints them."""
    known_names = {*fields.LABEL_NAMES, *(name.lower() for names in roles.values() for name in names)} - {"y"}
    inspected = (layout.inspect(path, run.hints, _SAMPLE_LINES, known_names) for path in run.files)
    first = next((each for each in inspected if each.rows), None)
    if first is None:
        raise _no_rows(run.files)
    print(f"{first.path}: {first.describe()}")
    columns = fields.decide(first, roles)
    print(*fields.describe(columns), sep="\n")
    drift.report(drift.doubts(columns, first, {at: at for at in range(len(columns))}).values())

    sizes = [Location(path).size() for path in run.files]
    in_memory = min(sizes) >= 0 and sum(sizes) <= _MEMORY_BYTES
    settings = Settings(
        files=dict(zip(_absolute(run.files), sizes)),
        format=first.kind,
        columns=columns,
        missing=list(run.hints.missing),
        table_rows=table_rows or (1 << 16 if first.whole and len(sizes) == 1 else 1 << 20 if in_memory else 1 << 22),
        in_memory=in_memory,
        **choices,
    )
    order = "shuffled in memory" if in_memory else "streamed in the files' order"
    print(f"model: {settings.model}, with ids hashed into {settings.table_rows:,} rows; data {order}", flush=True)
    return settings


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".train.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another `oarlock train` is using {folder}") from None
        yield


def _fit_on_cluster(run: Run, servers: int, trainers: int) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file, LocalMachine() as machine:
        json.dump(dataclasses.asdict(run), file)
        file.flush()
        if status := supervise(Job([sys.executable, "-c", _MEMBER, file.name], servers, trainers), machine):
            sys.exit(status)


def train(
    run: Run, settings: Settings, cluster: tuple[int, int] | None, tests: Sequence[str], group: str | None
) -> None:
    folder = Path(run.output)
    # Whatever can be refused is refused before the training.
    if run.tensorboard:
        import_extra("tensorboardX", "tensorboard", "--tensorboard")
    grouped = None if group is None else _group_column(settings, group)
    test_formats = feeds.formats(settings, tests, run.hints, labelled=True, group=grouped)
    if tests and not test_formats:
        raise _no_rows(tests)
    run = dataclasses.replace(run, files=_absolute(run.files))
    with _alone_in(folder):
        settings.claim(folder)
        if cluster is not None:
            _fit_on_cluster(run, *cluster)
        else:
            with fluid.scope_guard(fluid.Scope()), fluid.program_guard(fluid.Program(), fluid.Program()):
                with fluid.unique_name.guard():
                    fit(run)
        print(f"saved the model in {folder}", flush=True)
        if tests:
            name = None if grouped is None else settings.columns[grouped].name
            print(*score.report(folder, tests, test_formats, name, run.max_bad_lines), sep="\n")


def _group_column(settings: Settings, group: str) -> int:
    if settings.format in ("libsvm", "libffm"):
        raise Error(f"--group needs columns, which {settings.format} text does not have")
    at = fields.find([field.name for field in settings.columns], group, "--group")
    if settings.columns[at].count != 1 or settings.columns[at].role == "list":
        raise Error(f"--group {group}: a row must have one value of it")
    return at
