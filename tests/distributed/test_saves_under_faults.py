"""A save of a cluster that is caught halfway: after the cut, with one file written."""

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
