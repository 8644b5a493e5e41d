"""Nests: lists, tuples, named tuples and dicts, of anything else or of other nests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

__all__ = ["assert_same_structure", "flatten", "is_sequence", "map_structure", "pack_sequence_as"]


def is_sequence(seq: Any) -> bool:
    return isinstance(seq, list | tuple | dict)


def _children(nest: Any) -> list[Any]:
    return [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else list(nest)


def flatten(nest: Any) -> list[Any]:
    """The leaves in order; those of a dict by sorted keys."""
    return [leaf for child in _children(nest) for leaf in flatten(child)] if is_sequence(nest) else [nest]


def _packed(nest: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(nest):
        return next(leaves)
    children = [_packed(child, leaves) for child in _children(nest)]
    if isinstance(nest, dict):
        by_key = dict(zip(sorted(nest), children))
        return type(nest)((key, by_key[key]) for key in nest)
    return type(nest)(*children) if hasattr(nest, "_fields") else type(nest)(children)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    if len(flat_sequence) != len(flatten(structure)):
        raise ValueError(f"{len(flat_sequence)} values cannot fill a nest of {len(flatten(structure))}")
    return _packed(structure, iter(flat_sequence))


def _outline(nest: Any, with_types: bool) -> Any:
    if not is_sequence(nest):
        return "."
    children = [_outline(child, with_types) for child in _children(nest)]
    if isinstance(nest, dict):
        return dict(zip(sorted(nest), children))
    return (type(nest).__name__, children) if with_types else children


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    first, second = _outline(nest1, check_types), _outline(nest2, check_types)
    if first != second:
        raise ValueError(f"the two nests differ in structure: {first} and {second}")


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """A nest like the first, of the function's results on the leaves that match."""
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types=False)
    return pack_sequence_as(structure[0], [func(*leaves) for leaves in zip(*map(flatten, structure))])
