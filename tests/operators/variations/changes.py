"""Random changes to a Call. Each takes the call and a generator, and knows nothing of any one op."""

import math

import numpy as np

from operators.rows import Floats
from operators.trial import schema_of
from operators.variations.calls import Call, Value

INT32, INT64 = np.iinfo("int32"), np.iinfo("int64")
DTYPES = ["float32", "float64", "int32", "int64", "bool", "uint8", "float16"]
MOST_ELEMENTS = 20000


def pick(random, choices):
    choices = list(choices)
    return choices[random.integers(len(choices))] if choices else None


def cut(random, rows, count, least=0):
    """`count` lengths that add up to `rows`: each at least `least`, if there is room."""
    count = max(count, 1) if rows else count
    floor = least if rows >= least * count else 0
    return (floor + random.multinomial(rows - floor * count, [1 / count] * count)).tolist() if count else []


def set_shapes(random, shapes, recount=lambda count: count, least=0):
    """Takes (value, shape) pairs. Values whose sequences were alike stay so."""
    drawn = {}
    for value, shape in shapes:
        if math.prod(shape) > MOST_ELEMENTS:
            continue
        value.reshape(shape, random)
        rows = shape[0] if shape else 0
        if value.sparse:
            value.sparse = (np.resize(value.sparse[0] or [0], rows).tolist(), value.sparse[1]) if shape else None
        if value.lod:
            old, key = value.lod[-1], (rows, *value.lod[-1])
            count = recount(len(old))
            unchanged = sum(old) == rows and count == len(old)
            value.lod = [drawn.setdefault(key, old if unchanged else cut(random, rows, count, least))]


def replace_size(call, random, new, least):
    old = pick(
        random,
        sorted(
            {size for value in call.values for size in value.array.shape}
            | {len(value.lod[-1]) for value in call.values if value.lod}
        ),
    )
    multiples = bool(old) and old > 1 and random.random() < 0.5  # Such as the four gates of an LSTM.

    def changed(size):
        return size // old * new if multiples and size % old == 0 else new if size == old else size

    shapes = [(value, [changed(size) for size in value.array.shape]) for value in call.values]
    set_shapes(random, shapes, changed, least)
    if random.random() < 0.5:
        for name, value in call.attrs.items():
            if type(value) is int and name != "dtype":
                call.attrs[name] = changed(value)
            elif isinstance(value, list):
                call.attrs[name] = [changed(each) if type(each) is int else each for each in value]


def resize(call, random):
    """One size changes wherever it occurs."""
    replace_size(call, random, pick(random, [1, 2, 3, 4, 5, 6, 7, 9, 17, 33]), least=1)


def rerank(call, random):
    """An axis comes or goes in all inputs, or in those of the highest rank."""
    highest = max((value.array.ndim for value in call.values), default=0)
    values = [value for value in call.values if value.array.ndim == highest] if random.random() < 0.6 else call.values
    axis, size, adds = random.integers(highest + 1), pick(random, [1, 2, 3]), random.random() < 0.7
    shapes = [(value, value.array.shape) for value in values if not value.sparse and (adds or value.array.ndim > 1)]
    set_shapes(
        random, [(value, [*shape[:axis], *[size] * adds, *shape[axis + (not adds) :]]) for value, shape in shapes]
    )


def redraw(call, random):
    """Other lengths for the sequences, and another order for listed values."""
    drawn, least = {}, random.integers(2)
    for value in call.values:
        if value.lod:
            value.lod = [drawn.setdefault(tuple(old := value.lod[-1]), cut(random, sum(old), len(old), least))]
        if value.array.ndim and not value.sparse:
            value.array = random.permutation(value.array)


def attribute_and_value(call, random):
    entry = pick(
        random,
        [
            entry
            for entry in schema_of(call.type, "attribute").values()
            if entry["name"] in call.attrs or entry["default"] is not None
        ],
    )
    return entry, entry and call.attrs.get(entry["name"], entry["default"])


def retune(call, random):
    """One attribute moves a little."""
    entry, old = attribute_and_value(call, random)

    def moved(value):
        if isinstance(value, bool | str):
            return value if isinstance(value, str) else not value
        if isinstance(value, float):
            return float(np.float32(value * random.uniform(0.3, 1.5) if value else random.random()))
        return int(value + pick(random, [-1, 1, 2]) if random.random() < 0.6 else random.integers(-3, 5))

    if entry and isinstance(old, list | tuple):
        call.attrs[entry["name"]] = [moved(each) if random.random() < 0.5 else each for each in old]
    elif entry and entry["name"].endswith("dtype"):
        call.attrs[entry["name"]] = old if entry["name"] == "in_dtype" else pick(random, [2, 3, 5, 6])
    elif entry:
        call.attrs[entry["name"]] = moved(float(old) if entry["type"] == "float" else old)


def borrow(call, random, other):
    """An attribute comes from another case of the op."""
    if name := pick(random, other.attrs):
        call.attrs[name] = other.attrs[name]


PLAUSIBLE = [resize, resize, rerank, redraw, retune, retune]


def empty(call, random):
    """One size becomes 0 wherever it occurs."""
    replace_size(call, random, 0, least=0)


def misfit(call, random):
    """One input alone gets another size or rank."""
    if value := pick(random, call.values):
        shape, axis = list(value.array.shape), random.integers(value.array.ndim + 1)
        size = shape[axis] if axis < len(shape) else 1
        shape[axis : axis + 1] = pick(
            random, [[0], [1], [size + 1], [max(size - 1, 0)], [2 * size], [], [size, 2], [1, size]]
        )
        set_shapes(random, [(value, shape if random.random() < 0.9 else pick(random, [[], [0], [1] * 9]))])


def poison(call, random):
    """Some elements of one input become extreme."""
    value = pick(random, [value for value in call.values if value.array.size and value.array.dtype.kind in "if"])
    if value and value.sparse and random.random() < 0.5:
        value.sparse[0][-1] = pick(random, [-1, value.sparse[1], INT64.max, INT64.min])
    elif value:
        if value.array.dtype.kind == "f":
            most = np.finfo(value.array.dtype).max
            extremes = [np.nan, np.inf, -np.inf, most, -most, 0, -1, min(3e9, float(most))]
        else:
            limits = np.iinfo(value.array.dtype)
            extremes = [-1, -2, 0, min(int(value.array.max()) + 1, limits.max), 100, INT32.max, limits.max, limits.min]
        value.array, value.spread = value.array.copy(), None
        value.array.flat[pick(random, [slice(None), random.integers(value.array.size)])] = pick(random, extremes)


def resequence(call, random):
    """One input gets empty sequences, another number of them, another level, none, or more than its rows hold."""
    value = pick(random, [value for value in call.values if value.lod and random.random() < 0.8] or call.values)
    if value and value.array.ndim and not value.sparse:
        rows, count = len(value.array), len(value.lod[-1]) if value.lod else 2
        lengths = pick(
            random,
            [
                [0] * (count - 1) + [rows],
                [rows] + [0] * (count - 1),
                cut(random, rows, count + 1),
                cut(random, rows + 50, count),
                cut(random, rows, max(count - 1, 0)),
            ],
        )
        value.lod = pick(random, [[lengths], [lengths], [], [cut(random, len(lengths), 2), lengths]])


def retype(call, random):
    """One input, or all of its type, get another type or become another kind of value."""
    if not (value := pick(random, call.values)):
        return
    if (kind := random.random()) < 0.5:
        old, new = value.array.dtype, pick(random, DTYPES)
        for each in [each for each in call.values if each.array.dtype == old] if kind < 0.3 else [value]:
            each.array = each.array.astype(new)
    elif kind < 0.8 and value.array.ndim:
        rows = len(value.array)
        value.array = value.array[: pick(random, [0, 1, rows])]
        # The gradient of a hash table has no height.
        value.lod, value.sparse = [], (list(range(len(value.array))), pick(random, [rows, rows, rows + 3, -1]))
    elif kind < 0.9:
        value.is_table = True
    else:
        value.items = pick(random, [0, 1, 3])


def reslot(call, random):
    """A slot loses a variable, gets one more, or an optional one appears."""
    if call.values and (slot := pick(random, schema_of(call.type, "input"))):
        values = call.inputs.setdefault(slot, [])
        if values and random.random() < 0.6:
            values.pop()
        else:
            values.append(Value(pick(random, call.values).array.copy()))


def extreme_of(entry, random):
    is_long = entry["type"].startswith("long") or entry["name"].endswith("seed")
    whole = [0, -1, 1, 2, -2, 10, 1000, INT32.max, INT32.min] + [INT64.max, INT64.min] * is_long
    choices = {
        "bool": [False, True],
        "float": [0.0, -1.0, 0.5, 1.0, 2.0, 1e-30, 3e9, 1e38, -1e38, np.nan, np.inf],
        "string": ["", "?"],
    }
    return pick(random, choices.get(entry["type"].removesuffix("s"), whole))


def overdo(call, random):
    """One attribute becomes extreme, or a list gets another length."""
    entry, old = attribute_and_value(call, random)
    if not entry:
        return
    new = extreme_of(entry, random)
    if entry["type"].endswith("s"):
        at = random.integers(len(old) + 1)
        new = pick(random, [[], [new] * len(old), [*old[:at], new, *old[at + 1 :]], list(old[:-1]), [*old, *old]])
    call.attrs[entry["name"]] = new


HOSTILE = [
    empty,
    empty,
    misfit,
    misfit,
    poison,
    poison,
    resequence,
    retype,
    retype,
    reslot,
    overdo,
    overdo,
    *PLAUSIBLE[1:5],
]


def from_schema(op_type, random):
    """A call of an op that has no row. Its inputs are often alike, so that some pass the shape rule."""
    shapes = [random.integers(1, 4, random.integers(1, 4)).tolist() for _ in range(2)] + [[1]]
    inputs = {}
    for slot, entry in schema_of(op_type, "input").items():
        dtype = {"T": "float32", "any": pick(random, ["float32", "int64"])}.get(entry["type"], entry["type"])
        for _ in range(random.integers(not entry["optional"], 2 + entry["list"])):
            value = Value(np.zeros(0, dtype), spread=Floats((), 0, 2))
            value.reshape(shapes[0] if random.random() < 0.6 else pick(random, shapes), random)
            value.lod = [cut(random, len(value.array), 2)] if random.random() < 0.2 else []
            value.items = 2 if entry["type"] == "any" and random.random() < 0.2 else None
            inputs.setdefault(slot, []).append(value)
    small = {"bool": [False, True], "float": [0.5], "string": [""]}
    attrs = {}
    for name, entry in schema_of(op_type, "attribute").items():
        if entry["default"] is None:
            one = pick(random, small.get(entry["type"].removesuffix("s"), [0, 1, 2]))
            attrs[name] = [one] * random.integers(3) if entry["type"].endswith("s") else one
    return Call(
        op_type,
        inputs,
        attrs,
        {slot: int(random.integers(1, 3)) for slot, entry in schema_of(op_type, "output").items() if entry["list"]},
    )
