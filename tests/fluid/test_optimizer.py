"""What the recordings of PaddlePaddle cannot show: its known mistakes, roles, and options that they do not use."""

import numpy as np
import pytest

from oarlock import fluid
from oarlock.fluid import layers, optimizer

IDS = np.array([[1], [4], [1]])


def table_after(make_optimizer, sparse, steps=3):
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    startup.random_seed = 1
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [6, 3], is_sparse=sparse, param_attr="table")
        make_optimizer().minimize(layers.reduce_sum(layers.square(rows)))
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup, scope=scope)
    for step in range(steps):
        executor.run(main, {"ids": IDS - step % 2}, scope=scope)
    return np.array(scope.find_var("table").get_tensor())


@pytest.mark.parametrize(
    "make",
    [
        lambda: optimizer.Adam(0.1),
        lambda: optimizer.Adamax(0.1),
        lambda: optimizer.Adadelta(0.1),
        lambda: optimizer.DecayedAdagrad(0.1),
        lambda: optimizer.Adagrad(0.1, grad_clip=fluid.clip.GradientClipByValue(0.5)),
    ],
)
def test_sparse_and_dense_gradients_give_the_same_bits(make):
    sparse = table_after(make, sparse=True)
    assert np.array_equal(sparse, table_after(make, sparse=False))
    assert not np.array_equal(sparse, table_after(make, sparse=True, steps=0))


@pytest.mark.parametrize(
    "make", [lambda: optimizer.Adam(0.1), lambda: optimizer.Momentum(0.1, 0.9), lambda: optimizer.RMSProp(0.1)]
)
def test_rows_without_a_gradient_follow_accumulators_that_were_set_or_loaded(make, tmp_path):
    def train(sparse):
        main, startup, scope, random = fluid.Program(), fluid.Program(), fluid.Scope(), np.random.default_rng(0)
        startup.random_seed = 1
        with fluid.program_guard(main, startup), fluid.unique_name.guard():
            ids = fluid.data("ids", [None, 1], "int64")
            rows = layers.embedding(ids, [700, 3], is_sparse=sparse, param_attr="table")
            make().minimize(layers.reduce_sum(layers.square(rows)))
        state = [each.name for each in main.list_vars() if each.persistable and each.shape == (700, 3)]
        executor = fluid.Executor(fluid.CPUPlace())

        def step_and_read():
            for _ in range(3):
                executor.run(main, {"ids": random.choice(700, (40, 1), replace=False)})
            return [np.array(scope.find_var(name).get_tensor()) for name in state]

        with fluid.scope_guard(scope):
            executor.run(startup)
            history = step_and_read()
            for name in state:
                tensor = scope.find_var(name).get_tensor()
                tensor.set(np.array(tensor) + (random.random((700, 3)) < 0.02).astype("float32"), fluid.CPUPlace())
                history += step_and_read()
            fluid.io.save_persistables(executor, str(tmp_path), main)
            executor.run(startup)
            history += step_and_read()
            fluid.io.load_persistables(executor, str(tmp_path), main)
            return history + step_and_read()

    assert np.array_equal(train(sparse=True), train(sparse=False))


def test_ftrl_uses_l2():
    plain, decayed = (table_after(lambda l2=l2: optimizer.Ftrl(0.1, l2=l2), sparse=True, steps=1) for l2 in (0, 50))
    assert (np.abs(decayed[1]) < np.abs(plain[1])).all()


def test_lamb_spares_what_it_is_told_to():
    spared = table_after(lambda: optimizer.Lamb(0.1, 0.5, exclude_from_weight_decay_fn=lambda p: True), sparse=False)
    assert np.array_equal(spared, table_after(lambda: optimizer.Lamb(0.1, 0.0), sparse=False))
    assert not np.array_equal(spared, table_after(lambda: optimizer.Lamb(0.1, 0.5), sparse=False))


@pytest.mark.parametrize(("needed", "most"), [(True, 0.001), (False, np.inf)])
def test_need_clip_chooses(needed, most):
    def make():
        return optimizer.SGD(1.0, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.001, need_clip=lambda p: needed))

    moved = np.linalg.norm(table_after(make, True, steps=1) - table_after(make, True, steps=0))
    assert moved == pytest.approx(most, rel=1e-3) if needed else moved > 0.1


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (lambda: layers.natural_exp_decay(0.5, 2, 0.25), lambda step: 0.5 * np.exp(-0.25 * step / 2)),
        (lambda: layers.inverse_time_decay(0.5, 2, 0.25, True), lambda step: 0.5 / (1 + 0.25 * (step // 2))),
        # In 32 bits, 41 * (1 / 41) is less than 1.
        (lambda: layers.exponential_decay(1.0, 41, 0.5, True), lambda step: 0.5 ** (step // 41)),
    ],
)
def test_schedules(schedule, expected):
    rate, executor = schedule(), fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    rates = [executor.run(fetch_list=[rate])[0][0] for _ in range(43)]
    np.testing.assert_allclose(rates, expected(np.arange(43)), rtol=1e-5)


def test_everything_after_the_backward_pass_carries_its_role():
    loss = layers.mean(layers.fc(fluid.data("x", [None, 2]), 1, param_attr=fluid.ParamAttr(learning_rate=2.0)))
    forward = [op.type for op in fluid.default_main_program().global_block().ops]
    rate = layers.linear_lr_warmup(layers.piecewise_decay([3], [0.1, 0.01]), 2, 0.0, 0.1)
    clip, decay = fluid.clip.GradientClipByGlobalNorm(1.0), fluid.regularizer.L1Decay(0.1)
    updates, _ = optimizer.Adamax(rate, grad_clip=clip, regularization=decay, name="mine").minimize(loss)

    block = fluid.default_main_program().global_block()
    assert [op.type for op in block.ops if op.attr("op_role") in (0, 256)] == forward
    assert all(op.attr("op_role_var")[0].startswith("fc_0.") for op in block.ops if op.attr("op_role") == 2)
    assert [op.input("Moment") for op in updates] == [["fc_0.b_0_mine_moment_0"], ["fc_0.w_0_mine_moment_0"]]
    assert [op.type for op in fluid.default_main_program().clone(for_test=True).global_block().ops] == forward


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: optimizer.SGD("0.1"), "number or a Variable"),
        (lambda: optimizer.SGD(0.1, grad_clip=1.0), "gradient clip"),
        (lambda: optimizer.SGD(0.1, regularization=1.0), "regularizer"),
        (lambda: optimizer.Adam(beta1=1.0), "beta1"),
        (lambda: layers.piecewise_decay([1], [0.1]), "need 2 values"),
        (lambda: layers.exponential_decay(0.1, 0, 0.5), "must be positive"),
    ],
)
def test_refusals(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
