import numpy as np

from operators.rows import Floats, Op, Sparse, case, ints, positive

LABELS = ints([[2], [0], [3]])


def softmax(X, axis=-1):
    powers = np.exp(X - X.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def one_hot(X, Label, ignore_index, axis=-1):
    classes = np.indices(X.shape)[axis]
    label = Label if Label.ndim == X.ndim else Label[..., None]
    return (classes == label) & (label != ignore_index)


def cross_entropy(X, Label, soft_label=False, ignore_index=-100, axis=-1):
    weights = Label if soft_label else one_hot(X, Label, ignore_index, axis)
    return -(weights * np.log(X)).sum(axis, keepdims=Label.ndim == X.ndim)


def cross_entropy2(X, Label, ignore_index=-100):
    matched = (X * one_hot(X, Label, ignore_index)).sum(-1, keepdims=True)
    return cross_entropy(X, Label, ignore_index=ignore_index), matched, np.zeros((*X.shape, 0))


def sigmoid_cross_entropy(X, Label, ignore_index=-100, normalize=False):
    counted = Label != ignore_index
    return (np.logaddexp(0, X) - X * Label) * counted / (counted.sum() if normalize else 1)


OPS = [
    Op(
        "softmax",
        softmax,
        [case(X=(3, 21)), case(X=(2, 3, 4), axis=1), case(X=Floats((2, 3), 990, 1000), axis=0), case(X=(0, 2))],
        {"no axis 2": case(X=(2, 3), axis=2)},
    ),
    Op(
        "cross_entropy",
        cross_entropy,
        [
            case(X=positive(3, 4), Label=LABELS),
            case(X=positive(3, 4), Label=LABELS[:, 0]),
            case(X=positive(3, 3), Label=LABELS, ignore_index=3),
            case(X=positive(3, 4), Label=LABELS, ignore_index=0),
            case(X=positive(2, 3, 4), Label=positive(2, 3, 4), soft_label=True),
            case(X=(0, 4), Label=LABELS[:0]),
        ],
        {
            "label 3 at position 2 is outside": case(X=positive(3, 3), Label=LABELS),
            "labels must be int64": case(X=positive(3, 4), Label=(3, 1)),
            "Label must be a dense tensor": case(X=positive(3, 4), Label=Sparse((3, 4), [1]), soft_label=True),
            "soft labels must be": case(X=positive(3, 4), Label=(3, 1), soft_label=True),
        },
        outputs=("Y",),
        gradients=("X",),
    ),
    Op(
        "cross_entropy2",
        cross_entropy2,
        [case(X=positive(3, 4), Label=LABELS, ignore_index=0)],
        {"is outside": case(X=positive(3, 3), Label=LABELS)},
        outputs=("Y", "MatchX", "XShape"),
        working_outputs=("MatchX",),
    ),
    Op(
        "cross_entropy_grad2",
        lambda MatchX, XShape, Label, Y_GRAD: -Y_GRAD / MatchX * (np.arange(4) == Label),
        [case(MatchX=positive(3, 1), XShape=(3, 4, 0), Label=LABELS, **{"Y@GRAD": (3, 1)})],
        outputs=("X@GRAD",),
        gradients=(),
    ),
    Op(
        "softmax_with_cross_entropy",
        lambda Logits, Label, axis=-1, **attrs: (
            softmax(Logits, axis),
            cross_entropy(softmax(Logits, axis), Label, axis=axis, **attrs),
        ),
        [
            case(Logits=(3, 4), Label=LABELS),
            case(Logits=(3, 4), Label=LABELS, ignore_index=0),
            case(Logits=(1, 4, 3), Label=LABELS.reshape(1, 1, 3), axis=1),
            case(Logits=(2, 3, 4), Label=positive(2, 3, 4), soft_label=True, axis=1),
            case(Logits=(2, 2), Label=np.array([[0.25, 0.75], [1, 0]]), soft_label=True),
            case(Logits=(0, 4), Label=LABELS[:0]),
        ],
        {
            "label -1 at position 1": case(Logits=(3, 4), Label=LABELS - 1),
            "Label must be a dense tensor": case(Logits=(3, 4), Label=Sparse((3, 4), [1]), soft_label=True),
        },
        outputs=("Softmax", "Loss"),
        gradients=("Logits",),
    ),
    Op(
        "log_loss",
        lambda Predicted, Labels, epsilon=1e-4: (
            -Labels * np.log(Predicted + epsilon) - (1 - Labels) * np.log(1 - Predicted + epsilon)
        ),
        [case(Predicted=positive(5, 1), Labels=positive(5, 1), epsilon=0.125), case(Predicted=(0, 1), Labels=(0, 1))],
        {"differ in shape": case(Predicted=(5, 1), Labels=(4, 1))},
        outputs=("Loss",),
        gradients=("Predicted",),
    ),
    Op(
        "sigmoid_cross_entropy_with_logits",
        sigmoid_cross_entropy,
        [
            case(X=Floats((4, 3), -200, 200), Label=positive(4, 3)),
            case(X=(4,), Label=np.array([0, 1, -1, 1.0]), ignore_index=-1, normalize=True),
        ],
        {"differ in shape": case(X=(5, 1), Label=(5,))},
        gradients=("X",),
    ),
]
