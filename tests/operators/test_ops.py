"""Values, inferred shapes, gradients and errors of every registered op, from the tables in tables/."""

import math

import numpy as np
import pytest

from control_flow import test_gradients as blocks
from oarlock import _core, fluid
from oarlock.errors import Error
from operators.rows import Sequences, Sparse
from operators.trial import HERE, OPS, Trial, densified, expected_of, split_case

# Ops that have no single right value, or need a table or a cluster: the test that covers each, from tests/.
ELSEWHERE = {
    "average_accumulates": "fluid/test_averaging.py",
    **dict.fromkeys(
        ["while", "conditional_block", "recurrent", "block_grad", "accumulate_gradient", "take_gradient", "time_step"]
        + ["put_time_step", "select_input", "select_output", "write_to_array", "read_from_array", "py_func"]
        + ["tensor_array_to_tensor", "lod_rank_table", "max_sequence_len", "lod_tensor_to_array", "shrink_rnn_memory"]
        + ["array_to_lod_tensor", "reorder_lod_tensor_by_rank"],
        "control_flow/test_gradients.py",
    ),
    "lod_array_length": "control_flow/test_running.py",
    **dict.fromkeys(["beam_search", "beam_search_decode"], "control_flow/test_decoding.py"),
    "pull": "distributed/test_training.py",
    "push": "distributed/test_training.py",
    "rows_by_id": "distributed/test_training.py",
    "hash_table": "fluid/test_hash_tables.py",
    "hash_table_read": "fluid/test_hash_tables.py",
    "hash_table_usage": "fluid/test_hash_tables.py",
    "hash_table_write": "fluid/test_hash_tables.py",
    "lookup_hash_table": "fluid/test_hash_tables.py",
    "uniform_random": "operators/test_random.py",
    "gaussian_random": "operators/test_random.py",
    "truncated_gaussian_random": "operators/test_random.py",
}
CASES = [pytest.param(op, case, id=f"{op.type}-{i}") for op in OPS for i, case in enumerate(op.cases)]
REJECTS = [pytest.param(op, *reject, id=f"{op.type}-{i}") for op in OPS for i, reject in enumerate(op.rejects.items())]


def test_every_registered_op_is_tested():
    tested = {op.type for op in OPS} | set(ELSEWHERE)
    registered = set(_core.op_types())
    assert {name for name in registered - tested if not name.endswith("_backward")} == set()
    assert tested <= registered
    assert all((HERE.parent / file).exists() for file in ELSEWHERE.values())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("op", "case"), CASES)
def test_values(op, case, dtype):
    if dtype not in op.dtypes:
        with pytest.raises(Error, match=f"does not work on {dtype}"):
            Trial(op, case, dtype)
        return
    trial = Trial(op, case, dtype)
    variables = [densified(variable) for _, variable in trial.results]
    for variable, actual, expected in zip(variables, trial.run(variables), expected_of(op, trial), strict=True):
        assert actual.shape == expected.shape
        assert all(size in (real, -1) for size, real in zip(variable.shape, actual.shape, strict=True))
        assert fluid.framework.convert_np_dtype_to_dtype_(actual.dtype) == variable.dtype
        assert actual.dtype.kind == expected.dtype.kind
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=3e-5, atol=3e-6)
        else:
            np.testing.assert_array_equal(actual, expected)
    assert {i: trial.fetched_lengths[i] for i in trial.expected_lengths} == trial.expected_lengths


@pytest.mark.parametrize(("op", "case"), CASES)
def test_shapes_with_an_unknown_batch(op, case):
    trial = Trial(op, case, "float32", open_batch=True)
    for (_, variable), expected in zip(trial.results, expected_of(op, trial), strict=True):
        assert all(size in (real, -1) for size, real in zip(variable.shape, expected.shape, strict=True))


def inputs_of(op, case):
    listed = [given if isinstance(given, list) else [given] for given in split_case(op, case)[0].values()]
    return [each.values if isinstance(each, Sequences) else each for values in listed for each in values]


def float_sizes(op, case):
    """Of the inputs that may get a gradient."""
    inputs = inputs_of(op, case)
    if op.gradients == () or any(isinstance(each, Sparse) for each in inputs):
        return []
    floats = [each for each in inputs if not isinstance(each, np.ndarray) or each.dtype.kind == "f"]
    return [math.prod(getattr(each, "shape", each)) for each in floats]


def ops_differentiated_in_blocks():
    for build in blocks.MODELS:
        with fluid.program_guard(program := fluid.Program(), fluid.Program()):
            x, n = fluid.data("x", [blocks.ROWS, blocks.WIDTH], "float64"), fluid.data("n", [1], "int64")
            x.stop_gradient = False
            fluid.gradients(fluid.layers.reduce_sum(build(x, n)), [x, *program.all_parameters()])
        types = {op.type for block in program.blocks for op in block.ops}
        yield from (name.removesuffix("_grad") for name in types if name.endswith("_grad"))


def test_every_gradient_rule_meets_finite_differences():
    checked = {op.type for op in OPS for case in op.cases if min(float_sizes(op, case), default=0) > 0}
    checked |= set(ops_differentiated_in_blocks())
    # A hash table holds float32 alone. Its tests compare its training with that of a dense table.
    assert {name for name in _core.op_types() if _core.op_has_gradient(name)} - checked == {"lookup_hash_table"}


@pytest.mark.parametrize(("op", "case"), [each for each in CASES if float_sizes(*each.values)])
def test_gradients(op, case):
    """Through all outputs, and through each alone, since a rule may take another path if no gradient reaches the rest.

    Only state that the op updates in place is left out.
    """
    trial = Trial(op, case, "float64", every_output=True)
    values = trial.run([variable for _, variable in trial.results])
    slots = {i: slot for i, (slot, _) in enumerate(trial.results) if values[i].dtype.kind == "f" and slot not in case}
    flowing = [place for place, slot in slots.items() if slot not in op.working_outputs]
    # Some outputs never have elements. In an empty batch none has, but the gradients must still have their shapes.
    flowing = [place for place in flowing if values[place].size] or flowing[:1]

    def check(places):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            shapes = {place: values[place].shape for place in places}
            check_gradients(op, Trial(op, case, "float64", every_output=True), shapes, whole=places == flowing)

    for places in [flowing] + [[place] for place in flowing if len(flowing) > 1]:
        check(places)
    for place in (place for place, slot in slots.items() if slot in op.working_outputs):
        with pytest.raises(Error, match=f"the loss depends on '{slots[place]}'"):
            check([place])


def check_gradients(op, trial, shapes, whole):
    weighted = [(trial.results[place][1], trial.declare("", shape)[0]) for place, shape in shapes.items()]
    loss = fluid.layers.sums([fluid.layers.reduce_sum(fluid.layers.elementwise_mul(*pair)) for pair in weighted])
    floats = [name for name, slot in trial.slots.items() if slot and trial.feed[name].dtype.kind == "f"]
    sources = [name for name in floats if op.gradients is None or trial.slots[name] in op.gradients]
    pairs = fluid.backward.append_backward(loss, floats)
    if whole:
        assert [source.name for source, _ in pairs] == sources
    gradients = dict(zip([source.name for source, _ in pairs], trial.run([densified(each) for _, each in pairs])))

    for name in sources:
        value = trial.feed[name]
        gradient = gradients.get(name, np.zeros_like(value))
        assert gradient.shape == value.shape
        for _ in range(2):
            step = trial.random.normal(0, 1e-6, value.shape)
            if trial.slots[name] in op.counts:
                step[op.counts[trial.slots[name]]] = 0
            above, below = (trial.run([loss], **{name: value + sign * step})[0][0] for sign in (1, -1))
            assert (above - below) / 2 == pytest.approx((gradient * step).sum(), rel=1e-5, abs=1e-13)


@pytest.mark.parametrize(("op", "pattern", "case"), REJECTS)
def test_errors(op, pattern, case):
    with pytest.raises(Error, match=pattern) as raised:
        trial = Trial(op, case, "float32")
        trial.run([variable for _, variable in trial.results])
    assert op.type in str(raised.value)
    assert "test_ops.py" in str(raised.value)
