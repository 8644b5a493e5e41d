"""Saving from servers, and loading onto any number of them."""

import pytest

from distributed.small_job import alone, assert_same, batch, joined, network, source
from oarlock import fleet, fluid
from oarlock.errors import Error

FIRST_HALF = source("""
    executor = distribute(network()[1])
    train(executor, range(3))
    if fleet.is_first_worker():
        fleet.save_persistables(executor, "half")
    train(executor, range(3, 6))
    dump("unbroken")
""")


def test_a_save_resumes_with_the_same_bits_on_other_servers(cluster, processes, tmp_path):
    cluster(FIRST_HALF, servers=2, native=True).wait()
    script = source("""
        executor = distribute(network()[1], load="half" if sys.argv[1] == "init_server" else None)
        if sys.argv[1] == "every trainer" or (sys.argv[1] == "one trainer" and fleet.worker_index() == 1):
            fleet.load_persistables(executor, "half")
        if sys.argv[1] == "one trainer":
            fleet.barrier_worker()
        train(executor, range(3, 6))
        dump(sys.argv[1])
    """)
    cluster(script, "init_server", servers=3).wait()
    cluster(script, "one trainer", servers=1, native=True).wait()
    cluster(script, "every trainer", servers=3, native=True).wait()
    job = cluster(script, "flag", servers=3, start=False)
    for rank, endpoint in enumerate(job.endpoints):
        flags = [f"--endpoint={endpoint}", f"--servers={','.join(job.endpoints)}", "--trainers=2", "--load=half"]
        job.servers[rank] = processes.start(["trainer", "--role=pserver", *flags])
    job.start_trainer(0)
    job.start_trainer(1)
    job.wait()
    for way in ("init_server", "one trainer", "every trainer", "flag"):
        assert_same(tmp_path / f"{way}.npz", tmp_path / "unbroken.npz")


def test_servers_refuse_to_start_from_a_damaged_save(cluster, tmp_path):
    cluster(FIRST_HALF, native=True).wait()
    table = tmp_path / "half" / "table"
    table.write_bytes(table.read_bytes()[:-4])
    job = cluster(
        source("distribute(network()[1], load='half')"), servers=1, trainers=1, env={"OARLOCK_START_TIMEOUT": 60}
    )
    assert job.servers[0].wait() == 1
    assert "table" in job.servers[0].output.splitlines()[-1] or "table" in job.trainers[0].output


@pytest.mark.parametrize("other", ["another save", "no save"])
def test_servers_that_start_from_different_saves_are_refused(cluster, processes, tmp_path, other):
    fluid.optimizer.Adam(0.01).minimize(network()[1])
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    for folder in ("a save", "another save"):
        executor.run(feed=batch(0, 0))
        fluid.io.save_persistables(executor, tmp_path / folder)
    script = source("distribute(network()[1], load=os.environ.get('LOAD'))")
    job = cluster(script, trainers=1, start=False)
    job.start_server(0, {"LOAD": "a save"})
    job.start_server(1, {"LOAD": None if other == "no save" else other})
    assert job.start_trainer(0).wait() == 1 and "did not start from the same save" in job.trainers[0].output


def two_towers(order):
    feeds = {name: fluid.data(name, [-1, 3]) for name in ("user", "item")}
    return fluid.layers.mean(fluid.layers.sums([fluid.layers.fc(feeds[name], 2) for name in order]))


def one_table():
    ids = fluid.data("ids", [-1, 1], "int64")
    return fluid.layers.mean(fluid.contrib.layers.sparse_embedding(ids, [1, 2], param_attr="table"))


@pytest.mark.parametrize(
    ("saved", "loaded", "optimizer", "message"),
    [
        (lambda: two_towers(["user", "item"]), lambda: two_towers(["item", "user"]), "SGD", "crosswise: fc_0.w_0"),
        (lambda: two_towers(["user"]), lambda: two_towers(["user", "item"]), "SGD", "fc_1.w_0 is missing"),
        (one_table, one_table, "Adagrad", "holds table without this optimizer's state"),
    ],
    ids=["swapped towers", "a new layer", "another optimizer"],
)
def test_a_job_does_not_start_from_the_save_of_another_model(tmp_path, saved, loaded, optimizer, message):
    executor = fluid.Executor()
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        fluid.optimizer.SGD(0.1).minimize(saved())
        with fluid.scope_guard(fluid.Scope()):
            executor.run(fluid.default_startup_program())
            fluid.io.save_persistables(executor, tmp_path)
    fleet.init()
    fleet.distributed_optimizer(getattr(fluid.optimizer, optimizer)(0.1)).minimize(loaded())
    fleet.init_server(tmp_path)
    with pytest.raises(Error, match=message):
        executor.run(fleet.startup_program)


def test_a_save_loads_straight_back_into_a_net_that_was_built_again(cluster):
    script = source("""
        import warnings
        click, loss = network()
        test_program = fluid.default_main_program().clone(for_test=True)
        executor = distribute(loss)
        train(executor, range(3))
        fleet.barrier_worker()
        if fleet.is_first_worker():
            before, = executor.run(test_program, batch(5, 0), [click])
            fleet.save_persistables(executor, "saved")
            fleet.save_inference_model(executor, "exported", ["a", "b", "x"], [click])
            fluid.io.save_persistables(executor, "with no program")
        fleet.stop_worker()
        if fleet.is_first_worker():
            again = fluid.Program()
            with fluid.program_guard(again, fluid.Program()):
                click = network()[0]
            for folder in ("saved", "with no program"):
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    fluid.io.load_persistables(executor, folder, again)
                assert len(caught) == 1 and "unique_name.guard" in str(caught[0].message)
                assert (executor.run(again, batch(5, 0), [click])[0] == before).all()
            with fluid.scope_guard(fluid.Scope()):
                program, feeds, fetches = fluid.io.load_inference_model("exported", executor)
                assert (executor.run(program, {name: batch(5, 0)[name] for name in feeds}, fetches)[0] == before).all()
            print("checked")
    """)
    assert "checked" in cluster(script).wait().trainers[0].output


def test_a_sync_job_killed_mid_pass_resumes_on_three_servers_with_the_same_bits(cluster, tmp_path):
    for part in range(4):
        rows = joined([batch(part, step) for step in range(3 + part)])
        lines = (
            f"1 {a} 1 {b} 4 {' '.join(map(repr, x))} 1 {label}\n"
            for (a,), (b,), x, (label,) in zip(*(rows[name].tolist() for name in ("a", "b", "x", "label")))
        )
        (tmp_path / f"part-{part}").write_text("".join(lines))
    script = source("""
        import oarlock
        loss = network()[1]
        executor = distribute(loss)
        dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
        dataset.set_use_var([fleet.main_program.global_block().var(name) for name in ("a", "b", "x", "label")])
        dataset.set_batch_size(BATCH)
        dataset.set_filelist(fleet.split_files([f"part-{part}" for part in range(4)]))
        manager = oarlock.CheckpointManager(sys.argv[1])
        manager.restore(executor, fleet.main_program, dataset)
        print("resumed at step", fluid.global_scope()._progress()[0])

        def stand_still(progress, values):
            if sys.argv[2] == "stall" and fleet.is_first_worker() and progress.steps >= 5:
                manager.wait()
                print("mid-pass")
                input()

        executor.train_from_dataset(
            fleet.main_program, dataset, fetch_list=[loss], print_period=1, on_fetch=stand_still,
            checkpoint=manager, checkpoint_steps=3,
        )
        dump(sys.argv[1])
    """)
    cluster(script, "unbroken", "run", native=True).wait()
    job = cluster(script, "broken", "stall", native=True)
    job.trainers[0].wait_for("mid-pass")
    for process in job.servers + job.trainers:
        process.kill()
    resumed = cluster(script, "broken", "run", servers=3, native=True).wait()
    assert int(resumed.trainers[0].wait_for(r"resumed at step (\d+)")[1]) > 0
    assert_same(tmp_path / "broken.npz", tmp_path / "unbroken.npz")


def test_scripts_read_and_write_the_servers_variables_through_their_scope(cluster, tmp_path):
    script = source("""
        executor = distribute(network()[1], fluid.optimizer.SGD(0.5))
        scope = fluid.global_scope()
        first = np.array(scope.find_var("table").get_tensor())
        fleet.barrier_worker()
        scope.find_var("table").get_tensor().set(np.zeros_like(first), fluid.CPUPlace())
        fleet.barrier_worker()
        assert not np.array(scope.var("table").get_tensor()).any()
        fleet.barrier_worker()
        scope.find_var("table").get_tensor().set(first, fluid.CPUPlace())
        scope.find_var("learning_rate_0").get_tensor().set(np.float32([0.01]), fluid.CPUPlace())
        train(executor, range(3))
        dump()
    """)
    cluster(script, native=True).wait()
    feeds = [joined([batch(0, step), batch(1, step)]) for step in range(3)]
    assert_same(tmp_path / "state.npz", alone(feeds, fluid.optimizer.SGD(0.01), 0.5), 1e-5)
