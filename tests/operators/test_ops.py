"""Values, inferred shapes, gradients and errors of every registered op, from the tables in tables/."""

import numpy as np
import pytest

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
    **dict.fromkeys(["lod_array_length", "print"], "control_flow/test_running.py"),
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


def differentiable(op, case):
    values = [
        each for given in split_case(op, case)[0].values() for each in (given if isinstance(given, list) else [given])
    ]
    arrays = [each.values if isinstance(each, Sequences) else each for each in values]
    is_float = [not isinstance(each, np.ndarray) or each.dtype.kind == "f" for each in arrays]
    return op.gradients != () and any(is_float) and not any(isinstance(each, Sparse) for each in values)


def test_every_gradient_rule_is_checked():
    checked = {op.type for op in OPS if any(differentiable(op, case) for case in op.cases)} | set(ELSEWHERE)
    assert {name for name in _core.op_types() if _core.op_has_gradient(name)} - checked == set()


@pytest.mark.parametrize(("op", "case"), [each for each in CASES if differentiable(*each.values)])
def test_gradients(op, case):
    """Through each output alone, since a rule may take another path when no gradient reaches the others."""
    trial = Trial(op, case, "float64")
    places = [
        place
        for place, ((slot, _), expected) in enumerate(zip(trial.results, expected_of(op, trial)))
        if expected.dtype.kind == "f" and slot not in op.constant_outputs
    ]
    for through in [places] + [[place] for place in places if len(places) > 1]:
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            check_gradients(op, Trial(op, case, "float64"), through, whole=through == places)


def check_gradients(op, trial, through, whole):
    terms = []
    for place, expected in enumerate(expected_of(op, trial)):
        if place in through:
            weights, _ = trial.declare("", expected.shape)
            terms.append(fluid.layers.reduce_sum(fluid.layers.elementwise_mul(trial.results[place][1], weights)))
    loss = fluid.layers.sums(terms)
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
