"""Datasets: files that C++ threads read and batch, for `Executor.train_from_dataset`. See docs/data.md."""

from __future__ import annotations

import json
import os
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, overload

from oarlock import _core
from oarlock._arguments import whole_number
from oarlock._data import positions
from oarlock._warnings import warn
from oarlock.errors import Error
from oarlock.fluid import _cluster
from oarlock.fluid._dtypes import convert_dtype

if TYPE_CHECKING:
    from oarlock.data import Format

__all__ = ["DatasetBase", "DatasetFactory", "InMemoryDataset", "QueueDataset"]

_MAX_THREADS = 1024


def _job_client() -> Any:
    """The TableClient of the job that this process trains in, or None."""
    return None if _cluster.current is None else _cluster.current.client()


def _place(client: Any) -> positions.Place:
    return (0, 1) if client is None else (client.rank, client.trainers)


class DatasetFactory:
    @overload
    def create_dataset(self, datafeed_class: Literal["QueueDataset"] = ...) -> QueueDataset: ...
    @overload
    def create_dataset(self, datafeed_class: Literal["InMemoryDataset"]) -> InMemoryDataset: ...
    @overload
    def create_dataset(self, datafeed_class: str) -> Any: ...
    def create_dataset(self, datafeed_class: str = "QueueDataset") -> Any:
        kinds = {"QueueDataset": QueueDataset, "InMemoryDataset": InMemoryDataset}
        if datafeed_class not in kinds:
            raise ValueError(f"there is no dataset {datafeed_class!r}; choose {' or '.join(kinds)}")
        return kinds[datafeed_class]()


class DatasetBase:
    def __init__(self) -> None:
        self.filelist: list[str] = []
        self.thread_num = 1
        self._batch_size = 32
        self._feeds = _core.data.Feeds()
        self._names: list[str] = []
        self._pipe_command = ""
        self._format: Format | Callable[[str], Format] | None = None
        self._hadoop: tuple[str, str] | None = None
        self._timeout = 600.0
        self._max_bad_lines = 0
        self._bad_lines = 0
        self._negatives: tuple[str, float] | None = None
        self._seed = 0
        self._passes = 0
        self._resumption: positions.Resumption | None = None
        self._unfinished: Any = None  # The training pass that is under way, or was broken off.

    def set_use_var(self, var_list: Iterable[Any]) -> None:
        """The variables to feed. MultiSlot text has its slots in this order."""
        feeds, names = _core.data.Feeds(), []
        for variable in var_list:
            if variable.name in names:
                raise ValueError(f"the variable {variable.name!r} is listed twice")
            feeds.add(variable.name, convert_dtype(variable.dtype), list(variable.shape), variable.lod_level)
            names.append(variable.name)
        self._feeds, self._names = feeds, names

    def set_filelist(self, filelist: Iterable[str | os.PathLike[str]]) -> None:
        """Local paths, or URLs that fsspec opens."""
        if isinstance(filelist, (str, bytes, os.PathLike)):
            raise TypeError(f"set_filelist takes a list of paths; did you mean [{filelist!r}]?")
        self.filelist = [os.fsdecode(path) for path in filelist]

    def set_batch_size(self, batch_size: int) -> None:
        self._batch_size = whole_number("the batch size", batch_size, 1, 2**31 - 1)

    def set_thread(self, thread_num: int) -> None:
        """The number of threads that read, and of those that train. As in Fluid, 0 means 1."""
        self.thread_num = max(whole_number("the thread count", thread_num, 0, _MAX_THREADS), 1)

    def set_pipe_command(self, pipe_command: str) -> None:
        """A shell line that gets each file on stdin, and prints what is to be parsed."""
        self._pipe_command = "" if pipe_command.strip() == "cat" else pipe_command.strip()

    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        """Paths such as `hdfs:/logs/a` then lie under the URL `fs_name`, and are read as the user in `user,group`."""
        if "://" not in fs_name:
            raise ValueError(f"fs_name must be a URL such as hdfs://namenode:9000, not {fs_name!r}")
        self._hadoop = (fs_name, fs_ugi)

    def set_format(self, format: Format | Callable[[str], Format] | None) -> None:
        """One of the formats in `oarlock.data`, a function that gives each path's, or None for MultiSlot text."""
        self._format = format

    def set_max_bad_lines(self, count: int) -> None:
        """Lets each reading of the files skip up to this many lines that cannot be parsed."""
        self._max_bad_lines = whole_number("the number of bad lines", count, 0)

    def set_negative_rate(self, label: Any, rate: float) -> None:
        """Keeps only this share of the samples whose `label` variable is 0: the same ones in each pass."""
        if not 0 < rate <= 1:
            raise ValueError(f"the negative rate must be above 0 and at most 1, not {rate}")
        self._negatives = (getattr(label, "name", label), float(rate))

    def set_shuffle_seed(self, seed: int) -> None:
        """Decides the order of shuffled passes, and which negatives are kept. It is 0 at first."""
        self._seed = whole_number("the seed", seed, 0, 2**64 - 1)

    def set_read_timeout(self, seconds: float) -> None:
        """How long a pipe command or a named pipe may stay silent: 600 s at first."""
        if not seconds > 0:
            raise ValueError(f"the timeout must be above 0, not {seconds}")
        self._timeout = float(seconds)

    @property
    def bad_lines(self) -> int:
        """The number of lines that the last reading of the files skipped."""
        return self._bad_lines

    @property
    def passes(self) -> int:
        """The number of training passes that have run to their end. A checkpoint keeps it."""
        return self._passes

    def _sources(self) -> list[Any]:
        from oarlock import data
        from oarlock._data import sources

        result = []
        seen: Counter[str] = Counter()
        for path in self.filelist:
            format = self._format(path) if callable(self._format) else self._format
            if not isinstance(format, (data.Format, type(None))):
                raise TypeError(f"set_format takes a format of oarlock.data, not {format!r}")
            if isinstance(format, data.Parquet) and self._pipe_command:
                raise Error("Parquet files cannot go through a pipe command")
            location = sources.Location(path, self._hadoop)
            seen[path] += 1
            name = location.name if seen[path] == 1 else f"{location.name} (listing {seen[path]})"
            result.append(sources.source(location, name, format, self._names))
        return result

    def _input(self, threads: int) -> tuple[Any, dict[str, int]]:
        """What to read, and the sizes of its files by name."""
        if not self._names:
            raise Error("the dataset has no variables to fill: call set_use_var first")
        sources = self._sources()
        input = _core.data.Input(self._feeds, sources)
        input.pipe_command, input.threads, input.timeout_seconds = self._pipe_command, threads, self._timeout
        input.max_bad_lines, input.seed = self._max_bad_lines, self._seed
        if self._negatives is not None:
            label, input.negative_rate = self._negatives
            if label not in self._names:
                raise Error(f"set_negative_rate names {label!r}, which is not among the variables of set_use_var")
            input.label = self._names.index(label)
        return input, {source.name: source.size for source in sources}

    def _count_bad_lines(self, reader: Any) -> None:
        self._bad_lines, reason = reader.bad_lines()
        if self._bad_lines:
            example = reason.decode(errors="backslashreplace")
            warn(f"bad lines skipped: {self._bad_lines}. One is {example}")

    def _open_pass(self, threads: int, start: Callable[[dict[str, int], bool], str]) -> Any:
        """`start` gives the first position, from the files' sizes and whether their samples have been shared out."""
        raise NotImplementedError

    def _close_pass(self, data: Any) -> None:
        """Called after a pass that reached its end."""

    @contextmanager
    def _pass(self, threads: int, train: bool, client: Any = None) -> Iterator[Any]:
        """A `_core.data.Pass`. Only one that trains resumes, and counts as a pass when the block ends normally."""

        def start(files: dict[str, int], shared_out: bool) -> str:
            done = self._resumption.done(self._passes, files, shared_out) if train and self._resumption else []
            return json.dumps(positions.position(self._passes, _place(client), files, done))

        data = self._open_pass(threads, start)
        stop = weakref.finalize(self, data.stop)  # Also at exit, while its threads can still call Python.
        try:
            if train:
                self._unfinished = data
                if self._resumption is not None and not self._resumption.reaches(self._passes + 1):
                    self._resumption = None
            yield data
        except Error:
            if not stop.alive:  # The exit stopped a daemon thread's pass. A traceback now could abort the interpreter.
                raise SystemExit from None
            raise
        finally:
            stop()
        if train:
            self._unfinished = None
            self._passes += 1
        self._close_pass(data)

    def _position(self) -> positions.Position:
        """How far training has come, fit for JSON. No step may be under way."""
        if self._unfinished is not None:
            return json.loads(self._unfinished.position())
        if self._resumption is not None:
            return self._resumption.unchanged(self._passes)
        return positions.position(self._passes, _place(_job_client()), {}, [])

    def _seek(self, saved: list[positions.Position | None]) -> None:
        """Makes the next training pass carry on from the positions that all the trainers of a job had."""
        self._resumption, self._unfinished = positions.Resumption(saved, _place(_job_client())), None
        self._passes = self._resumption.first_pass


class QueueDataset(DatasetBase):
    """Reads its files during each pass, in bounded memory."""

    def _open_pass(self, threads: int, start: Callable[[dict[str, int], bool], str]) -> Any:
        input, files = self._input(threads)
        return _core.data.Pass.stream(input, start(files, False))

    def _close_pass(self, data: Any) -> None:
        self._count_bad_lines(data)

    def local_shuffle(self) -> None:
        raise NotImplementedError("a QueueDataset cannot shuffle: use an InMemoryDataset")

    def global_shuffle(self, fleet: Any = None) -> None:
        raise NotImplementedError("a QueueDataset cannot shuffle: use an InMemoryDataset")


class InMemoryDataset(DatasetBase):
    """Parses its files once, and keeps the samples."""

    def __init__(self) -> None:
        super().__init__()
        self._memory: Any = None
        self._stop_loading: Callable[[], Any] = lambda: None
        self._loading = False
        self._files: dict[str, int] = {}
        self._loaded_feeds: Any = None
        self._shuffled = False
        self._shared_out = False

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        """Starts loading in the background, in place of whatever was loaded."""
        threads = self.thread_num if thread_num is None else whole_number("thread_num", thread_num, 1, _MAX_THREADS)
        self.release_memory()
        input, self._files = self._input(threads)
        self._memory, self._loaded_feeds, self._loading = _core.data.MemoryData(input), self._feeds, True
        self._stop_loading = weakref.finalize(self, self._memory.stop)

    def wait_preload_done(self) -> None:
        if not self._loading:
            return
        try:
            while not self._memory.wait():
                pass  # Between the waits Python can act on Ctrl-C.
        except BaseException:
            self.release_memory()
            raise
        self._loading = False
        self._count_bad_lines(self._memory)

    def load_into_memory(self) -> None:
        self.preload_into_memory()
        self.wait_preload_done()

    def release_memory(self) -> None:
        self._stop_loading()
        self._memory, self._loading, self._shuffled, self._shared_out = None, False, False, False

    def local_shuffle(self) -> None:
        """From now on each pass has a random order, which follows from the seed and the number of the pass."""
        self._loaded()
        self._shuffled = True

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        """Deals the samples of all trainers out among them at random, then shuffles. Every trainer calls it.

        Without `fleet` it is `local_shuffle`. `thread_num` has no effect.
        """
        self.local_shuffle()
        client = self._client_for(fleet)
        if client is None or client.trainers == 1:
            return
        try:
            self._memory.exchange(client, self._seed)
        except BaseException:
            self.release_memory()
            raise
        self._shared_out = True

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """The number of samples here. With `fleet`, the sum over all trainers, each of which must ask."""
        self.wait_preload_done()
        size = 0 if self._memory is None else self._memory.size()
        client = self._client_for(fleet)
        if client is None:
            return size
        return sum(int(each or 0) for each in client.all_gather("dataset size", b"%d" % size))

    def get_shuffle_data_size(self, fleet: Any = None) -> int:
        return self.get_memory_data_size(fleet)

    def set_queue_num(self, queue_num: int) -> None:
        """Has no effect: all threads share one queue."""

    def set_fleet_send_batch_size(self, fleet_send_batch_size: int = 1024) -> None:
        """Has no effect: `global_shuffle` paces itself."""

    def set_fleet_send_sleep_seconds(self, fleet_send_sleep_seconds: float = 0) -> None:
        """Has no effect: `global_shuffle` paces itself."""

    @staticmethod
    def _client_for(fleet: Any) -> Any:
        if fleet is None:
            return None
        client = _job_client()
        if client is None and fleet.worker_num() > 1:
            raise Error("the trainers reach one another through the servers: call fleet.init_worker first")
        return client

    def _loaded(self) -> Any:
        self.wait_preload_done()
        if self._memory is None:
            raise Error("the InMemoryDataset holds nothing: call load_into_memory first")
        return self._memory

    def _open_pass(self, threads: int, start: Callable[[dict[str, int], bool], str]) -> Any:
        memory = self._loaded()
        if not self._feeds.same_layout(self._loaded_feeds):
            raise Error("the variables have other types or sizes than when the data was loaded: load it again")
        return memory.start_pass(start(self._files, self._shared_out), self._shuffled, self._seed)
