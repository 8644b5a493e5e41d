import numpy as np

from operators.rows import Floats, Op, Sequences, case

POOLS = {
    "SUM": lambda rows: rows.sum(0),
    "AVERAGE": lambda rows: rows.mean(0),
    "SQRT": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "MAX": lambda rows: rows.max(0),
    "FIRST": lambda rows: rows[0],
    "LAST": lambda rows: rows[-1],
}


def pool(X, lengths, pooltype, pad_value=0.0):
    pieces = np.split(X, np.cumsum(lengths)[:-1])
    return np.stack([POOLS[pooltype](rows) if len(rows) else np.full(X.shape[1:], pad_value) for rows in pieces])


def softmax(X, lengths):
    powers = [np.exp(piece - piece.max(initial=-np.inf)) for piece in X.pieces()]
    return Sequences(np.concatenate([each / each.sum() for each in powers]), lengths)


OPS = [
    Op(
        "sequence_pool",
        pool,
        [case(X=Sequences((7, 2, 5), [3, 0, 1, 3]), pooltype=name, pad_value=0.5) for name in POOLS]
        + [case(X=Sequences((0, 3), [0, 0]), pooltype="MAX")],
        {"must hold sequences": case(X=(3, 2)), "none of SUM": case(X=Sequences((1, 2), [1]), pooltype="MEDIAN")},
    ),
    Op(
        "sequence_softmax",
        softmax,
        [case(X=Sequences((6, 1), [2, 0, 3, 1])), case(X=Sequences(Floats((3,), 990, 1000), [3]))],
        {"one number in each row": case(X=Sequences((2, 2), [2]))},
    ),
]
