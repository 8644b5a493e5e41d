"""Oarlock: static-graph training with parameter servers, behind the API of PaddlePaddle Fluid.

Nothing is imported here until it is used, so that a data generator's process starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oarlock import data as data
    from oarlock import errors as errors
    from oarlock import fleet as fleet
    from oarlock import fluid as fluid
    from oarlock import models as models
    from oarlock import reader as reader
    from oarlock._tables import CountFilterEntry as CountFilterEntry
    from oarlock._tables import ProbabilityEntry as ProbabilityEntry
    from oarlock._tables import table as table
    from oarlock.fluid._storage.manager import CheckpointManager as CheckpointManager

__version__ = "0.1.0"

# Each public name and the module that holds it. A submodule holds itself.
_PUBLIC = {
    "CheckpointManager": "oarlock.fluid._storage.manager",
    "data": "oarlock.data",
    "CountFilterEntry": "oarlock._tables",
    "ProbabilityEntry": "oarlock._tables",
    "table": "oarlock._tables",
    "errors": "oarlock.errors",
    "fleet": "oarlock.fleet",
    "fluid": "oarlock.fluid",
    "models": "oarlock.models",
    "reader": "oarlock.reader",
}

__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
    module = importlib.import_module(_PUBLIC[name])
    value = globals()[name] = module if module.__name__ == f"oarlock.{name}" else getattr(module, name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
