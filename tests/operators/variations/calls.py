"""A call of one op with all its values, which can be varied and sent to another process."""

import copy
from dataclasses import dataclass, field

import numpy as np

from operators.rows import Floats, Ragged, Sequences, Sparse
from operators.trial import schema_of, split_case


@dataclass
class Value:
    array: np.ndarray
    lod: list = field(default_factory=list)  # The lengths on each level.
    sparse: tuple | None = None  # The ids of the array's rows, and the height of the whole.
    items: int | None = None  # It is an array of that many copies.
    is_table: bool = False  # It is an empty hash table as wide as the array.
    spread: Floats | None = None  # What new elements are drawn from. Without it, they are copies of the old.

    def encode(self):
        array = self.array
        described = {"dtype": array.dtype.name, "shape": array.shape, "bytes": array.tobytes().hex(), "lod": self.lod}
        sparse = {"ids": self.sparse[0], "height": self.sparse[1]} if self.sparse else {}
        items = {} if self.items is None else {"items": self.items}
        return described | sparse | items | ({"table": True} if self.is_table else {})

    def reshape(self, shape, random):
        """Gives it other sizes. Whoever changes the number of rows must mend `lod` and `sparse`."""
        if self.spread:
            self.array = random.uniform(self.spread.low, self.spread.high, shape).astype(self.array.dtype)
        elif len(shape) == self.array.ndim and self.array.size:
            for axis, size in enumerate(shape):
                places = np.resize(random.permutation(self.array.shape[axis]), size)
                self.array = self.array if size == self.array.shape[axis] else self.array.take(places, axis)
        else:
            self.array = np.resize(self.array, shape)

    def for_reference(self):
        if self.sparse:
            dense = np.zeros((self.sparse[1], *self.array.shape[1:]), self.array.dtype)
            np.add.at(dense, np.array(self.sparse[0], int), self.array)
            return dense
        if not self.lod:
            return self.array.copy()
        ragged = self.array.copy().view(Ragged)
        ragged.lengths = self.lod[-1]
        return ragged


def value_of(spec, random):
    if isinstance(spec, Sparse):
        rows = value_of((len(spec.ids), *spec.shape[1:]), random)
        rows.sparse = (list(spec.ids), spec.shape[0])
        return rows
    if isinstance(spec, Sequences):
        rows = value_of(spec.values, random)
        rows.lod = [[int(length) for length in spec.lengths]]
        return rows
    if isinstance(spec, np.ndarray):
        return Value(spec.astype("float32") if spec.dtype.kind == "f" else spec.copy())
    spread = Floats(spec) if isinstance(spec, tuple) else spec
    return Value(random.uniform(spread.low, spread.high, spread.shape).astype("float32"), spread=spread)


@dataclass
class Call:
    type: str
    inputs: dict  # A slot -> its list of Values.
    attrs: dict
    counts: dict = field(default_factory=dict)  # Of the variables in each output that is a list.

    @classmethod
    def of(cls, op, case, random):
        specs, attrs = split_case(op, case)
        listed = {slot: given if isinstance(given, list) else [given] for slot, given in specs.items()}
        inputs = {slot: [value_of(spec, random) for spec in given] for slot, given in listed.items()}
        counts = {slot: int(count) for slot, _, count in (entry.partition("*") for entry in op.outputs) if count}
        return cls(op.type, inputs, copy.deepcopy(attrs), counts)

    @property
    def values(self):
        return [value for values in self.inputs.values() for value in values]

    def encode(self):
        """For JSON. An output has a number of variables, or the slot that it updates."""
        outputs = {
            slot: entry["updates"] or self.counts.get(slot, 1) for slot, entry in schema_of(self.type, "output").items()
        }
        inputs = {slot: [value.encode() for value in values] for slot, values in self.inputs.items()}
        attrs = {name: np.asarray(value).tolist() for name, value in self.attrs.items()}
        return {"type": self.type, "inputs": inputs, "attrs": attrs, "outputs": outputs}

    def arguments(self):
        """What a row's reference takes."""
        schema, given = schema_of(self.type, "input"), dict(self.attrs)
        for slot, values in self.inputs.items():
            arrays = [value.for_reference() for value in values]
            given[slot.replace("@", "_")] = arrays if schema[slot]["list"] else arrays[0]
            given.update(("lengths", value.lod[-1]) for value in values if value.lod)
        return given

    def __str__(self):
        def brief(value):
            shown = f"={value.array.ravel().tolist()}" if not value.spread and value.array.size <= 12 else ""
            extras = {
                "lod": value.lod or None,
                "sparse": value.sparse,
                "items": value.items,
                "table": value.is_table or None,
            }
            notes = "".join(f" {name} {extra}" for name, extra in extras.items() if extra is not None)
            return f"{value.array.dtype}{list(value.array.shape)}{shown}{notes}"

        inputs = [f"{slot}: {' & '.join(map(brief, values))}" for slot, values in self.inputs.items()]
        return f"{self.type}({', '.join(inputs + [f'{name}={value!r}' for name, value in self.attrs.items()])})"
