"""What the trainers compute together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.errors import PeerError

_REDUCTIONS = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def all_reduce(client: Any, name: str, value: Any, mode: str) -> np.ndarray:
    """Folds in order of rank, so every trainer gets the same bits. Trainers that have finished are left out."""
    if mode not in _REDUCTIONS:
        raise ValueError(f"mode must be one of {', '.join(_REDUCTIONS)}, not {mode!r}")
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} takes numbers, not {array.dtype}")
    # Trainers that disagree on any of these are told so by the servers.
    parts = client.all_gather(f"{name}({mode} of {array.dtype}{list(array.shape)})", array.tobytes())
    arrays = [np.frombuffer(part, array.dtype) for part in parts if part is not None]
    return _REDUCTIONS[mode].reduce(arrays, dtype=array.dtype).reshape(array.shape)


def once(client: Any, name: str, work: Callable[[], int]) -> int:
    """When all the trainers have come, the first does the work while the others wait. All get its result."""
    leader = next(rank for rank, part in enumerate(client.all_gather(name, b"")) if part is not None)
    own = b""
    try:
        if client.rank == leader:
            own = str(work()).encode()
    finally:
        result = client.all_gather(f"the end of {name}", own)[leader]
    if not result:
        raise PeerError(f"{name} failed on trainer {leader}")
    return int(result)
