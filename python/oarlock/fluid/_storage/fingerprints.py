"""What a persistable is, apart from its generated name: a digest of the feeds and ops upstream of where it is used.

Saved manifests hold these digests, so a change to the recipe stops their folders from loading under other names.
"""

from __future__ import annotations

import hashlib
import re

from oarlock.fluid._roles import TRAINING_ROLES
from oarlock.fluid.framework import Operator, Program, Variable

COUNTER = re.compile(r"_(0|[1-9][0-9]*)(?=$|[._])")

# Attributes that say which part of its input an op takes, and so tell apart towers on the parts of one feed.
_SELECTORS = ("axis", "axes", "dim", "starts", "ends", "sections", "pooltype")
# A test program may leave these out.
_TRANSPARENT = ("dropout", "print")


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def _source(variable: Variable) -> str:
    """Feeds keep the names that the script gave them, but not the counter of a layer that made them."""
    name = variable.name
    if variable.persistable:
        return _digest("state", COUNTER.sub("", name))
    return _digest("feed", re.sub(r"_\d+(?=\.tmp_\d+$)|(?<=^_generated_var)_\d+$", "", name))


def _states(op: Operator) -> list[tuple[str, str]]:
    """Each state of a recurrent op, and its first value."""
    return list(zip(op.attr("ex_states"), op.input("initial_states"))) if op.has_attr("ex_states") else []


def fingerprints(program: Program) -> dict[str, str]:
    """For each persistable that a forward op reads, the digest of the first such op."""
    block = program.global_block()
    values: dict[str, str] = {}
    found: dict[str, str] = {}

    def value(name: str) -> str:
        if name not in values:
            values[name] = _source(block.vars[name]) if name in block.vars else ""
        return values[name]

    def digest(op: Operator) -> str:
        inputs = [(slot, [value(name) for name in names]) for slot, names in op.desc.inputs.items() if names]
        return _digest(op.type, inputs, [op.desc.attribute(name) for name in _SELECTORS])

    for op in program._all_ops():
        if op._role & TRAINING_ROLES or op.type in ("feed", "fetch"):
            continue
        if op.has_attr("sub_block"):
            # It lists its block's variables by name, an order that changes with the names. The block's own ops follow.
            values.update({name: _digest("state", value(first)) for name, first in _states(op)})
            continue
        own = digest(op)
        for slot, names in op.desc.inputs.items():
            for index, name in enumerate(names):
                if name in block.vars and block.vars[name].persistable:
                    found.setdefault(name, _digest(own, slot, index))
        for slot, names in op.desc.outputs.items():
            for index, name in enumerate(names):
                transparent = op.type in _TRANSPARENT and slot == "Out"
                values[name] = value(op.input_arg_names[0]) if transparent else _digest(own, slot, index)
    return found
