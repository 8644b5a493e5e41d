"""Runs an iterator ahead of its consumer, on a thread of its own."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """An exception in the producer reaches the consumer, after the items before it. Close it when leaving early."""

    def __init__(self, produce: Callable[[], Iterable[T]], capacity: int) -> None:
        self._capacity = max(capacity, 1)
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._ended = False
        self._failure: BaseException | None = None
        # A daemon, since the user's generator may be waiting for something when the script ends.
        threading.Thread(target=self._run, args=(produce,), name="oarlock-reader", daemon=True).start()

    def _run(self, produce: Callable[[], Iterable[T]]) -> None:
        try:
            for item in produce():
                with self._changed:
                    self._changed.wait_for(lambda: len(self._items) < self._capacity or self._ended)
                    if self._ended:
                        return
                    self._items.append(item)
                    self._changed.notify_all()
        except BaseException as error:
            self._failure = error
        finally:
            self._end()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def __iter__(self) -> Prefetcher[T]:
        return self

    def __next__(self) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._ended)
            if not self._items:
                raise self._failure or StopIteration
            self._changed.notify_all()
            return self._items.popleft()

    def close(self) -> None:
        self._end()
        self._items.clear()
