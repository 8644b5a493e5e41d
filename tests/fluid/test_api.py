"""Scripts pass arguments by name and by position, so each function must have Paddle's parameters in Paddle's order."""

import json

import pytest

from oarlock import fleet, fluid

# These lack Paddle's last parameters, which serve dygraph or Paddle's own code.
SHORTER = {
    "LayerHelper.create_parameter",
    "framework.Operator",
    "initializer.Uniform",
    "initializer.UniformInitializer",
    "io.DataLoader",
    "unique_name.switch",
}

SIGNATURES = """
import importlib, inspect, json, sys

MODULES = ["paddle.reader", "paddle.fluid"] + ["paddle.fluid." + name for name in '''
    backward clip dataset executor framework initializer io layer_helper layers metrics nets optimizer profiler
    regularizer unique_name incubate.data_generator incubate.fleet.base.role_maker
    incubate.fleet.parameter_server.distribute_transpiler
    incubate.fleet.parameter_server.distribute_transpiler.distributed_strategy'''.split()]

def plain(default):
    if default is inspect.Parameter.empty:
        return "required"
    if type(default).__name__ == "VarType":
        return int(default)
    return default if isinstance(default, (type(None), int, float, str)) else "object"

def note(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    if not any(each.kind == each.VAR_POSITIONAL for each in parameters):
        found[name] = [[p.name, plain(p.default)] for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

def members(owner):
    return [(name, getattr(owner, name, None)) for name in dir(owner) if not name.startswith("_")]

found = {}
for path in MODULES:
    for name, member in members(importlib.import_module(path)):
        if inspect.isfunction(member) or inspect.isclass(member):
            note(name, member) if path == "paddle.fluid" else note(path.rpartition(".")[2] + "." + name, member)
        if inspect.isclass(member) or name == "fleet":
            for method, function in members(member):
                if inspect.isroutine(function):
                    note(name + "." + method, function)
json.dump(found, open(sys.argv[1], "w"))
"""


def test_parameters_are_paddles(processes, paddle_python, tmp_path):
    script = processes.script(SIGNATURES)
    processes.run(["oarlock", "run", script, "ours"])
    processes.run([paddle_python, script, "theirs"], aliases=False)
    ours, theirs = (json.loads((tmp_path / name).read_text()) for name in ("ours", "theirs"))

    def fits(name):
        """We may take more parameters at the end, and give a default to one that Paddle requires."""
        return len(ours[name]) >= len(theirs[name]) and all(
            own == other or [own[0], "required"] == other for own, other in zip(ours[name], theirs[name])
        )

    shared = sorted(ours.keys() & theirs.keys())
    assert len(shared) > 400
    assert {name for name in shared if not fits(name)} == SHORTER
    assert all(own[0] == other[0] for name in SHORTER for own, other in zip(ours[name], theirs[name]))


@pytest.mark.parametrize(
    ("reach", "name"),
    [
        (lambda: fluid.dygraph, "fluid.dygraph"),
        (lambda: fluid.layers.nn.conv3d, "fluid.layers.conv3d"),
        (lambda: fluid.contrib.layers.tree_conv, "fluid.contrib.layers.tree_conv"),
        (lambda: fluid.optimizer.PipelineOptimizer, "fluid.optimizer.PipelineOptimizer"),
        (lambda: fluid.optimizer.Adam().state_dict, "Adam.*state_dict"),
        (lambda: fluid.data("x", [1]).numpy, "Variable.numpy"),
        (lambda: fluid.InMemoryDataset().slots_shuffle, "InMemoryDataset.slots_shuffle"),
        (lambda: fleet.shrink_dense_table, "fleet.shrink_dense_table"),
    ],
)
def test_a_lacking_name_says_so(reach, name):
    with pytest.raises(AttributeError, match=f"Oarlock does not provide {name}; docs/coverage.md"):
        reach()
