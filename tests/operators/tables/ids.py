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


def filter_by_instag(Ins, Ins_tag, Filter_tag, is_lod, lengths, out_val_if_empty=0):
    samples = Ins.pieces() if is_lod else np.asarray(Ins)[:, None]
    kept = [sample for sample, tags in zip(samples, Ins_tag.pieces(), strict=True) if np.isin(tags, Filter_tag).any()]
    rows = kept or [np.full_like(np.asarray(Ins)[:1], out_val_if_empty)]
    return Sequences(np.concatenate(rows), list(map(len, rows))), np.full((len(rows), 1), bool(kept), Ins.dtype)


def tdm_child(X, TreeInfo, child_nums):
    children = TreeInfo[X][..., 3 : 3 + child_nums] * (X != 0)[..., None]
    return children, (TreeInfo[children][..., 0] != 0).astype(int)


def tdm_sampler(X, Travel, Layer, neg_samples_num_list, layer_offset_lod):
    """With one negative out of two nodes, nothing is left to chance."""
    ancestors = Travel[X.ravel()]
    exists = np.repeat(ancestors != 0, 2, 1).astype(int)
    nodes = np.stack([ancestors, Layer.reshape(-1, 2).sum(1) - ancestors], -1).reshape(exists.shape)
    return nodes * exists, exists * np.tile([1, 0], Travel.shape[1]), exists


TAGS = Sequences(ints([[1], [2], [3], [3]]), [1, 2, 1])
TREE = ints([[0, 0, 0, 0, 0], [0, 0, 0, 2, 3], [0, 1, 1, 4, 0], [7, 1, 1, 0, 0], [9, 2, 2, 0, 0]], "int32")
PATHS = {"Travel": ints([[1, 3], [2, 0], [1, 4]]), "neg_samples_num_list": [1, 1], "layer_offset_lod": [0, 2, 4]}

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
    Op(
        "filter_by_instag",
        filter_by_instag,
        [
            case(Ins=Sequences((5, 2), [2, 1, 2]), Ins_tag=TAGS, Filter_tag=ints([3, 8]), is_lod=True),
            case(Ins=(3, 2), Ins_tag=TAGS, Filter_tag=ints([1, 2]), is_lod=False),
            case(Ins=(3, 2), Ins_tag=TAGS, Filter_tag=ints([8]), is_lod=False, out_val_if_empty=2),
        ],
        {"one sequence of tags": case(Ins=(2, 2), Ins_tag=TAGS, Filter_tag=ints([1]), is_lod=False)},
        outputs=("Out", "LossWeight"),
    ),
    Op(
        "tdm_child",
        tdm_child,
        [case(X=ints([[0], [1], [2], [3]]), TreeInfo=TREE, child_nums=2)],
        {
            "node 5 is outside": case(X=ints([[5]]), TreeInfo=TREE, child_nums=2),
            "room for 3": case(X=ints([[1]]), TreeInfo=TREE, child_nums=3),
        },
        outputs=("Child", "LeafMask"),
    ),
    Op(
        "tdm_sampler",
        tdm_sampler,
        [case(X=ints([[2], [1], [0]]), Layer=ints([[1], [2], [3], [4]]), **PATHS)],
        {
            "item 3 is outside": case(X=ints([[3]]), Layer=ints([[1], [2], [3], [4]]), **PATHS),
            "too few distinct": case(X=ints([[0]]), Layer=ints([[1]] * 4), **PATHS),
        },
        outputs=("Out", "Labels", "Mask"),
    ),
]
