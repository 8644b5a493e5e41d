import math

import numpy as np

from operators.rows import Op, Sparse, case, ints

CARRIED = ("Out", "XShape")


def carrying(function):
    return lambda X, **attrs: (function(X, **attrs), np.zeros((0, *X.shape), X.dtype))


def unsqueeze(X, axes):
    for axis in axes:
        X = np.expand_dims(X, axis)
    return X


def split(X, axis, num=0, sections=()):
    sizes = [X.shape[axis] - sum(sections) - 1 if size == -1 else size for size in sections]
    return np.split(X, num or np.cumsum(sizes)[:-1], axis)


def given(listed, whole=None, parts=None):
    return np.concatenate(parts) if parts else listed if whole is None else whole


def reshape(X, shape=(), Shape=None, ShapeTensor=None):
    return X.reshape([size or X.shape[axis] for axis, size in enumerate(given(shape, Shape, ShapeTensor))])


def crop(X, shape=None, offsets=None, Y=None):
    corner = offsets or [0] * X.ndim
    sizes = shape if Y is None else Y.shape
    return X[tuple(slice(at, None if size == -1 else at + size) for at, size in zip(corner, sizes, strict=True))]


def expand(X, expand_times=(), ExpandTimes=None, expand_times_tensor=None):
    return np.tile(X, given(expand_times, ExpandTimes, expand_times_tensor))


def cut(
    Input,
    axes,
    starts=(),
    ends=(),
    strides=None,
    decrease_axis=(),
    infer_flags=(),
    StartsTensorList=None,
    EndsTensor=None,
):
    cuts = zip(axes, given(starts, None, StartsTensorList), given(ends, EndsTensor), strides or [1] * len(axes))
    bounds = {
        axis % Input.ndim: slice(start, None if step < 0 and end == -1 else end, step)
        for axis, start, end, step in cuts
    }
    piece = Input[tuple(bounds.get(axis, slice(None)) for axis in range(Input.ndim))]
    return np.atleast_1d(piece.squeeze(tuple(decrease_axis)))


OPS = [
    Op(
        "reshape2",
        carrying(reshape),
        [
            case(X=(2, 3, 4), shape=[0, -1]),
            case(X=ints([1, 2, 3, 4]), shape=[2, 2]),
            case(X=(0, 4), shape=[-1, 2]),
            case(X=(2, 6), shape=[-1, 2, -1], ShapeTensor=[ints([size], "int32") for size in (3, 2, -1)]),
            case(X=(2, 6), shape=[-1, -1], Shape=ints([4, 3], "int32")),
        ],
        {
            "6 elements do not fit": case(X=(2, 3), shape=[4, -1]),
            "8 elements do not fit": case(X=(2, 4), Shape=ints([3, 3])),
            "where int32 or int64": case(X=(2, 4), Shape=(2,)),
            "one negative size": case(X=(2, 3), shape=[-1, -1]),
            "0 elements do not fit": case(X=(0, 3), shape=[0, -1]),
        },
        outputs=CARRIED,
    ),
    Op(
        "squeeze2",
        carrying(lambda X, axes: np.atleast_1d(X.squeeze(tuple(axes) or None))),
        [case(X=(2, 1, 3, 1), axes=[]), case(X=(2, 1, 3, 1), axes=[-1]), case(X=(1,), axes=[0])],
        {"has size 3, not 1": case(X=(2, 3), axes=[1])},
        outputs=CARRIED,
    ),
    Op(
        "unsqueeze2",
        carrying(unsqueeze),
        [case(X=(2, 3), axes=[0, -1]), case(X=(0, 3), axes=[1])],
        {"no axis 4": case(X=(2, 3), axes=[4]), "at most 9 axes": case(X=(2, 3), axes=[0] * 8)},
        outputs=CARRIED,
    ),
    Op(
        "flatten2",
        carrying(lambda X, axis: X.reshape(math.prod(X.shape[:axis]), -1)),
        [case(X=(2, 3, 4), axis=axis) for axis in range(4)],
        {"from 0 to 2": case(X=(2, 3), axis=3)},
        outputs=CARRIED,
    ),
    Op(
        "transpose2",
        carrying(lambda X, axis: X.transpose(axis)),
        [case(X=(2, 3, 4, 5), axis=order) for order in ([0, 1, 2, 3], [1, 2, 3, 0], [3, 0, 2, 1])]
        + [case(X=(0, 3), axis=[1, 0]), case(X=(1, 1), axis=[1, 0])],
        {"each axis once": case(X=(2, 3), axis=[1, 1])},
        outputs=CARRIED,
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
            case(
                Input=(4, 5),
                axes=[0, 1],
                starts=[-1, 1],
                ends=[3, 4],
                infer_flags=[-1, 1],
                StartsTensorList=[ints([2], "int32"), ints([1], "int32")],
            ),
            case(Input=(4, 5), axes=[1], starts=[1], ends=[-1], EndsTensor=ints([-1], "int32"), infer_flags=[-1]),
        ],
        {
            "holds 32 bits": case(Input=(4,), axes=[0], starts=[0], ends=[2**31]),
            "one start and one end": case(Input=(4,), axes=[0], starts=[], ends=[1]),
            "out of range": case(Input=(4,), axes=[0], starts=[4], ends=[5], decrease_axis=[0]),
        },
        outputs=("Out",),
    ),
    Op(
        "strided_slice",
        cut,
        [
            case(Input=(7, 5), axes=[0, 1], starts=[1, -1], ends=[100, -100], strides=[3, -2], infer_flags=[1, 1]),
            case(Input=(4, 5), axes=[1], starts=[3], ends=[-1], strides=[-1], infer_flags=[1]),
            case(Input=(4, 5), axes=[1], starts=[1], ends=[3], strides=[-1], infer_flags=[1]),
        ],
        {"stride cannot be 0": case(Input=(4,), axes=[0], starts=[0], ends=[1], strides=[0])},
    ),
    Op(
        "unstack",
        lambda X, axis, num: [np.atleast_1d(piece) for piece in np.moveaxis(X, axis, 0)],
        [case(X=(3, 2), axis=0, num=3), case(X=(2, 4, 3), axis=-1, num=3), case(X=(3,), axis=0, num=3)],
        {"does not hold 3": case(X=(2, 2), axis=0, num=3)},
        outputs=("Y*3",),
    ),
    Op(
        "crop",
        crop,
        [case(X=(4, 5), shape=[2, 3], offsets=[1, 2]), case(X=(4, 5), Y=(2, 2), offsets=[0, 3])],
        {"does not lie inside": case(X=(4, 5), shape=[2, 3], offsets=[3, 0])},
        gradients=("X",),
    ),
    Op(
        "crop_tensor",
        crop,
        [case(X=(4, 5), shape=[-1, 3], offsets=[1, 2])],
        {"one size and one offset": case(X=(4, 5), shape=[2])},
    ),
    Op(
        "pad",
        lambda X, paddings, pad_value=0: np.pad(X, np.reshape(paddings, (-1, 2)), constant_values=pad_value),
        [
            case(X=(2, 3), paddings=[1, 0, 2, 3], pad_value=0.5),
            case(X=(0, 3), paddings=[0, 0, 0, 1]),
            case(X=ints([1]), paddings=[1, 1]),
        ],
        {
            "two paddings": case(X=(2, 3), paddings=[1, 1]),
            "-1 is out of range": case(X=(2,), paddings=[-1, 1]),
            "does not fit into int64": case(X=ints([1]), paddings=[1, 1], pad_value=1e30),
        },
    ),
    Op(
        "pad_constant_like",
        lambda X, Y, pad_value: np.pad(Y, [(0, a - b) for a, b in zip(X.shape, Y.shape)], constant_values=pad_value),
        [case(X=(4, 5), Y=(2, 3), pad_value=1.5)],
        {"does not lie inside": case(X=(2, 3), Y=(2, 4)), "X must be a dense": case(X=Sparse((4, 5), [1]), Y=(2, 3))},
        gradients=("Y",),
    ),
    Op(
        "reverse",
        lambda X, axis: np.flip(X, axis),
        [case(X=(2, 3, 4), axis=[0, -1]), case(X=(2, 3), axis=[0, 1]), case(X=(0, 3), axis=[0])],
        {"no axis 2": case(X=(2, 3), axis=[2])},
    ),
    Op("flip", lambda X, dims: np.flip(X, dims), [case(X=(2, 3, 4), dims=[1])]),
    Op(
        "tril_triu",
        lambda X, lower, diagonal=0: (np.tril if lower else np.triu)(X, diagonal),
        [case(X=(2, 3, 4), lower=True), case(X=(4, 3), lower=False, diagonal=-1)],
        {"two axes": case(X=(3,), lower=True)},
    ),
    Op(
        "expand",
        expand,
        [
            case(X=(2, 3, 1), expand_times=[2, 1, 4]),
            case(X=(2, 3), expand_times=[3, 2]),
            case(X=(0, 3), expand_times=[1, 2]),
            case(X=ints([1, 0], "bool"), expand_times=[2]),
            case(X=(2, 3), expand_times=[1, -1], expand_times_tensor=[ints([1], "int32"), ints([2], "int32")]),
            case(X=(2, 3), expand_times=[-1, -1], ExpandTimes=ints([2, 2], "int32")),
        ],
        {
            "one number for each axis": case(X=(2, 3), expand_times=[2]),
            "cannot be negative": case(X=(2,), ExpandTimes=ints([-1])),
        },
    ),
    Op(
        "expand_as",
        lambda X, target_tensor: np.tile(X, np.floor_divide(target_tensor.shape, X.shape)),
        [case(X=(2, 1), target_tensor=(4, 3))],
        {
            "cannot be repeated": case(X=(2,), target_tensor=(3,)),
            "must be a dense": case(X=(2, 1), target_tensor=Sparse((4, 3), [1])),
        },
        gradients=("X",),
    ),
]
