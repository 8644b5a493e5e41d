import math

import numpy as np

from operators.rows import Floats, Op, Sequences, case, positive

SUMMARIES = {"BatchSize": Floats((4,), 5, 9), "BatchSum": (4,), "BatchSquareSum": Floats((4,), 2, 4)}


def norm(X, axis, epsilon=1e-10):
    length = np.sqrt((X * X).sum(axis, keepdims=True) + epsilon)
    return X / length, length


def cos_sim(X, Y):
    x, y = (each.reshape(len(each), math.prod(each.shape[1:])) for each in (X, Y))
    lengths = [np.maximum(np.linalg.norm(each, axis=1, keepdims=True), 1e-4) for each in (x, y)]
    return (x * y).sum(1, keepdims=True) / math.prod(lengths), *lengths


def layer_norm(X, Scale=1, Bias=0, begin_norm_axis=1, epsilon=1e-5):
    rows = X.reshape(-1, math.prod(X.shape[begin_norm_axis:]))
    mean, variance = rows.mean(1), rows.var(1)
    standard = (rows - mean[:, None]) / np.sqrt(variance[:, None] + epsilon)
    return (standard * Scale + Bias).reshape(X.shape), mean, variance


def data_norm(X, BatchSize, BatchSum, BatchSquareSum, scale_w=1, bias=0, slot_dim=-1, enable_scale_and_shift=False):
    means, scales = BatchSum / BatchSize, np.sqrt(BatchSize / BatchSquareSum)
    present = np.repeat(abs(X[:, ::slot_dim]) >= 1e-7, slot_dim, 1) if slot_dim > 0 else 1
    return ((X - means) * scales * scale_w + bias) * present, means, scales


def cvm(X, CVM, use_cvm=True, lengths=None):
    shows, clicks = np.log1p(X[:, :1]), np.log1p(X[:, 1:2])
    return np.hstack([shows, clicks - shows, X[:, 2:]]) if use_cvm else X[:, 2:]


OPS = [
    Op(
        "norm",
        norm,
        [case(X=(3, 4, 5), axis=1), case(X=(3, 4), axis=-1, epsilon=0.5), case(X=(0, 4), axis=1)],
        {"no axis 2": case(X=(2, 3), axis=2)},
        outputs=("Out", "Norm"),
    ),
    Op(
        "cos_sim",
        cos_sim,
        [case(X=(3, 4), Y=(3, 4)), case(X=(3, 2, 4), Y=(1, 2, 4)), case(X=(0, 4), Y=(0, 4))],
        {"rows of one shape": case(X=(3, 4), Y=(3, 5)), "or one": case(X=(3, 4), Y=(2, 4))},
        outputs=("Out", "XNorm", "YNorm"),
    ),
    Op(
        "bilinear_tensor_product",
        lambda X, Y, Weight, Bias=0: np.einsum("ia,kab,ib->ik", X, Weight, Y) + Bias,
        [case(X=(3, 4), Y=(3, 5), Weight=(2, 4, 5), Bias=(1, 2)), case(X=(0, 4), Y=(0, 5), Weight=(2, 4, 5))],
        {
            "equal height": case(X=(3, 4), Y=(2, 5), Weight=(2, 4, 5)),
            "weight must be": case(X=(3, 4), Y=(3, 5), Weight=(2, 5, 4)),
        },
    ),
    Op(
        "layer_norm",
        layer_norm,
        [
            case(X=(3, 4, 5), Scale=(20,), Bias=(20,)),
            case(X=(3, 4, 5), begin_norm_axis=2, epsilon=0.25),
            case(X=(0, 4), Scale=(4,)),
        ],
        {"from 1 to 1": case(X=(2, 3), begin_norm_axis=2), "must have the shape": case(X=(2, 3), Bias=(2,))},
        outputs=("Y", "Mean", "Variance"),
    ),
    Op(
        "data_norm",
        data_norm,
        [
            case(X=(3, 4), **SUMMARIES),
            case(X=(0, 4), **SUMMARIES),
            case(X=(3, 4), **SUMMARIES, scale_w=(4,), bias=(4,), enable_scale_and_shift=True, slot_dim=2),
        ],
        {"for each column": case(X=(3, 5), **SUMMARIES), "do not fill": case(X=(3, 4), slot_dim=3, **SUMMARIES)},
        outputs=("Y", "Means", "Scales"),
        counts=dict.fromkeys(SUMMARIES, np.s_[:]),
    ),
    Op(
        "cvm",
        cvm,
        [case(X=positive(3, 5), CVM=(3, 2)), case(X=Sequences(positive(4, 5), [3, 0, 1]), CVM=(3, 2), use_cvm=False)],
        {"two columns": case(X=(3, 1), CVM=(3, 2))},
        outputs=("Y",),
        gradients=("X",),
        counts={"X": np.s_[:, :2]},
    ),
]
