"""train_from_dataset in one process: threads, reports, shuffles, and positions."""

import contextlib
import json
import random
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from dataset_helpers import make_dataset, numbered_files, variable, write
from oarlock import fluid
from oarlock.errors import Error

KINDS = ["QueueDataset", "InMemoryDataset", "shuffled"]


class Killed(Exception):
    pass


def counting_dataset(files, kind="QueueDataset", **settings):
    dataset = make_dataset([variable("n", width=1)], files, kind.replace("shuffled", "InMemoryDataset"), **settings)
    if kind == "shuffled":
        dataset.local_shuffle()
    return dataset


def run_pass(dataset, stop_after=None, **options):
    """The batches that were trained on."""
    batches = []

    def record(progress, values):
        batches.append(values[0].ravel().tolist())
        if progress.steps == stop_after:
            raise Killed

    with contextlib.suppress(Killed):
        fluid.Executor().train_from_dataset(
            dataset=dataset, fetch_list=["n"], print_period=1, on_fetch=record, **options
        )
    return batches


def flat(batches):
    return [number for batch in batches for number in batch]


def saved_position(dataset, trainer=0, trainers=1):
    return json.loads(json.dumps({**dataset._position(), "trainer": trainer, "trainers": trainers}))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("threads", [1, 5])
def test_each_sample_is_trained_on_once_in_full_batches(tmp_path, kind, threads):
    batches = run_pass(counting_dataset(numbered_files(tmp_path, [30001, 0, 7]), kind, batch_size=100, thread=threads))
    assert sorted(map(len, batches)) == [8] + [100] * 300
    assert sorted(flat(batches)) == list(range(30008))
    assert threads > 1 or (flat(batches) == list(range(30008))) == (kind != "shuffled")


def regression(tmp_path, **settings):
    fluid.default_startup_program().random_seed = 1
    x, y = fluid.data("x", [-1, 2]), fluid.data("y", [-1, 1])
    loss = fluid.layers.mean(fluid.layers.square_error_cost(fluid.layers.fc(x, 1, param_attr="w"), y))
    fluid.optimizer.SGD(0.05).minimize(loss)
    fluid.Executor().run(fluid.default_startup_program())
    rows = np.random.default_rng(0).normal(size=(4000, 2)).astype("float32")
    file = write(tmp_path / "data", "".join(f"2 {a!s} {b!s} 1 {2 * a - b!s}\n" for a, b in rows))
    return make_dataset([x, y], [file], batch_size=10, **settings), rows, loss


def weights():
    return np.array(fluid.global_scope().find_var("w").get_tensor()).ravel()


def test_one_thread_gives_the_bits_of_feeding_by_hand(tmp_path):
    dataset, rows, _ = regression(tmp_path)
    executor = fluid.Executor()
    executor.train_from_dataset(dataset=dataset)
    trained = weights()
    with fluid.scope_guard(fluid.Scope()):
        executor.run(fluid.default_startup_program())
        for x in rows.reshape(-1, 10, 2):
            executor.run(feed={"x": x, "y": 2 * x[:, :1] - x[:, 1:]})
        np.testing.assert_array_equal(weights(), trained)


def test_hogwild_learns_and_inference_does_not(tmp_path):
    dataset, _, _ = regression(tmp_path)
    first = weights()
    fluid.Executor().infer_from_dataset(dataset=dataset, thread=2)
    np.testing.assert_array_equal(weights(), first)
    for _ in range(5):  # On a busy machine, a thread's first gradient may be the last of its pass to be applied.
        fluid.Executor().train_from_dataset(dataset=dataset, thread=3)
    np.testing.assert_allclose(weights(), [2, -1], atol=0.1)
    assert dataset.passes == 5


def test_reports(tmp_path, capsys):
    dataset, _, loss = regression(tmp_path)
    seen = []

    class Handler(fluid.executor.FetchHandler):
        def handler(self, values):
            seen.append(values["weights"].shape)

    handler = Handler({"weights": "w"}, period_secs=0)
    fluid.Executor().train_from_dataset(None, dataset, None, 0, True, [loss], ["loss"], 150, handler)
    output = capsys.readouterr()
    assert [line.split("[")[0] for line in output.out.splitlines()] == ["step 150  loss: ", "step 300  loss: "]
    assert "400 steps and 4000 samples" in output.err
    assert set(seen) == {(2, 1)}


def test_a_handler_watches_a_variable_that_no_scope_holds(tmp_path, capsys):
    dataset = counting_dataset(numbered_files(tmp_path, [1]), pipe_command="yes 1 7", batch_size=1)

    class Handler(fluid.executor.FetchHandler):
        def handler(self, values):
            raise LookupError(f"saw {values[0].item()}")  # Nothing else ends this pass.

    with pytest.raises(LookupError, match="saw 7"):
        fluid.Executor().train_from_dataset(
            dataset=dataset, fetch_list=["n"], print_period=10**15, fetch_handler=Handler(["n"], 0)
        )
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("kind", KINDS)
def test_progress_rises_to_the_whole(tmp_path, kind):
    dataset, seen = counting_dataset(numbered_files(tmp_path, [100000, 50001]), kind, batch_size=10000), []
    fluid.Executor().train_from_dataset(dataset=dataset, print_period=1, on_fetch=lambda at, _: seen.append(at))
    assert seen[-1] == (16, 150001, pytest.approx(1))
    assert seen[7].fraction == pytest.approx(0.5, abs=0.2)


def test_an_error_in_one_thread_ends_the_pass(tmp_path):
    dataset = counting_dataset(numbered_files(tmp_path, [1]), pipe_command="yes 1 99", thread=3)
    vectors = fluid.layers.embedding(fluid.default_main_program().global_block().var("n"), [10, 2])
    fluid.Executor().run(fluid.default_startup_program())
    with pytest.raises(Error, match="(?s)99.*lookup_table"):
        fluid.Executor().train_from_dataset(dataset=dataset, fetch_list=[vectors])
    assert dataset.passes == 0


def test_shuffles_follow_from_the_seed_and_the_pass_alone(tmp_path):
    def orders(folder, seed, threads):
        (tmp_path / folder).mkdir()
        files = numbered_files(tmp_path / folder, [50, 50])
        dataset = counting_dataset(files, "shuffled", shuffle_seed=seed, thread=threads)
        return [flat(run_pass(dataset, thread=1)) for _ in range(2)]

    first, second = orders("a", 1, 1)
    assert first != second
    assert orders("b", 1, 2) == [first, second]
    assert orders("c", 2, 1)[0] != first


def test_memory_is_loaded_and_released(tmp_path):
    dataset = counting_dataset(numbered_files(tmp_path, [5]), "InMemoryDataset")
    dataset.set_filelist(numbered_files(tmp_path, [3, 4]))
    dataset.preload_into_memory()
    dataset.wait_preload_done()
    dataset.global_shuffle()
    assert dataset.get_memory_data_size() == dataset.get_shuffle_data_size() == 7
    dataset.set_use_var([variable("x", "float32")])
    with pytest.raises(Error, match="load it again"):
        run_pass(dataset)
    dataset.release_memory()
    assert dataset.get_memory_data_size() == 0
    with pytest.raises(Error, match="call load_into_memory first"):
        run_pass(dataset)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", ["cat", "sed /7/d"])
def test_a_resumed_pass_has_the_batches_of_an_unbroken_one(tmp_path, kind, command):
    files = numbered_files(tmp_path, [30000, 0, 25, 2000])

    def fresh():
        return counting_dataset(files, kind, batch_size=1000, pipe_command=command)

    unbroken = fresh()
    expected = run_pass(unbroken) + run_pass(unbroken)
    dataset, batches = fresh(), []
    while dataset.passes < 2:
        batches += run_pass(dataset, stop_after=11)
        for _ in range(2):  # A save straight after a restore must keep the position.
            position, dataset = saved_position(dataset), fresh()
            dataset._seek([position])
    assert batches == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_other_numbers_of_trainers_and_threads_cover_the_rest_once(tmp_path, kind, seed):
    rng = random.Random(seed)
    files = numbered_files(tmp_path, [900, 1, 0, 500, 700, 5000])
    # Padding takes this one past a piece.
    write(files[-1], "".join(line.ljust(1000) + "\n" for line in files[-1].read_text().splitlines()))
    positions, seen = [], []
    for trainers, steps in [(2, 3), (7, 2), (3, 5), (1, 20), (4, None)]:
        rng.shuffle(files)
        datasets = [
            counting_dataset(files[i::trainers], kind, batch_size=33, thread=rng.randint(1, 3)) for i in range(trainers)
        ]
        saved = []
        for trainer, dataset in enumerate(datasets):
            dataset._seek(positions)
            stopper = Stopper(trainer, trainers)
            seen += flat(run_pass(dataset, checkpoint=stopper, checkpoint_steps=steps or 10**6))
            saved.append(stopper.position)
        positions = saved if any(saved) else positions
    assert sorted(seen) == list(range(7101))


class Stopper:
    """Stands in for a CheckpointManager in a job that dies at its first save."""

    def __init__(self, *place):
        self.place, self.position = place, None

    def _save_position(self, program, dataset, scope):
        self.position = saved_position(dataset, *self.place)
        raise Killed

    def wait(self):
        pass


def test_trainers_that_stood_in_different_passes_leave_each_pass_covered_once(tmp_path):
    files = numbered_files(tmp_path, [10, 10, 10])
    slow, fast = (counting_dataset([file], batch_size=2) for file in files[:2])
    seen = run_pass(slow, stop_after=1) + run_pass(fast) + run_pass(fast, stop_after=3)
    dataset = counting_dataset(files)
    dataset._seek([saved_position(slow, 0, 3), saved_position(fast, 1, 3)])  # The third had not begun.
    while dataset.passes < 3:
        seen += run_pass(dataset)
    assert sorted(flat(seen)) == sorted(list(range(30)) * 3)


def test_resuming_on_changed_files_is_refused(tmp_path):
    files = numbered_files(tmp_path, [100, 100])
    dataset = counting_dataset(files[:1])
    run_pass(dataset, stop_after=1)
    position = saved_position(dataset)
    write(files[0], "1 0\n")
    for listed, message in [(files[:1], "had 490 bytes .* now has 4"), (files[1:], "was reading other files")]:
        dataset = counting_dataset(listed)
        dataset._seek([position])
        with pytest.raises(Error, match=message):
            run_pass(dataset)


@pytest.mark.parametrize("kind", ["QueueDataset", "InMemoryDataset"])
def test_ctrl_c_ends_a_wait_for_data(tmp_path, processes, kind):
    script = processes.script(f"""
import oarlock.fluid as fluid
dataset = fluid.DatasetFactory().create_dataset({kind!r})
dataset.set_use_var([fluid.data("n", [-1, 1], "int64")])
dataset.set_filelist([__file__])
dataset.set_thread(3)
dataset.set_pipe_command("echo waiting >&2; sleep 6000")
if {kind!r} == "InMemoryDataset":
    dataset.load_into_memory()
fluid.Executor().train_from_dataset(dataset=dataset)
""")
    process = processes.start([sys.executable, script])
    process.wait_for("waiting")
    process.send_signal(signal.SIGINT)
    assert process.wait() != 0
    assert "KeyboardInterrupt" in process.output


def test_inference_and_a_fetch_handler_see_what_the_servers_hold(tmp_path, cluster):
    script = f"""
import numpy as np
from oarlock import fleet, fluid
from oarlock.fleet.role_maker import PaddleCloudRoleMaker

fleet.init(PaddleCloudRoleMaker())
n = fluid.data("n", [-1, 1], "int64")
rows = fluid.layers.embedding(n, [6, 1], is_sparse=True, param_attr=fluid.ParamAttr("w", fluid.initializer.Constant(0)))
total = fluid.layers.reduce_sum(rows)
fleet.distributed_optimizer(fluid.optimizer.SGD(1.0)).minimize(total)
fleet.init_worker()
exe = fluid.Executor()
exe.run(fleet.startup_program)
dataset = fluid.QueueDataset()
dataset.set_use_var([n])
dataset.set_filelist([{str(numbered_files(tmp_path, [6])[0])!r}])
exe.train_from_dataset(fleet.main_program, dataset)

class Handler(fluid.executor.FetchHandler):
    def handler(self, values):
        print(f"table {{values[0].sum()}}\\n", end="")  # In one piece: the steps report from another thread.

for _ in range(2):
    exe.infer_from_dataset(fleet.main_program, dataset, None, 2, False, [total], ["total"], 1, Handler(["w"], 0))
fleet.stop_worker()
"""
    lines = cluster(script, trainers=1, native=True).wait().trainers[0].output.splitlines()
    assert set(lines) == {"table -6.0", "step 1  total: [-6.]"}


def test_a_report_is_written_in_one_piece(tmp_path, monkeypatch):
    """Otherwise what another thread prints can land inside it."""
    pieces = []
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=pieces.append, flush=lambda: None))
    dataset = counting_dataset(numbered_files(tmp_path, [1]))
    fluid.Executor().train_from_dataset(dataset=dataset, fetch_list=["n"], print_period=1)
    assert list(filter(None, pieces)) == ["step 1  n: [0]\n"]


def test_a_folder_in_place_of_a_manager_is_refused_before_training(tmp_path):
    dataset = counting_dataset(numbered_files(tmp_path, [10]))
    with pytest.raises(TypeError, match="must be an oarlock.CheckpointManager, not 'saves'"):
        run_pass(dataset, checkpoint="saves", checkpoint_steps=1000)
