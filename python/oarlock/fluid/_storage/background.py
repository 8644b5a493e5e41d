"""Saves that go on behind training. A failure is never lost: if nobody asks for it, the process exits with 1."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable

from oarlock import _core

_unfinished: list[BackgroundSave] = []
os.register_at_fork(after_in_child=_unfinished.clear)


class BackgroundSave:
    def __init__(self, write: Callable[[], None]) -> None:
        self._failure: BaseException | None = None
        # Not `Thread.join`, which takes an interrupted wait for the end of the thread.
        self._done = threading.Event()
        threading.Thread(target=self._run, args=(write,), name="oarlock-save", daemon=False).start()
        _unfinished.append(self)

    def _run(self, write: Callable[[], None]) -> None:
        try:
            write()
        except BaseException as error:
            self._failure = error
        finally:
            self._done.set()

    def finish(self) -> None:
        """Waits for the save, and raises its failure, once."""
        if self not in _unfinished:
            return
        self._done.wait()
        _unfinished.remove(self)
        if self._failure is not None:
            raise self._failure


def finish_all() -> None:
    for save in list(_unfinished):
        save.finish()


@atexit.register
def _report_at_exit() -> None:
    for save in list(_unfinished):
        try:
            save.finish()
        except BaseException as error:
            print(f"oarlock: a checkpoint could not be saved: {error}", file=sys.stderr, flush=True)
            _core.fail_at_exit()
