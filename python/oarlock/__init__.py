"""Oarlock: static-graph training with parameter servers, behind the API of PaddlePaddle Fluid.

Nothing is imported here until it is used, so that a data generator's process starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "CheckpointManager",
    "CountFilterEntry",
    "ProbabilityEntry",
    "Table",
    "data",
    "data_generator",
    "errors",
    "fleet",
    "fluid",
    "models",
    "reader",
    "table",
]

# Where each public name is defined. The others are submodules.
_HOMES = {
    "CheckpointManager": "oarlock.fluid._storage.manager",
    **dict.fromkeys(["CountFilterEntry", "ProbabilityEntry", "Table", "table"], "oarlock._tables"),
}

if TYPE_CHECKING:
    from oarlock import data, data_generator, errors, fleet, fluid, models, reader
    from oarlock._tables import CountFilterEntry, ProbabilityEntry, Table, table
    from oarlock.fluid._storage.manager import CheckpointManager
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
        if name not in _HOMES:
            return importlib.import_module(f"oarlock.{name}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
