"""Builds the `paddle` package, a module at a time, from the table of aliases.

Each Paddle module is a view that looks names up in Oarlock's, so Oarlock's modules are imported once, only when used,
and stay free of Paddle's paths.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from oarlock._compat.aliases import ALIASES
from oarlock._compat.lacking import lacking, public_names


def install() -> None:
    """Makes `paddle` in this process mean Oarlock."""
    sys.meta_path.insert(0, _Importer())
    sys.modules.pop("paddle", None)
    importlib.import_module("paddle")


def is_installed() -> bool:
    return isinstance(sys.modules.get("paddle"), _View)


def _listed_children(path: str) -> set[str]:
    return {alias[len(path) + 1 :].partition(".")[0] for alias in ALIASES if alias.startswith(path + ".")}


def _target(path: str) -> ModuleType | None:
    """The module of Oarlock's whose contents `path` shows, if there is one."""
    if path in ALIASES:
        return None if ":" in ALIASES[path] else importlib.import_module(ALIASES[path])
    parent_path, _, name = path.rpartition(".")
    parent = _target(parent_path) if parent_path else None
    if parent is None:
        return None
    if hasattr(parent, name):
        member = getattr(parent, name)
        return member if isinstance(member, ModuleType) and member.__name__.startswith("oarlock.") else None
    from importlib.util import find_spec

    submodule = f"{parent.__name__}.{name}"
    return importlib.import_module(submodule) if hasattr(parent, "__path__") and find_spec(submodule) else None


def _is_module(path: str) -> bool:
    if path in ALIASES:
        return ":" not in ALIASES[path]
    return bool(_listed_children(path)) or _target(path) is not None


class _View(ModuleType):
    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if ":" in ALIASES.get(path, ""):
            module_name, _, member = ALIASES[path].partition(":")
            module = importlib.import_module(module_name)
            return getattr(module, member) if member else module
        if name == "__all__":
            target, children = _target(self.__name__), _listed_children(self.__name__)
            objects = {child for child in children if not _is_module(f"{self.__name__}.{child}")}
            return sorted({*target.__all__, *objects} if target else children - {"__version__"})
        # `inspect` and its like probe every module for dunder names, which must not import anything.
        if not name.startswith("__"):
            if name in _listed_children(self.__name__):
                return importlib.import_module(path)
            target = _target(self.__name__)
            if target and hasattr(target, name) and not isinstance(getattr(target, name), ModuleType):
                return getattr(target, name)
            if _is_module(path):
                return importlib.import_module(path)
        raise AttributeError(lacking(path))

    def __dir__(self) -> list[str]:
        target = _target(self.__name__)
        return sorted({*(public_names(target) if target else []), *_listed_children(self.__name__)})


class _Importer:
    """The finder and the loader of every module under `paddle`."""

    def find_spec(self, path: str, search_path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path.partition(".")[0] != "paddle":
            return None
        if not _is_module(path):
            # Without `name=`, so that `from paddle import x` does not swap this message for a vaguer one.
            raise ModuleNotFoundError(lacking(path))
        # `python -m` runs a module itself only if it is no package.
        is_program = path in ALIASES and ALIASES[path].startswith("oarlock._cli.")
        return ModuleSpec(path, self, is_package=not is_program)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _View(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A view has no code of its own."""

    def get_code(self, path: str) -> CodeType:
        """What `python -m` runs."""
        return compile(f"from {ALIASES[path]} import main; main(prog_name={path!r})", path, "exec")
