"""Dealing a step's feeds to data-parallel replicas, and joining what they fetch."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.errors import Error
from oarlock.fluid.core import EOFException, LoDTensor
from oarlock.fluid.framework import Program


def deal(program: Program, feed: Any, replicas: int) -> list[Mapping[str, Any]]:
    """A feed for each replica that has work. The last batches of a pass may leave some without."""
    if isinstance(feed, list | tuple):
        if not 0 < len(feed) <= replicas:
            raise Error(f"the feed is a list of {len(feed)} dicts, but the program has {replicas} replicas")
        return list(feed)
    if feed:
        return [feed] if replicas == 1 or not isinstance(feed, Mapping) else _split(feed, replicas)
    return _read(program, replicas)


def _read(program: Program, replicas: int) -> list[Mapping[str, Any]]:
    feeds: list[Mapping[str, Any]] = []
    try:
        for _ in range(replicas):
            feeds.append({name: value for reader in program._readers for name, value in reader._next_feed().items()})
    except EOFException:
        if not feeds:
            raise
    return feeds


def _samples(value: Any) -> int:
    if isinstance(value, LoDTensor):
        return len(value.lod()[0]) - 1 if value.lod() else value.shape()[0]
    return len(value) if np.ndim(value) else 1


def _slice(value: Any, first: int, last: int) -> Any:
    if not isinstance(value, LoDTensor):
        return value[first:last] if np.ndim(value) else value
    levels = []
    for offsets in value.lod():
        levels.append([offset - offsets[first] for offset in offsets[first : last + 1]])
        first, last = offsets[first], offsets[last]
    part = LoDTensor()
    part.set(value.__array__()[first:last])
    part.set_lod(levels)
    return part


def _split(feed: Mapping[str, Any], replicas: int) -> list[Mapping[str, Any]]:
    """Cuts a batch as Fluid does: equal parts, rounded up. A feed of one row, such as a rate, goes to all."""
    counts = {name: _samples(value) for name, value in feed.items()}
    samples = max(counts.values())
    if not set(counts.values()) <= {1, samples}:
        raise Error(f"the feeds cannot be dealt to replicas, since their numbers of samples differ: {counts}")
    size = max(1, -(-samples // replicas))
    return [
        {
            name: _slice(value, first, min(samples, first + size)) if counts[name] == samples else value
            for name, value in feed.items()
        }
        for first in range(0, max(samples, 1), size)
    ]


def join(parts: Sequence[Any]) -> Any:
    """Joins the replicas' tensors, or their arrays item by item."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        if len(set(map(len, parts))) > 1:
            raise Error("the replicas' arrays differ in length, so they cannot be joined: pass return_merged=False")
        return [join(items) for items in zip(*parts)]
    whole = LoDTensor()
    whole.set(np.concatenate([part.__array__() for part in parts]))
    levels = zip(*(part.recursive_sequence_lengths() for part in parts))
    whole.set_recursive_sequence_lengths([list(itertools.chain(*level)) for level in levels])
    return whole
