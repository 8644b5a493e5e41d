"""What Oarlock says of a name that it lacks."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn


def lacking(path: str) -> str:
    return f"Oarlock does not provide {path}; docs/coverage.md says which parts of PaddlePaddle it has"


@functools.cache
def fluid_names() -> dict[str, list[str]]:
    """The public names of PaddlePaddle 1.8.5, under each module and class. Its op types stand under "ops"."""
    with open(os.path.join(os.path.dirname(__file__), "fluid_names.txt"), encoding="ascii") as lines:
        return {owner: names for owner, *names in map(str.split, lines)}


def _refuse_in_module(module: str) -> Callable[[str], NoReturn]:
    def refuse(name: str) -> NoReturn:
        raise AttributeError(lacking(f"{module.removeprefix('oarlock.')}.{name}"))

    return refuse


def _refuse_in_object(self: Any, name: str) -> Any:
    if hasattr(type(self), name):
        return object.__getattribute__(self, name)  # A property has failed: let its own error through.
    raise AttributeError(lacking(f"{type(self).__name__}.{name}"))


def explain_lacking_names(module: ModuleType) -> None:
    """Makes a package's public modules, and the objects of their classes, say so when a name is not there."""
    vars(module).setdefault("__getattr__", _refuse_in_module(module.__name__))
    for name, member in list(vars(module).items()):
        if name.startswith("_"):
            continue
        if isinstance(member, ModuleType) and member.__name__ == f"{module.__name__}.{name}":
            explain_lacking_names(member)
        elif type(member) is type and member.__module__.startswith("oarlock.") and not hasattr(member, "__getattr__"):
            member.__getattr__ = _refuse_in_object  # type: ignore[attr-defined]
