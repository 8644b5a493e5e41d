"""How nce and the sampled softmax draw their classes, and that the three losses teach a classifier."""

import numpy as np
import pytest

from oarlock import fluid
from oarlock.fluid import layers

CLASSES = 8
ZIPF = np.diff(np.log(np.arange(1, CLASSES + 1))) / np.log(CLASSES)
CUSTOM = np.array([0.3, 0, 0.05, 0.25, 0.125, 0.025, 0.25, 0])


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def inputs():
    return fluid.data("x", [None, CLASSES], "float32"), fluid.data("label", [None, 1], "int64")


def batch(rows):
    labels = np.arange(rows) % CLASSES
    return {"x": np.eye(CLASSES, dtype="float32")[labels], "label": labels[:, None]}


def outputs(op_type, *slots):
    (op,) = (op for op in fluid.default_main_program().global_block().ops if op.type == op_type)
    return [op.output(slot)[0] for slot in slots]


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({}, np.full(CLASSES, 1 / CLASSES)),
        ({"sampler": "log_uniform"}, np.append(ZIPF, 0)),
        ({"sampler": "custom_dist", "custom_dist": CUSTOM}, CUSTOM),
    ],
)
def test_nce_draws_by_its_distribution_and_anew_in_each_step(options, chances):
    layers.nce(*inputs(), CLASSES, num_neg_samples=100, **options)
    executor = started()
    first, second = (
        executor.run(feed=batch(400), fetch_list=outputs("nce", "SampleLabels"))[0][:, 1:] for _ in range(2)
    )
    shares = np.bincount(first.ravel(), minlength=CLASSES) / first.size
    np.testing.assert_allclose(shares, chances, atol=0.01)
    assert not shares[chances == 0].any()
    assert (first != second).mean() > 0.5
    assert (first[0] != first[1]).mean() > 0.5


@pytest.mark.parametrize("distribution", [None, CUSTOM[1:], CUSTOM * 2, np.full(CLASSES, np.nan)])
def test_a_custom_distribution_must_be_one(distribution):
    with pytest.raises(ValueError, match="must add up to 1"):
        layers.nce(*inputs(), CLASSES, sampler="custom_dist", custom_dist=distribution)


def test_the_sampled_softmax_draws_different_classes_and_never_a_label_against_itself():
    loss = layers.sampled_softmax_with_cross_entropy(*inputs(), num_samples=4)
    fetches = [loss, *outputs("sample_logits", "Samples", "Probabilities")]
    executor, feed, drawn, expected = started(), batch(CLASSES), np.zeros(CLASSES), np.zeros(CLASSES)
    for _ in range(300):
        losses, samples, chances = executor.run(feed=feed, fetch_list=fetches)
        assert len(set(samples[0, 1:])) == 4
        assert (samples[:, 1:] == samples[0, 1:]).all()
        powers = np.exp(np.take_along_axis(feed["x"], samples, 1)) / chances
        rivals = (powers * (samples != feed["label"])).sum(1)
        np.testing.assert_allclose(losses[:, 0], np.log1p(rivals / powers[:, 0]), rtol=1e-4)
        drawn[samples[0, 1:]] += 1 / 300
        expected += np.minimum(chances[:, 0], 1) / 300
    np.testing.assert_allclose(drawn, expected, atol=0.15)
    assert drawn[0] > 2 * drawn[-1]


def test_the_chances_of_a_trees_leaves_add_up_to_one():
    """Paddle adds log 2 to the loss of a leaf for each level that it lies above the deepest."""
    loss = layers.hsigmoid(*inputs(), num_classes=5)
    feed = {"x": np.ones((5, CLASSES), "float32"), "label": np.arange(5)[:, None]}
    assert np.exp(-started().run(feed=feed, fetch_list=[loss])[0]).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "loss_of",
    [
        lambda x, label: layers.nce(x, label, CLASSES, num_neg_samples=2, is_sparse=True),
        lambda x, label: layers.hsigmoid(x, label, CLASSES),
        lambda x, label: layers.sampled_softmax_with_cross_entropy(layers.fc(x, CLASSES), label, 3),
    ],
)
def test_each_loss_falls_in_training(loss_of):
    loss = layers.mean(loss_of(*inputs()))
    fluid.optimizer.Adam(0.1).minimize(loss)
    executor = started()
    losses = [executor.run(feed=batch(32), fetch_list=[loss])[0][0] for _ in range(100)]
    assert np.mean(losses[-10:]) < 0.4 * losses[0]
