"""The classes are given here. tests/fluid/test_sampled_losses.py checks how they are drawn."""

import numpy as np

from operators.rows import Op, case, ints, positive

LABELS = ints([[4], [0], [2]])


def nce(Input, Label, Weight, custom_neg_classes, num_neg_samples, Bias=None, SampleWeight=1, sampler=0, **_):
    ids = np.hstack([Label, np.tile(custom_neg_classes, (len(Label), 1))])
    scores = 1 / (1 + np.exp(-np.einsum("ij,ikj->ik", Input, Weight[ids]) - (0 if Bias is None else Bias[ids, 0])))
    noise = num_neg_samples * (np.log((ids + 2) / (ids + 1)) / np.log(len(Weight)) if sampler else 1 / len(Weight))
    chances = np.where(np.arange(ids.shape[1]) < Label.shape[1], scores, noise) / (scores + noise)
    return -np.log(chances).sum(1, keepdims=True) * SampleWeight, ids


def hsigmoid(X, W, Label, num_classes=2, PathTable=None, PathCode=None, Bias=None, **_):
    losses = np.zeros((len(X), 1))
    for i, x in enumerate(X):
        if PathTable is None:
            bits = f"{Label[i, 0] + num_classes:b}"
            path = [(int(bits[:depth], 2) - 1, int(bits[depth])) for depth in range(1, len(bits))]
        else:
            path = list(zip(PathTable[i], PathCode[i]))[: [*PathTable[i], -1].index(-1)]
        for node, turn in path:
            logit = x @ W[node] + (0 if Bias is None else Bias[node, 0])
            losses[i] += np.logaddexp(0, logit) - turn * logit
    return losses


def sample_logits(Logits, Labels, CustomizedSamples, CustomizedProbabilities, **_):
    scores = np.take_along_axis(Logits, CustomizedSamples, 1) - np.log(CustomizedProbabilities)
    return scores, CustomizedSamples, np.tile(np.arange(Labels.shape[1]), (len(Labels), 1))


NCE = case(
    Input=(3, 2), Label=LABELS, Weight=(5, 2), num_total_classes=5, num_neg_samples=3, custom_neg_classes=[1, 4, 1]
)
TREE = case(X=(3, 2), W=(4, 2), Label=LABELS, num_classes=5)
PATHS = case(PathTable=ints([[0, 3, -1], [-1, 2, 2], [2, 1, 0]]), PathCode=ints([[1, 0, -1], [0, 0, 0], [0, 1, 1]]))
SAMPLES = case(
    Logits=(2, 5),
    Labels=ints([[1, 3], [0, 2]]),
    CustomizedSamples=ints([[1, 3, 0, 0], [0, 2, 2, 4]]),
    CustomizedProbabilities=positive(2, 4),
    num_samples=2,
    use_customized_samples=True,
    remove_accidental_hits=False,
)
OPS = [
    Op(
        "nce",
        nce,
        [
            NCE,
            NCE | case(Bias=(5, 1), SampleWeight=(3, 1), sampler=1, is_sparse=True),
            NCE | case(Label=np.hstack([LABELS, LABELS[::-1]])),
            NCE | case(Input=(0, 2), Label=LABELS[:0]),
        ],
        {
            "label 5 at position 0 is outside": NCE | case(Label=LABELS + 1),
            "negative class 7": NCE | case(custom_neg_classes=[7, 0, 0]),
            "a row for each of the 6 classes": NCE | case(num_total_classes=6),
            "custom distribution must give": NCE | case(sampler=2),
        },
        outputs=("Cost", "SampleLabels"),
        gradients=("Input", "Weight", "Bias"),
        working_outputs=("SampleLogits",),
    ),
    Op(
        "hierarchical_sigmoid",
        hsigmoid,
        [
            TREE,
            TREE | case(Bias=(4, 1)),
            TREE | case(W=(7, 2), Bias=(7, 1), num_classes=8),
            TREE | PATHS | case(Bias=(4, 1), is_sparse=True),
            TREE | case(X=(0, 2), Label=LABELS[:0]),
        ],
        {
            "label -1 at position 1 is outside": TREE | case(Label=LABELS - 1),
            "node 3 at position 1 is outside": TREE | PATHS | case(W=(3, 2)),
            "a row of W for each but one": TREE | case(num_classes=6),
            "come together": TREE | case(PathTable=PATHS["PathTable"]),
        },
        working_outputs=("PreOut",),
    ),
    Op(
        "sample_logits",
        sample_logits,
        [SAMPLES],
        {
            "sample 4 at position 7 is outside": SAMPLES | case(Logits=(2, 4)),
            "6 different classes cannot be drawn from 5": case(Logits=(3, 5), Labels=LABELS, num_samples=6),
            "must both have the shape": SAMPLES | case(num_samples=3),
        },
        outputs=("SampledLogits", "Samples", "SampledLabels"),
        gradients=("Logits",),
    ),
]
