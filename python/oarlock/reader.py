"""Fluid's `paddle.reader` and `paddle.batch`. A reader is a function with no arguments that returns an iterable."""

from __future__ import annotations

import itertools
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from oarlock._data.prefetch import Prefetcher
from oarlock.errors import Error

__all__ = [
    "ComposeNotAligned",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]

_Reader = Callable[[], Iterable[Any]]


class ComposeNotAligned(ValueError):
    """The readers given to `compose` have different lengths."""


def batch(reader: _Reader, batch_size: int, drop_last: bool = False) -> _Reader:
    """Lists of `batch_size` samples."""
    size = int(batch_size)
    if size <= 0:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}")

    def read() -> Iterator[list[Any]]:
        samples = iter(reader())
        while group := list(itertools.islice(samples, size)):
            if len(group) == size or not drop_last:
                yield group

    return read


def shuffle(reader: _Reader, buf_size: int) -> _Reader:
    """Shuffles each run of `buf_size` samples, with Python's `random`, so `random.seed` fixes the order."""

    def read() -> Iterator[Any]:
        for group in batch(reader, max(buf_size, 1))():
            random.shuffle(group)
            yield from group

    return read


def buffered(reader: _Reader, size: int) -> _Reader:
    """Reads up to `size` samples ahead, on another thread."""

    def read() -> Iterator[Any]:
        with closing(Prefetcher(reader, size)) as samples:
            yield from samples

    return read


def cache(reader: _Reader) -> _Reader:
    """Reads everything now, and keeps it in memory."""
    samples = tuple(reader())
    return lambda: iter(samples)


def chain(*readers: _Reader) -> _Reader:
    """The samples of each reader in turn."""
    return lambda: itertools.chain.from_iterable(reader() for reader in readers)


def firstn(reader: _Reader, n: int) -> _Reader:
    return lambda: itertools.islice(reader(), n)


def map_readers(func: Callable[..., Any], *readers: _Reader) -> _Reader:
    """`func` of one sample from each reader."""
    return lambda: map(func, *(reader() for reader in readers))


def compose(*readers: _Reader, check_alignment: bool = True) -> _Reader:
    """One flat tuple of a sample from each reader. Without the check it ends with the shortest."""
    ended = object()

    def read() -> Iterator[tuple[Any, ...]]:
        for parts in itertools.zip_longest(*(reader() for reader in readers), fillvalue=ended):
            if any(part is ended for part in parts):
                if check_alignment:
                    raise ComposeNotAligned("the readers have different numbers of samples")
                return
            yield tuple(value for part in parts for value in (part if isinstance(part, tuple) else (part,)))

    return read


def xmap_readers(
    mapper: Callable[[Any], Any], reader: _Reader, process_num: int, buffer_size: int, order: bool = False
) -> _Reader:
    """Maps samples on `process_num` threads. The order is always kept, which `order=False` allows too."""

    def read() -> Iterator[Any]:
        from concurrent.futures import Future, ThreadPoolExecutor

        pool = ThreadPoolExecutor(process_num)
        pending: deque[Future[Any]] = deque()
        try:
            for sample in reader():
                pending.append(pool.submit(mapper, sample))
                if len(pending) > max(buffer_size, process_num):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    return read


def _send_samples(reader: _Reader, sender: Any, receivers: Sequence[Any]) -> None:
    for receiver in receivers:
        receiver.close()  # Or the child would not notice that its parent has gone.
    for sample in reader():
        sender.send((sample,))
    sender.send(())


def multiprocess_reader(readers: Sequence[_Reader], use_pipe: bool = True, queue_size: int = 1000) -> _Reader:
    """Runs each reader in a forked process, and gives samples as they come. The last two arguments have no effect."""

    def read() -> Iterator[Any]:
        import multiprocessing.connection

        context = multiprocessing.get_context("fork")
        children: dict[Any, Any] = {}
        try:
            for reader in readers:
                receiver, sender = context.Pipe(duplex=False)
                child = context.Process(target=_send_samples, args=(reader, sender, [receiver, *children]), daemon=True)
                child.start()
                children[receiver] = child
                sender.close()
            running: list[Any] = list(children)
            while running:
                ready: list[Any] = multiprocessing.connection.wait(running)
                for pipe in ready:
                    try:
                        message = pipe.recv()
                    except (EOFError, OSError):
                        children[pipe].join(60)
                        raise Error(f"a reader's process ended early, with status {children[pipe].exitcode}") from None
                    if not message:
                        running.remove(pipe)
                    yield from message
        finally:
            for pipe, child in children.items():
                child.kill()
                child.join()
                pipe.close()

    return read


def __dir__() -> list[str]:
    return __all__
