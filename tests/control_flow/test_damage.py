"""A program whose blocks are wired wrongly gives results or an Error, never a signal."""

import collections
import signal
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error


def damage(program, random):
    def pick(choices):
        return choices[random.integers(len(choices))]

    ops = [op for block in program.blocks for op in block.ops]
    with_blocks = [op for op in ops if op.has_attr("sub_block")]
    op, how = pick(with_blocks if with_blocks and random.random() < 0.3 else ops), random.integers(6)
    others = pick([op, pick(ops)])
    other = pick([*others.input_arg_names, *others.output_arg_names, "undeclared"])
    if how < 2 and op.input_arg_names:
        op._rename_input(pick(op.input_arg_names), other)
    elif how < 4 and op.output_arg_names:
        op._rename_output(pick(op.output_arg_names), other)
    elif how == 4 and op in with_blocks:
        neighbour = pick(with_blocks)
        for each, index in ((op, neighbour.attr("sub_block")), (neighbour, op.attr("sub_block"))):
            each.desc.set_block_attribute("sub_block", index)
    else:
        op.block._remove_op(op.idx)


def outcome(program, feed, loss, gradients):
    """Damage may make a loop endless. The alarm ends it, if it comes while the loop runs."""

    def give_up(_, frame):
        if any(each.f_code.co_name == "_step" for each, _ in traceback.walk_stack(frame)):
            raise Error("endless")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        block = program.global_block()
        gradients = gradients or fluid.gradients(block.var(loss.name), block.var("x"))
        for _ in range(2):
            fluid.Executor().run(program, feed, [loss, *gradients], return_numpy=False)
        return "result"
    except Error:
        return "error"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def outcomes(build, count, random):
    x, n = fluid.data("x", [6, 3], "float64"), fluid.data("n", [1], "int64")
    x.stop_gradient = False
    loss, program = fluid.layers.mean(build(x, n)), fluid.default_main_program()
    forward, sources = program.clone(), [x, *program.all_parameters()]
    gradients = [fluid.layers.sums([fluid.layers.zeros_like(each), each]) for each in fluid.gradients(loss, sources)]
    feed = {"n": [2], **{each.name: random.random(each.shape) for each in sources}}
    for trial in range(count):
        damaged, fetches = (program.clone(), gradients) if trial % 3 else (forward.clone(), None)
        for _ in range(random.integers(1, 3)):
            damage(damaged, random)
        yield outcome(damaged, feed, loss, fetches)


@pytest.mark.parametrize("count", [20, pytest.param(300, marks=pytest.mark.full)])
def test_damaged_programs(count, processes):
    output = processes.run(["python", __file__, count], env={"PYTHONPATH": Path(__file__).parents[1]}).output
    assert "error" in output
    assert "result" in output


if __name__ == "__main__":
    from control_flow.test_gradients import MODELS, loop_variables_that_swap_and_grow

    counts = collections.Counter()
    for seed, model in enumerate(MODELS):
        if model is loop_variables_that_swap_and_grow:
            continue  # If that loop did not end, it would fill the memory.
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
            counts.update(outcomes(model, int(sys.argv[1]), np.random.default_rng(seed)))
    print(counts)
