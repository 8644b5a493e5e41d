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


def _submodules(module: ModuleType) -> dict[str, ModuleType]:
    return {
        name: member
        for name, member in vars(module).items()
        if name[0] != "_" and isinstance(member, ModuleType) and member.__name__ == f"{module.__name__}.{name}"
    }


def public_names(module: ModuleType) -> list[str]:
    return sorted({*module.__all__, *_submodules(module)})


def explain_lacking_names(module: ModuleType) -> None:
    """Makes a package's public modules, and the objects of their classes, say so when a name is not there.

    `dir` then shows only their public names.
    """
    vars(module).setdefault("__getattr__", _refuse_in_module(module.__name__))
    vars(module).setdefault("__dir__", lambda: public_names(module))
    for submodule in _submodules(module).values():
        explain_lacking_names(submodule)
    for member in (getattr(module, name) for name in module.__all__):
        if type(member) is type and member.__module__.startswith("oarlock.") and not hasattr(member, "__getattr__"):
            member.__getattr__ = _refuse_in_object  # type: ignore[attr-defined]
