"""Averages and wrappers of optimizers. The loss is the sum of one parameter, so SGD(1) lowers it by 1 a step."""

import numpy as np
import pytest

from oarlock import fluid
from oarlock.fluid import layers, optimizer


def loss(size=2):
    start = fluid.initializer.Constant(0)
    return layers.reduce_sum(layers.create_parameter([size], "float32", name="w", default_initializer=start))


def weights():
    return np.array(fluid.global_scope().find_var("w").get_tensor())


def train(steps):
    """Yields before the first step, and after each."""
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    yield executor
    for _ in range(steps):
        executor.run()
        yield executor


def averages(average, steps):
    found = []
    for step, executor in enumerate(train(steps)):
        with average.apply(executor):
            found.append(weights()[0])
        assert weights()[0] == -step
    return found


def test_model_average_covers_the_last_one_or_two_windows():
    optimizer.SGD(1.0).minimize(loss())
    average = optimizer.ModelAverage(0.5, min_average_window=2, max_average_window=3)
    # Windows end after the steps 2, 4, 7 and 10.
    firsts = [0, 1, 1, 1, 3, 3, 3, 5, 5, 5, 8, 8]
    assert averages(average, 11) == pytest.approx([-(first + last) / 2 for last, first in enumerate(firsts)])


def test_model_average_loses_no_step_when_it_empties_its_first_sum():
    optimizer.SGD(1.0).minimize(loss())
    average = optimizer.ModelAverage(0.0, min_average_window=100, max_average_window=100)
    steps = train(4)
    next(steps)
    fluid.global_scope().find_var("w_num_updates_0").get_tensor().set(np.array([16382]))
    *_, executor = steps
    assert np.array(fluid.global_scope().find_var("w_sum_2_0").get_tensor())[0] == -3
    with average.apply(executor, need_restore=False):
        pass
    assert weights()[0] == -2.5
    average.restore(executor)
    assert weights()[0] == -4


def test_a_moving_average_is_unbiased_however_often_it_is_applied():
    optimizer.SGD(1.0).minimize(loss())
    average = optimizer.ExponentialMovingAverage(0.5)
    average.update()
    assert [op.type for op in fluid.default_main_program().clone(for_test=True).global_block().ops] == ["reduce_sum"]
    assert averages(average, 3) == pytest.approx([0, -1, -(1 + 2 * 2) / 3, -(1 + 2 * 2 + 3 * 4) / 7])


def test_a_young_moving_average_decays_faster():
    optimizer.SGD(1.0).minimize(loss())
    optimizer.ExponentialMovingAverage(0.3, thres_steps=layers.autoincreased_step_counter()).update()
    decays = [np.array(fluid.global_scope().find_var("scheduled_ema_decay_rate").get_tensor())[0] for _ in train(3)]
    assert decays[1:] == pytest.approx([2 / 11, 3 / 12, 0.3])


def test_parameters_may_stay_out_of_an_average_and_hash_tables_must():
    ids = fluid.data("ids", [None, 1], "int64")
    fluid.contrib.layers.sparse_embedding(ids, [9, 2], param_attr=fluid.ParamAttr("spared", do_model_average=False))
    assert not optimizer.ModelAverage(0.1).apply_program.global_block().ops
    fluid.contrib.layers.sparse_embedding(ids, [9, 2], param_attr="table")
    with pytest.raises(ValueError, match="the hash table 'table' cannot be averaged"):
        optimizer.ExponentialMovingAverage()


def test_dpsgd_clips_and_gives_each_element_its_own_noise_in_each_step():
    optimizer.Dpsgd(1.0, clip=50.0, batch_size=4.0, sigma=1.0).minimize(loss(10000))
    moves = np.diff([weights() for _ in train(2)], axis=0)
    assert moves.mean(1) == pytest.approx([-0.5, -0.5], abs=0.02)
    assert moves.std(1) == pytest.approx([0.25, 0.25], abs=0.02)
    assert abs(np.corrcoef(moves)[0, 1]) < 0.1


def test_recompute_is_its_optimizer():
    wrapper, total = optimizer.RecomputeOptimizer(optimizer.SGD(1.0)), loss()
    wrapper._set_checkpoints([total])
    wrapper.minimize(total)
    assert [weights()[0] for _ in train(2)] == [0, -1, -2]


def test_lookahead_falls_back_every_k_steps():
    optimizer.LookaheadOptimizer(optimizer.SGD(1.0), alpha=0.25, k=2).minimize(loss())
    assert [weights()[0] for _ in train(5)] == [0, -1, -0.5, -1.5, -1, -2]


def test_replicas_take_one_step_of_lookahead_and_of_the_averages_together():
    total = loss() + layers.reduce_sum(fluid.data("x", [None, 1], "float32"))
    optimizer.LookaheadOptimizer(optimizer.SGD(1.0), alpha=0.5, k=2).minimize(total)
    mean, moving = optimizer.ModelAverage(1.0), optimizer.ExponentialMovingAverage(0.5)
    moving.update()
    main, feed = fluid.default_main_program(), {"x": np.zeros((3, 1), "float32")}
    replicas = fluid.CompiledProgram(main).with_data_parallel(total.name, places=fluid.cpu_places(3))
    (executor,) = train(0)
    for program in (replicas, replicas, main.clone(for_test=True), replicas):
        executor.run(program, feed, [total])
    for average, expected in [(mean, -(1 + 1 + 2) / 3), (moving, -(1 + 1 * 2 + 2 * 4) / 7)]:
        with average.apply(executor):
            assert weights()[0] == pytest.approx(expected)
