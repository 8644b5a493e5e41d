"""Loaders, which run a Python generator on another thread and turn what it yields into feeds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from oarlock._data.prefetch import Prefetcher
from oarlock.errors import Error
from oarlock.fluid._dtypes import convert_dtype
from oarlock.fluid._feed_values import as_array
from oarlock.fluid.core import EOFException, LoDTensor
from oarlock.fluid.data_feeder import DataFeeder, _variables
from oarlock.fluid.dataset import DatasetBase
from oarlock.fluid.framework import Variable, default_main_program
from oarlock.reader import batch

__all__ = ["DataLoader", "DatasetLoader", "GeneratorLoader", "PyReader"]

_Feed = dict[str, LoDTensor]
_Reader = Callable[[], Iterable[Any]]


def _count(places: Any) -> int:
    return max(len(places), 1) if isinstance(places, (list, tuple)) else 1


class GeneratorLoader:
    """If it is iterable, loop over it and feed what it gives. If not, `start` it, and run the program with no feed
    until `EOFException`; then `reset` it. `use_double_buffer` concerns GPUs, and has no effect."""

    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        drop_last: bool = True,
    ) -> None:
        if not feed_list or capacity is None or capacity < 1:
            raise ValueError("a loader needs a feed_list, and a capacity of at least 1")
        self._variables = _variables(feed_list)
        self._capacity = capacity
        self._return_list = return_list
        self._drop_last = drop_last
        self._places = 1
        self._feeds: Callable[[], Iterable[_Feed]] | None = None
        self._running: Prefetcher[_Feed] | None = None
        self.iterable = iterable
        if not iterable:
            default_main_program()._readers.append(self)

    def set_sample_generator(
        self, reader: _Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> GeneratorLoader:
        """For a reader of single samples."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    def set_sample_list_generator(self, reader: _Reader, places: Any = None) -> GeneratorLoader:
        """For a reader of lists of samples, such as `paddle.batch` makes."""
        feeder = DataFeeder(self._variables, None)
        self._feeds, self._places = lambda: map(feeder.feed, reader()), _count(places)
        return self

    def set_batch_generator(self, reader: _Reader, places: Any = None) -> GeneratorLoader:
        """For a reader that gives an array or a LoDTensor for each variable."""
        self._feeds, self._places = lambda: map(self._copy_batch, reader()), _count(places)
        return self

    def _copy_batch(self, values: Any) -> _Feed:
        """Copies, since a generator may fill the same arrays again while this batch waits."""
        names = [variable.name for variable in self._variables]
        values = [values[name] for name in names] if isinstance(values, Mapping) else list(values)
        if len(values) != len(names):
            raise ValueError(f"a batch has {len(values)} values, for {names}")
        feed = {}
        for variable, value in zip(self._variables, values):
            tensor = feed[variable.name] = LoDTensor()
            typed = isinstance(value, (np.ndarray, LoDTensor))
            tensor.set(value if typed else as_array(value, convert_dtype(variable.dtype), read_text=True))
            if isinstance(value, LoDTensor):
                tensor.set_lod(value.lod())
        return feed

    def _prefetch(self) -> Prefetcher[_Feed]:
        if self._feeds is None:
            raise Error("the reader has no data: give it a generator first")
        return Prefetcher(self._feeds, self._capacity)

    def __call__(self) -> GeneratorLoader:
        return self

    def __iter__(self) -> Iterator[list[Any]]:
        """For each step, a list with a feed for each place."""
        if not self.iterable:
            raise Error("this reader was made with iterable=False: start it, and run the program with no feed")
        with closing(self._prefetch()) as feeds:
            for step in batch(lambda: feeds, self._places, self._drop_last)():
                yield [list(feed.values()) for feed in step] if self._return_list else step

    def start(self) -> None:
        if self.iterable:
            raise Error("this reader was made with iterable=True: loop over it, and feed what it gives")
        self.reset()
        self._running = self._prefetch()

    def reset(self) -> None:
        if self._running is not None:
            self._running.close()
        self._running = None

    def _next_feed(self) -> _Feed:
        if self._running is None:
            raise Error("the program has a reader that is not running: call its start(), or give a feed")
        feed = next(self._running, None)
        if feed is None:
            raise EOFException("the reader has no more data")
        return feed


class PyReader(GeneratorLoader):
    """A GeneratorLoader under the names that it had before Fluid 1.6."""

    def decorate_sample_generator(
        self, sample_generator: _Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> None:
        self.set_sample_generator(sample_generator, batch_size, drop_last, places)

    decorate_sample_list_generator = decorate_paddle_reader = GeneratorLoader.set_sample_list_generator
    decorate_batch_generator = decorate_tensor_provider = GeneratorLoader.set_batch_generator


class DatasetLoader:
    """Loops over a dataset's batches. These passes are not counted, and no checkpoint knows of them."""

    def __init__(self, dataset: DatasetBase, places: Any, drop_last: bool) -> None:
        if not isinstance(dataset, DatasetBase):
            raise TypeError(f"expected a dataset from fluid.DatasetFactory, but got {type(dataset).__name__}")
        self._dataset, self._places, self._drop_last = dataset, _count(places), drop_last

    def __call__(self) -> DatasetLoader:
        return self

    def __iter__(self) -> Iterator[list[_Feed]]:
        return iter(batch(self._feeds, self._places, self._drop_last)())

    def _feeds(self) -> Iterator[_Feed]:
        dataset, samples = self._dataset, self._dataset._batch_size
        with dataset._pass(dataset.thread_num, train=False) as data:
            while tensors := data.next_tensors(dataset._feeds, samples):
                first = tensors[0]
                if not self._drop_last or (len(first.lod()[0]) - 1 if first.lod() else first.shape()[0]) == samples:
                    yield dict(zip(dataset._names, tensors))


class DataLoader:
    @staticmethod
    def from_generator(
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader:
        """`drop_last` drops a last step that lacks a batch for some place. As in Fluid's static graphs,
        `use_multiprocess` has no effect."""
        return GeneratorLoader(feed_list, capacity, use_double_buffer, iterable, return_list, drop_last)

    @staticmethod
    def from_dataset(dataset: DatasetBase, places: Any, drop_last: bool = True) -> DatasetLoader:
        """`drop_last` drops a short last batch, and a last step that lacks a batch for some place."""
        return DatasetLoader(dataset, places, drop_last)
