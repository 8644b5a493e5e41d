"""Which variables a call means, and what holds their values."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from oarlock import _core
from oarlock.fluid import _cluster
from oarlock.fluid._dtypes import VarType
from oarlock.fluid._hash_tables import is_hash_table
from oarlock.fluid.framework import Program, Variable

HASH_TABLE = VarType.RAW

# A hash table keeps one account of its changes, so only the manager that last cut a scope may write a delta of it.
# This holds that manager's token for each scope. A load ends its turn.
delta_owners: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


def _is_storable(var: Variable) -> bool:
    return var.type in (VarType.LOD_TENSOR, VarType.SELECTED_ROWS) or is_hash_table(var)


def is_persistable(var: Variable) -> bool:
    """Whether `save_persistables` saves it."""
    return var.persistable and _is_storable(var)


def select(
    program: Program, given: Iterable[Variable | str] | None, predicate: Callable[[Variable], bool] | None = None
) -> list[Variable]:
    """Each once, in the order of a combined file."""
    if given is None:
        chosen = list(filter(predicate or is_persistable, program.list_vars()))
    elif isinstance(given, Variable | str):
        raise TypeError("expected a list of variables, not a single one")
    else:
        chosen = [program.global_block().var(each) if isinstance(each, str) else each for each in given]
    if not all(isinstance(each, Variable) for each in chosen):
        raise TypeError(f"expected variables, but got {chosen!r}")
    by_name = {each.name: each for each in chosen if _is_storable(each)}
    return [by_name[name] for name in sorted(by_name)]


def holder_of(program: Program, scope: Any) -> Any:
    """On a trainer, the servers have the say about what they hold."""
    cluster, local = _cluster.find(program, scope), _core.ScopeState(scope)
    return local if cluster is None else _core.JoinedState(cluster.holder(), local)


def assign(holder: Any, arrays: dict[str, np.ndarray]) -> None:
    entries = [_core.StateEntry(name, array.dtype.name, array.shape) for name, array in arrays.items()]
    native = [np.ascontiguousarray(array, array.dtype.newbyteorder("=")) for array in arrays.values()]
    holder.assign(entries, [array.reshape(-1).view(np.uint8) for array in native])


def read_array(snapshot: Any, index: int) -> np.ndarray:
    entry = snapshot.entries()[index]
    content = bytearray()
    while piece := snapshot.next(index):
        content += piece
    return np.frombuffer(content, entry.dtype).reshape(entry.shape)
