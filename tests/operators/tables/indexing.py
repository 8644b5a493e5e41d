import numpy as np

from operators.rows import Op, case, ints

POINTS = ints([[1, 2], [0, 0], [1, 2]])


def gather_nd(X, Index):
    return np.atleast_1d(X[tuple(np.moveaxis(Index, -1, 0))])


def scatter(X, Ids, Updates, overwrite=True):
    out = X.copy()
    out[Ids] = Updates if overwrite else 0
    np.add.at(out, Ids, 0 if overwrite else Updates)
    return out


def scatter_nd_add(X, Index, Updates):
    out = X.copy()
    np.add.at(out, tuple(np.moveaxis(Index, -1, 0)), Updates)
    return out


def argsort(X, axis=-1, descending=False):
    places = np.argsort(-X if descending else X, axis, kind="stable")
    return np.take_along_axis(X, places, axis), places


def top_k(X, k=1, K=None):
    places = np.argsort(np.where(np.isnan(X), -np.inf, -X), axis=-1, kind="stable")[..., : k if K is None else K.item()]
    return np.take_along_axis(X, places, -1), places


def place_of(function):
    return lambda X, axis, keepdims=False: np.atleast_1d(function(X, axis, keepdims=keepdims))


EXTREMES = [
    case(X=(3, 4, 5), axis=1),
    case(X=(3, 4), axis=-1, keepdims=True),
    case(X=ints([1, 3, 3, 1]), axis=0),
    case(X=(0, 3), axis=1),
]
NO_EXTREME = {"no extreme": case(X=(2, 0), axis=1)}

OPS = [
    Op(
        "gather",
        lambda X, Index: X[Index.ravel()],
        [
            case(X=(4, 2, 3), Index=ints([3, 0, 3])),
            case(X=ints([5, 6]), Index=ints([[1], [1]], "int32")),
            case(X=(4, 2), Index=ints([])),
        ],
        {
            "index 4 at position 1": case(X=(4, 2), Index=ints([0, 4])),
            "vector or one column": case(X=(4, 2), Index=POINTS),
            "int32 or int64": case(X=(4, 2), Index=(1,)),
        },
    ),
    Op(
        "gather_nd",
        gather_nd,
        [
            case(X=(2, 3, 4), Index=POINTS),
            case(X=(2, 3), Index=POINTS[None].astype("int32")),
            case(X=(2, 3), Index=ints([[1]])),
        ],
        {"index 2 at position 1": case(X=(2, 2), Index=POINTS), "at most 1": case(X=(2,), Index=POINTS)},
    ),
    Op(
        "index_select",
        lambda X, Index, dim: np.take(X, Index, dim),
        [case(X=(2, 4, 3), Index=ints([3, 0, 3]), dim=1), case(X=(2, 4), Index=ints([1], "int32"), dim=-1)],
        {"index -1 at": case(X=(2, 4), Index=ints([-1]), dim=1)},
    ),
    Op(
        "index_sample",
        lambda X, Index: np.take_along_axis(X, Index, 1),
        [case(X=(3, 4), Index=POINTS)],
        {"equal height": case(X=(2, 4), Index=POINTS)},
    ),
    Op(
        "scatter",
        scatter,
        [case(X=(4, 2), Ids=ints([3, 0, 3]), Updates=(3, 2), overwrite=overwrite) for overwrite in (True, False)]
        + [
            case(X=ints([5, 6]), Ids=ints([1, 1], "int32"), Updates=ints([1, 2]), overwrite=False),
            case(X=(4, 2), Ids=ints([]), Updates=(0, 2)),
        ],
        {
            "must have the shape": case(X=(4, 2), Ids=ints([0]), Updates=(1, 3)),
            "index 4 at": case(X=(4, 2), Ids=ints([4]), Updates=(1, 2)),
        },
    ),
    Op(
        "scatter_nd_add",
        scatter_nd_add,
        [
            case(X=(2, 3, 4), Index=POINTS, Updates=(3, 4)),
            case(X=ints([[1, 2, 3]] * 2), Index=POINTS, Updates=ints([4, 5, 6])),
        ],
        {"must have the shape": case(X=(2, 3, 4), Index=POINTS, Updates=(2, 4))},
    ),
    Op(
        "multiplex",
        lambda X, Ids: np.stack(X)[Ids.ravel(), np.arange(len(Ids))],
        [case(X=[(3, 4)] * 2, Ids=ints([[1], [0], [1]], "int32"))],
        {"index 2 at": case(X=[(1, 4)] * 2, Ids=ints([[2]])), "for each row": case(X=[(3, 4)] * 2, Ids=ints([[0]]))},
    ),
    # Equal rows are the same in any order. test_random.py checks the order.
    Op(
        "shuffle_batch",
        lambda X, Seed: X if (X[:1] == X).all() else X * np.nan,
        [case(X=np.tile([0.5, 2.0], (5, 1)), Seed=ints([3]))],
        {"one number": case(X=(2, 2), Seed=ints([1, 2]))},
    ),
    Op(
        "argsort",
        argsort,
        [
            case(X=(3, 41)),
            case(X=(5, 4, 3), axis=1, descending=True),
            case(X=ints([2, 1, 2, 1, 0, 2]), axis=0, descending=True),
            case(X=(0, 3)),
            case(X=(3, 0)),
        ],
        {"no axis 2": case(X=(2, 3), axis=2)},
        outputs=("Out", "Indices"),
    ),
    Op(
        "top_k",
        top_k,
        [
            case(X=(3, 9), k=1),
            case(X=(2, 3, 9), k=4),
            case(X=(2, 5), k=5),
            case(X=(0, 5), k=2),
            case(X=(2, 5), K=ints([3], "int32")),
        ],
        {"from 1 to 5": case(X=(2, 5), k=6)},
        outputs=("Out", "Indices"),
    ),
    Op(
        "top_k",
        top_k,
        [case(X=np.array([[1, np.nan, 3, 2], [4, 3, 2, np.nan]]), k=2)],
        outputs=("Out", "Indices"),
        gradients=(),
    ),
    Op("arg_max", place_of(np.argmax), EXTREMES, NO_EXTREME, gradients=()),
    Op("arg_min", place_of(np.argmin), EXTREMES, NO_EXTREME, gradients=()),
]
