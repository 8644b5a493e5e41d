"""Initializers and dropout: their distributions, and what their numbers depend on."""

import math

import numpy as np
import pytest

from oarlock import fluid
from oarlock.fluid import initializer, layers

SHAPE = (300, 200)


def first_values(chosen, name="w", program_seed=0):
    main, startup = fluid.Program(), fluid.Program()
    startup.random_seed = program_seed
    scope = fluid.Scope()
    with fluid.program_guard(main, startup):
        layers.create_parameter(SHAPE, "float32", name, default_initializer=chosen)
    fluid.Executor(fluid.CPUPlace()).run(startup, scope=scope)
    return np.array(scope.find_var(name).get_tensor())


@pytest.mark.parametrize(
    ("chosen", "mean", "deviation", "reach"),
    [
        (initializer.Uniform(1, 4), 2.5, 3 / math.sqrt(12), 1.5),
        (initializer.Normal(1, 2), 1, 2, math.inf),
        (initializer.TruncatedNormal(1, 2), 1, 2 * 0.8796, 4),
        (None, 0, math.sqrt(2 / 500), math.sqrt(6 / 500)),
        (initializer.Xavier(uniform=False, fan_out=100), 0, math.sqrt(2 / 400), math.inf),
        (initializer.MSRA(), 0, math.sqrt(2 / 300), math.sqrt(6 / 300)),
        (initializer.MSRA(uniform=False, fan_in=8), 0, 0.5, math.inf),
    ],
)
def test_distribution(chosen, mean, deviation, reach):
    values = first_values(chosen, program_seed=1)
    assert values.mean() == pytest.approx(mean, abs=0.02 * deviation)
    assert values.std() == pytest.approx(deviation, rel=0.02)
    assert np.abs(values - mean).max() <= reach * (1 + 1e-6)


def test_values_follow_from_seed_and_name():
    seeded = first_values(initializer.Normal(seed=3))
    assert np.array_equal(seeded, first_values(initializer.Normal(), program_seed=3))
    assert not np.array_equal(seeded, first_values(initializer.Normal(seed=4)))
    assert not np.array_equal(seeded, first_values(initializer.Normal(seed=3), name="v"))
    assert not np.array_equal(first_values(initializer.Normal()), first_values(initializer.Normal()))


def test_random_layers_draw_anew_in_each_run():
    drawn = [layers.uniform_random([50]), layers.gaussian_random([50])]
    executor = fluid.Executor(fluid.CPUPlace())
    for first, second in zip(executor.run(fetch_list=drawn), executor.run(fetch_list=drawn)):
        assert not np.array_equal(first, second)


@pytest.mark.parametrize(("implementation", "kept"), [("downgrade_in_infer", 1), ("upscale_in_train", 4 / 3)])
def test_dropout(implementation, kept):
    x = layers.data("x", SHAPE[1:], stop_gradient=False)
    dropped = layers.dropout(x, 0.25, seed=0, dropout_implementation=implementation)
    fetches = [dropped, *fluid.gradients(layers.reduce_sum(dropped), x)]

    def two_steps():
        executor, scope = fluid.Executor(fluid.CPUPlace()), fluid.Scope()
        return [executor.run(feed={"x": np.ones(SHAPE, "float32")}, fetch_list=fetches, scope=scope) for _ in range(2)]

    (first, gradient), (second, _) = two_steps()
    assert np.unique(first) == pytest.approx([0, kept])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert np.array_equal(gradient, first)
    assert not np.array_equal(first, second)
    assert np.array_equal(two_steps()[1][0], second)


def test_batch_sized_draws():
    x = fluid.data("x", [None, 1])
    uniform = layers.uniform_random_batch_size_like(x, [-1, 200], min=1, max=4)
    normal = layers.gaussian_random_batch_size_like(x, [-1, 200], mean=1, std=2, seed=3)
    executor, feed = fluid.Executor(fluid.CPUPlace()), {"x": np.zeros((300, 1), "float32")}
    first, second = (executor.run(feed=feed, fetch_list=[uniform, normal]) for _ in range(2))
    assert [first[0].mean(), first[0].std(), first[1].mean(), first[1].std()] == pytest.approx(
        [2.5, 0.866, 1, 2], abs=0.04
    )
    assert [np.array_equal(*both) for both in zip(first, second)] == [False, True]


def test_sampling_id_follows_the_probabilities():
    drawn = layers.sampling_id(layers.assign(np.tile(np.array([0.2, 0, 0.5, 0.3], "float32"), (10000, 1))))
    (classes,) = fluid.Executor(fluid.CPUPlace()).run(fetch_list=[drawn])
    assert np.bincount(classes) / 10000 == pytest.approx([0.2, 0, 0.5, 0.3], abs=0.02)
    assert 1 not in classes


def test_shuffle_batch_gives_every_order_and_follows_its_seed():
    rows = layers.assign(np.arange(3, dtype="float32")[:, None])
    shuffled = [fluid.contrib.layers.shuffle_batch(rows, seed) for seed in (None, 5, 5)]
    executor = fluid.Executor(fluid.CPUPlace())
    runs = np.array([executor.run(fetch_list=shuffled) for _ in range(1200)])[..., 0]
    orders, counts = np.unique(runs[:, 0], axis=0, return_counts=True)
    assert (np.sort(orders) == [0, 1, 2]).all()
    assert counts == pytest.approx([200] * 6, abs=60)
    np.testing.assert_array_equal(runs[:, 1], runs[:, 2])
    assert len(np.unique(runs[:, 1], axis=0)) == 6
