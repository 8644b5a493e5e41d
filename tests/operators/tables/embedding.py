import numpy as np

from operators.rows import Op, Sequences, Sparse, case, ints

TABLE = (7, 3)
IDS = ints([[6], [0], [2], [6]])


def look_up(W, Ids, padding_idx=-1, **_):
    return W[Ids] * (Ids != padding_idx)[..., None]


OPS = [
    Op(
        "lookup_table",
        lambda W, Ids, **attrs: look_up(W, Ids[..., 0], **attrs),
        [
            case(W=TABLE, Ids=IDS),
            case(W=TABLE, Ids=IDS, is_sparse=True),
            case(W=TABLE, Ids=IDS, padding_idx=6),
            case(W=TABLE, Ids=Sequences(IDS, [1, 0, 3]), is_sparse=True),
            case(W=TABLE, Ids=IDS.reshape(2, 2, 1)),
            case(W=TABLE, Ids=IDS[:0], is_sparse=True),
        ],
        {
            "axis of size 1": case(W=TABLE, Ids=IDS.reshape(2, 2)),
            "must be a matrix": case(W=(7,), Ids=IDS),
            r"\b7\b": case(W=TABLE, Ids=IDS + 1),
            "-1": case(W=TABLE, Ids=IDS - 1),
        },
    ),
    Op("lookup_table_v2", look_up, [case(W=TABLE, Ids=IDS), case(W=TABLE, Ids=IDS.reshape(2, 2), is_sparse=True)]),
    Op(
        "merge_selected_rows",
        lambda X: X,
        [case(X=Sparse(TABLE, [5, 1, 5])), case(X=Sparse(TABLE, []))],
        {"must be sparse rows": case(X=TABLE)},
    ),
    Op(
        "get_tensor_from_selected_rows",
        lambda X: X[np.flatnonzero(X.any(axis=1))],
        [case(X=Sparse(TABLE, [1, 5])), case(X=Sparse(TABLE, []))],
        {"must be sparse rows": case(X=TABLE)},
    ),
]
