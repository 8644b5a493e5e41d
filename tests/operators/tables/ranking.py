import numpy as np

from operators.rows import Floats, Op, case, ints, positive

SIGNS = np.array([[1.0], [-1], [1], [-1]])


def softplus(x):
    return np.logaddexp(0, x)


def margin_rank_loss(Label, X1, X2, margin):
    shortfall = margin - Label * (X1 - X2)
    return np.maximum(shortfall, 0), (shortfall > 0).astype(X1.dtype)


def bpr_loss(X, Label):
    every = softplus(X - np.take_along_axis(X, Label, -1)).sum(-1, keepdims=True)
    return (every - np.log(2)) / (X.shape[-1] - 1)


def huber(error, delta):
    return np.where(abs(error) <= delta, error**2 / 2, delta * (abs(error) - delta / 2))


def smooth_l1_loss(X, Y, InsideWeight=1, OutsideWeight=1, sigma=1):
    error = (X - Y) * InsideWeight
    each = sigma**2 * huber(error, sigma**-2) * OutsideWeight
    return error, each.sum(tuple(range(1, X.ndim)))[:, None]


def kldiv_loss(X, Target, reduction):
    each = np.where(Target > 0, Target * (np.log(abs(Target)) - X), 0)
    return (
        each
        if reduction == "none"
        else each.sum().reshape(1) / {"sum": 1, "mean": X.size, "batchmean": len(X)}[reduction]
    )


def teacher_student(X, Label):
    click = np.where(Label < 0, Label >= -1, Label >= 1)
    return softplus(X) - X * click + np.where(Label < 0, 0, softplus(X) - X * (Label - click))


def center_loss(X, Label, Centers, CenterUpdateRate, cluster_num, need_update):
    errors, chosen = X - Centers[Label.ravel()], Label.ravel() == np.arange(cluster_num)[:, None]
    step = CenterUpdateRate * (chosen @ errors) / (1 + chosen.sum(1, keepdims=True))
    return errors, (errors**2).sum(1, keepdims=True) / 2, Centers + need_update * step


CENTRES = {"X": (4, 2), "Label": ints([[1], [2], [1], [1]]), "Centers": (3, 2), "CenterUpdateRate": positive(1)}

OPS = [
    Op(
        "rank_loss",
        lambda Label, Left, Right: softplus(Left - Right) - Label * (Left - Right),
        [case(Label=positive(4, 1), Left=Floats((4, 1), -99, 99), Right=(4, 1))],
        {"one shape": case(Label=(4, 1), Left=(4, 1), Right=(3, 1))},
        gradients=("Left", "Right"),
    ),
    Op(
        "margin_rank_loss",
        margin_rank_loss,
        [case(Label=SIGNS, X1=(4, 1), X2=(4, 1), margin=0.25)],
        {"one shape": case(Label=SIGNS, X1=(3, 1), X2=(3, 1))},
        outputs=("Out", "Activated"),
        gradients=("X1", "X2"),
    ),
    Op(
        "bpr_loss",
        bpr_loss,
        [case(X=(3, 5), Label=ints([[4], [0], [2]])), case(X=(1, 2, 3), Label=ints([[[1], [2]]]))],
        {"label 5 at": case(X=(1, 5), Label=ints([[5]])), "two items": case(X=(1, 1), Label=ints([[0]]))},
        outputs=("Y",),
    ),
    Op(
        "huber_loss",
        lambda X, Y, delta: (Y - X, huber(Y - X, delta)),
        [case(X=(9, 1), Y=(9, 1), delta=0.5), case(X=(0, 2), Y=(0, 2), delta=1.0)],
        {"differ": case(X=(2, 1), Y=(3, 1), delta=1.0), "must be positive": case(X=(2, 1), Y=(2, 1), delta=0.0)},
        outputs=("Residual", "Out"),
    ),
    Op(
        "smooth_l1_loss",
        smooth_l1_loss,
        [
            case(X=(3, 4), Y=(3, 4)),
            case(X=(3, 2, 4), Y=(3, 2, 4), InsideWeight=(3, 2, 4), OutsideWeight=(3, 2, 4), sigma=2.0),
        ],
        {"differ": case(X=(3, 4), Y=(3, 4), InsideWeight=(3, 1))},
        outputs=("Diff", "Out"),
        gradients=("X", "Y"),
    ),
    Op(
        "kldiv_loss",
        kldiv_loss,
        [case(X=(3, 4), Target=(3, 4), reduction=how) for how in ("none", "sum", "mean", "batchmean")],
        {"reduction must be": case(X=(2,), Target=(2,), reduction="max")},
        outputs=("Loss",),
        gradients=("X",),
    ),
    Op(
        "teacher_student_sigmoid_loss",
        teacher_student,
        [case(X=(4, 1), Label=np.array([[-2], [-1], [0.25], [1.75]]))],
        {"one column": case(X=(2, 2), Label=(2, 2))},
        outputs=("Y",),
        gradients=("X",),
    ),
    Op(
        "label_smooth",
        lambda X, epsilon, PriorDist=None: (
            (1 - epsilon) * X + epsilon * (1 / X.shape[-1] if PriorDist is None else PriorDist)
        ),
        [case(X=(3, 4), epsilon=0.25), case(X=(3, 4), PriorDist=(1, 4), epsilon=0.5)],
        {"for each class": case(X=(3, 4), PriorDist=(1, 3))},
        gradients=("X",),
    ),
    Op(
        "center_loss",
        center_loss,
        [case(**CENTRES, cluster_num=3, need_update=moves) for moves in (True, False)],
        {"must hold 2 rows": case(**CENTRES, cluster_num=2, need_update=True)},
        outputs=("SampleCenterDiff", "Loss", "Centers"),
        gradients=("X",),
    ),
]
