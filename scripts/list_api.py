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
import textwrap
from pathlib import Path
from types import ModuleType

import click

import oarlock
from oarlock import _cli
from oarlock._cli import launch_ps
from oarlock._compat import importer
from oarlock._compat.aliases import ALIASES

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
INTRODUCTION = """# API reference

`scripts/list_api.py` writes this page for each release. All that it lists is [promised](compatibility.md). Names that
PaddlePaddle 1.8.5 has mean what they do there, but for the [differences](fluid.md). `help()` and `--help` say more.

| Line | Meaning |
| --- | --- |
| `a(x, y=1)` | A function, class or method. A default of `...` is an object |
| `A` | A class that other calls hand out. How it is made is not promised |
| `a = 1` | A constant, or the default of a setting or flag |
| `a is b` | Another name for `b` |
| `a extends b` | The class also has all that `b` has |
| `--a VALUE...`, `--a b` | A flag that may be repeated; one of the values that a flag takes |
| Indented | A summary of the line above |

The [commands](#before-a-subcommand) follow the Python modules.
"""
# What only `import paddle` reaches, under `oarlock run`.
PADDLE_MODULES = ["paddle.version", "paddle.dataset.common"]
# Users get these from other calls, so how they are made is private.
HANDED_OUT = {"DatasetLoader", "Table", "ZeroCopyTensor"}


def described(line, text):
    return [line, *textwrap.wrap(text or "", 120, initial_indent="    ", subsequent_indent="    ")]


def summary(thing):
    text = (vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__) or ""
    is_generated = text.startswith((f"{getattr(thing, '__name__', '')}(", "An enumeration."))
    return "" if is_generated else " ".join(text.strip().partition("\n\n")[0].split())


def literal(value):
    """As Python would spell it, or None if it is an object."""
    try:
        return repr(ast.literal_eval(repr(value)))
    except (ValueError, SyntaxError):
        return None


def public_modules(module):
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{module.__name__}.{found.name}"))


class Spelled(str):
    __repr__ = str.__str__


def parameters(function):
    """The list in brackets, without `self` or annotations."""
    if hasattr(function, "__nb_signature__"):  # A compiled function has it in its docstring.
        listed = parsed(function.__doc__.splitlines()[0].removeprefix(function.__name__))
        for each in (*listed.posonlyargs, *listed.args):
            each.annotation = None
        return f"({re.sub(r'^self(, /)?(, )?', '', ast.unparse(listed))})"
    if inspect.isclass(function) and any(each.__module__ == "oarlock._core" for each in function.__mro__):
        return parameters(function.__init__) if hasattr(function.__init__, "__nb_signature__") else ""
    plain = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else Spelled(literal(each.default) or "..."),
        )
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(plain))


def parsed(brackets):
    return ast.parse(f"def f{brackets}: pass").body[0].args


def own_members(cls):
    """The public names that a class itself defines, with those that its methods set on `self`."""
    if issubclass(cls, enum.Enum):
        return set(cls.__members__)
    names = {*vars(cls), *getattr(cls, "__dataclass_fields__", ())}
    for method in filter(inspect.isfunction, vars(cls).values()):
        if method.__code__.co_filename.startswith(oarlock.__path__[0]):
            nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
            stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
            names.update(node.attr for node in stored if ast.unparse(node.value) == "self")
    return {name for name in names if name[0] != "_"}


def our_classes(cls):
    return [each for each in cls.__mro__ if each.__module__.startswith("oarlock")]


def describe(name, value, listed):
    """`listed` has the ids of all that has a line of its own."""
    if isinstance(value, enum.Enum):
        is_member = name.endswith(f"{type(value).__name__}.{value.name}")
        return [f"{name} = {value.value if is_member else f'{type(value).__name__}.{value.name}'}"]
    if not callable(value):
        is_plain = isinstance(value, bool | int | float) or (isinstance(value, str) and not value.startswith("/"))
        return [f"{name} = {value!r}" if is_plain else name]
    if not inspect.isclass(value):
        return described(name + parameters(value), summary(value))
    is_built = not issubclass(value, enum.Enum | BaseException) and value.__name__ not in HANDED_OUT
    lines = described(name + parameters(value) if is_built else name, summary(value))
    bases = [base for base in value.__mro__[1:] if id(base) in listed]
    shown = value.__bases__ if issubclass(value, BaseException) else bases[:1]
    lines += [f"{name} extends {base.__name__}" for base in shown]
    inherited = {each for base in bases for each in base.__mro__}
    for member in sorted({name for cls in our_classes(value) if cls not in inherited for name in own_members(cls)}):
        found = getattr(value, member, None)
        if isinstance(found, property):
            lines += described(f"{name}.{member}", summary(found) if found.fget.__doc__ else "")
        else:
            lines += describe(f"{name}.{member}", found, listed)
    return lines


def python_sections():
    modules = [*public_modules(oarlock), *map(importlib.import_module, PADDLE_MODULES)]
    found = [(module.__name__, name, getattr(module, name)) for module in modules for name in sorted(module.__all__)]
    # A thing is described where it has its own name and is defined, or else as deep as can be.
    homes = {}
    for module, name, value in found:
        if callable(value):
            distance = getattr(value, "__name__", name) != name, getattr(value, "__module__", "") != module
            homes.setdefault(id(value), []).append((distance, -module.count("."), module, name))
    sections = {module.__name__: [] for module in modules}
    for module, name, value in found:
        *_, home, own_name = min(homes.get(id(value), [(module, name)]))
        if (home, own_name) != (module, name):
            sections[module].append(f"{name} is {own_name if home == module else f'{home}.{own_name}'}")
        elif not isinstance(value, ModuleType):
            sections[module] += describe(name, value, homes)
    return sections


def paddle_paths():
    def deep_paths():
        layers = oarlock.fluid.layers
        return {f"paddle.fluid.layers.{name}": layers.__name__ for name in vars(layers) if vars(layers)[name] is layers}

    public = {path: home for path, home in {**ALIASES, **deep_paths()}.items() if "._" not in path + home}
    return [f"{path} is {home.replace(':', '.').rstrip('.')}" for path, home in sorted(public.items())]


def option_lines(option):
    first, *others = sorted(option.opts, key=len, reverse=True)
    line = first if option.is_flag else f"{first} VALUE{'...' * option.multiple}"
    has_default = not option.is_flag and isinstance(option.default, str | int | float) and option.default != ""
    lines = described(f"{line} = {option.default}" if has_default else line, option.help)
    lines += [*option.secondary_opts, *(f"{other} is {first}" for other in others)]
    return lines + [f"{first} {choice}" for choice in getattr(option.type, "choices", ())]


def click_sections(title, command):
    context = click.Context(command)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from click_sections(f"{title} {name}", command.get_command(context, name))
        return
    arguments = [word for each in command.params for word in each.get_usage_pieces(context)]
    lines = described(" ".join([title, *arguments]), " ".join((command.help or "").partition("\n\n")[0].split()))
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    yield title, lines + [line for option in options for line in option_lines(option)]


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=240).stdout


def native_flags(usage, *command):
    """Those of a C++ program, from its help."""
    lines = [usage]
    pattern = r"^  (--[\w-]+(?: VALUE)?) +(.*?)(?: Default: ([a-z\d.]+)\.)?$"
    for name, text, default in re.findall(pattern, output_of(*command, "--help"), re.M):
        lines += described(f"{name} = {default}" if default else name, text)
    return lines


def other_sections():
    """Those in which a promise is kept if its line is still there."""
    return {
        "paddle": paddle_paths(),
        "Before a subcommand": [line for option in _cli.main.params for line in option_lines(option)],
        **dict(click_sections("oarlock", _cli.main)),
        "oarlock serve": native_flags("oarlock serve DIR", sys.executable, "-m", "oarlock", "serve"),
        "trainer": native_flags("trainer [FILE]...", Path(sys.executable).with_name("trainer")),
        **dict(click_sections("python -m paddle.distributed.launch_ps", launch_ps.main)),
    }


def by_kind(brackets):
    """Positional parameters in order, and then the others by name, each with its default or None."""
    found = parsed(brackets)
    names = [each.arg for each in (*found.posonlyargs, *found.args)]
    defaults = [None] * (len(names) - len(found.defaults)) + list(map(ast.unparse, found.defaults))
    named = {each.arg: default and ast.unparse(default) for each, default in zip(found.kwonlyargs, found.kw_defaults)}
    named |= {stars: "" for stars, each in (("*", found.vararg), ("**", found.kwarg)) if each}
    return list(zip(names, defaults)), named


def still_takes(old, new):
    """Whether every call that fitted the old parameters fits the new ones, and means the same."""
    (old_ordered, old_named), (new_ordered, new_named) = by_kind(old), by_kind(new)
    before, now = dict(old_ordered) | old_named, dict(new_ordered) | new_named
    kept = new_ordered if "*" in before else new_ordered[: len(old_ordered)]
    return (
        [name for name, _ in old_ordered] == [name for name, _ in kept]
        and all(name in now and default in (None, now[name]) for name, default in before.items())
        and all(default is not None for name, default in now.items() if name not in before)
    )


def resolve(module, name):
    first, *rest = name.split(".")
    if first not in importlib.import_module(module).__all__:
        raise AttributeError(first)
    owner = getattr(importlib.import_module(module), first)
    for member in rest:
        is_set_later = any(member in own_members(cls) for cls in our_classes(owner)) if inspect.isclass(owner) else 0
        owner = getattr(owner, member, None) if is_set_later else getattr(owner, member)
    return owner


def change_of(module, line):
    """How the code differs from one line about Python, if that breaks a promise."""
    name, word, promised = re.fullmatch(r"([\w.]+)(?: (is|=|extends) )?(.*)", line).groups()
    try:
        now = resolve(module, name)
        if word == "is":
            home, _, other = promised.rpartition(".")
            return None if now == resolve(home or module, other) else "is something else"
    except (AttributeError, ImportError):
        return "is gone"
    if word == "extends":
        return None if promised in map(operator.attrgetter("__name__"), now.__mro__) else "no longer holds"
    if word == "=":
        return None if describe(name, now, {}) == [line] else f"is now {now!r}"
    if not promised:
        return None
    if not callable(now) or not parameters(now):
        return "cannot be called"
    return None if still_takes(promised, parameters(now)) else f"now takes {parameters(now)}"


def taken_back(page, others):
    sections = re.findall(r"^## ([^\n]+)\n\n```text\n(.*?)^```", page, re.M | re.S)
    if not sections or len(sections) != page.count("\n## "):
        yield "the page is not as this script wrote it"
    for title, block in sections:
        is_module = re.fullmatch(r"oarlock[\w.]*|paddle\.[\w.]+", title)
        for line in (line for line in block.splitlines() if not line.startswith(" ")):
            if change := change_of(title, line) if is_module else line not in others.get(title, ()) and "is gone":
                yield f"{title}: `{line}` {change}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only say what has been taken back")
    parser.add_argument("--page", type=Path, default=PAGE)
    arguments = parser.parse_args()
    importer.install()
    others = other_sections()
    is_first = not arguments.check and not arguments.page.exists()
    if not is_first and (broken := list(taken_back(arguments.page.read_text(), others))):
        sys.exit("\n".join(broken))
    if not arguments.check:
        sections = [(title, lines) for title, lines in (python_sections() | others).items() if lines]
        blocks = (f"\n## {title}\n\n```text\n" + "\n".join(lines) + "\n```\n" for title, lines in sections)
        arguments.page.write_text(INTRODUCTION + "".join(blocks))


if __name__ == "__main__":
    main()
