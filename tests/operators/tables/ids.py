import numpy as np

from operators.rows import Op, Sequences, case, ints

# What PaddlePaddle 1.8.5 gives for the rows [1, 2] and [3, 4], with two hashes below a million.
HASHES = {
    "int32": {(1, 2): [137722, 218407], (3, 4): [311603, 795590]},
    "int64": {(1, 2): [516524, 393896], (3, 4): [223640, 697562]},
}
VALUES = [
    case(X=ints([5, -3, 5, 2**40, 5]), dtype=2),
    case(X=np.array([0.5, 2, 0.5]), dtype=3),
    case(X=ints([], "int32"), dtype=2),
]


def one_hot(X, depth, allow_out_of_range=False):
    return (X[..., None] == np.arange(depth)).astype("float32")


def shard_index(X, index_num, nshards, shard_id, ignore_value=-1):
    shard, place = np.divmod(X, -(-index_num // nshards))
    return np.where(shard == shard_id, place, ignore_value)


def unique_with_counts(X, dtype):
    distinct = list(dict.fromkeys(X.tolist()))
    places = ints([distinct.index(value) for value in X.tolist()])
    return np.array(distinct, X.dtype), places, np.bincount(places)


OPS = [
    Op(
        "one_hot",
        lambda X, **attrs: one_hot(X.squeeze(-1), **attrs),
        [
            case(X=ints([[2], [0]]), depth=3),
            case(X=ints([[[5], [-1], [1]]], "int32"), depth=3, allow_out_of_range=True),
        ],
        {
            "id 3 at position 0": case(X=ints([[3]]), depth=3),
            "size 1": case(X=ints([[0, 1]]), depth=3),
            "must be positive": case(X=ints([[0]]), depth=0),
        },
    ),
    Op("one_hot_v2", one_hot, [case(X=ints([[2, 1], [0, 3]]), depth=4), case(X=ints([]), depth=2)]),
    Op(
        "hash",
        lambda X, mod_by, num_hash, lengths: (
            ints([HASHES[X.dtype.name][tuple(row)][:num_hash] for row in X.tolist()])[..., None] % mod_by
        ),
        [case(X=Sequences(ints([[1, 2], [3, 4]], dtype), [2]), mod_by=10**6, num_hash=2) for dtype in HASHES],
        {"must be positive": case(X=ints([[1]]), mod_by=0), "into int32": case(X=ints([[1]], "int32"), mod_by=2**40)},
    ),
    Op(
        "shard_index",
        shard_index,
        [case(X=ints([[0], [3], [4], [6]]), index_num=7, nshards=2, shard_id=1, ignore_value=-5)],
        {
            "id 7 at": case(X=ints([[7]]), index_num=7, nshards=2, shard_id=1),
            "no shard 2": case(X=ints([[0]]), index_num=7, nshards=2, shard_id=2),
        },
    ),
    Op(
        "unique",
        lambda X, dtype: unique_with_counts(X, dtype)[:2],
        VALUES,
        {"must be a vector": case(X=(2, 2))},
        outputs=("Out", "Index"),
        gradients=(),
    ),
    Op("unique_with_counts", unique_with_counts, VALUES, outputs=("Out", "Index", "Count"), gradients=()),
    Op(
        "where_index",
        lambda Condition: np.argwhere(Condition),
        [case(Condition=ints([[[0, 1, 1]], [[1, 0, 0]]], "bool")), case(Condition=ints([0, 0]))],
    ),
    # A certain class is always drawn. test_random.py checks the others.
    Op(
        "sampling_id",
        lambda X: np.argwhere(X == 1)[:, 1],
        [case(X=np.eye(3)[[2, 0, 1, 0]])],
        {"one column": case(X=(2, 0))},
        gradients=(),
    ),
]
