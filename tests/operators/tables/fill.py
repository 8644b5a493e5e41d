import numpy as np

from operators.rows import Op, Sequences, case, ints

TYPES = {0: "bool", 2: "int32", 3: "int64", 5: "float32", 6: "float64"}


def constant(shape=(), dtype=5, value=0, str_value="", ShapeTensor=None, ShapeTensorList=None):
    shape = np.concatenate(ShapeTensorList) if ShapeTensorList else shape if ShapeTensor is None else ShapeTensor
    return np.full(shape, int(str_value) if str_value else value, TYPES[dtype])


def batch_like(Input, shape, value, input_dim_idx=0, output_dim_idx=0, lengths=None):
    shape = list(shape)
    shape[output_dim_idx] = len(lengths) if lengths else Input.shape[input_dim_idx]
    return constant(shape, value=value)


def number(value):
    return np.array([value])


def position_encoding(X, alpha=1.0, beta=1.0, lengths=None):
    steps = np.arange(X.shape[1]) if lengths is None else np.concatenate([np.arange(length) for length in lengths])
    angles = steps[:, None] * np.geomspace(1e-4, 1, X.shape[-1] // 2)[::-1]
    return alpha * X + beta * np.hstack([np.sin(angles), np.cos(angles)])


OPS = [
    Op(
        "fill_constant",
        constant,
        [
            case(shape=[2, 3], value=1.5),
            case(shape=[0], dtype=0),
            case(shape=[-1, 3], ShapeTensorList=[ints([2]), ints([3], "int32")], value=1.5),
            case(shape=[-1, -1], ShapeTensor=ints([2, 3], "int32")),
            case(shape=[1], dtype=3, value=9e18, str_value=str(2**63 - 1)),
        ],
        {
            "no negative size": case(shape=[-1, 2]),
            "must have no negative": case(ShapeTensor=ints([2, -3])),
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
    # test_random.py checks the distributions of these two.
    Op(
        "uniform_random_batch_size_like",
        lambda Input, min, max, **shape: batch_like(Input, value=min if min == max else np.nan, **shape),
        [case(Input=(4, 2), shape=[-1, 3], min=2.0, max=2.0)],
        gradients=(),
    ),
    Op(
        "gaussian_random_batch_size_like",
        lambda Input, mean, std, **shape: batch_like(Input, value=np.nan if std else mean, **shape),
        [case(Input=(4, 2), shape=[3, -1], input_dim_idx=1, output_dim_idx=1, mean=2.0, std=0.0)],
        gradients=(),
    ),
    Op(
        "shape",
        lambda Input: ints(Input.shape, "int32"),
        [case(Input=(2, 0, 3)), case(Input=ints([1])), case(Input=(4, 5))],
        gradients=(),
    ),
    Op("size", lambda Input: ints([Input.size]), [case(Input=(2, 0)), case(Input=(4, 5))], gradients=()),
    Op("is_empty", lambda X: np.array([X.size == 0]), [case(X=(2, 0)), case(X=(4, 5))], gradients=()),
    Op(
        "range",
        lambda Start, End, Step: np.arange(Start.item(), End.item(), Step.item()),
        [
            case(Start=number(start), End=number(end), Step=number(step))
            for start, end, step in [(0, 7, 2), (5, -1, -3), (3, 3, 1), (2**62, 2**62 + 3, 1), (0.5, 2.0, 0.25)]
        ],
        {
            "steps of 0 do not lead": case(Start=ints([0]), End=ints([1]), Step=ints([0])),
            "one number": case(Start=(2,), End=(1,), Step=(1,)),
        },
        gradients=(),
    ),
    Op(
        "linspace",
        lambda Start, Stop, Num: np.linspace(Start.item(), Stop.item(), Num.item()),
        [case(Start=(1,), Stop=(1,), Num=ints([count], "int32")) for count in (1, 6)],
        {"must be positive": case(Start=(1,), Stop=(1,), Num=ints([0], "int32"))},
        gradients=(),
    ),
    Op(
        "eye",
        lambda num_rows, num_columns=-1, dtype=5: np.eye(
            num_rows, None if num_columns == -1 else num_columns, dtype=TYPES[dtype]
        ),
        [case(num_rows=3), case(num_rows=2, num_columns=4, dtype=3)],
        {"cannot have -2 rows": case(num_rows=-2)},
    ),
    Op(
        "diag",
        lambda Diagonal: np.diag(Diagonal),
        [case(Diagonal=(3,)), case(Diagonal=ints([4, 5]))],
        {"must be a vector": case(Diagonal=(2, 2))},
        gradients=(),
    ),
    Op(
        "add_position_encoding",
        position_encoding,
        [case(X=(2, 5, 6)), case(X=(2, 3, 2), alpha=0.5, beta=2.0), case(X=Sequences((5, 4), [2, 0, 3]))],
        {"must be even": case(X=(2, 3, 5)), "or sequences": case(X=(2, 4))},
    ),
]
