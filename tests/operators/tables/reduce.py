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

OPS = [
    Op("reduce_sum", folding(np.sum), [*CASES, WHOLE, case(X=(0, 3), dim=[0])], NO_AXIS),
    Op("reduce_mean", folding(np.mean), CASES, NO_AXIS),
    Op("reduce_max", folding(np.max), [*CASES, WHOLE], EMPTY),
    Op("reduce_min", folding(np.min), [*CASES, WHOLE], EMPTY),
    Op("mean", lambda X: X.mean().reshape(1), [case(X=(3, 4)), case(X=(1,))]),
]
