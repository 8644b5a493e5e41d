import numpy as np

from operators.rows import Op, Sequences, case, ints

ROWS = Sequences((7, 2), [2, 0, 4, 1])


def windows(pieces, size, start=0, padding=0):
    """[rows, size, width]"""
    found = [
        [piece[at] if 0 <= at < len(piece) else np.full_like(piece[0], padding) for at in range(first, first + size)]
        for piece in pieces
        for first in range(start, start + len(piece))
    ]
    return np.array(found, pieces[0].dtype).reshape(-1, size, pieces[0].shape[-1])


def sequence_conv(X, Filter, lengths, contextLength, contextStart=0):
    return Sequences(windows(X.pieces(), contextLength, contextStart).reshape(-1, len(Filter)) @ Filter, lengths)


def row_conv(X, Filter, lengths=None):
    return (windows(X.pieces() if lengths else X, len(Filter)) * Filter).sum(1).reshape(X.shape)


def im2sequence(X, kernels, strides=(1, 1), paddings=(0, 0, 0, 0)):
    padded = np.pad(X, [(0, 0), (0, 0), paddings[::2], paddings[1::2]])
    patches = np.lib.stride_tricks.sliding_window_view(padded, kernels, (2, 3))[:, :, :: strides[0], :: strides[1]]
    rows = patches.transpose(0, 2, 3, 1, 4, 5).reshape(-1, X.shape[1] * np.prod(kernels))
    return Sequences(rows, [patches.shape[2] * patches.shape[3]] * len(X))


OPS = [
    Op(
        "sequence_conv",
        sequence_conv,
        [
            case(X=ROWS, Filter=(6, 3), contextLength=3, contextStart=-1),
            case(X=ROWS, Filter=(8, 1), contextLength=4, contextStart=-5),
            case(X=ROWS, Filter=(4, 3), contextLength=2, contextStart=1),
            case(X=Sequences((0, 2), [0]), Filter=(4, 3), contextLength=2),
        ],
        {
            "Filter must have 2 x 2 rows": case(X=ROWS, Filter=(6, 3), contextLength=2),
            "stride must be 1": case(X=ROWS, Filter=(4, 3), contextLength=2, contextStride=2),
            "no window of 0 steps": case(X=ROWS, Filter=(0, 3), contextLength=0),
        },
    ),
    Op(
        "row_conv",
        row_conv,
        [case(X=ROWS, Filter=(3, 2)), case(X=(2, 3, 4), Filter=(5, 4)), case(X=Sequences((0, 2), [0]), Filter=(1, 2))],
        {
            r"Filter must be \[steps, 2\]": case(X=ROWS, Filter=(3, 3)),
            "must hold sequences": case(X=(3, 2), Filter=(1, 2)),
        },
    ),
    Op(
        "sequence_enumerate",
        lambda X, lengths, win_size, pad_value: Sequences(windows(X.pieces(), win_size, 0, pad_value)[..., 0], lengths),
        [case(X=Sequences(ints([[1], [2], [3], [4], [5]]), [3, 0, 2]), win_size=3, pad_value=9)],
        {"one id in each row": case(X=Sequences(ints([[1, 2]]), [1]), win_size=2)},
        gradients=(),
    ),
    Op(
        "im2sequence",
        im2sequence,
        [
            case(X=(2, 3, 4, 5), kernels=[2, 3]),
            case(X=(2, 2, 5, 4), kernels=[3, 2], strides=[2, 3], paddings=[1, 0, 2, 1]),
            case(X=(0, 1, 2, 2), kernels=[1, 1]),
        ],
        {
            "does not fit a padded side of 4": case(X=(1, 1, 4, 4), kernels=[5, 1]),
            "must be positive": case(X=(1, 1, 4, 4), kernels=[1, 1], strides=[0, 1]),
        },
    ),
]
