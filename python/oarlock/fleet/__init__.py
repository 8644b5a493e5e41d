"""Training on parameter servers. This module stands for Fluid's `fleet` object: `fleet.init`, `fleet.main_program`."""

import importlib
from typing import Any

from oarlock._compat.lacking import lacking

_CLASSES = {
    "DistributeTranspilerConfig": "oarlock.fluid.transpiler",
    "TranspilerOptimizer": "oarlock.fleet._fleet",
    "PaddleCloudRoleMaker": "oarlock.fleet.role_maker",
    "UserDefinedRoleMaker": "oarlock.fleet.role_maker",
    "Role": "oarlock.fleet.role_maker",
    "AsyncStrategy": "oarlock.fleet.strategy",
    "DistributedStrategy": "oarlock.fleet.strategy",
    "GeoStrategy": "oarlock.fleet.strategy",
    "HalfAsyncStrategy": "oarlock.fleet.strategy",
    "ServerRuntimeConfig": "oarlock.fleet.strategy",
    "StrategyFactory": "oarlock.fleet.strategy",
    "SyncStrategy": "oarlock.fleet.strategy",
    "TrainerRuntimeConfig": "oarlock.fleet.strategy",
}


def _object() -> Any:
    # Late, so that the launcher can use the role makers without loading the framework.
    return importlib.import_module("oarlock.fleet._fleet").fleet


def __getattr__(name: str) -> Any:
    if name in _CLASSES:
        return getattr(importlib.import_module(_CLASSES[name]), name)
    if name in ("role_maker", "strategy"):
        return importlib.import_module(f"{__name__}.{name}")
    if (name.startswith("_") and name != "_role_maker") or not hasattr(_object(), name):
        raise AttributeError(lacking(f"fleet.{name}"))
    return getattr(_object(), name)


def __dir__() -> list[str]:
    return [*_CLASSES, *(name for name in dir(_object()) if not name.startswith("_"))]
