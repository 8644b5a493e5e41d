import numpy as np

from operators.rows import Op, Sparse, case, ints, positive


def broadcasting(function):
    def reference(X, Y, axis=-1):
        def laid(operand):
            rank = max(X.ndim, Y.ndim)
            if axis == -1 or operand.ndim == rank:
                return operand
            return operand.reshape(((1,) * axis + operand.shape + (1,) * rank)[:rank])

        return function(laid(X), laid(Y))

    return reference


SHAPES = [
    ((3, 19), (3, 19), -1),
    ((3, 19), (19,), 1),  # A bias.
    ((3, 19), (3, 1), -1),
    ((3, 19), (1,), -1),
    ((2, 3, 4), (2, 3), 0),
    ((2, 3, 4), (3,), 1),
    ((2, 3, 4), (4, 1), 2),  # Trailing ones may overhang.
    ((2, 1, 4, 1), (3, 1, 5), -1),
    ((3,), (2, 3, 4), 1),
    ((0, 3), (3,), -1),
]
FLOATS = [case(X=positive(*x), Y=positive(*y), axis=axis) for x, y, axis in SHAPES]
WHOLE = [
    case(X=ints([[7, -7, 2**40], [-8, 5, 3]]), Y=ints([2, -3, -1])),
    case(X=ints([4, -9], "int32"), Y=ints([4], "int32")),
]
BOOLEANS = [
    case(X=ints([[0], [1]], "bool"), Y=ints([0, 1], "bool")),
    case(X=ints([0, 0, 1, 1], "bool"), Y=ints([0, 1, 0, 1], "bool")),
]
MISFITS = {
    "do not broadcast": case(X=(3, 4), Y=(3,)),
    "does not fit into 2 axes": case(X=(3, 4), Y=(4,), axis=2),
    "int64": case(X=(3,), Y=ints([1, 2, 3])),
}
BY_ZERO = {"division by zero": case(X=ints([1, 2]), Y=ints([1, 0]))}
LEAST_OVER_MINUS_ONE = case(X=ints([-(2**63)]), Y=ints([-1]))


def divide(x, y):
    with np.errstate(over="ignore"):
        return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


OPS = [
    Op("elementwise_add", broadcasting(np.add), FLOATS + WHOLE, MISFITS),
    Op("elementwise_sub", broadcasting(np.subtract), FLOATS + WHOLE),
    Op(
        "elementwise_mul",
        broadcasting(np.multiply),
        [*FLOATS, *WHOLE, case(X=Sparse((5, 3), [4, 1, 4]), Y=(1,)), case(X=Sparse((5, 3), []), Y=(1,))],
        {"one number only": case(X=Sparse((5, 3), [1]), Y=(3,))},
    ),
    Op("elementwise_div", broadcasting(divide), [*FLOATS, *WHOLE, LEAST_OVER_MINUS_ONE], BY_ZERO),
    Op("elementwise_mod", broadcasting(np.mod), [*FLOATS[:3], *WHOLE, LEAST_OVER_MINUS_ONE], BY_ZERO),
    Op(
        "elementwise_floordiv",
        broadcasting(np.floor_divide),
        [*WHOLE, case(X=ints([[7, 8], [0, 9]]), Y=ints([2, 3]))],
        BY_ZERO,
    ),
    Op("elementwise_max", broadcasting(np.maximum), FLOATS + WHOLE),
    Op("elementwise_min", broadcasting(np.minimum), FLOATS + WHOLE),
    Op("elementwise_pow", broadcasting(np.power), [*FLOATS, case(X=ints([-3, 0, 7]), Y=ints([3, 0, 22]))]),
    Op("less_than", broadcasting(np.less), FLOATS[-4:] + WHOLE, MISFITS, gradients=()),
    Op("less_equal", broadcasting(np.less_equal), FLOATS[:1] + WHOLE, gradients=()),
    Op("greater_than", broadcasting(np.greater), FLOATS[:1] + WHOLE, gradients=()),
    Op("greater_equal", broadcasting(np.greater_equal), FLOATS[:1] + WHOLE, gradients=()),
    Op("equal", broadcasting(np.equal), FLOATS[:1] + WHOLE + BOOLEANS, gradients=()),
    Op("not_equal", broadcasting(np.not_equal), FLOATS[:1] + WHOLE, gradients=()),
    Op("logical_and", broadcasting(np.logical_and), BOOLEANS),
    Op("logical_or", broadcasting(np.logical_or), BOOLEANS),
    Op("logical_xor", broadcasting(np.logical_xor), BOOLEANS),
    Op("logical_not", lambda X: ~X, [case(X=ints([0, 1], "bool"))]),
    Op(
        "where",
        lambda Condition, X, Y: np.where(Condition, X, Y),
        [case(Condition=ints([[1, 0], [0, 1]], "bool"), X=(2, 2), Y=(2, 2))],
        {"differ in shape": case(Condition=ints([1], "bool"), X=(2,), Y=(2,))},
    ),
]
