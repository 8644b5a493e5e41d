"""The rows of all op tables, and how a case of one becomes a program."""

import importlib
from pathlib import Path

import numpy as np

from oarlock import _core, fluid
from operators.rows import Floats, Ragged, Sequences, Sparse

HERE = Path(__file__).parent
OPS = [
    op
    for path in sorted((HERE / "tables").glob("*.py"))
    for op in importlib.import_module(f"operators.tables.{path.stem}").OPS
]


def schema_of(op_type, role):
    return {entry["name"]: entry for entry in _core.op_schema(op_type) if entry["role"] == role}


def split_case(op, case):
    """A case's inputs and its attributes."""
    roles = {entry["name"]: entry["role"] for entry in _core.op_schema(op.type) if entry["role"] != "output"}
    inputs = {
        name: value for name, value in case.items() if roles.get(name, "input" if name[0].isupper() else "") == "input"
    }
    return inputs, {name: value for name, value in case.items() if name not in inputs}


class Trial:
    """One case as a program: `feed` holds its inputs, `given` what the reference sees, and `results` its outputs.

    With `every_output`, those that the row leaves out follow those that it lists.
    """

    def __init__(self, op, case, dtype, open_batch=False, every_output=False):
        self.random = np.random.default_rng(7)
        self.dtype, self.open_batch = dtype, open_batch
        self.block = fluid.default_main_program().global_block()
        self.feed, self.lengths, self.slots, self.given = {}, {}, {}, {}
        slots, attrs = split_case(op, case)
        inputs = {}
        for slot in slots:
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
        for slot, entry in schema_of(op.type, "output").items():
            if every_output and slot not in outputs and not entry["updates"]:
                outputs[slot] = [self.block.create_var()]
                self.results.append((slot, *outputs[slot]))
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
