import numpy as np

from operators.rows import Op, case, ints, positive


def accuracy(Out, Indices, Label):
    correct = (Indices == Label).any(1).sum()
    return [correct / max(len(Label), 1)], [correct], [len(Label)]


def auc(Predict, Label, StatPos, StatNeg, num_thresholds, slide_steps):
    buckets = (Predict[:, -1] * num_thresholds).astype(int)
    positives, negatives = (
        state + np.bincount(buckets[Label[:, 0] == label], minlength=num_thresholds + 1)
        for state, label in [(StatPos, 1), (StatNeg, 0)]
    )
    order = np.sign(np.subtract.outer(np.arange(positives.size), np.arange(positives.size)))
    pairs = np.outer(positives, negatives)
    return [(pairs * (order + 1) / 2).sum() / max(pairs.sum(), 1)], positives, negatives


def counting(**changed):
    state = {"StatPos": ints([[0, 1, 0, 2, 1]]), "StatNeg": ints([[3, 0, 1, 1, 0]])}
    rows = {"Predict": positive(6, 2), "Label": ints([[1], [0], [0], [1], [1], [0]])}
    return case(**{**rows, **state, "num_thresholds": 4, "slide_steps": 0, **changed})


OPS = [
    Op(
        "accuracy",
        accuracy,
        [
            case(Out=(3, 2), Indices=ints([[0, 1], [2, 1], [0, 0]]), Label=ints([[1], [0], [0]])),
            case(Out=(0, 1), Indices=ints([[0]])[:0], Label=ints([[0]])[:0]),
        ],
        {"one label for each row": case(Out=(2, 1), Indices=ints([[0], [1]]), Label=ints([[0]]))},
        outputs=("Accuracy", "Correct", "Total"),
        gradients=(),
    ),
    Op(
        "auc",
        auc,
        [
            counting(),
            counting(Predict=np.array([[0.0], [1.0]]), Label=ints([[0], [1]])),
            counting(Predict=(0, 2), Label=ints([[0]])[:0], StatPos=ints([[0] * 5])),
        ],
        {
            "not a probability": counting(Predict=np.full((6, 1), np.nan)),
            "must hold 11 counts": counting(slide_steps=1),
            "not 'PR'": counting(curve="PR"),
            "one or two columns": counting(Predict=positive(6, 3)),
        },
        outputs=("AUC", "StatPos", "StatNeg"),
        gradients=(),
    ),
]
