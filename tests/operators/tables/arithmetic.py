import numpy as np

from operators.rows import Floats, Op, Sparse, case, ints

ROWS, NO_ROWS = Sparse((6, 3), [4, 1, 4, 4]), Sparse((6, 3), [])
TYPES = {0: "bool", 2: "int32", 3: "int64", 5: "float32", 6: "float64", 20: "uint8"}


def scale(X, scale=1, bias=0, bias_after_scale=True):
    return X * scale + bias if bias_after_scale else (X + bias) * scale


def dropout(X, dropout_prob, is_test=False, dropout_implementation=""):
    """The cases leave nothing to chance. See test_random.py for the rest."""
    mask = np.full(X.shape, is_test or dropout_prob == 0, "uint8")
    return X * mask * (1 if dropout_implementation else 1 - dropout_prob), mask


OPS = [
    Op("assign", lambda X: X, [case(X=(2, 3)), case(X=ints([1, 2])), case(X=ROWS), case(X=NO_ROWS), case(X=(0, 2))]),
    Op(
        "cast",
        lambda X, in_dtype, out_dtype: X.astype(TYPES[out_dtype]),
        [case(X=Floats((9,), 0, 50), in_dtype=6, out_dtype=code) for code in (0, 2, 3, 20)]
        + [case(X=ints([0, 1], "bool"), in_dtype=0, out_dtype=5), case(X=ints([2**40]), in_dtype=3, out_dtype=6)],
        {"cast to float16": case(X=(2,), in_dtype=5, out_dtype=4)},
        gradients=(),
    ),
    Op("cast", lambda X, **_: X, [case(X=(2, 3), in_dtype=6, out_dtype=6)]),
    Op(
        "scale",
        scale,
        [
            case(X=(3, 5), scale=0.5, bias=2.0),
            case(X=(3, 5), scale=0.5, bias=2.0, bias_after_scale=False),
            case(X=ints([2**40, -3]), scale=2, bias=1),
            case(X=ROWS, scale=3.0),
            case(X=NO_ROWS, scale=3.0),
        ],
        {"bias cannot be added": case(X=ROWS, bias=1.0), "does not fit into int64": case(X=ints([1]), scale=1e30)},
    ),
    Op(
        "increment",
        lambda X, step=1: X + step,
        [case(X=(1,), step=0.5), case(X=ints([2**40]))],
        {"one number": case(X=(2,)), "does not fit into int64": case(X=ints([1]), step=-1e30)},
    ),
    Op(
        "sum",
        lambda X: sum(X),
        [
            case(X=[(2, 9)] * 3),
            case(X=[(2,)]),
            case(X=[ints([1]), ints([2])]),
            case(X=[ROWS, NO_ROWS, ROWS]),
            case(X=[ROWS, (6, 3), NO_ROWS, (6, 3)]),
            case(X=[(0, 2)] * 2),
        ],
        {"differ in shape": case(X=[(2, 3), (3, 2)])},
    ),
    Op(
        "clip",
        lambda X, min, max: np.clip(X, min, max),
        [case(X=x, min=-0.25, max=0.5) for x in [(4, 9), ROWS, NO_ROWS]],
        {"exceeds max": case(X=(2,), min=1.0, max=0.0)},
    ),
    Op(
        "clip_by_norm",
        lambda X, max_norm: X * max_norm / max(np.linalg.norm(X), max_norm),
        [case(X=x, max_norm=limit) for x in [(4, 9), ROWS, NO_ROWS] for limit in (0.5, 100.0)],
        {"must be positive": case(X=(2,), max_norm=0.0)},
        gradients=(),
    ),
    Op(
        "dropout",
        dropout,
        [
            case(X=(3, 4), dropout_prob=0.25, is_test=True),
            case(X=(3, 4), dropout_prob=0.25, is_test=True, dropout_implementation="upscale_in_train"),
            case(X=(3, 4), dropout_prob=0.0),
            case(X=(3, 4), dropout_prob=1.0, dropout_implementation="upscale_in_train"),
        ],
        {
            "from 0 to 1": case(X=(2,), dropout_prob=1.5),
            "not 'other'": case(X=(2,), dropout_implementation="other"),
        },
        outputs=("Out", "Mask"),
    ),
]
