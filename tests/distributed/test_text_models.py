"""Sequence layers, sampled losses and parameter averages on parameter servers."""

import numpy as np
import pytest

from distributed.small_job import alone, assert_same, batch, network, source
from oarlock import fluid

TAGGER = source("""
    layers = fluid.layers
    fluid.default_startup_program().random_seed = 7
    words, tags = (fluid.data(name, [-1, 1], "int64", lod_level=1) for name in ("words", "tags"))
    states = layers.dynamic_gru(layers.fc(layers.embedding(words, [ROWS, WIDTH], is_sparse=True), 30), 10)
    tagging = layers.linear_chain_crf(layers.fc(states, 3), tags)
    loss = layers.mean(tagging) + layers.mean(layers.nce(states, words, ROWS, is_sparse=True))
    (nce,) = (op for op in loss.block.ops if op.type == "nce")
    nce._set_attr("custom_neg_classes", list(range(10)))
    optimizer = fluid.optimizer.RecomputeOptimizer(fluid.optimizer.Adagrad(0.1, epsilon=0.01))
    if sys.argv[1] == "alone":
        optimizer.minimize(loss)
        executor = fluid.Executor(fluid.CPUPlace())
        executor.run(fluid.default_startup_program())
    else:
        executor = distribute(loss, optimizer)
    for step in range(3):
        ids = {"words": batch(0, step)["b"], "tags": batch(0, step)["b"] % 3}
        executor.run(feed={name: fluid.create_lod_tensor(ids[name], [[5, 0, 11]], fluid.CPUPlace()) for name in ids})
    np.savez(sys.argv[1], **state())
""")


def test_a_tagger_with_a_sampled_loss_trains_as_in_one_process(cluster, processes, tmp_path):
    cluster(TAGGER, "served", trainers=1).wait()
    processes.run(["oarlock", "run", processes.script(TAGGER), "alone"])
    assert_same(tmp_path / "served.npz", tmp_path / "alone.npz", 1e-6)


AVERAGES = source("""
    fleet.init(fleet.PaddleCloudRoleMaker())
    fleet.distributed_optimizer(fluid.optimizer.SGD(0.01)).minimize(network()[1])
    mean, moving = fluid.optimizer.ModelAverage(1.0), fluid.optimizer.ExponentialMovingAverage(0.5)
    moving.update()
    fleet.init_worker()
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fleet.startup_program)
    train(executor, range(2))
    fleet.save_persistables(executor, "saved")
    try:
        with mean.apply(executor):
            pass
    except oarlock.errors.Error as error:
        print(error)
""")


@pytest.mark.parametrize("kind", ["mean", "moving"])
def test_averages_from_servers_apply_in_a_process_that_loads_them(cluster, tmp_path, kind):
    job = cluster(AVERAGES, trainers=1, native=True)
    job.wait()
    assert "the averages are on the servers" in job.trainers[0].output
    one, two = (alone([batch(0, step) for step in range(steps)], fluid.optimizer.SGD(0.01)) for steps in (1, 2))
    network()
    average = fluid.optimizer.ModelAverage(1.0) if kind == "mean" else fluid.optimizer.ExponentialMovingAverage(0.5)
    executor, weights = fluid.Executor(fluid.CPUPlace()), {"mean": [1, 1], "moving": [1, 2]}[kind]
    fluid.io.load_persistables(executor, tmp_path / "saved")
    with average.apply(executor):
        for name in ("table", "fc_0.w_0", "fc_1.b_0"):
            found = np.array(fluid.global_scope().find_var(name).get_tensor())
            np.testing.assert_allclose(found, np.average([one[name], two[name]], 0, weights), atol=1e-6)
