"""Turns samples, as Python readers yield them, into feeds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from oarlock.fluid._dtypes import convert_dtype
from oarlock.fluid._feed_values import as_array
from oarlock.fluid.core import LoDTensor
from oarlock.fluid.framework import Program, Variable, cpu_places, default_main_program
from oarlock.reader import batch

__all__ = ["DataFeeder", "convert_dtype"]


def _tensor(values: Sequence[Any], variable: Variable) -> LoDTensor:
    """`values` has an item for each sample."""
    lengths = []
    for _ in range(variable.lod_level):
        lengths.append([len(sequence) for sequence in values])
        values = [item for sequence in values for item in sequence]
    array = as_array(values, convert_dtype(variable.dtype), read_text=True)
    row = tuple(variable.shape[1:])
    # A row may come flat, or as a bare number. Other sizes are left for the executor, which knows when they bind.
    if array.ndim != len(row) + 1:
        known = math.prod(size for size in row if size >= 0)
        block = len(values) * known
        fits = array.size == block if -1 not in row else row.count(-1) == 1 and block and array.size % block == 0
        if fits:
            array = array.reshape(len(values), *row)
        elif -1 not in row:
            raise ValueError(f"a row has the shape {list(array.shape[1:])}, which does not fit {list(variable.shape)}")
    tensor = LoDTensor()
    tensor.set(array)
    tensor.set_recursive_sequence_lengths(lengths)
    return tensor


def _variables(feed_list: Iterable[Variable | str], program: Program | None = None) -> list[Variable]:
    block = (program or default_main_program()).global_block()
    variables = [block.var(each) if isinstance(each, str) else each for each in feed_list]
    for each in variables:
        if not isinstance(each, Variable):
            raise TypeError(f"feed_list takes Variables or their names, not {type(each).__name__}")
    return variables


class DataFeeder:
    def __init__(self, feed_list: Iterable[Variable | str], place: Any, program: Program | None = None) -> None:
        self._variables = _variables(feed_list, program)
        self.feed_names = [variable.name for variable in self._variables]
        self.place = place

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, LoDTensor]:
        """The feed for a batch of samples, each of which has a value for each variable."""
        samples = list(iterable)
        for number, sample in enumerate(samples):
            if len(sample) != len(self._variables):
                raise ValueError(f"sample {number} of the batch has {len(sample)} values, for {self.feed_names}")
        feed = {}
        for index, variable in enumerate(self._variables):
            try:
                feed[variable.name] = _tensor([sample[index] for sample in samples], variable)
            except (TypeError, ValueError, OverflowError) as error:
                raise ValueError(f"cannot feed '{variable.name}' (lod_level {variable.lod_level}): {error}") from None
        return feed

    def feed_parallel(self, iterable: Sequence[Any], num_places: int | None = None) -> Iterator[dict[str, LoDTensor]]:
        """A feed for each replica, from a batch for each."""
        places = len(cpu_places(num_places))
        if len(iterable) != places:
            raise ValueError(f"there are {len(iterable)} batches for {places} places")
        return map(self.feed, iterable)

    def decorate_reader(
        self, reader: Callable[[], Any], multi_devices: bool, num_places: int | None = None, drop_last: bool = True
    ) -> Callable[[], Iterable[Any]]:
        """A reader of feeds, or with `multi_devices` of lists that have a feed for each replica."""

        def feeds() -> Iterator[dict[str, LoDTensor]]:
            return map(self.feed, reader())

        return batch(feeds, len(cpu_places(num_places)), drop_last) if multi_devices else feeds
