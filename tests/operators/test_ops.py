"""Values, inferred shapes, gradients and errors of every registered op, from the tables in tables/."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from oarlock import _core, fluid
from oarlock.errors import Error
from operators.rows import Floats, Ragged, Sequences, Sparse

HERE = Path(__file__).parent
OPS = [
    op
    for path in sorted((HERE / "tables").glob("*.py"))
    for op in importlib.import_module(f"operators.tables.{path.stem}").OPS
]
# Ops that have no single right value, or need a table or a cluster: the test that covers each, from tests/.
ELSEWHERE = {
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


class Trial:
    """One case as a program: `feed` holds its inputs, `given` what the reference sees, and `results` its outputs."""

    def __init__(self, op, case, dtype, open_batch=False):
        self.random = np.random.default_rng(7)
        self.dtype, self.open_batch = dtype, open_batch
        self.block = fluid.default_main_program().global_block()
        self.feed, self.lengths, self.slots, self.given = {}, {}, {}, {}
        attrs = {name: value for name, value in case.items() if not name[0].isupper()}
        inputs = {}
        for slot in [name for name in case if name not in attrs]:
            many = isinstance(case[slot], list)
            pairs = [self.declare(slot, spec) for spec in (case[slot] if many else [case[slot]])]
            inputs[slot] = [variable for variable, _ in pairs]
            self.given[slot.replace("@", "_")] = [value for _, value in pairs] if many else pairs[0][1]
        self.given.update(attrs)
        outputs, self.results = {}, []
        for entry in op.outputs:
            slot, _, count = entry.partition("*")
            updated = slot in inputs
            if not updated:
                outputs[slot] = [self.block.create_var() for _ in range(int(count or 1))]
            self.results += [(slot, variable) for variable in (inputs if updated else outputs)[slot]]
        outputs.update({slot: self.block.create_var() for slot in op.working_outputs})
        self.block.append_op(type=op.type, inputs=inputs, outputs=outputs, attrs=attrs)

    def declare(self, slot, spec):
        if isinstance(spec, Sparse):
            return self.declare_sparse(spec)
        name = f"input{len(self.feed)}"
        if isinstance(spec, Sequences):
            self.given["lengths"] = self.lengths[name] = spec.lengths
            spec = spec.values
        spec = Floats(spec) if isinstance(spec, tuple) else spec
        value = self.random.uniform(spec.low, spec.high, spec.shape) if isinstance(spec, Floats) else spec
        value = value.astype(self.dtype) if value.dtype.kind == "f" else value
        self.feed[name], self.slots[name] = value, slot
        shape = (-1, *value.shape[1:]) if self.open_batch and not slot.startswith("Stat") else value.shape
        variable = self.block.create_var(name=name, shape=shape, dtype=value.dtype, lod_level=int(name in self.lengths))
        given = value.copy()
        if name in self.lengths:
            given = given.view(Ragged)
            given.lengths = self.lengths[name]
        return variable, given

    def declare_sparse(self, spec):
        ids, _ = self.declare("", np.array(spec.ids, "int64").reshape(-1, 1))
        grad, values = self.declare("", (len(spec.ids), spec.shape[1]))
        rows = self.block.create_var()
        inputs = {"W": fluid.layers.zeros(spec.shape, self.dtype), "Ids": ids, "Grad": grad}
        self.block.append_op("lookup_table_backward", inputs, {"Out": rows}, {"is_sparse": True})
        dense = np.zeros(spec.shape, self.dtype)
        np.add.at(dense, np.clip(spec.ids, 0, spec.shape[0] - 1).astype(int), values)
        return rows, dense

    def run(self, variables, **changed):
        feed = {**self.feed, **changed}
        for name, lengths in self.lengths.items():
            feed[name] = fluid.create_lod_tensor(feed[name], [lengths], fluid.CPUPlace())
        fetched = fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=variables, return_numpy=False)
        self.fetched_lengths = [each.recursive_sequence_lengths() for each in fetched]
        return [np.array(each) for each in fetched]


def densified(variable):
    if variable.type != fluid.core.VarDesc.VarType.SELECTED_ROWS:
        return variable
    return fluid.layers.sums([fluid.layers.zeros_like(variable), variable])


def expected_of(op, trial):
    expected = op.reference(**trial.given)
    results = list(expected) if len(trial.results) > 1 else [expected]
    trial.expected_lengths = {i: [list(each.lengths)] for i, each in enumerate(results) if isinstance(each, Sequences)}
    return [np.asarray(each.values if isinstance(each, Sequences) else each) for each in results]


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
    inputs = [given if isinstance(given, list) else [given] for slot, given in case.items() if slot[0].isupper()]
    values = [each.values if isinstance(each, Sequences) else each for given in inputs for each in given]
    is_float = [not isinstance(each, np.ndarray) or each.dtype.kind == "f" for each in values]
    return op.gradients != () and any(is_float) and not any(isinstance(each, Sparse) for each in values)


@pytest.mark.parametrize(("op", "case"), [each for each in CASES if differentiable(*each.values)])
def test_gradients(op, case):
    trial = Trial(op, case, "float64")
    terms = []
    for (slot, variable), expected in zip(trial.results, expected_of(op, trial)):
        if expected.dtype.kind == "f" and slot not in op.constant_outputs:
            weights, _ = trial.declare("", expected.shape)
            terms.append(fluid.layers.reduce_sum(fluid.layers.elementwise_mul(variable, weights)))
    loss = fluid.layers.sums(terms)
    floats = [name for name, slot in trial.slots.items() if slot and trial.feed[name].dtype.kind == "f"]
    pairs = fluid.backward.append_backward(loss, floats)
    assert [source.name for source, _ in pairs] == [
        name for name in floats if op.gradients is None or trial.slots[name] in op.gradients
    ]

    for (source, _), gradient in zip(pairs, trial.run([densified(gradient) for _, gradient in pairs])):
        value = trial.feed[source.name]
        assert gradient.shape == value.shape
        for _ in range(2):
            step = trial.random.normal(0, 1e-6, value.shape)
            above, below = (trial.run([loss], **{source.name: value + sign * step})[0][0] for sign in (1, -1))
            assert (above - below) / 2 == pytest.approx((gradient * step).sum(), rel=1e-5, abs=1e-13)


@pytest.mark.parametrize(("op", "pattern", "case"), REJECTS)
def test_errors(op, pattern, case):
    with pytest.raises(Error, match=pattern) as raised:
        trial = Trial(op, case, "float32")
        trial.run([variable for _, variable in trial.results])
    assert op.type in str(raised.value)
    assert "test_ops.py" in str(raised.value)
