"""Writes the stub that shows type checkers and editors the layers that are generated from schemas.

Run it before a release. With --check it only says which lines of the stub are no longer true.
"""

import inspect
import sys
from pathlib import Path

from oarlock.fluid.layers import _plain

STUB = Path(__file__).resolve().parent.parent / "python" / "oarlock" / "fluid" / "layers" / "_plain.pyi"
HEAD = """# scripts/list_layer_types.py writes this file.
# ruff: noqa
# fmt: off
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

from oarlock.fluid.framework import Variable as _Variable

"""


def declaration(layer):
    def typed(parameter):
        text = f"{parameter.name}: {types[parameter.name]}"
        if parameter.default is parameter.empty:
            return text
        return f"{text}{' | None' * (parameter.default is None)} = {parameter.default!r}"

    types = dict(layer.__annotations__)
    for name in ("Sequence", "Any", "Variable"):
        types = {parameter: text.replace(name, f"_{name}") for parameter, text in types.items()}
    parameters = ", ".join(map(typed, inspect.signature(layer).parameters.values()))
    return f"def {layer.__name__}({parameters}) -> {types['return']}: ...\n"


if __name__ == "__main__":
    lines = [*HEAD.splitlines(keepends=True), *(declaration(getattr(_plain, name)) for name in _plain.__all__)]
    if sys.argv[1:] == ["--check"]:
        sys.exit("".join(line for line in STUB.read_text().splitlines(keepends=True) if line not in lines) or None)
    elif sys.argv[1:]:
        sys.exit(__doc__)
    STUB.write_text("".join(lines))
