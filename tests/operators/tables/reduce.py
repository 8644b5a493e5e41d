import numpy as np

from operators.rows import Op, case, ints


def folding(function):
    def reference(X, dim=(0,), keep_dim=False, reduce_all=False):
        return np.atleast_1d(function(X, axis=None if reduce_all else tuple(dim), keepdims=keep_dim))

    return reference


CASES = [
    *(case(X=(2, 3, 4, 5), dim=dim) for dim in ([0], [1], [-1], [1, 2], [0, 2], [3, 1], [0, 1, 2, 3])),
    case(X=(2, 1, 4), dim=[1], keep_dim=True),
    case(X=(2, 700), reduce_all=True, keep_dim=True),
    case(X=(0, 3), dim=[1]),
]
WHOLE = case(X=ints([[2**40, -1], [3, -2]]), dim=[1])
NO_AXIS = {"no axis 2": case(X=(2, 3), dim=[2])}
EMPTY = {"has no extreme": case(X=(0, 3), dim=[0])}

TRUTHS = [case(X=ints([[0, 1, 1], [0, 0, 1]], "bool"), dim=[axis]) for axis in (0, 1)] + [
    case(X=np.zeros((0, 2), bool), reduce_all=True)
]
ODD = [case(X=(2, 3)), case(X=(0, 3)), case(X=np.array([1, np.nan])), case(X=np.array([[-np.inf, 1]]))]


def cumsum(X, axis=-1, exclusive=False, reverse=False):
    ahead = np.flip(X, axis) if reverse else X
    sums = np.cumsum(ahead, axis, X.dtype) - ahead * exclusive
    return np.flip(sums, axis) if reverse else sums


OPS = [
    Op("reduce_sum", folding(np.sum), [*CASES, WHOLE, case(X=(0, 3), dim=[0])], NO_AXIS),
    Op(
        "reduce_mean",
        folding(lambda X, **over: np.mean(X, **over).astype(X.dtype)),
        [*CASES, case(X=ints([[2, 5], [4, 4]]), dim=[1])],
        NO_AXIS,
    ),
    Op("reduce_max", folding(np.max), [*CASES, WHOLE], EMPTY),
    Op("reduce_min", folding(np.min), [*CASES, WHOLE], EMPTY),
    Op("mean", lambda X: X.mean().reshape(1), [case(X=(3, 4)), case(X=(1,))]),
    Op(
        "reduce_prod",
        folding(np.prod),
        [*CASES[:6], *CASES[7:8], WHOLE, case(X=(0, 3), dim=[0]), case(X=np.array([[0, 2, 3], [0, 0, 4.0]]), dim=[1])],
        NO_AXIS,
    ),
    Op("reduce_all", folding(np.all), TRUTHS),
    Op("reduce_any", folding(np.any), TRUTHS),
    Op("isnan", lambda X: np.isnan(X).any().reshape(1), ODD, gradients=()),
    Op("isinf", lambda X: np.isinf(X).any().reshape(1), ODD, gradients=()),
    Op("isfinite", lambda X: np.isfinite(X).all().reshape(1), ODD, gradients=()),
    Op(
        "cumsum",
        cumsum,
        [
            case(X=(2, 3, 4)),
            case(X=(2, 3, 4), axis=1, exclusive=True),
            case(X=(5, 2), axis=0, reverse=True, exclusive=False),
            case(X=ints([1, 2, 3]), reverse=True, exclusive=True),
            case(X=(0, 3)),
        ],
        {"no axis 2": case(X=(2, 3), axis=2)},
    ),
]
