import numpy as np

from operators.rows import Op, case, ints

IDS = ints([[6], [0], [6]])
PIECES = {"X": [(7, 3), (3, 2), (9, 15)], "ids": [0, -1, 1], "widths": [3, 2, 15], "paddings": [-1, -1, 8]}


def dense_layer(X, Y, Bias, x_num_col_dims=1, relu=False):
    out = X.reshape(*X.shape[:x_num_col_dims], len(Y)) @ Y + Bias
    return np.maximum(out, 0) if relu else out


def concat_lookups(X, Ids, ids, paddings, **_):
    pieces = zip(X, ids, paddings, strict=True)
    return np.hstack([x if i < 0 else x[Ids[i].ravel()] * (Ids[i].reshape(-1, 1) != pad) for x, i, pad in pieces])


OPS = [
    Op(
        "dense_layer",
        dense_layer,
        [
            case(X=(5, 2, 3), Y=(6, 4), Bias=(4,), relu=True),
            case(X=(5, 2, 3), Y=(3, 4), Bias=(4,), x_num_col_dims=2),
            case(X=(0, 3), Y=(3, 4), Bias=(4,)),
        ],
        {
            "3 columns, but Y has 2 rows": case(X=(5, 3), Y=(2, 4), Bias=(4,)),
            "one value for each column": case(X=(5, 3), Y=(3, 4), Bias=(3,)),
        },
        gradients=(),
    ),
    Op(
        "concat_lookups",
        concat_lookups,
        [case(Ids=[IDS, IDS.ravel() + 2], **PIECES)],
        {
            "the id 9 is outside a table of 9 rows": case(Ids=[IDS, IDS + 3], **PIECES),
            "piece 2 has 2 rows": case(Ids=[IDS, IDS[:2]], **PIECES),
            "ids that are not there": case(Ids=[IDS], **PIECES),
        },
        gradients=(),
    ),
]
