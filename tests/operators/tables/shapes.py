import math

import numpy as np

from operators.rows import Op, case, ints

CARRIED = {"outputs": ("Out", "XShape"), "constant_outputs": ("XShape",)}


def carrying(function):
    return lambda X, **attrs: (function(X, **attrs), np.zeros((0, *X.shape), X.dtype))


def unsqueeze(X, axes):
    for axis in axes:
        X = np.expand_dims(X, axis)
    return X


def split(X, axis, num=0, sections=()):
    sizes = [X.shape[axis] - sum(sections) - 1 if size == -1 else size for size in sections]
    return np.split(X, num or np.cumsum(sizes)[:-1], axis)


def cut(Input, axes, starts, ends, decrease_axis=()):
    bounds = {axis % Input.ndim: slice(start, end) for axis, start, end in zip(axes, starts, ends)}
    piece = Input[tuple(bounds.get(axis, slice(None)) for axis in range(Input.ndim))]
    return np.atleast_1d(piece.squeeze(tuple(decrease_axis)))


OPS = [
    Op(
        "reshape2",
        carrying(lambda X, shape: X.reshape([size or X.shape[axis] for axis, size in enumerate(shape)])),
        [case(X=(2, 3, 4), shape=[0, -1]), case(X=ints([1, 2, 3, 4]), shape=[2, 2]), case(X=(0, 4), shape=[-1, 2])],
        {
            "6 elements do not fit": case(X=(2, 3), shape=[4, -1]),
            "one negative size": case(X=(2, 3), shape=[-1, -1]),
            "0 elements do not fit": case(X=(0, 3), shape=[0, -1]),
        },
        **CARRIED,
    ),
    Op(
        "squeeze2",
        carrying(lambda X, axes: np.atleast_1d(X.squeeze(tuple(axes) or None))),
        [case(X=(2, 1, 3, 1), axes=[]), case(X=(2, 1, 3, 1), axes=[-1]), case(X=(1,), axes=[0])],
        {"has size 3, not 1": case(X=(2, 3), axes=[1])},
        **CARRIED,
    ),
    Op(
        "unsqueeze2",
        carrying(unsqueeze),
        [case(X=(2, 3), axes=[0, -1]), case(X=(0, 3), axes=[1])],
        {"no axis 4": case(X=(2, 3), axes=[4]), "at most 9 axes": case(X=(2, 3), axes=[0] * 8)},
        **CARRIED,
    ),
    Op(
        "flatten2",
        carrying(lambda X, axis: X.reshape(math.prod(X.shape[:axis]), -1)),
        [case(X=(2, 3, 4), axis=axis) for axis in range(4)],
        {"from 0 to 2": case(X=(2, 3), axis=3)},
        **CARRIED,
    ),
    Op(
        "transpose2",
        carrying(lambda X, axis: X.transpose(axis)),
        [case(X=(2, 3, 4, 5), axis=order) for order in ([0, 1, 2, 3], [1, 2, 3, 0], [3, 0, 2, 1])]
        + [case(X=(0, 3), axis=[1, 0]), case(X=(1, 1), axis=[1, 0])],
        {"each axis once": case(X=(2, 3), axis=[1, 1])},
        **CARRIED,
    ),
    Op(
        "concat",
        lambda X, axis: np.concatenate(X, axis),
        [
            case(X=[(2, 3), (2, 0), (2, 17)], axis=1),
            case(X=[(2, 3), (1, 3)], axis=0),
            case(X=[(2, 1, 4), (2, 3, 4)], axis=-2),
            case(X=[ints([1]), ints([2, 3])], axis=0),
            case(X=[(0, 3), (0, 2)], axis=1),
        ],
        {"on axis 1 only": case(X=[(2, 3), (3, 3)], axis=1), "differ in rank": case(X=[(2, 3), (2,)], axis=0)},
    ),
    Op(
        "split",
        split,
        [case(X=(2, 6), axis=1, num=3), case(X=(5, 2), axis=0, sections=[1, -1, 2]), case(X=(0, 3), axis=1, num=3)],
        {"equal pieces": case(X=(2, 4), axis=1, num=3), "add up to 4": case(X=(2, 4), axis=1, sections=[1, 1, 1])},
        outputs=("Out*3",),
    ),
    Op(
        "stack",
        lambda X, axis: np.stack(X, axis),
        [case(X=[(2, 4)] * 3, axis=axis) for axis in (0, 1, -1)],
        {"differ in shape": case(X=[(2, 3), (2, 4)])},
        outputs=("Y",),
    ),
    Op(
        "slice",
        cut,
        [
            case(Input=(4, 5, 6), axes=[0, 2], starts=[1, -4], ends=[1000, -1]),
            case(Input=(4, 5), axes=[1], starts=[2], ends=[3], decrease_axis=[1]),
            case(Input=(4,), axes=[0], starts=[-1], ends=[99], decrease_axis=[0]),
            case(Input=(4, 5), axes=[-1], starts=[4], ends=[2]),
        ],
        {
            "one start and one end": case(Input=(4,), axes=[0], starts=[], ends=[1]),
            "out of range": case(Input=(4,), axes=[0], starts=[4], ends=[5], decrease_axis=[0]),
        },
        outputs=("Out",),
    ),
]
