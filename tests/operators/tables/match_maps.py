import numpy as np

from operators.rows import Op, Sequences, case

HEIGHTS, WIDTHS = [3, 0, 1, 2], [4, 2, 1, 0]


def steps(lengths):
    return Sequences((sum(lengths), 1), lengths)


def flattened(maps):
    return Sequences(np.concatenate([each.ravel() for each in maps])[:, None], [each.size for each in maps])


def maps_of(X, ROW, COLUMN, channels):
    return [each.reshape(channels, *sizes) for each, *sizes in zip(X.pieces(), ROW.lengths, COLUMN.lengths)]


def match_matrix(X, Y, W, **_):
    maps = [np.einsum("ia,atb,jb->tij", x, W, y) for x, y in zip(X.pieces(), Y.pieces())]
    return flattened(maps), np.einsum("ia,atb->itb", X, W).reshape(-1, 1)


def var_conv(X, ROW, COLUMN, W, InputChannel, KernelH, KernelW, StrideH=1, StrideW=1, **_):
    results = []
    for image in maps_of(X, ROW, COLUMN, InputChannel):
        padded = np.pad(image, [(0, 0), (KernelH // 2, KernelH), (KernelW // 2, KernelW)])
        places = [(i, j) for i in range(0, image.shape[1], StrideH) for j in range(0, image.shape[2], StrideW)]
        results.append(np.array([W @ padded[:, i : i + KernelH, j : j + KernelW].ravel() for i, j in places]).T)
    return flattened(results)


def topk_average(X, ROW, COLUMN, topks, channel_num, **_):
    falling = [np.sort(each.swapaxes(0, 1))[..., ::-1] for each in maps_of(X, ROW, COLUMN, channel_num)]
    means = np.concatenate([np.stack([each[..., :k].sum(-1) / k for k in topks], -1) for each in falling])
    return Sequences(means.reshape(len(means), -1), ROW.lengths)


PAIRS = case(X=Sequences((6, 2), HEIGHTS), Y=Sequences((7, 3), WIDTHS), W=(2, 4, 3), dim_t=4)
MAPS = case(X=Sequences((26, 1), [24, 0, 2, 0]), ROW=steps(HEIGHTS), COLUMN=steps(WIDTHS))
CONVOLUTION = MAPS | case(W=(3, 12), InputChannel=2, OutputChannel=3, KernelH=3, KernelW=2)
OPS = [
    Op(
        "match_matrix_tensor",
        match_matrix,
        [PAIRS, PAIRS | case(Y=Sequences((7, 2), WIDTHS), W=(2, 4, 2))],
        {"equally many sequences": PAIRS | case(Y=Sequences((7, 3), [7])), "and W .width of X": PAIRS | case(dim_t=2)},
        outputs=("Out", "Tmp"),
    ),
    Op(
        "var_conv_2d",
        var_conv,
        [CONVOLUTION, CONVOLUTION | case(StrideH=2, StrideW=3)],
        {
            "must be 2 channels of ROW's steps": CONVOLUTION | case(ROW=steps([2, 0, 1, 2])),
            r"W must be \[3, 6\]": CONVOLUTION | case(KernelW=1),
            "must be positive": CONVOLUTION | case(StrideH=0),
        },
        gradients=("X", "W"),
    ),
    Op(
        "sequence_topk_avg_pooling",
        topk_average,
        [MAPS | case(topks=[1, 3], channel_num=2), MAPS | case(topks=[6], channel_num=2)],
        {
            "never fall": MAPS | case(topks=[3, 1], channel_num=2),
            "must be 1 channels": MAPS | case(topks=[1], channel_num=1),
        },
        gradients=("X",),
    ),
]
