"""CheckpointManager in one process."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock.fluid as fluid
from oarlock import CheckpointManager
from oarlock.errors import Error, IoError, OarlockWarning
from saving import build, feed, flip_bit, put, set_format, start, values

pytestmark = pytest.mark.filterwarnings("error")


def numbers(root):
    return [int(name.removeprefix("checkpoint-")) for name in sorted(os.listdir(root))]


def test_training_resumes_with_the_same_bits(tmp_path):
    exe, _ = start(dropout=True)
    manager = CheckpointManager(tmp_path / "new/root", keep=2)
    assert manager.restore(exe) is None
    for step in range(1, 4):
        exe.run(feed=feed(step))
        manager.save(exe, fluid.default_main_program(), {"step": step, "loss": np.float32(0.5)})
    exe.run(feed=feed(4))
    expected = values()
    assert numbers(tmp_path / "new/root") == [2, 3]
    with fluid.scope_guard(fluid.Scope()):
        manager = CheckpointManager(tmp_path / "new/root", keep=2)
        assert manager.restore(exe) == {"step": 3, "loss": 0.5}
        exe.run(feed=feed(4))
        assert values() == expected
        manager.save(exe)
        assert manager.restore(exe) == {}
    assert numbers(tmp_path / "new/root") == [3, 4]


def test_a_background_save_holds_the_moment_of_its_call(tmp_path):
    exe, _ = start(vocabulary=100_000)  # Adam moves every row at every step.
    manager, expected = CheckpointManager(tmp_path), values()
    manager.save(exe, wait=False)
    for step in range(5):
        exe.run(feed=feed(step))
    manager.restore(exe)
    assert values() == expected


def test_a_script_may_overwrite_more_than_a_background_save_can_set_aside(tmp_path, processes):
    script = """
        import numpy as np, oarlock, oarlock.fluid as fluid
        w = fluid.default_main_program().global_block().create_var(name="w", shape=[-1], persistable=True)
        tensor, manager = fluid.global_scope().var("w").get_tensor(), oarlock.CheckpointManager("root")
        old, new = np.zeros(8 << 20, "float32"), np.ones(8 << 20, "float32")
        tensor.set(old)
        manager.save(fluid.Executor(), wait=False)
        tensor.set(new)
        manager.restore(fluid.Executor())
        assert not np.array(tensor).any()
    """
    processes.run([sys.executable, processes.script(script)])


@pytest.mark.parametrize("file", ["fc_0.w_0", "oarlock-manifest.json", "oarlock-checkpoint.json"])
@pytest.mark.parametrize("damage", [flip_bit, Path.unlink])
def test_damaged_checkpoints_are_passed_over_aloud(tmp_path, file, damage):
    exe, _ = start()
    manager, first = CheckpointManager(tmp_path), values()
    manager.save(exe, state={"n": 1})
    exe.run(feed=feed(1))
    manager.save(exe, state={"n": 2})
    damage(tmp_path / "checkpoint-000002" / file)
    with pytest.warns(OarlockWarning, match=f"checkpoint-000002/{file}"):
        assert manager.restore(exe) == {"n": 1}
    assert values() == first
    with pytest.warns(OarlockWarning, match=f"checkpoint-000002/{file}"):
        fluid.io.load_persistables(exe, tmp_path)
    exe.run(feed=feed(2))
    before = values()
    damage(tmp_path / "checkpoint-000001" / file)
    with pytest.raises(IoError, match="none of the checkpoints"):
        manager.restore(exe)
    assert values() == before
    manager.save(exe, state={"n": 3})
    assert manager.restore(exe) == {"n": 3}


def test_another_model_is_refused_and_not_passed_over(tmp_path):
    CheckpointManager(tmp_path).save(start()[0])
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        build(hidden=9)
        with pytest.raises(Error, match=r"fc_0.b_0 is float32\[4\] there, and float32\[9\]"):
            CheckpointManager(tmp_path).restore(fluid.Executor())


@pytest.mark.parametrize(("dtype", "bad"), [("float32", np.nan), ("float64", np.inf), ("float16", -np.inf)])
def test_the_last_finite_checkpoint_is_never_rotated_out(tmp_path, dtype, bad):
    fluid.default_main_program().global_block().create_var(name="w", shape=[5], dtype=dtype, persistable=True)
    exe, manager, most = fluid.Executor(), CheckpointManager(tmp_path, keep=1), np.finfo(dtype).max
    put("w", np.array([most, -most, 0, -1, most], dtype))
    manager.save(exe)
    for at in range(5):
        put("w", np.where(np.arange(5) == at, bad, 1).astype(dtype))
        with pytest.warns(OarlockWarning, match="NaN or infinity"):
            manager.save(exe)
    assert numbers(tmp_path) == [1, 6]
    with pytest.warns(OarlockWarning, match="NaN or infinity"):
        manager.restore(exe)


def test_a_background_failure_surfaces_once_at_the_next_call(tmp_path):
    exe, _ = start()
    manager = CheckpointManager(tmp_path / "root")
    (tmp_path / "root").touch()
    for next_call in (manager.wait, lambda: manager.save(exe), lambda: manager.restore(exe)):
        manager.save(exe, wait=False)
        with pytest.raises(IoError, match="cannot make the folder"):
            next_call()
        manager.wait()
    (tmp_path / "root").unlink()
    manager.save(exe)
    assert numbers(tmp_path / "root") == [1]


@pytest.mark.parametrize("blocked", [False, True])
def test_exit_waits_for_a_background_save_and_tells_the_truth(tmp_path, processes, blocked):
    if blocked:
        (tmp_path / "root").touch()
    script = """
        import oarlock, saving
        oarlock.CheckpointManager("root").save(saving.start(vocabulary=100_000)[0], wait=False)
    """
    run = processes.run(
        [sys.executable, processes.script(script)], check=False, env={"PYTHONPATH": Path(__file__).parent.parent}
    )
    assert (run.status, "could not be saved" in run.output) == (int(blocked), blocked)
    assert blocked or numbers(tmp_path / "root") == [1]


def test_two_jobs_cannot_take_turns_in_one_root(tmp_path):
    exe, _ = start()
    first, second = CheckpointManager(tmp_path), CheckpointManager(tmp_path)
    assert first.restore(exe) is None and second.restore(exe) is None
    first.save(exe)
    for _ in range(2):
        with pytest.raises(IoError, match="another job has written"):
            second.save(exe)
        first.save(exe)


@pytest.mark.parametrize("folder", ["", "checkpoint-000001"])
def test_a_plain_save_stays_out_of_a_root_and_its_checkpoints(tmp_path, folder):
    exe, _ = start()
    CheckpointManager(tmp_path).save(exe)
    expected = values()
    exe.run(feed=feed(1))
    with pytest.raises(Error, match="belongs to a CheckpointManager"):
        fluid.io.save_params(exe, tmp_path / folder)
    fluid.io.save_params(exe, tmp_path / "beside")
    assert CheckpointManager(tmp_path).restore(exe) == {} and values() == expected


def test_a_checkpoint_of_a_later_format_is_not_passed_over(tmp_path):
    exe, _ = start()
    for _ in range(2):
        CheckpointManager(tmp_path).save(exe)
    set_format(tmp_path / "checkpoint-000002", 2)
    for load in (CheckpointManager(tmp_path).restore, lambda exe: fluid.io.load_persistables(exe, tmp_path)):
        with pytest.raises(Error, match="checkpoint-000002.* has format 2"):
            load(exe)


def test_wrong_arguments(tmp_path):
    exe, _ = start()
    for options in ({"keep": 0}, {"keep": 1.5}, {"full_every": 0}, {"full_every": 1001}):
        with pytest.raises(ValueError, match="whole number"):
            CheckpointManager(tmp_path, **options)
    for state in ([1], {"set": {1}}):
        with pytest.raises(TypeError, match="state"):
            CheckpointManager(tmp_path).save(exe, state=state)
    for call in (CheckpointManager(tmp_path).save, CheckpointManager(tmp_path).restore):
        with pytest.raises(TypeError, match="arguments in order"):
            call(fluid.Program())
    with pytest.raises(TypeError, match="expected a dataset"):
        CheckpointManager(tmp_path).restore(exe, dataset=["part-0"])
    with pytest.warns(OarlockWarning, match="the right program"):
        CheckpointManager(tmp_path / "empty").save(exe, fluid.Program())
    (tmp_path / "link").symlink_to("unmounted")
    with pytest.raises(IoError, match="leads to no folder"):
        CheckpointManager(tmp_path / "link").restore(exe)
    fluid.io.save_persistables(exe, tmp_path)
    with pytest.raises(Error, match="a single save"):
        CheckpointManager(tmp_path).restore(exe)
    with pytest.raises(Error, match="a folder of their own"):
        CheckpointManager(tmp_path).save(exe)


def test_the_benchmark_of_background_saves_runs(processes, tmp_path):
    script = Path(__file__).parents[2] / "benchmarks/background_save.py"
    run = processes.run([sys.executable, script, "--mib=2", "--hidden=8", "--rounds=1", f"--folder={tmp_path}"])
    assert "paused" in run.output


def test_the_benchmark_of_saves_and_loads_runs(processes, tmp_path):
    script = Path(__file__).parents[2] / "benchmarks/save_load.py"
    run = processes.run([sys.executable, script, "--mib=2", "--rounds=1", f"--folder={tmp_path}"])
    assert "of a plain write's" in run.output and "of a plain read's" in run.output
