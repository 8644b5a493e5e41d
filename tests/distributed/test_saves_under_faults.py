"""Saves of a cluster that are caught halfway, by a death, by the script, or by another trainer's updates."""

import sys

import pytest

from distributed.small_job import assert_same, source

HALFWAY = """
    from oarlock.fluid._storage.saving import Cut

    def pause_halfway(pause):
        def write(cut, staging, files):
            staging.write_variables(cut.snapshot, 0, files[:1], cut.fingerprints)
            pause()
            staging.write_variables(cut.snapshot, 1, files[1:], cut.fingerprints[1:])

        Cut.write = write

    executor, manager = distribute(network()[1]), oarlock.CheckpointManager("saved")
"""

CRASH = """
    def save():
        if sys.argv[1] == "folder":
            fleet.save_persistables(executor, "saved")
        else:
            manager.save(executor, wait=False)
            manager.wait()

    if sys.argv[2] == "first":
        train(executor, range(2))
        save()
        dump("first")
        train(executor, range(2, 4))
        pause_halfway(lambda: input("halfway\\n"))
    else:
        fleet.load_persistables(executor, "saved")
        dump("again")
    save()
"""


@pytest.mark.parametrize("way", ["folder", "manager"])
@pytest.mark.parametrize("victim", ["trainer", pytest.param("server", marks=pytest.mark.full)])
def test_a_death_commits_nothing_and_the_next_save_tidies_up(cluster, tmp_path, way, victim):
    script = source(HALFWAY + CRASH)
    job = cluster(script, way, "first", trainers=1, native=True, env={"OARLOCK_PEER_TIMEOUT": 8})
    job.trainers[0].wait_for("halfway")
    assert list(tmp_path.glob("saved/.oarlock-staging-*/*"))
    if victim == "server":
        job.servers[1].kill()
        job.trainers[0].write_line()
        assert job.trainers[0].wait() == 1 and "server 1" in job.trainers[0].output
    else:
        job.trainers[0].kill()

    cluster(script, way, "again", servers=3, trainers=1, native=True).wait()
    assert_same(tmp_path / "again.npz", tmp_path / "first.npz")
    assert not list(tmp_path.glob("saved/.*"))


def test_a_script_may_use_the_servers_while_a_background_save_holds_them(cluster, tmp_path):
    script = """
    import threading
    asked = threading.Event()
    pause_halfway(asked.wait)
    table = lambda: fluid.global_scope().find_var("table").get_tensor()
    for use in (lambda: np.array(table()), lambda: table().set(np.zeros((ROWS, WIDTH), "float32"))):
        train(executor, range(2))
        np.savez("expected", **state())
        asked.clear()
        manager.save(executor, wait=False)
        train(executor, range(2, 4))
        threading.Timer(0.1, asked.set).start()
        use()
        manager.restore(executor)
        assert_same(state(), np.load("expected.npz"))
    """
    cluster(source(HALFWAY + script), trainers=1, native=True).wait()


# No gradient depends on a weight, so one process can replay what async servers went through, and `steps` counts them.
COUNTING = """
    ids, one = fluid.data("ids", [-1, 1], "int64"), fluid.data("one", [1])
    zeros = fluid.initializer.Constant(0)
    rules = {"entry": oarlock.CountFilterEntry(2, max_candidates=1024), "max_rows": 20_000, "ttl_steps": 6}
    rows = fluid.contrib.layers.sparse_embedding(ids, [1, 2], param_attr=fluid.ParamAttr("table", zeros), **rules)
    steps = fluid.layers.create_parameter([1], "float32", name="steps", default_initializer=zeros)
    loss = -fluid.layers.reduce_sum(rows) - fluid.layers.reduce_sum(steps * one)
    optimizer = fluid.optimizer.SGD(1.0)

    def step(executor, number):
        fed = np.random.RandomState(number).randint(0, 2000, (500, 1)) + 20 * number
        executor.run(feed={"ids": fed, "one": np.float32([1])})
"""

RACE = """
    import itertools, time
    from pathlib import Path
    executor = distribute(loss, optimizer, "async")
    if fleet.is_first_worker():
        manager, seen = oarlock.CheckpointManager("root", keep=99, full_every=4), 0
        for _ in range(8):
            while (now := fluid.io.get_parameter_value(steps, executor)[0]) < seen + 4:
                time.sleep(0.005)
            seen = now
            manager._save_position(fleet.main_program, None, fluid.global_scope())
            manager.wait()
        Path("done").touch()
    else:
        for number in itertools.takewhile(lambda _: not os.path.exists("done"), itertools.count()):
            step(executor, number)
    fleet.stop_worker()
"""

REPLAY = """
    from pathlib import Path
    from oarlock.fluid._storage import tools
    from oarlock.fluid._storage.places import Place
    optimizer.minimize(loss)
    executor, done = fluid.Executor(), 0
    executor.run(fluid.default_startup_program())
    for checkpoint in sorted(Path("root").iterdir()):
        taken_at = int(fluid.load_program_state(checkpoint, [steps])["steps"][0])
        for number in range(done, done := taken_at):
            step(executor, number)
        fluid.io.save_persistables(executor, "replayed")
        print("differences:", list(tools.diff(Place.of(checkpoint), Place.of("replayed"))))
"""


def test_each_base_and_delta_is_one_moment_while_another_trainer_admits_and_evicts(cluster, processes):
    cluster(source(COUNTING + RACE), servers=3, native=True).wait()
    replay = processes.run([sys.executable, processes.script(source(COUNTING + REPLAY))])
    assert replay.output.splitlines() == ["differences: []"] * 8
