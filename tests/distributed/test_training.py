"""Each mode, on real processes, against one process."""

import numpy as np
import pytest

from distributed.small_job import alone, assert_same, batch, joined, source
from oarlock import fluid

SYNC = source("""
    executor = distribute(network()[1])
    train(executor, range(6))
    dump()
    fleet.stop_worker()
""")


def test_sync_is_one_process_on_the_joined_batch_with_the_same_bits_on_any_servers(cluster, tmp_path):
    runs = {"1": (1, True), "2": (2, True), "3": (3, True), "python": (2, False), "python 3": (3, False)}
    for name, (servers, native) in runs.items():
        cluster(SYNC, servers=servers, native=native, env={"DUMP": tmp_path / name}).wait()
        assert_same(tmp_path / f"{name}.npz", tmp_path / "1.npz")
    expected = alone([joined([batch(0, step), batch(1, step)]) for step in range(6)], scale=0.5)
    assert_same(tmp_path / "1.npz", expected, 1e-4)
    assert np.abs(expected["table"] - alone([])["table"]).max() > 0.02


def test_trainers_with_10_7_and_0_batches_finish_and_the_mean_is_over_those_who_step(cluster, tmp_path):
    script = source("""
        executor = distribute(network()[1], fluid.optimizer.SGD(0.01))
        train(executor, range([10, 7, 0][fleet.worker_index()]))
        if fleet.is_first_worker():
            np.savez("state", **state())
    """)
    job = cluster(script, trainers=3, native=True, start=False)
    for rank in (2, 1):
        job.start_trainer(rank)
    job.start_server(1)
    job.start_trainer(0)
    job.start_server(0)
    job.wait()
    # The joined batch at half the loss: a step of one trainer is its batch twice.
    feeds = [joined([batch(0, step), batch(int(step < 7), step)]) for step in range(10)]
    assert_same(tmp_path / "state.npz", alone(feeds, fluid.optimizer.SGD(0.01), 0.5), 1e-5)


ORDERS = ["s0 s1 t0 t1 t2", "t2 s1 t1 t0 s0", "t0 t1 s0 t2 s1"]


@pytest.mark.parametrize("mode", ["sync", "half_async", "async", "geo"])
@pytest.mark.parametrize("turn", [pytest.param(turn, marks=pytest.mark.full) for turn in range(3)])
def test_uneven_trainers_finish_in_any_mode_and_start_order(cluster, mode, turn):
    """Each process is up before the next one starts, and each rank has its turn at having no data."""
    script = source(f"""
        print("up")
        executor = distribute(network()[1], mode="{mode}")
        train(executor, range([10, 7, 0][(fleet.worker_index() + {turn}) % 3]))
    """)
    job = cluster(script, trainers=3, start=False)
    for role, rank in ORDERS[turn].split():
        (job.start_server if role == "s" else job.start_trainer)(int(rank)).wait_for("up")
    job.wait()


def test_half_async_steps_together_and_does_not_average(cluster, tmp_path):
    script = source("""
        train(distribute(network()[1], fluid.optimizer.SGD(0.01), "half_async"), range(5))
        dump()
    """)
    cluster(script, native=True).wait()
    feeds = [joined([batch(0, step), batch(1, step)]) for step in range(5)]
    assert_same(tmp_path / "state.npz", alone(feeds, fluid.optimizer.SGD(0.01)), 1e-5)


def test_async_trainers_do_not_wait_and_see_each_others_updates(cluster, tmp_path):
    script = source("""
        executor = distribute(network()[1], mode="async")
        input()
        train(executor, range(4))
        print("trained")
        dump()
    """)
    job = cluster(script, native=True)
    for trainer in reversed(job.trainers):
        trainer.write_line()
        trainer.wait_for("trained")
    job.wait()
    assert_same(tmp_path / "state.npz", alone([batch(rank, step) for rank in (1, 0) for step in range(4)]), 1e-4)


def test_geo_adds_the_mean_of_the_trainers_changes(cluster, tmp_path):
    script = source("""
        executor = distribute(network()[1], fluid.optimizer.SGD(0.01), "geo")
        fleet.barrier_worker()
        train(executor, range(2))  # One short of an exchange: the barrier sends them.
        dump()
    """)
    cluster(script, native=True).wait()
    first, second = (alone([batch(rank, 0), batch(rank, 1)], fluid.optimizer.SGD(0.01)) for rank in range(2))
    assert_same(tmp_path / "state.npz", {name: (first[name] + second[name]) / 2 for name in first}, 1e-6)


def test_replicas_of_a_compiled_program_are_averaged_before_the_push(cluster, tmp_path):
    script = source("""
        loss = network()[1]
        executor = distribute(loss, fluid.optimizer.SGD(0.01))
        program = fluid.CompiledProgram(fleet.main_program).with_data_parallel(loss.name)
        for step in range(4):
            losses, = executor.run(program, batch(fleet.worker_index(), step), [loss])
            assert losses.shape == (2,)
        dump()
    """)
    cluster(script, native=True, env={"CPU_NUM": 2}).wait()
    feeds = [joined([batch(0, step), batch(1, step)]) for step in range(4)]
    assert_same(tmp_path / "state.npz", alone(feeds, fluid.optimizer.SGD(0.01), 0.25), 1e-5)


def test_the_transpiler_that_came_before_fleet(cluster, tmp_path):
    script = source("""
        fluid.optimizer.Adam(0.01).minimize(network()[1])
        rank = int(os.environ.get("PADDLE_TRAINER_ID", 0))
        transpiler = fluid.DistributeTranspiler()
        transpiler.transpile(rank, pservers=os.environ["PADDLE_PSERVERS_IP_PORT_LIST"], trainers=2)
        executor = fluid.Executor(fluid.CPUPlace())
        if os.environ["TRAINING_ROLE"] == "PSERVER":
            endpoint = os.environ["POD_IP"] + ":" + os.environ["PADDLE_PORT"]
            program = transpiler.get_pserver_program(endpoint)
            executor.run(transpiler.get_startup_program(endpoint, pserver_program=program))
            executor.run(program)
        else:
            executor.run(fluid.default_startup_program())
            for step in range(3):
                executor.run(transpiler.get_trainer_program(), batch(rank, step))
            if rank == 0:
                np.savez("state", **state())
                executor.close()
    """)
    cluster(script).wait()
    expected = alone([joined([batch(0, step), batch(1, step)]) for step in range(3)], scale=0.5)
    assert_same(tmp_path / "state.npz", expected, 1e-4)


def test_collectives_and_auc_over_all_trainers(cluster):
    script = source("""
        import pytest
        click, loss = network()
        auc, _, states = fluid.layers.auc(click, fluid.default_main_program().global_block().var("label"))
        executor = distribute(loss)
        rank = fleet.worker_index()
        output = np.zeros(2)
        fleet.all_reduce_worker(np.array([1.0, rank]), output)
        assert output.tolist() == [2, 1]
        assert fleet.all_reduce_worker([rank, 5 - rank], mode="max").tolist() == [1, 5]
        with pytest.raises(fluid.core.EnforceNotMet, match=r"trainer 0 called .*\\[1\\].* where trainer 1 called"):
            fleet.all_reduce_worker(np.zeros(1 + rank))

        scores, labels = np.zeros((2, 9 * BATCH)), np.zeros((2, 9 * BATCH))
        feeds = [batch(rank, step) for step in range(9)]
        scores[rank] = np.concatenate([executor.run(fleet.main_program, feed, [click])[0][:, 1] for feed in feeds])
        labels[rank] = joined(feeds)["label"].ravel()
        scores, labels = fleet.all_reduce_worker(scores), fleet.all_reduce_worker(labels)
        exact = (scores[labels == 1][:, None] > scores[labels == 0]).mean()
        found = fleet.global_auc(states[2], states[3], reset=True)
        assert abs(found - exact) < 0.005 < abs(exact - 0.5), (found, exact)
        assert fleet.global_auc(states[2], states[3]) == 0.5
    """)
    cluster(script, native=True).wait()


@pytest.mark.parametrize("mode", ["sync", "async", "geo"])
def test_a_script_with_no_cluster_runs_on_a_server_inside_it(mode, processes, tmp_path):
    script = source(f"""
        train(distribute(network()[1], mode="{mode}"), range(7))
        dump()
        fleet.stop_worker()
    """)
    processes.run(["python", processes.script(script)])
    assert_same(tmp_path / "state.npz", alone([batch(0, step) for step in range(7)]), 1e-4)
