import numpy as np

from operators.rows import Op, Sequences, case, ints

TYPES = {0: "bool", 2: "int32", 3: "int64", 5: "float32", 6: "float64"}


def constant(shape, dtype=5, value=0, str_value=""):
    return np.full(shape, int(str_value) if str_value else value, TYPES[dtype])


def batch_like(Input, shape, value, input_dim_idx=0, output_dim_idx=0, lengths=None):
    shape = list(shape)
    shape[output_dim_idx] = len(lengths) if lengths else Input.shape[input_dim_idx]
    return constant(shape, value=value)


OPS = [
    Op(
        "fill_constant",
        constant,
        [
            case(shape=[2, 3], value=1.5),
            case(shape=[0], dtype=0),
            case(shape=[1], dtype=3, value=9e18, str_value=str(2**63 - 1)),
        ],
        {
            "no negative size": case(shape=[-1, 2]),
            "does not fit into int32": case(shape=[1], dtype=2, value=1e10),
            "is not a number": case(shape=[1], str_value="1x"),
        },
    ),
    Op(
        "fill_constant_batch_size_like",
        batch_like,
        [
            case(Input=(4, 2), shape=[-1, 3], value=2.0),
            case(Input=(4, 2), shape=[3, 7], value=2.0, input_dim_idx=1, output_dim_idx=1),
            case(Input=Sequences((4, 2), [3, 1]), shape=[-1, 3], value=2.0),
        ],
        {"only the size on axis 0": case(Input=(4, 2), shape=[-1, -1])},
        gradients=(),
    ),
    Op(
        "fill_any_like",
        lambda X, value: np.full_like(X, value),
        [case(X=(2, 3), value=0.5), case(X=ints([1]), value=3.0)],
        gradients=(),
    ),
    Op("fill_zeros_like", lambda X: np.zeros_like(X), [case(X=(2, 3)), case(X=ints([1]))], gradients=()),
    Op(
        "assign_value",
        lambda shape, dtype, **values: np.array(*values.values(), TYPES[dtype]).reshape(shape),
        [
            case(shape=[2, 1], dtype=5, fp32_values=[0.5, 2.0]),
            case(shape=[2], dtype=2, int32_values=[1, -2]),
            case(shape=[1], dtype=3, int64_values=[2**60 + 1]),
        ],
        {"1 values are given": case(shape=[2], dtype=5, fp32_values=[1.0])},
    ),
]
