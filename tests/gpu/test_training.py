"""Training on a GPU gives what it gives on the CPU."""

import contextlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import click_logs
import oarlock
from dataset_helpers import make_dataset, write
from distributed import small_job
from distributed.small_job import BATCH, ROWS, assert_same, batch, hashed_batch, hashed_network, network, rows_of, state
from oarlock import _core, fluid
from oarlock.errors import Error
from oarlock.fluid import layers

TESTS = Path(__file__).parent.parent


@contextlib.contextmanager
def started(place, build=network, optimizer=lambda: fluid.optimizer.Adagrad(0.05, initial_accumulator_value=0.1)):
    """An executor and a loss, in programs and a scope of their own."""
    with fluid.scope_guard(fluid.Scope()), fluid.program_guard(fluid.Program(), fluid.Program()):
        with fluid.unique_name.guard():
            loss = build()[1]
            optimizer().minimize(loss)
        exe = fluid.Executor(place)
        exe.run(fluid.default_startup_program())
        yield exe, loss


def on_both(work, **options):
    """What work(executor, loss) returns on the GPU, and on the CPU."""
    results = []
    for place in (fluid.CUDAPlace(0), fluid.CPUPlace()):
        with started(place, **options) as arguments:
            results.append(work(*arguments))
    return results


def dataset_of(folder, steps, spoil=lambda feed, step: feed, **settings):
    names = ("a", "b", "x", "label")
    lines = []
    for step in range(steps):
        feed = spoil(batch(0, step), step)
        lines += [" ".join(" ".join(map(str, [len(feed[n][i]), *feed[n][i]])) for n in names) for i in range(BATCH)]
    feeds = [fluid.default_main_program().global_block().var(name) for name in names]
    return make_dataset(feeds, [write(folder / "rows", "\n".join(lines) + "\n")], batch_size=BATCH, **settings)


def test_every_op_has_a_kernel_or_belongs_to_the_host():
    assert _core.ops_without_gpu_kernels() == []


def test_conformance(processes):
    script = TESTS / "conformance" / "training.py"
    recordings = list((script.parent / "training" / "expected").glob("*.npz"))
    output = processes.run(["oarlock", "run", TESTS / "devices.py", script]).output
    assert f"{len(recordings)} passed, 0 failed" in output


def test_a_dataset_trains_as_on_the_cpu(tmp_path):
    def train(exe, _):
        exe.train_from_dataset(dataset=dataset_of(tmp_path, 4))
        return state()

    assert_same(*on_both(train), tolerance=1e-5)


def test_hogwild_threads_share_the_parameters(tmp_path):
    with started(fluid.CUDAPlace(0)) as (exe, loss):
        test = fluid.default_main_program().clone(for_test=True)
        before = exe.run(test, batch(0, 0), [loss])[0]
        exe.train_from_dataset(dataset=dataset_of(tmp_path, 1), thread=2)
        exe.train_from_dataset(dataset=dataset_of(tmp_path, 12, lambda feed, step: batch(0, 0)), thread=2)
        assert exe.run(test, batch(0, 0), [loss])[0] < before


def test_replicas_average_their_gradients():
    def train(exe, loss):
        places = [exe.place] * 2
        program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name, places=places)
        losses = [exe.run(program, batch(0, step), [loss])[0] for step in range(2)]
        return {**state(), "losses": np.array(losses)}

    assert_same(*on_both(train), tolerance=1e-4)


def test_hash_tables_stay_on_the_host():
    def train(exe, loss):
        losses = [exe.run(feed=hashed_batch(0, step), fetch_list=[loss])[0] for step in range(3)]
        return {**rows_of("table"), "losses": np.array(losses)}

    assert_same(*on_both(train, build=hashed_network), tolerance=1e-4)


@pytest.mark.parametrize("optimizer", ["SGD", "Adagrad", "Adam", "Adamax"])
def test_sparse_updates_have_the_bits_of_the_cpu(optimizer):
    def build():
        fluid.default_startup_program().random_seed = 3
        rows = layers.embedding(fluid.data("ids", [-1, 1], "int64"), [50, 3], is_sparse=True, param_attr="table")
        return None, layers.reduce_sum(rows * fluid.data("weights", [-1, 3], "float32"))

    def train(exe, _):
        random = np.random.default_rng(0)
        for _ in range(3):  # Magnitudes differ, so another order of summing would round otherwise.
            weights = (random.normal(size=(300, 3)) * 10 ** random.uniform(-3, 3, (300, 1))).astype("float32")
            exe.run(feed={"ids": random.zipf(1.5, (300, 1)) % 50, "weights": weights})
        return state()

    assert_same(*on_both(train, build=build, optimizer=lambda: getattr(fluid.optimizer, optimizer)(0.1)))


def test_random_numbers_are_those_of_the_cpu():
    drawn = [layers.uniform_random([70, 9], seed=1), layers.gaussian_random([70, 9], seed=2)]
    drawn.append(layers.dropout(drawn[0], 0.5, seed=3))
    gpu, cpu = (
        fluid.Executor(place).run(fetch_list=drawn, scope=fluid.Scope())
        for place in (fluid.CUDAPlace(0), fluid.CPUPlace())
    )
    assert [each.tobytes() for each in gpu] == [each.tobytes() for each in cpu]


@pytest.mark.parametrize("shape", [(1, 70_001), (3, 1025), (33, 33), (1025, 3), (2, 0)])
def test_long_folds(shape):
    values = np.random.default_rng(0).integers(-1000, 1000, shape)
    x = fluid.data("x", shape, "int64")
    sums = fluid.Executor(fluid.CUDAPlace(0)).run(
        feed={"x": values}, fetch_list=[layers.reduce_sum(x, 0), layers.reduce_sum(x, 1)]
    )
    assert [each.tolist() for each in sums] == [values.sum(0).tolist(), values.sum(1).tolist()]


def test_a_tensor_larger_than_the_staging_memory():
    values = np.arange(5_000_000)  # 40 MB.
    x = fluid.data("x", values.shape, "int64")
    ends = [x[:1], x[2_500_000:2_500_001], x[-1:]]
    assert np.ravel(fluid.Executor(fluid.CUDAPlace(0)).run(feed={"x": values}, fetch_list=ends)).tolist() == [
        0,
        2_500_000,
        4_999_999,
    ]


def test_a_fetch_larger_than_one_staging_chunk():
    values = np.arange(600_000)  # 4.8 MB.
    x = fluid.data("x", values.shape, "int64")
    (fetched,) = fluid.Executor(fluid.CUDAPlace(0)).run(feed={"x": values}, fetch_list=[x + x])
    np.testing.assert_array_equal(fetched, 2 * values)


def test_a_checkpoint_is_the_same_from_either_device(tmp_path):
    def files(folder):
        return {path.name: path.read_bytes() for path in (tmp_path / folder).iterdir() if path.name in state()}

    with started(fluid.CUDAPlace(0)) as (exe, loss):
        exe.run(feed=batch(0, 0))
        fluid.io.save_persistables(exe, str(tmp_path / "gpu"))
        saved, after = state(), exe.run(feed=batch(0, 1), fetch_list=[loss])[0]
        # The GPU's newer copy must not outlive a load.
        fluid.io.load_persistables(exe, str(tmp_path / "gpu"))
        assert exe.run(feed=batch(0, 1), fetch_list=[loss])[0] == after
    with started(fluid.CPUPlace()) as (exe, loss):
        fluid.io.load_persistables(exe, str(tmp_path / "gpu"))
        assert_same(state(), saved)
        fluid.io.save_persistables(exe, str(tmp_path / "cpu"))
        assert files("cpu") == files("gpu") != {}


def test_training_resumes_with_the_same_bits(tmp_path):
    def train(restore):
        with started(fluid.CUDAPlace(0)) as (exe, _):
            dataset, program = dataset_of(tmp_path, 5), fluid.default_main_program()
            manager = oarlock.CheckpointManager(tmp_path / "checkpoints")
            assert (manager.restore(exe, program, dataset) is not None) == restore
            exe.train_from_dataset(program, dataset, checkpoint=manager, checkpoint_steps=3)
            manager.wait()
            return state()

    assert_same(train(False), train(True))


def test_executors_on_either_device_share_a_scope():
    def train(exe, _):
        others = [fluid.CPUPlace(), fluid.cuda_places()[-1] if exe.place != fluid.CPUPlace() else exe.place]
        for step, place in enumerate([exe.place, *others, exe.place]):
            fluid.Executor(place).run(feed=batch(0, step))
            table = fluid.global_scope().find_var("table").get_tensor()
            if step == 0:
                table.set(np.array(table) * 2, place)
        return state()

    assert_same(*on_both(train), tolerance=1e-5)


@pytest.mark.parametrize("through", ["feed", "dataset"])
def test_a_bad_id_names_its_line_and_changes_nothing(tmp_path, through):
    def spoil(feed, step):
        feed["b"][[5, 9], 0] = (ROWS + 5, -9) if step == 1 else feed["b"][[5, 9], 0]
        return feed

    def train(exe, _):
        with pytest.raises(Error, match=f"^the id {ROWS + 5} is outside a table of {ROWS} rows") as raised:
            if through == "dataset":
                exe.train_from_dataset(dataset=dataset_of(tmp_path, 3, lambda feed, step: spoil(feed, step)))
            for step in range(3):
                exe.run(feed=spoil(batch(0, step), step))
        assert re.search(r"(?s)in the op .*lookup_table.*small_job\.py.*layers\.embedding", str(raised.value))
        assert str(raised.value).count("in the op") == 1
        exe.run(feed=batch(0, 7))
        return state()

    assert_same(*on_both(train), tolerance=1e-5)


@pytest.mark.parametrize("change", ["set on the host", "another size"])
def test_a_bad_id_keeps_a_persistable_that_is_only_written(change):
    kept = layers.create_global_var([1, 2], 7.0, "float32", persistable=True)
    layers.assign(layers.embedding(fluid.data("ids", [-1, 1], "int64"), [5, 2]), kept)
    exe = fluid.Executor(fluid.CUDAPlace(0))
    exe.run(fluid.default_startup_program())
    tensor = fluid.global_scope().find_var(kept.name).get_tensor()
    if change == "set on the host":
        tensor.set(np.float32([[3, 4]]), fluid.CPUPlace())
    before = np.array(tensor).tolist()
    with pytest.raises(Error, match="the id 9 is outside"):
        exe.run(feed={"ids": np.full((3 if change == "another size" else 1, 1), 9)})
    assert np.array(tensor).tolist() == before


def test_out_of_memory_is_an_error():
    exe = fluid.Executor(fluid.CUDAPlace(0))
    small, huge = layers.ones([2], "float32"), layers.ones([1 << 20, 1 << 20], "float32")
    with pytest.raises(Error, match=r"(?s)out of memory.* GPU.*in the op fill_constant.*test_training\.py"):
        exe.run(fetch_list=[huge])
    assert exe.run(fetch_list=[small])[0].tolist() == [1, 1]


def test_places(monkeypatch):
    count = fluid.core.get_cuda_device_count()
    assert fluid.is_compiled_with_cuda()
    assert fluid.cuda_places() == [fluid.CUDAPlace(each) for each in range(count)] != []
    with pytest.raises(Error, match=f"cannot use GPU {count}: this process sees {count}"):
        fluid.CUDAPlace(count)
    monkeypatch.setenv("FLAGS_selected_gpus", f"{count - 1}, 0")
    assert [repr(each) for each in fluid.cuda_places()] == [f"CUDAPlace({count - 1})", "CUDAPlace(0)"]
    assert fluid.cuda_places(0) == fluid.cuda_places([0]) == [fluid.CUDAPlace(0)]
    assert fluid.ParallelExecutor(use_cuda=True).device_count == 2
    monkeypatch.setenv("FLAGS_selected_gpus", "first")
    with pytest.raises(Error, match="FLAGS_selected_gpus is 'first'"):
        fluid.cuda_places()


@pytest.mark.parametrize("mode", ["sync", "geo"])
def test_gpu_trainers_with_cpu_servers(cluster, tmp_path, mode):
    script = small_job.source(f"""
        distribute(network()[1], fluid.optimizer.SGD(0.01), {mode!r})
        train(fluid.Executor(fluid.CUDAPlace(0) if sys.argv[1] == "gpu" else fluid.CPUPlace()), range(4))
        dump(sys.argv[1])
        fleet.stop_worker()
    """)
    for device in ("gpu", "cpu"):
        cluster(script, device, trainers=2 if mode == "sync" else 1).wait()
    assert_same(tmp_path / "gpu.npz", tmp_path / "cpu.npz", tolerance=1e-5)


def test_the_train_command(tmp_path):
    rows = click_logs.write_csv(tmp_path / "rows.csv", 400)
    for device in ("gpu", "cpu"):
        options = ["--model", "fm", "--table-rows", 256, "--batch-size", 50, "--device", device]
        click_logs.oarlock("train", rows, "--output", tmp_path / device, *options)
    gpu, cpu = (click_logs.predictions(tmp_path / device, rows) for device in ("gpu", "cpu"))
    assert gpu == pytest.approx(cpu, abs=1e-4)


@pytest.mark.parametrize("parent", ["counts", "runs"])
def test_a_forked_child_is_refused_the_gpu(processes, parent):
    script = """
        import os, sys
        from oarlock import errors, fluid

        def run(place):
            return fluid.Executor(place).run(fetch_list=[one])[0]

        one = fluid.layers.ones([1], "float32")
        gpu = fluid.CUDAPlace(0)
        if sys.argv[1] == "runs":
            run(gpu)
        if os.fork() == 0:
            try:
                run(gpu)
            except errors.Error as error:
                print("child:", run(fluid.CPUPlace()), error)
            sys.exit()
        print("parent:", os.wait()[1], run(gpu))
    """
    output = processes.run([sys.executable, processes.script(script), parent]).output
    assert "child: [1.] a GPU, and what lies on it, cannot be used in a child that was forked" in output
    assert "parent: 0 [1.]" in output
