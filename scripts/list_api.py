"""Writes docs/api.md: the public Python names and the commands. Run it before a release.

The page is also the record of what has been promised, so this refuses to write one that takes anything back.
"""

import argparse
import ast
import enum
import importlib
import inspect
import operator
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import click

import oarlock
from oarlock import _cli

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
INTRODUCTION = """# API reference

`scripts/list_api.py` writes this page from the code. All that it lists is [promised](compatibility.md). Names that
PaddlePaddle 1.8.5 has mean what they do there, but for the [differences](fluid.md). `a = b` is another name for `b`,
and a class also has what its listed bases have. `help()` and `--help` say more.
"""


def public_modules(module):
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{module.__name__}.{found.name}"))


def members(module):
    for name in sorted(getattr(module, "__all__", None) or dir(module)):
        value = getattr(module, name)
        is_ours = (getattr(value, "__module__", None) or "").startswith("oarlock") or module is oarlock.fleet
        if name[0] != "_" and not isinstance(value, ModuleType) and (is_ours or hasattr(module, "__all__")):
            yield name, value


def spelled(default):
    try:
        return repr(ast.literal_eval(repr(default)))
    except (ValueError, SyntaxError):
        return "..."


def parameters(function):
    """The list in brackets. A compiled function has it only in its docstring."""
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return "(...)"
    parts = []
    for each in listed:
        if each.name == "self" or each.name.startswith("_") and each.kind is each.KEYWORD_ONLY:
            continue
        if each.kind is each.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        parts.append(stars + each.name + ("" if each.default is each.empty else f"={spelled(each.default)}"))
    return f"({', '.join(parts)})"


def describe(name, value, listed):
    if not callable(value):
        yield name
        return
    yield name + ("" if isinstance(value, enum.EnumMeta) else parameters(value))
    if not inspect.isclass(value):
        return
    bases = [base for base in value.__mro__ if base.__module__.startswith("oarlock")]
    # What a listed base class has stands there.
    inherited = {member for base in bases[1:] if id(base) in listed for member in dir(base)}
    for member in sorted({*vars(value), *(each for base in bases[1:] for each in vars(base) if each not in inherited)}):
        if member[0] != "_":
            found = getattr(value, member)
            yield f"{name}.{member}{parameters(found) if callable(found) and not inspect.isclass(found) else ''}"


def python_sections():
    listed = {module: list(members(module)) for module in public_modules(oarlock)}
    homes = {}
    for module, found in listed.items():
        for name, value in found:
            distance = (getattr(value, "__name__", name) != name, getattr(value, "__module__", "") != module.__name__)
            homes.setdefault(id(value), []).append((distance, -module.__name__.count("."), module.__name__, name))
    for module, found in listed.items():
        lines = []
        for name, value in found:
            *_, home, own_name = min(homes[id(value)])
            if callable(value) and (home, own_name) != (module.__name__, name):
                lines.append(f"{name} = {f'{home}.{own_name}'.removeprefix(module.__name__ + '.')}")
            else:
                lines += describe(name, value, homes)
        if lines:
            yield module.__name__, lines


def command_sections(title, command):
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_sections(f"{title} {name}", command.get_command(context, name))
        return
    lines = []
    for each in command.params:
        if isinstance(each, click.Option):
            lines += [name for name in each.opts + each.secondary_opts if not each.hidden]
        else:
            lines.append(each.name.upper())
    yield title, lines


def trainer_flags():
    command = [Path(sys.executable).with_name("trainer"), "--helpxml"]
    described = subprocess.run(command, capture_output=True, text=True).stdout
    return [f"--{name}" for name in re.findall(r"trainer_main.cc</file><name>(\w+)", described)]


def commands():
    return dict([*command_sections("oarlock", _cli.main), ("trainer", trainer_flags())])


def still_takes(old, new):
    """Whether every call that fitted the old list of parameters fits the new one."""
    old, new = (re.findall(r"(\*{0,2}\w*)(=?)(.*?)(?:, (?=\*|\w+(?:=|,|$))|$)", each)[:-1] for each in (old, new))
    cut = next((at for at, (name, _, _) in enumerate(old) if name.startswith("*")), len(old))
    added = [each for each in new if each not in old]
    return new[:cut] == old[:cut] and set(old) <= set(new) and all(each[1] or each[0][0] == "*" for each in added)


def change_of(module, line):
    name, _, promised = line.partition(" = ")[0].partition("(")
    try:
        now = operator.attrgetter(name)(importlib.import_module(module))
    except (AttributeError, ImportError):
        return "is gone"
    if promised and not still_takes(promised[:-1], parameters(now)[1:-1]):
        return f"now takes {parameters(now)}"
    return None


def taken_back(page):
    options = commands()
    for title, block in re.findall(r"^## ([^\n]+)\n\n```text\n(.*?)```", page, re.M | re.S):
        for line in block.splitlines():
            if " " in title or title == "trainer":
                change = None if line in options.get(title, []) else "is gone"
            else:
                change = change_of(title, line)
            if change:
                yield f"{title}: {line} {change}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only say what has been taken back")
    parser.add_argument("--page", type=Path, default=PAGE)
    arguments = parser.parse_args()
    if broken := list(taken_back(arguments.page.read_text())):
        sys.exit("\n".join(broken))
    if not arguments.check:
        sections = [*sorted(python_sections()), *commands().items()]
        blocks = (f"\n## {title}\n\n```text\n" + "\n".join(lines) + "\n```\n" for title, lines in sections)
        arguments.page.write_text(INTRODUCTION + "".join(blocks))


if __name__ == "__main__":
    main()
