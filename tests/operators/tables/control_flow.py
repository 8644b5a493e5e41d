import numpy as np

from operators.rows import Op, Sequences, case, ints


def mask(*values):
    return np.array(values, bool).reshape(-1, 1)


def split(X, Mask, lengths=None):
    if lengths is None:
        return X[Mask[:, 0]], X[~Mask[:, 0]]
    sides = Mask[:, 0], ~Mask[:, 0]
    return [Sequences(np.asarray(X)[np.repeat(side, lengths)], list(np.array(lengths)[side])) for side in sides]


def merge(X, Mask, InTrue, InFalse):
    merged = np.empty((len(Mask), *InTrue.shape[1:]), InTrue.dtype)
    merged[Mask[:, 0]], merged[~Mask[:, 0]] = InTrue, InFalse
    return merged


def gather_tree(Ids, Parents):
    paths, beams = np.empty_like(Ids), np.broadcast_to(np.arange(Ids.shape[2]), Ids.shape[1:])
    for time in reversed(range(len(Ids))):
        paths[time], beams = (np.take_along_axis(each[time], beams, 1) for each in (Ids, Parents))
    return paths


PARENTS = np.random.default_rng(0).integers(0, 3, (4, 2, 3))

OPS = [
    Op("print", lambda In, **_: In, [case(In=(2, 3)), case(In=Sequences(ints([[1], [2]]), [2]))]),
    Op("rnn_memory_helper", lambda X: X, [case(X=(2, 3))]),
    Op(
        "split_lod_tensor",
        split,
        [
            case(X=(4, 2), Mask=mask(1, 0, 0, 1)),
            case(X=(2, 3), Mask=mask(1, 1)),
            case(X=Sequences((6, 2), [2, 0, 1, 3]), Mask=mask(0, 1, 1, 0)),
        ],
        {"Mask has 2 values": case(X=(3, 2), Mask=mask(1, 0)), "level 1": case(X=(1, 2), Mask=mask(1), level=1)},
        outputs=("OutTrue", "OutFalse"),
    ),
    Op(
        "merge_lod_tensor",
        merge,
        [
            case(X=mask(1, 0, 1), Mask=mask(1, 0, 1), InTrue=(2, 3), InFalse=(1, 3)),
            case(X=mask(0, 0), Mask=mask(0, 0), InTrue=(0, 3), InFalse=(2, 3)),
        ],
        {
            "lacks the row": case(X=mask(1), Mask=mask(1, 1), InTrue=(1, 3), InFalse=(1, 3)),
            "cannot be 0 of the rows": case(X=mask(1), Mask=mask(1), InTrue=(1, 3), InFalse=(1, 3)),
            "differ in shape": case(X=mask(1), Mask=mask(1, 0), InTrue=(1, 3), InFalse=(1, 2)),
        },
    ),
    Op(
        "gather_tree",
        gather_tree,
        [case(Ids=np.arange(24).reshape(4, 2, 3), Parents=PARENTS), case(Ids=PARENTS[:0], Parents=PARENTS[:0])],
        {
            "the parent 1 at position 0": case(Ids=ints([[[5]]]), Parents=ints([[[1]]])),
            "one shape": case(Ids=PARENTS, Parents=PARENTS[1:]),
        },
    ),
]
