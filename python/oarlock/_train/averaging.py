"""Running averages of the dense weights, which predict better than the weights that the last batch left."""

from __future__ import annotations

from oarlock import fluid
from oarlock.fluid import layers

# The averages reach back over about this share of the steps so far, but only so far that they follow a drift.
_SHARE, _MOST_STEPS = 1 / 6, 1000


def add_averages(program: fluid.Program) -> fluid.Program:
    """Makes each step of the default program, which has no optimizer yet, update them. Gives a copy that uses them."""
    averaged = program.clone(for_test=True)
    block = averaged.global_block()
    window = layers.create_global_var([1], 1 - _SHARE, "float32", persistable=True, name="average_window")
    layers.assign(layers.clip(window + _SHARE, 1, _MOST_STEPS), window)
    tables = {name for op in block.ops if op.type.startswith("lookup_table") for name in op.input("W")}
    for weight in program.all_parameters():
        if weight.name in tables:
            continue
        average = layers.create_global_var(weight.shape, 0, "float32", persistable=True, name=f"{weight.name}.average")
        layers.assign(average + (weight - average) / window, average)
        block.create_var(name=average.name, shape=average.shape, dtype=average.dtype, persistable=True)
        for op in block.ops:
            op._rename_input(weight.name, average.name)
    return averaged
