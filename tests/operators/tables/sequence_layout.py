import numpy as np

from operators.rows import Op, Sequences, case, ints

ROWS = Sequences((6, 2), [2, 0, 3, 1])
IDS = Sequences(ints([[4], [1], [0], [4], [4], [2]]), [2, 0, 3, 1])
NO_ROWS = Sequences((0, 2), [0, 0])


def packed(pieces, like):
    return Sequences(np.concatenate([np.asarray(like)[:0], *pieces]), [len(piece) for piece in pieces])


def expand(X, Y, **_):
    if not hasattr(X, "lengths"):
        return np.repeat(X, Y.lengths, axis=0)
    return packed([piece for piece, count in zip(X.pieces(), Y.lengths) for _ in range(count)], X)


def pad(X, PadValue, lengths, padded_length=None):
    out = np.broadcast_to(PadValue, (len(lengths), padded_length or max(lengths), *X.shape[1:])).copy()
    for line, piece in zip(out, X.pieces()):
        line[: len(piece)] = piece
    return out, ints(lengths)


def unpad(X, Length):
    lines = X[..., None] if X.ndim == 2 else X
    return Sequences(np.concatenate([line[:length] for line, length in zip(lines, Length.flat)]), Length.ravel())


def lod_reset(X, Y=None, target_lod=None, **_):
    return Sequences(X, Y.lengths if hasattr(Y, "lengths") else np.diff(target_lod or Y))


def mask(X, out_dtype, MaxLenTensor=None, maxlen=None):
    steps = MaxLenTensor[0] if MaxLenTensor is not None else maxlen or int(X.max(initial=0))
    return (np.arange(steps) < X[..., None]).astype({0: bool, 3: "int64", 5: "float32"}[out_dtype])


def scatter(X, Ids, Updates, lengths):
    out = X.copy()
    np.add.at(out, (np.repeat(np.arange(len(X)), lengths), np.asarray(Ids).ravel()), np.asarray(Updates).ravel())
    return out


OPS = [
    Op(
        "sequence_expand",
        expand,
        [
            case(X=(4, 3), Y=IDS),
            case(X=ROWS, Y=Sequences(IDS.values, [3, 1, 0, 2]), ref_level=0),
            case(X=ints([7, 8, 9, 6]), Y=IDS),
            case(X=(2, 3), Y=NO_ROWS),
        ],
        {
            "X has 3 rows, but Y has 4 sequences": case(X=(3, 3), Y=IDS),
            "Y has no level 1": case(X=(4, 3), Y=IDS, ref_level=1),
            "Y must hold sequences": case(X=(4, 3), Y=(4, 1)),
        },
        gradients=("X",),
    ),
    Op(
        "sequence_expand_as",
        lambda X, Y, **_: Sequences(np.repeat(X, Y.lengths, axis=0), Y.lengths),
        [case(X=(4, 3, 2), Y=IDS), case(X=Sequences((4, 2), [1, 3]), Y=IDS), case(X=(2, 3), Y=NO_ROWS)],
        {"X has 3 rows, but Y has 4 sequences": case(X=(3, 3), Y=IDS)},
        gradients=("X",),
    ),
    Op(
        "sequence_pad",
        pad,
        [
            case(X=ROWS, PadValue=(1,)),
            case(X=ROWS, PadValue=(2,), padded_length=5),
            case(X=IDS, PadValue=ints([-1])),
            case(X=NO_ROWS, PadValue=(1,)),
            case(X=NO_ROWS, PadValue=(1,), padded_length=2),
        ],
        {
            "has 3 steps, but the padded length is 2": case(X=ROWS, PadValue=(1,), padded_length=2),
            "PadValue must be one number": case(X=ROWS, PadValue=(3,)),
        },
        outputs=("Out", "Length"),
        gradients=("X",),
    ),
    Op(
        "sequence_unpad",
        unpad,
        [
            case(X=(3, 4, 2), Length=ints([4, 0, 2])),
            case(X=(2, 3), Length=ints([[1], [3]], "int32")),
            case(X=(2, 3, 2, 2), Length=ints([0, 0])),
        ],
        {
            "sequence 1 has the length 5": case(X=(2, 4), Length=ints([1, 5])),
            "sequence 0 has the length -1": case(X=(2, 4), Length=ints([-1, 1])),
            "one number for each of the 2": case(X=(2, 4), Length=ints([1])),
            "must be int64 or int32": case(X=(2, 4), Length=(2,)),
        },
    ),
    Op(
        "sequence_concat",
        lambda X, **_: packed([np.concatenate(pieces) for pieces in zip(*(x.pieces() for x in X))], X[0]),
        [case(X=[ROWS, Sequences((5, 2), [1, 0, 0, 4]), ROWS]), case(X=[NO_ROWS, NO_ROWS])],
        {
            "differ in their number of sequences": case(X=[ROWS, NO_ROWS]),
            "the rows of .* differ": case(X=[ROWS, Sequences((6, 3), ROWS.lengths)]),
        },
    ),
    Op(
        "sequence_reverse",
        lambda X, **_: packed([piece[::-1] for piece in X.pieces()], X),
        [case(X=ROWS), case(X=IDS), case(X=NO_ROWS)],
        {"must hold sequences": case(X=(3, 2))},
        outputs=("Y",),
    ),
    Op(
        "sequence_slice",
        lambda X, Offset, Length, **_: packed(
            [piece[first : first + count] for piece, first, count in zip(X.pieces(), Offset.flat, Length.flat)], X
        ),
        [case(X=ROWS, Offset=ints([[0], [0], [1], [1]]), Length=ints([[1], [0], [2], [0]]))],
        {
            "sequence 2 has 3 steps, so 3 cannot": case(X=ROWS, Offset=ints([0, 0, 1, 0]), Length=ints([1, 0, 3, 1])),
            "from step -1 on": case(X=ROWS, Offset=ints([-1, 0, 1, 0]), Length=ints([1, 0, 1, 1])),
            "one number for each of the 4": case(X=ROWS, Offset=ints([0]), Length=ints([1])),
        },
    ),
    Op(
        "sequence_reshape",
        lambda X, new_dim, lengths: Sequences(X.reshape(-1, new_dim), [n * X.shape[1] // new_dim for n in lengths]),
        [case(X=ROWS, new_dim=1), case(X=Sequences((6, 2), [2, 0, 4]), new_dim=4), case(X=NO_ROWS, new_dim=3)],
        {"sequence 2 do not fill rows of 4": case(X=ROWS, new_dim=4), "must be positive": case(X=ROWS, new_dim=0)},
    ),
    Op(
        "lod_reset",
        lod_reset,
        [case(X=(6, 3), Y=IDS), case(X=ROWS, Y=ints([0, 5, 6], "int32")), case(X=ROWS, target_lod=[0, 0, 6])],
        {
            "add up to 6, but there are 5 rows": case(X=(5, 3), Y=IDS),
            "must start at 0": case(X=ROWS, target_lod=[4, 2]),
            "either Y or target_lod": case(X=ROWS),
            "but there are 2 sequences on the next level": case(X=ROWS, target_lod=[0, 1, 6], append=True),
        },
    ),
    Op(
        "sequence_mask",
        mask,
        [
            case(X=ints([3, 0, 1]), out_dtype=3),
            case(X=ints([[3, -1], [1, 7]], "int32"), out_dtype=0, maxlen=4),
            case(X=np.array([2.0, 1.0]), MaxLenTensor=ints([3], "int32"), out_dtype=5),
            case(X=ints([]), out_dtype=5),
        ],
        {
            "must not be negative": case(X=ints([1]), MaxLenTensor=ints([-2]), out_dtype=3),
            "must be less than": case(X=np.array([np.inf]), out_dtype=3),
        },
        outputs=("Y",),
        gradients=(),
    ),
    Op(
        "sequence_scatter",
        scatter,
        [case(X=(4, 5), Ids=IDS, Updates=Sequences((6, 1), IDS.lengths))],
        {
            "index 4 at position 0 is outside": case(X=(4, 4), Ids=IDS, Updates=(6, 1)),
            "X has 3 rows": case(X=(3, 5), Ids=IDS, Updates=(6, 1)),
            "one number for each": case(X=(4, 5), Ids=IDS, Updates=(5, 1)),
        },
    ),
]
