"""Making tensors whose rows form sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.fluid.core import LoDTensor

__all__ = ["create_lod_tensor", "create_random_int_lodtensor"]


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: Any) -> LoDTensor:
    """`data` is an array of rows, a LoDTensor, or a list with one list of values for each sequence."""
    if isinstance(data, list):
        lengths = [len(sequence) for sequence in data]
        if not recursive_seq_lens or lengths != list(recursive_seq_lens[-1]):
            raise ValueError(f"the sequences have the lengths {lengths}, but {recursive_seq_lens} were given")
        rows = np.array([row for sequence in data for row in sequence])
        data = rows.reshape(*rows.shape, 1)
    tensor = LoDTensor()
    tensor.set(data, place)
    tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    if not tensor.has_valid_recursive_sequence_lengths():
        total = sum(recursive_seq_lens[-1])
        raise ValueError(f"the sequence lengths add up to {total}, but there are {tensor.shape()[0]} rows")
    return tensor


def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]], base_shape: Sequence[int], place: Any, low: int, high: int
) -> LoDTensor:
    """Random integers from `low` to `high`, both included."""
    shape = [sum(recursive_seq_lens[-1]), *base_shape]
    return create_lod_tensor(np.random.randint(low, high + 1, shape, "int64"), recursive_seq_lens, place)
