"""What a script needs of PaddlePaddle that Oarlock lacks. The script is parsed, and never run."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oarlock import _core
from oarlock._compat import importer
from oarlock._compat.lacking import fluid_names
from oarlock.errors import Error

_ABSENT = object()
_OPAQUE = object()  # It exists, but what it holds is not known before the script runs.


def find(path: str) -> Any:
    """What a dotted name under `paddle` means in Oarlock, or None if it means nothing."""
    found, _ = _follow(path)
    return None if found is _ABSENT else found


def _follow(path: str) -> tuple[Any, str]:
    """The object, or _ABSENT and the path up to the first part that is."""
    if not importer.is_installed():
        importer.install()
    found: Any = importlib.import_module("paddle")
    parts = path.split(".")
    for depth, part in enumerate(parts[1:], 2):
        if not (inspect.ismodule(found) or inspect.isclass(found)):
            return _OPAQUE, path
        try:
            found = getattr(found, part)
        except AttributeError:
            return _ABSENT, ".".join(parts[:depth])
        except Error:  # Such as fleet.main_program before fleet.init.
            return _OPAQUE, path
    return found, path


@functools.cache
def _lacking_members() -> dict[str, list[str]]:
    """The members that no class of ours and no common object has, each with Fluid's classes that do."""
    classes = {path: found for path in fluid_names() if inspect.isclass(found := find(path))}
    common = [*classes.values(), str, list, dict, set, Path, importlib.import_module("numpy").ndarray]
    owners: dict[str, list[str]] = {}
    for path in classes:
        for member in fluid_names()[path]:
            if not any(hasattr(each, member) for each in common):
                owners.setdefault(member, []).append(path.rpartition(".")[2])
    return owners


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise Error(f"{file}:{error.lineno or 1} is not Python 3: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Error(f"{file} cannot be parsed as Python: {error or 'it is nested too deeply'}") from None


def _dotted(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`: none if the expression is anything else."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return [node.id, *reversed(parts)] if isinstance(node, ast.Name) else []


def _is_paddles(path: str) -> bool:
    return path.partition(".")[0] == "paddle"


class Script:
    """One file. Scopes are not told apart: a name means what an import or `name = paddle.x.y` makes of it anywhere."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.nodes = list(ast.walk(_parse(file)))
        self.defined = {node.name for node in self.nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        self.imports: list[tuple[int, str]] = []  # Line and dotted name. A relative one starts with dots.
        self.meanings: dict[str, str] = {}
        for node in self.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._note_import(node)
        for node in self.nodes:
            if isinstance(node, ast.Assign) and (path := self._path(node.value)):
                self.meanings |= {target.id: path for target in node.targets if isinstance(target, ast.Name)}

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        prefix = "" if isinstance(node, ast.Import) else "." * node.level + (f"{node.module}." if node.module else "")
        for alias in node.names:
            path = (prefix + alias.name).removesuffix(".*")
            self.imports.append((alias.lineno, path))
            if not _is_paddles(path):
                continue
            if alias.name == "*":
                stored = {
                    each.id
                    for each in self.nodes
                    if isinstance(getattr(each, "ctx", 0), ast.Store) and isinstance(each, ast.Name)
                }
                self.meanings |= {
                    name: f"{path}.{name}" for name in set(fluid_names().get(path, ())) - self.defined - stored
                }
            elif alias.asname or prefix:
                self.meanings[alias.asname or alias.name] = path
            else:
                self.meanings["paddle"] = "paddle"

    def _path(self, node: ast.AST) -> str | None:
        first, *rest = _dotted(node) or [""]
        return ".".join([self.meanings[first], *rest]) if first in self.meanings else None

    def local_modules(self, root: Path) -> Iterator[Path]:
        """The imported files that lie beside this one, or under `root`."""
        for _, path in self.imports:
            level = len(path) - len(path.lstrip("."))
            parts = path.lstrip(".").split(".")
            for base in [self.file.parent.joinpath(*[".."] * (level - 1))] if level else [self.file.parent, root]:
                for depth in range(1, len(parts) + 1):
                    stem = base.joinpath(*parts[:depth])
                    yield from filter(Path.is_file, [stem.parent / f"{stem.name}.py", stem / "__init__.py"])

    def needs(self) -> list[tuple[int, str]]:
        """Each line that needs something, and what."""
        uses = [(line, path) for line, path in self.imports if _is_paddles(path)]
        uses += [
            (node.lineno, path)
            for node in self.nodes
            if isinstance(node, ast.Name | ast.Attribute) and (path := self._path(node))
        ]
        if not uses:
            return []
        followed = [(line, *_follow(path)) for line, path in uses]
        needs = {(line, path) for line, found, path in followed if found is _ABSENT}
        for node in self.nodes:
            if isinstance(node, ast.Call):
                needs.update((node.lineno, need) for need in self._needs_of_call(node))
        return sorted(needs)

    def _needs_of_call(self, call: ast.Call) -> Iterator[str]:
        given = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        method = call.func.attr if isinstance(call.func, ast.Attribute) else ""
        op = None
        if path := self._path(call.func):
            yield from (f"the argument {name} of {path}" for name in _unknown_keywords(find(path), list(given)))
            op = given.get("act") if ".layers." in path else None
        elif method == "append_op":
            op = given.get("type", call.args[0] if call.args else None)
        elif method in _lacking_members() and method not in self.defined and not self._is_of_other_module(call.func):
            yield f"the method {method}, if it is that of {' or '.join(_lacking_members()[method][:3])}"
        if isinstance(op, ast.Constant) and isinstance(op.value, str) and op.value not in _core.op_types():
            yield f"the op {op.value}"

    def _is_of_other_module(self, node: ast.AST) -> bool:
        aliases = (
            alias for each in self.nodes if isinstance(each, ast.Import | ast.ImportFrom) for alias in each.names
        )
        return any(_dotted(node)[:1] == [alias.asname or alias.name.partition(".")[0]] for alias in aliases)


def _unknown_keywords(function: Any, keywords: list[str]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return []
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    return [] if takes_any else [name for name in keywords if name not in parameters]


def with_local_modules(files: list[Path]) -> list[Script]:
    """The scripts, and the modules of their own that they import."""
    scripts: dict[Path, Script] = {}
    waiting = [(file, file.parent) for file in files]
    for file, root in waiting:
        if file.resolve() not in scripts:
            script = scripts[file.resolve()] = Script(file)
            waiting += [(module, root) for module in script.local_modules(root)]
    return list(scripts.values())
