"""Programs as data: their bytes, their copies, and their replicas."""

import sys

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error
from oarlock.fluid import layers


def classifier(dropout=0.0):
    fluid.default_startup_program().random_seed = 3
    x, label = fluid.data("x", [None, 4]), fluid.data("label", [None, 1], "int64")
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    pooled = layers.sequence_pool(layers.embedding(ids, [10, 3], is_sparse=True), "sum")
    hidden = layers.dropout(layers.fc(layers.concat([x, pooled], 1), 8, act="tanh"), dropout)
    prediction = layers.fc(hidden, 2, act="softmax")
    return prediction, layers.mean(layers.cross_entropy(prediction, label))


def batch(rows, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 4, rows).tolist()
    return {
        "x": random.normal(size=(rows, 4)).astype("float32"),
        "ids": fluid.create_lod_tensor(random.integers(0, 10, (sum(lengths), 1)), [lengths], fluid.CPUPlace()),
        "label": random.integers(0, 2, (rows, 1)),
    }


def persistables():
    names = [each.name for each in fluid.default_main_program().list_vars() if each.persistable]
    return {name: np.array(fluid.global_scope().find_var(name).get_tensor()) for name in names}


def trained(step, rows=6):
    """The persistables of a fresh scope, after `step` has been given three batches."""
    with fluid.scope_guard(fluid.Scope()):
        fluid.Executor().run(fluid.default_startup_program())
        for seed in range(3):
            step(batch(rows, seed))
        return persistables()


def through_bytes(program):
    return fluid.Program.parse_from_string(program.desc.serialize_to_string())


def test_a_training_program_comes_back_from_its_bytes():
    _, loss = classifier()
    fluid.optimizer.Adam(layers.exponential_decay(0.125, 2, 0.5)).minimize(loss)
    program, executor = fluid.default_main_program(), fluid.Executor()
    copy = through_bytes(program)
    assert copy.desc.serialize_to_string() == program.desc.serialize_to_string()

    def described(each):
        return {v.name: (v.shape, v.dtype, v.lod_level, v.persistable, v.type) for v in each.list_vars()}

    assert described(copy) == described(program)
    np.testing.assert_equal(
        trained(lambda feed: executor.run(copy, feed)), trained(lambda feed: executor.run(program, feed))
    )


def test_programs_that_paddle_saved_come_back_from_our_bytes(shared):
    paths = sorted((shared / "data" / "fluid-models").rglob("__model__"))
    assert paths
    for path in paths:
        program = fluid.Program.parse_from_string(path.read_bytes())
        assert str(through_bytes(program)) == str(program), path


@pytest.mark.parametrize("content", [b"", b"\x00", b"not a program", b"\x0a\xff\xff\xff\xff\x0f", b"\x0a\x02\x08\x00"])
def test_other_bytes_are_refused(content):
    with pytest.raises(Error, match="not a Fluid program"):
        fluid.Program.parse_from_string(content)


DAMAGE = """
    import random, resource, sys, warnings
    import numpy as np
    from oarlock import fluid
    from oarlock.errors import Error

    warnings.simplefilter("ignore")
    main, startup = (open(name, "rb").read() for name in ("main", "startup"))
    ids = fluid.create_lod_tensor(np.array([[1], [2], [3]]), [[1, 2]], fluid.CPUPlace())
    feed = {"x": np.ones((2, 4), "float32"), "ids": ids, "label": np.array([[0], [1]])}
    executor, startup = fluid.Executor(), fluid.Program.parse_from_string(startup)
    outcomes = {"ran": 0, "refused": 0}
    for seed in range(int(sys.argv[1])):
        dice, damaged = random.Random(seed), bytearray(main)
        at = dice.randrange(len(main))
        if seed % 10 == 0:
            del damaged[at:]
        else:
            damaged[at] = dice.choice([damaged[at] ^ 1 << dice.randrange(8), dice.randrange(256), 0, 1])
        print(seed, file=open("seed", "w"))
        try:
            with fluid.scope_guard(fluid.Scope()):
                program = fluid.Program.parse_from_string(damaged)
                str(program), program.clone(for_test=True)
                executor.run(startup)
                executor.run(program, feed, [sys.argv[2]])
            outcomes["ran"] += 1
        except Error:
            outcomes["refused"] += 1
    assert all(outcomes.values()), outcomes
    """


@pytest.mark.parametrize("count", [500, pytest.param(20_000, marks=pytest.mark.full)])
def test_damaged_bytes_run_or_raise_but_never_crash(processes, tmp_path, count):
    """Fluid's bytes have no checksum, so some damage makes another valid program. The file `seed` names the case."""
    _, loss = classifier(dropout=0.5)
    fluid.optimizer.Adam(0.1).minimize(loss)
    for op in fluid.default_main_program().global_block().ops:
        op._remove_attr("op_callstack")  # Or most of the damage would land in this text.
    (tmp_path / "main").write_bytes(fluid.default_main_program().desc.serialize_to_string())
    (tmp_path / "startup").write_bytes(fluid.default_startup_program().desc.serialize_to_string())
    assert processes.run([sys.executable, processes.script(DAMAGE), count, loss.name]).output == ""


@pytest.mark.parametrize("before_minimize", [True, False])
def test_a_clone_for_test_neither_learns_nor_drops(before_minimize):
    prediction, loss = classifier(dropout=0.5)
    program, executor, feed = fluid.default_main_program(), fluid.Executor(), batch(16)
    early = program.clone(for_test=True)
    fluid.optimizer.Adam(layers.exponential_decay(0.1, 2, 0.5), grad_clip=fluid.clip.GradientClipByNorm(1)).minimize(
        loss
    )
    test = early if before_minimize else program.clone(for_test=True)
    executor.run(fluid.default_startup_program())

    before = persistables()
    first, second = (executor.run(test, feed, [prediction])[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_equal(persistables(), before)
    assert [each.name for each in test.all_parameters()] == [each.name for each in program.all_parameters()]

    assert not np.allclose(executor.run(program, feed, [prediction])[0], first), "the original still drops"
    assert not np.allclose(executor.run(test, feed, [prediction])[0], first), "the clone sees what was learned"


def test_a_clone_and_its_original_change_apart():
    x = fluid.data("x", [1])
    doubled = x * 2
    program, executor = fluid.default_main_program(), fluid.Executor()
    clone = program.clone()
    assert executor.run(clone, {"x": [1]}, [doubled]) == [2]
    clone.global_block().ops[0]._set_attr("scale", 3.0)
    with fluid.program_guard(clone):
        layers.relu(clone.global_block().var("x"))
    assert executor.run(clone, {"x": [1]}, [doubled]) == [3]
    assert executor.run(program, {"x": [1]}, [doubled]) == [2]
    assert len(program.global_block().ops) == 1


@pytest.mark.parametrize("spelling", ["CompiledProgram", "ParallelExecutor"])
@pytest.mark.parametrize("replicas", [1, 2, 3])
def test_replicas_learn_what_one_does_from_the_whole_batch(monkeypatch, spelling, replicas):
    monkeypatch.setenv("CPU_NUM", str(replicas))
    _, loss = classifier()
    clip = fluid.clip.GradientClipByGlobalNorm(0.3)
    fluid.optimizer.Adagrad(layers.exponential_decay(0.5, 1, 0.5), epsilon=0.1, grad_clip=clip).minimize(loss)
    program, executor = fluid.default_main_program(), fluid.Executor()

    def step(feed):
        if spelling == "ParallelExecutor":
            (losses,) = fluid.ParallelExecutor(False, loss.name).run([loss.name], feed)
        else:
            (losses,) = executor.run(fluid.CompiledProgram(program).with_data_parallel(loss.name), feed, [loss])
        assert losses.shape == (replicas,)

    expected = trained(lambda feed: executor.run(program, feed))
    for name, value in trained(step).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("rows", [1, 2, 4, 7])
def test_replicas_return_the_rows_of_any_batch_in_order(rows):
    prediction, _ = classifier()
    program, executor, feed = fluid.default_main_program(), fluid.Executor(), batch(rows)
    executor.run(fluid.default_startup_program())
    compiled = fluid.CompiledProgram(program).with_data_parallel(places=fluid.cpu_places(3))
    (joined, ids), (whole,) = (
        executor.run(compiled, feed, [prediction, "ids"], return_numpy=False),
        executor.run(program, feed, [prediction]),
    )
    np.testing.assert_allclose(np.array(joined), whole, rtol=1e-5)
    assert ids.lod() == feed["ids"].lod()


def test_each_replica_may_have_a_feed_of_its_own():
    total = layers.reduce_sum(fluid.data("x", [None]))
    compiled = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(places=fluid.cpu_places(2))
    executor, feeds = fluid.Executor(), [{"x": [1, 2]}, {"x": [5]}]
    assert executor.run(compiled, feeds, [total])[0].tolist() == [3, 5]
    assert executor.run(compiled, feeds, [total], return_merged=False) == [[3, 5]]
    with pytest.raises(Error, match="3 dicts, but the program has 2 replicas"):
        executor.run(compiled, [*feeds, feeds[0]], [total])


def test_settings_that_cannot_be_honoured_are_refused(monkeypatch):
    compiled, strategy = fluid.CompiledProgram(fluid.default_main_program()), fluid.BuildStrategy()
    with pytest.raises(AttributeError, match="no setting 'memory_optimise'"):
        strategy.memory_optimise = True
    strategy.gradient_scale_strategy = fluid.BuildStrategy.GradientScaleStrategy.One
    with pytest.raises(Error, match="always average"):
        compiled.with_data_parallel(build_strategy=strategy)
    monkeypatch.setenv("CPU_NUM", "two")
    with pytest.raises(Error, match="CPU_NUM is 'two'"):
        fluid.Executor().run(compiled.with_data_parallel())
