"""Writes docs/coverage.md: which of PaddlePaddle's names Oarlock has.

.venv/bin/python scripts/list_coverage.py             before a release
.venv/bin/python scripts/list_coverage.py --check     only says which of the page's names are gone
PADDLE/bin/python scripts/list_coverage.py --record   lists the names of PaddlePaddle 1.8.5 anew
"""

import importlib
import inspect
import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "coverage.md"
NAMES = ROOT / "python" / "oarlock" / "_compat" / "fluid_names.txt"
MODULES = ["paddle.fluid", "paddle.reader"] + [
    "paddle.fluid." + name
    for name in [
        "layers",
        "contrib.layers",
        "nets",
        "optimizer",
        "initializer",
        "regularizer",
        "clip",
        "backward",
        "metrics",
        "average",
        "io",
        "dataset",
        "executor",
        "framework",
        "profiler",
        "unique_name",
    ]
]
CLASSES = [
    "paddle.fluid." + name
    for name in [
        "Program",
        "Executor",
        "DataFeeder",
        "CompiledProgram",
        "framework.Block",
        "framework.Operator",
        "layer_helper.LayerHelper",
        "optimizer.SGD",
        "dataset.InMemoryDataset",
        "dataset.QueueDataset",
    ]
]
INTRODUCTION = """# What Oarlock covers of Fluid

`scripts/list_coverage.py` writes this page for each release, against the public names of PaddlePaddle 1.8.5.
[Moving from Fluid](fluid.md) says where the two differ, and `oarlock check` what your own scripts and models need.
"""


def record():
    fluid = importlib.import_module("paddle.fluid")
    listed = {}
    for path in MODULES:
        module = importlib.import_module(path)
        listed[path] = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name, None))]
    for path in CLASSES:
        parent, _, name = path.rpartition(".")
        methods = inspect.getmembers(getattr(importlib.import_module(parent), name), inspect.isroutine)
        listed[path] = [method for method, _ in methods]
    listed["ops"] = [proto.type for proto in fluid.framework.get_all_op_protos()]
    public = {owner: sorted({name for name in names if name[0] != "_"}) for owner, names in listed.items()}
    NAMES.write_text("".join(" ".join([owner, *names]) + "\n" for owner, names in public.items()))


def section(title, names, has):
    groups = {"Has": [name for name in names if has(name)], "Lacks": [name for name in names if not has(name)]}
    lists = [f"**{label}** " + ", ".join(f"`{name}`" for name in group) for label, group in groups.items() if group]
    return "\n\n".join([f"\n## {title}", *(textwrap.fill(each, 120) for each in lists)]) + "\n"


def page():
    from oarlock import _core
    from oarlock._check.script_needs import find
    from oarlock._compat.lacking import fluid_names

    names = fluid_names()
    sections = [
        section(
            path.removeprefix("paddle.fluid.") if path != "paddle.fluid" else "fluid",
            names[path],
            lambda name, path=path: find(f"{path}.{name}") is not None,
        )
        for path in MODULES + CLASSES
    ]
    ops = section("Ops of saved programs", names["ops"], {"feed", "fetch", *_core.op_types()}.__contains__)
    return "".join([INTRODUCTION, *sections, ops])


def covered(text):
    sections = re.findall(r"^## ([^\n]+)\n\n\*\*Has\*\*(.*?)(?:\n\n|\Z)", text, re.M | re.S)
    if not sections:
        sys.exit("the page is not as this script wrote it")
    return {f"{title}: {name}" for title, names in sections for name in re.findall(r"`(\w+)`", names)}


if __name__ == "__main__":
    if sys.argv[1:] == ["--record"]:
        record()
    elif sys.argv[1:] == ["--check"]:
        sys.exit("\n".join(sorted(covered(PAGE.read_text()) - covered(page()))) or None)
    elif sys.argv[1:]:
        sys.exit(__doc__)
    else:
        PAGE.write_text(page())
