"""Hash tables as a script sees them: rules for admitting ids, and access to the rows."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._arguments import whole_number
from oarlock.errors import Error

_CHUNK_ROWS = 65536


@dataclasses.dataclass(frozen=True)
class CountFilterEntry:
    """Admits an id once it has occurred `count_filter` times.

    Up to `max_candidates` ids are counted meanwhile. Beyond that, those seen least recently are forgotten.
    """

    count_filter: int
    max_candidates: int = dataclasses.field(default=1 << 22, kw_only=True)

    def __post_init__(self) -> None:
        whole_number("count_filter", self.count_filter, 0, 1 << 24)
        whole_number("max_candidates", self.max_candidates, 256)

    def _rules(self) -> dict[str, Any]:
        return {"min_count": self.count_filter, "max_candidates": self.max_candidates}


@dataclasses.dataclass(frozen=True)
class ProbabilityEntry:
    """Admits an id with this probability in each step that it occurs in. It needs no memory."""

    probability: float

    def __post_init__(self) -> None:
        if not isinstance(self.probability, numbers.Real) or not 0 < self.probability <= 1:
            raise ValueError(f"probability must be above 0 and at most 1, not {self.probability!r}")

    def _rules(self) -> dict[str, Any]:
        return {"probability": float(self.probability)}


def _as_ids(ids: Any) -> np.ndarray:
    """Signed and unsigned spellings of the same 64 bits are the same id."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
        return ids.astype(np.int64, copy=False).ravel()
    values = np.array(ids, object).ravel()  # NumPy would make floats of a list with both small and huge integers.
    for value in values:
        if not isinstance(value, numbers.Integral) or not -(2**63) <= int(value) < 2**64:
            raise ValueError(f"an id must be an integer that fits in 64 bits, not {value!r}")
    return np.array([int(value) % 2**64 for value in values], np.uint64).view(np.int64)


class Table:
    """One hash table, in this process or on the servers. `oarlock.table` gives it."""

    def __init__(self, name: str, scope: Any) -> None:
        self.name = name
        self._scope = scope
        self.width: int = self._rows().width

    def _rows(self) -> Any:
        # Found anew each time, since a startup program or a load may have replaced it.
        from oarlock.fluid import _cluster

        if _cluster.current is not None and (remote := _cluster.current.hash_table(self.name, self._scope)) is not None:
            return remote
        variable = self._scope.find_var(self.name)
        if variable is None or not variable._is_initialized():
            raise Error(f"there is no hash table '{self.name}': run the startup program, or load it, first")
        return _core.HashTable.of(variable)

    def __len__(self) -> int:
        """The number of admitted rows."""
        return self._rows().size()

    def lookup(self, ids: Any) -> np.ndarray:
        """A row for each id: zeros for one that the table lacks. It changes nothing."""
        return self._rows().lookup(_as_ids(ids))

    def assign(self, ids: Any, rows: Any) -> None:
        """Sets rows, whatever the admission rule. A new row starts with fresh optimizer state."""
        ids, rows = _as_ids(ids), np.asarray(rows, np.float32)
        if rows.shape != (len(ids), self.width):
            raise ValueError(f"{len(ids)} ids need rows of the shape {(len(ids), self.width)}, not {rows.shape}")
        if not np.isfinite(rows).all():
            raise ValueError("the rows hold NaN or Inf")
        self._rows().assign(ids, rows)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields (uint64 ids, rows) in chunks of up to 65,536, in no set order. It is no snapshot: training shows."""
        table = self._rows()
        for shard in range(table.shards):
            position = 0
            while position >= 0:
                ids, rows, position = table.scan(shard, position, _CHUNK_ROWS)
                if len(ids):
                    yield ids.view(np.uint64), rows

    def shrink(
        self,
        max_idle_steps: int | None = None,
        *,
        decay: float = 1.0,
        min_score: float = 0.0,
        show_weight: float = 0.1,
        click_weight: float = 1.0,
    ) -> int:
        """Drops rows, and returns how many.

        A row goes if more than `max_idle_steps` steps have passed since one used it. In a table made with `click`,
        shows and clicks are multiplied by `decay`, and a row also goes if their weighted sum is then below `min_score`.
        """
        if not 0 <= decay <= 1 or not all(0 <= each < np.inf for each in (min_score, show_weight, click_weight)):
            raise ValueError("decay must be from 0 to 1, and min_score and the weights must not be negative")
        idle = -1 if max_idle_steps is None else whole_number("max_idle_steps", max_idle_steps, 0)
        return self._rows().shrink(_core.ShrinkRule(idle, decay, min_score, show_weight, click_weight))


def table(name: str, scope: Any = None) -> Table:
    """The hash table of this name: on a trainer the servers', else the one in `scope` or the global scope."""
    from oarlock.fluid.executor import global_scope

    return Table(name, global_scope() if scope is None else scope)
