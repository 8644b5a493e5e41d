import math

import numpy as np

from operators.rows import Op, case


def mul(X, Y, x_num_col_dims=1, y_num_col_dims=1):
    rows, columns = X.shape[:x_num_col_dims], Y.shape[y_num_col_dims:]
    inner = math.prod(Y.shape[:y_num_col_dims])
    return (X.reshape(math.prod(rows), inner) @ Y.reshape(inner, math.prod(columns))).reshape(rows + columns)


def matmul(X, Y, transpose_X=False, transpose_Y=False, alpha=1):
    x, y = X.swapaxes(-1, -2) if transpose_X else X, Y.swapaxes(-1, -2) if transpose_Y else Y
    return np.atleast_1d(alpha * x @ y)


def turned(shape, transposed):
    return (*shape[:-2], shape[-1], shape[-2]) if transposed else shape


OPS = [
    Op(
        "mul",
        mul,
        [
            case(X=(5, 7), Y=(7, 3)),
            case(X=(2, 3, 4), Y=(12, 1)),
            case(X=(2, 3, 4), Y=(2, 2, 5), x_num_col_dims=2, y_num_col_dims=2),
            case(X=(0, 7), Y=(7, 3)),
            case(X=(2, 0), Y=(0, 3)),
        ],
        {"7 columns, but Y has 6 rows": case(X=(5, 7), Y=(6, 3)), "cannot be made matrices": case(X=(5,), Y=(5, 3))},
    ),
    Op(
        "matmul",
        matmul,
        [
            case(X=turned((*left, 3, 4), x), Y=turned((*right, 4, 5), y), transpose_X=x, transpose_Y=y, alpha=0.5)
            for left, right in [((), ()), ((2,), ()), ((), (2,)), ((2, 3), (2, 3)), ((0,), ())]
            for x in (False, True)
            for y in (False, True)
        ]
        + [case(X=(4,), Y=(4,)), case(X=(2, 3, 4), Y=(4,)), case(X=(4,), Y=(2, 4, 3))],
        {"4 columns, but Y has 3": case(X=(3, 4), Y=(3, 4)), "batch shapes": case(X=(2, 3, 4), Y=(3, 4, 5))},
    ),
]
