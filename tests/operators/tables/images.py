import numpy as np

from operators.rows import Floats, Op, case, positive


def sides(paddings, algorithm, sizes, taps, strides):
    """[(top, bottom), (left, right)]."""
    if algorithm == "SAME":
        totals = [max(0, (-(-size // step) - 1) * step + k - size) for size, k, step in zip(sizes, taps, strides)]
        return [(total // 2, total - total // 2) for total in totals]
    if algorithm == "VALID":
        return [(0, 0), (0, 0)]
    return [(pad, pad) for pad in paddings] if len(paddings) == 2 else [tuple(paddings[:2]), tuple(paddings[2:])]


def taps_of(padded, sizes, taps, strides, dilations):
    """For each tap, the view of `padded` that it meets in all windows."""
    for i, j in np.ndindex(*taps):
        window = padded[:, :, i * dilations[0] :: strides[0], j * dilations[1] :: strides[1]]
        yield i, j, window[:, :, : sizes[0], : sizes[1]]


def conv2d(Input, Filter, strides=(1, 1), paddings=(0, 0), dilations=(1, 1), groups=1, padding_algorithm="EXPLICIT"):
    taps = Filter.shape[2:]
    dilations = (1, 1) if padding_algorithm == "SAME" else dilations
    padded = np.pad(Input, [(0, 0), (0, 0), *sides(paddings, padding_algorithm, Input.shape[2:], taps, strides)])
    sizes = [
        (size - (k - 1) * gap - 1) // step + 1 for size, k, gap, step in zip(padded.shape[2:], taps, dilations, strides)
    ]
    filters = Filter.reshape(groups, -1, *Filter.shape[1:]).astype("float64")
    out = np.zeros((len(Input), *filters.shape[:2], *sizes))
    for i, j, met in taps_of(padded, sizes, taps, strides, dilations):
        grouped = met.reshape(len(Input), groups, Filter.shape[1], *sizes)
        out += np.einsum("ngchw,gfc->ngfhw", grouped, filters[..., i, j])
    return out.reshape(len(Input), len(Filter), *sizes)


def conv2d_transpose(Input, Filter, strides=(1, 1), paddings=(0, 0), dilations=(1, 1), groups=1, output_size=None):
    taps = Filter.shape[2:]
    pads = sides(paddings, "EXPLICIT", None, None, None)
    spans = [
        (size - 1) * step + (k - 1) * gap + 1 for size, k, gap, step in zip(Input.shape[2:], taps, dilations, strides)
    ]
    padded = np.zeros((len(Input), groups * Filter.shape[1], spans[0] + strides[0], spans[1] + strides[1]))
    grouped = Input.reshape(len(Input), groups, len(Filter) // groups, *Input.shape[2:])
    filters = Filter.reshape(groups, -1, *Filter.shape[1:]).astype("float64")
    for i, j, met in taps_of(padded, Input.shape[2:], taps, strides, dilations):
        met += np.einsum("ngchw,gcf->ngfhw", grouped, filters[..., i, j]).reshape(met.shape)
    height, width = output_size or [span - sum(pad) for span, pad in zip(spans, pads)]
    return padded[:, :, pads[0][0] :, pads[1][0] :][:, :, :height, :width]


ACTIVATIONS = {
    "": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


def convolution_layer(Bias, Addend=0, activation="", transposed=False, **convolution):
    sums = (conv2d_transpose if transposed else conv2d)(**convolution)
    return ACTIVATIONS[activation](sums + Bias[:, None, None] + Addend)


def pool2d(X, pooling_type, ksize, strides=(1, 1), paddings=(0, 0), padding_algorithm="EXPLICIT", **flags):
    if flags.get("global_pooling"):
        ksize, paddings = X.shape[2:], (0, 0)
    windows = []
    for size, k, step, (before, after) in zip(
        X.shape[2:], ksize, strides, sides(paddings, padding_algorithm, X.shape[2:], ksize, strides)
    ):
        if flags.get("adaptive"):
            windows.append([slice(i * size // k, -(-(i + 1) * size // k)) for i in range(k)])
        else:
            last = size + after - k + (step - 1 if flags.get("ceil_mode") else 0)
            windows.append([slice(max(0, start), max(0, start + k)) for start in range(-before, last + 1, step)])
    out = np.zeros((*X.shape[:2], *map(len, windows)))
    for i, j in np.ndindex(*out.shape[2:]):
        met = X[:, :, windows[0][i], windows[1][j]]
        count = met.shape[2] * met.shape[3] if flags.get("exclusive", True) else np.prod(ksize)
        out[:, :, i, j] = met.max((2, 3)) if pooling_type == "max" else met.sum((2, 3)) / max(count, 1)
    return out


def max_pool_with_index(X, **windows):
    largest = pool2d(X, "max", **windows)
    planes = X.reshape(*X.shape[:2], 1, 1, X.shape[2] * X.shape[3])
    return largest, (planes == largest[..., None]).argmax(-1)


def along_channels(X, data_layout):
    axis = X.ndim - 1 if data_layout == "NHWC" else 1
    others = tuple(each for each in range(X.ndim) if each != axis)
    return others, lambda values: np.expand_dims(values, others)


def batch_norm(X, Scale, Bias, Mean, Variance, data_layout="NCHW", epsilon=1e-5, momentum=0.9, **flags):
    others, spread = along_channels(X, data_layout)
    mean, variance = Mean, Variance
    if not (flags.get("is_test") or flags.get("use_global_stats")):
        mean, variance = X.mean(others), X.var(others)
        Mean, Variance = momentum * Mean + (1 - momentum) * mean, momentum * Variance + (1 - momentum) * variance
    reciprocal = 1 / np.sqrt(variance + epsilon)
    return (X - spread(mean)) * spread(Scale * reciprocal) + spread(Bias), Mean, Variance, mean, reciprocal


def affine_channel(X, Scale, Bias, data_layout="NCHW"):
    _, spread = along_channels(X, data_layout)
    return X * spread(Scale) + spread(Bias)


def resizing(nearest):
    def resize(X, out_h=0, out_w=0, scale=0, align_corners=True, align_mode=1):
        matrices = []
        for size, wanted in zip(X.shape[2:], (out_h, out_w)):
            wanted = int(size * scale) or wanted
            ratio = (size - align_corners) / (wanted - align_corners) if wanted > 1 else 0
            at = np.arange(wanted) * ratio
            if nearest:
                at = np.floor(at + 0.5 * align_corners)
            elif align_mode == 0 and not align_corners:
                at += (ratio - 1) / 2
            matrices.append(np.maximum(0, 1 - np.abs(np.clip(at, 0, size - 1)[:, None] - np.arange(size))))
        return matrices[0] @ X @ matrices[1].T

    return resize


def pad2d(X, paddings, mode="constant", pad_value=0, data_format="NCHW"):
    by_axis = {"N": (0, 0), "C": (0, 0), "H": paddings[:2], "W": paddings[2:]}
    options = {"constant_values": pad_value} if mode == "constant" else {}
    return np.pad(X, [by_axis[axis] for axis in data_format], mode, **options)


def maxout(X, groups, axis=1):
    return np.stack([each.max(axis) for each in np.split(X, X.shape[axis] // groups, axis)], axis)


def lrn(X, n, k, alpha, beta, data_format="NCHW"):
    axis = data_format.index("C")
    channels = np.arange(X.shape[axis])
    near = np.abs(channels[:, None] - channels) <= n // 2
    base = k + alpha * np.moveaxis(np.moveaxis(X**2, axis, -1) @ near, -1, axis)
    return X / base**beta, base


def small(*shape):
    """For long sums, whose rounding would otherwise pass the tolerance."""
    return Floats(shape, -0.1, 0.1)


IMAGES = (2, 4, 7, 6)
CONVOLUTION_ERRORS = {
    "not a batch of images": case(Input=(4, 7, 6), Filter=(4, 4, 3, 3)),
    "are empty": case(Input=(2, 4, 0, 6), Filter=(4, 4, 3, 3)),
    "four known, positive sizes": case(Input=IMAGES, Filter=(4, 4, 0, 3)),
    "have 4 channels": case(Input=IMAGES, Filter=(3, 3, 3, 3)),
    "0 groups do not divide": case(Input=IMAGES, Filter=(4, 4, 3, 3), groups=0),
    "strides must be from 1": case(Input=IMAGES, Filter=(4, 4, 3, 3), strides=[1, 0]),
    "dilations must hold 2": case(Input=IMAGES, Filter=(4, 4, 3, 3), dilations=[1]),
    "paddings must be from 0": case(Input=IMAGES, Filter=(4, 4, 3, 3), paddings=[-1, 0]),
    "2 or 4 numbers": case(Input=IMAGES, Filter=(4, 4, 3, 3), paddings=[1, 1, 1]),
    "EXPLICIT, SAME or VALID": case(Input=IMAGES, Filter=(4, 4, 3, 3), padding_algorithm="FULL"),
    "laid out as NCHW": case(Input=IMAGES, Filter=(4, 4, 3, 3), data_format="NHWC"),
}
STATISTICS = {"Scale": (4,), "Bias": (4,), "Mean": (4,), "Variance": positive(4)}
RESIZINGS = [
    case(X=IMAGES, scale=2.0),
    case(X=IMAGES, out_h=5, out_w=9, align_corners=False),
    case(X=IMAGES, out_h=14, out_w=4, align_corners=False, align_mode=0),
    case(X=(1, 1, 1, 3), out_h=2, out_w=1),
    case(X=(0, 2, 3, 3), scale=1.5),
]
RESIZING_ERRORS = {"sides from 1": case(X=IMAGES, scale=0.1), "not a batch of images": case(X=(3, 4), scale=2.0)}

OPS = [
    Op(
        "conv2d",
        conv2d,
        [
            case(Input=IMAGES, Filter=(3, 4, 3, 2)),
            case(Input=IMAGES, Filter=(5, 4, 1, 1)),
            case(Input=IMAGES, Filter=(6, 2, 3, 3), groups=2, strides=[2, 3], paddings=[0, 2, 1, 0]),
            case(Input=IMAGES, Filter=(2, 4, 3, 2), dilations=[2, 3], paddings=[5, 4], strides=[1, 2]),
            case(Input=IMAGES, Filter=(2, 4, 2, 3), strides=[2, 2], dilations=[2, 2], padding_algorithm="SAME"),
            case(Input=IMAGES, Filter=(2, 4, 2, 3), paddings=[1, 1], dilations=[1, 2], padding_algorithm="VALID"),
            # Word vectors, then several tiles in an image, then several images in a tile.
            case(Input=(3, 1, 5, 20), Filter=small(4, 1, 3, 20), strides=[1, 256], padding_algorithm="SAME"),
            case(Input=(2, 2, 45, 47), Filter=(3, 2, 3, 3), paddings=[1, 1]),
            case(Input=(50, 2, 7, 7), Filter=(4, 1, 3, 3), paddings=[1, 1], groups=2),
            case(Input=(0, 4, 7, 6), Filter=(3, 4, 3, 2)),
        ],
        CONVOLUTION_ERRORS | {"8 rows does not fit an image of 7": case(Input=IMAGES, Filter=(4, 4, 8, 3))},
        outputs=("Output",),
    ),
    Op(
        "depthwise_conv2d",
        conv2d,
        [
            case(Input=IMAGES, Filter=(4, 1, 3, 3), groups=4, paddings=[1, 1]),
            case(Input=IMAGES, Filter=(8, 1, 3, 3), groups=4),
            case(Input=(1, 18, 9, 8), Filter=(18, 1, 5, 5), groups=18, strides=[2, 2], paddings=[2, 1, 0, 2]),
            case(Input=IMAGES, Filter=(4, 1, 2, 3), groups=4, strides=[4, 3], dilations=[1, 2], paddings=[1, 2]),
            case(Input=(1, 2, 90, 100), Filter=(2, 1, 3, 3), groups=2, paddings=[1, 1]),
        ],
        outputs=("Output",),
    ),
    Op(
        "conv2d_transpose",
        conv2d_transpose,
        [
            case(Input=IMAGES, Filter=(4, 3, 2, 2), strides=[2, 2]),
            case(Input=IMAGES, Filter=(4, 3, 3, 2), groups=2, dilations=[2, 1], paddings=[1, 0, 2, 1]),
            case(Input=IMAGES, Filter=(4, 1, 3, 3), strides=[2, 3], paddings=[1, 1], output_size=[14, 18]),
            case(Input=(2, 3, 4, 1), Filter=(3, 2, 2, 5)),
            case(Input=(0, 4, 7, 6), Filter=(4, 3, 2, 2)),
        ],
        CONVOLUTION_ERRORS
        | {
            "output_size must be from 9 to 9": case(Input=IMAGES, Filter=(4, 3, 3, 3), output_size=[10, 8]),
            "would have -1 rows": case(Input=IMAGES, Filter=(4, 3, 3, 3), paddings=[5, 0]),
        },
        outputs=("Output",),
    ),
    Op(
        "depthwise_conv2d_transpose",
        conv2d_transpose,
        [case(Input=IMAGES, Filter=(4, 1, 4, 4), groups=4, strides=[2, 2], paddings=[1, 1])],
        outputs=("Output",),
    ),
    Op(
        "convolution_layer",
        convolution_layer,
        [
            *[
                case(Input=IMAGES, Filter=(3, 4, 3, 2), Bias=Floats((3,), -7, 7), activation=name)
                for name in ACTIVATIONS
            ],
            case(Input=IMAGES, Filter=(3, 4, 1, 1), Bias=(3,), Addend=(2, 3, 7, 6), activation="relu"),
            case(Input=IMAGES, Filter=(4, 1, 1, 1), Bias=(4,), Addend=IMAGES, groups=4, activation="hard_swish"),
            case(Input=IMAGES, Filter=(3, 4, 7, 1), Bias=(3,), Addend=(1, 3, 5, 1), activation="relu"),
            case(Input=IMAGES, Filter=(4, 3, 1, 2), Bias=(3,), Addend=(2, 3, 7, 7), transposed=True, activation="relu"),
        ],
        {
            "one value for each of 3 channels": case(Input=IMAGES, Filter=(3, 4, 1, 1), Bias=(4,)),
            "cannot add": case(Input=IMAGES, Filter=(3, 4, 1, 1), Bias=(3,), Addend=IMAGES),
            "is no transform": case(Input=IMAGES, Filter=(3, 4, 3, 3), Bias=(3,), Transformed=(36, 4, 3)),
            "cannot be part of": case(Input=IMAGES, Filter=(3, 4, 1, 1), Bias=(3,), activation="tanh"),
        },
        outputs=("Output",),
        gradients=(),
    ),
    Op(
        "pool2d",
        pool2d,
        [
            case(X=IMAGES, pooling_type=kind, **options)
            for kind in ("max", "avg")
            for options in (
                {"ksize": [3, 2], "strides": [2, 1], "paddings": [1, 1]},
                {"ksize": [3, 3], "strides": [2, 2], "paddings": [0, 2, 1, 0], "exclusive": False},
                {"ksize": [2, 1], "strides": [2, 5], "ceil_mode": True},
                {"ksize": [2, 3], "strides": [2, 2], "padding_algorithm": "SAME"},
                {"ksize": [-1, -1], "paddings": [1, 1], "global_pooling": True},
                {"ksize": [3, 8], "adaptive": True},
            )
        ]
        + [
            case(X=IMAGES, pooling_type="avg", ksize=[1, 1], paddings=[2, 2]),
            case(X=(0, 4, 7, 6), pooling_type="max", ksize=[2, 2]),
        ],
        {
            "'max' or 'avg'": case(X=IMAGES, pooling_type="min", ksize=[2, 2]),
            "ksize must be from 1": case(X=IMAGES, pooling_type="max", ksize=[0, 2]),
            "7 columns does not fit": case(X=IMAGES, pooling_type="max", ksize=[2, 7]),
        },
    ),
    Op(
        "max_pool2d_with_index",
        max_pool_with_index,
        [
            case(X=IMAGES, ksize=[3, 2], strides=[2, 1], paddings=[1, 1]),
            case(X=IMAGES, ksize=[3, 8], adaptive=True),
            case(X=IMAGES, ksize=[1, 1], global_pooling=True),
            case(X=(0, 4, 7, 6), ksize=[2, 2]),
        ],
        {"ksize must be from 1": case(X=IMAGES, ksize=[0, 2])},
        outputs=("Out", "Mask"),
    ),
    Op(
        "batch_norm",
        batch_norm,
        [
            case(X=IMAGES, **STATISTICS),
            case(X=(5, 4), **STATISTICS, momentum=0.5, epsilon=0.125),
            case(X=(2, 3, 5, 4), **STATISTICS, data_layout="NHWC"),
            case(X=(2, 4, 3), **STATISTICS, use_global_stats=True),
            case(X=(0, 4, 3), **STATISTICS, is_test=True),
        ],
        {
            "one value for each of 3 channels": case(X=(2, 3), **STATISTICS),
            "no axis of channels": case(X=(4,), **STATISTICS),
            "NCHW or NHWC": case(X=IMAGES, **STATISTICS, data_layout="CHWN"),
        },
        outputs=("Y", "Mean", "Variance", "SavedMean", "SavedVariance"),
        gradients=("X", "Scale", "Bias"),
        working_outputs=("SavedMean", "SavedVariance", "ReserveSpace"),
    ),
    Op(
        "affine_channel",
        affine_channel,
        [case(X=IMAGES, Scale=(4,), Bias=(4,)), case(X=IMAGES, Scale=(6,), Bias=(6,), data_layout="NHWC")],
        {"Bias is float32.3., but must have one value": case(X=IMAGES, Scale=(4,), Bias=(3,))},
    ),
    Op(
        "pad2d",
        pad2d,
        [
            case(X=IMAGES, paddings=[1, 0, 2, 3], pad_value=0.5),
            case(X=IMAGES, paddings=[6, 2, 0, 5], mode="reflect"),
            case(X=IMAGES, paddings=[0, 5, 2, 1], mode="edge", data_format="NHWC"),
            case(X=(0, 1, 1, 1), paddings=[1, 1, 1, 1], mode="edge"),
        ],
        {
            "from 0 to 6, not 7": case(X=IMAGES, paddings=[7, 0, 0, 0], mode="reflect"),
            "must hold 4 numbers": case(X=IMAGES, paddings=[1, 1]),
            "mode must be": case(X=IMAGES, mode="wrap"),
        },
    ),
    Op(
        "maxout",
        maxout,
        [case(X=IMAGES, groups=2), case(X=IMAGES, groups=3, axis=-1)],
        {"3 groups do not divide 4": case(X=IMAGES, groups=3), "axis must be": case(X=IMAGES, groups=1, axis=0)},
    ),
    Op(
        "lrn",
        lrn,
        [
            case(X=IMAGES, n=3, k=1.0, alpha=0.5, beta=0.75),
            case(X=IMAGES, n=9, k=2.0, alpha=0.25, beta=0.5, data_format="NHWC"),
        ],
        {"positive and odd": case(X=IMAGES, n=4)},
        outputs=("Out", "MidOut"),
        working_outputs=("MidOut",),
    ),
    Op("nearest_interp", resizing(nearest=True), RESIZINGS, RESIZING_ERRORS),
    Op("bilinear_interp", resizing(nearest=False), RESIZINGS, RESIZING_ERRORS),
]
