import numpy as np
import pytest

from oarlock import fluid
from oarlock.fluid import metrics


def test_precision_and_recall_add_up_over_batches_and_reset_together():
    both = metrics.CompositeMetric()
    both.add_metric(metrics.Precision())
    both.add_metric(metrics.Recall())
    both.update(np.array([[0.9], [0.8], [0.1]]), np.array([[1], [0], [1]]))
    both.update(preds=np.array([0.2, 0.6]), labels=np.array([1, 1]))
    assert both.eval() == [2 / 3, 2 / 4]
    both.reset()
    assert both.eval() == [0, 0]
    with pytest.raises(ValueError, match="2 predictions, but 1 labels"):
        both.update([0, 1], [1])


def test_auc_is_the_share_of_pairs_in_order():
    random = np.random.default_rng(0)
    chances = random.integers(0, 50, 300) / 49
    labels = random.random(300) < chances
    auc = metrics.Auc("auc")
    auc.update(np.array([[0.0, 1.0]]), np.array([[0]]))
    auc.reset()
    for part in np.split(np.arange(300), 3):
        auc.update(np.stack([1 - chances[part], chances[part]], 1), labels[part, None])
    assert auc.eval() == pytest.approx((np.sign(chances[labels, None] - chances[~labels]).mean() + 1) / 2)
    with pytest.raises(ValueError, match="must be probabilities"):
        auc.update(np.array([[0.0, np.nan]]), [1])


@pytest.mark.parametrize(("metric", "method"), [(metrics.Accuracy, "update"), (fluid.average.WeightedAverage, "add")])
def test_weighted_means(metric, method):
    mean = metric()
    for _ in range(2):
        with pytest.raises(ValueError, match=f"call {method} first"):
            mean.eval()
        getattr(mean, method)(np.array([1.0], "float32"), 1)
        getattr(mean, method)(value=0.5, weight=np.array([4]))
        assert mean.eval()[0] == pytest.approx(0.6)
        mean.reset()


def test_chunks_and_distances_take_what_their_layers_give():
    guess, truth = (fluid.data(name, [None, 1], "int64", lod_level=1) for name in ("guess", "truth"))
    fetches = [*fluid.layers.chunk_eval(guess, truth, "IOB", 1)[3:], *fluid.layers.edit_distance(guess, truth, False)]
    chunks, distance = metrics.ChunkEvaluator(), metrics.EditDistance("distance")
    for tags in [([0, 1, 2], [0, 1, 2]), ([0, 0, 0], [0, 1, 0])]:
        feed = {
            name: fluid.create_lod_tensor(np.array(each)[:, None], [[3]], fluid.CPUPlace())
            for name, each in zip(("guess", "truth"), tags)
        }
        results = fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=fetches)
        chunks.update(*results[:3])
        distance.update(*results[3:])
    assert chunks.eval() == pytest.approx((2 / 4, 2 / 3, 4 / 7))
    assert distance.eval() == (0.5, 0.5)
    assert distance.get_config() == {
        "name": "distance",
        "states": {"total_distance": 1, "seq_num": 2, "instance_error": 1},
    }
