"""Hash tables on servers: training, reading out, shrinking, saving and the memory limit."""

import numpy as np
import pytest

import oarlock
from distributed.small_job import assert_same, batch, hashed_batch, hashed_network, joined, rows_of, source
from oarlock import fleet, fluid
from oarlock.errors import Error

RULES = "entry=oarlock.CountFilterEntry(3), ttl_steps=4, padding_idx=2**64 - 1"


def train_locally(feeds):
    with fluid.scope_guard(fluid.Scope()):
        fluid.Executor().run(fluid.default_startup_program())
        for feed in feeds:
            fluid.Executor().run(feed=feed)
        return rows_of("table")


def start_embedded(loss, optimizer, strategy=None):
    fleet.init()
    fleet.distributed_optimizer(optimizer, strategy).minimize(loss)
    fluid.Executor().run(fleet.startup_program)
    return fluid.Executor()


def test_sync_admits_and_evicts_as_one_process_does_with_the_same_bits_on_any_servers(cluster, tmp_path):
    script = source(f"""
        executor = distribute(hashed_network({RULES})[1])
        for step in range(8):
            executor.run(fleet.main_program, hashed_batch(fleet.worker_index(), step))
        dropped = fleet.shrink(decay=0.5, min_score=0.3)
        if fleet.is_first_worker():
            np.savez(sys.argv[1], dropped=dropped, **rows_of("table"))
        print("dropped", dropped)
    """)
    for servers in (1, 3):
        job = cluster(script, servers, servers=servers, native=True).wait()
    assert_same(tmp_path / "3.npz", tmp_path / "1.npz")

    fluid.optimizer.Adam(0.01).minimize(eval(f"hashed_network(0.5, {RULES})")[1])
    fluid.Executor().run(fluid.default_startup_program())
    for step in range(8):
        fluid.Executor().run(feed=joined([hashed_batch(rank, step) for rank in range(2)]))
    dropped = oarlock.table("table").shrink(decay=0.5, min_score=0.3)
    assert dropped > 0 and len(oarlock.table("table")) > 0
    assert_same(tmp_path / "3.npz", {"dropped": dropped, **rows_of("table")}, 1e-4)
    assert f"dropped {dropped}\n" in job.trainers[1].output


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: fluid.optimizer.SGD(0.1, regularization=fluid.regularizer.L2Decay(0.1)),
        lambda: fluid.optimizer.Adagrad(0.1),
        lambda: fluid.optimizer.Ftrl(0.1),
        lambda: fluid.optimizer.Adam(0.01, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.5)),
    ],
    ids=["sgd", "adagrad", "ftrl", "adam with a global norm"],
)
def test_each_optimizer_trains_a_servers_table_as_it_does_a_local_one(optimizer):
    executor = start_embedded(hashed_network(max_rows=50)[1], optimizer())
    feeds = [hashed_batch(0, step) for step in range(5)]
    for feed in feeds:
        executor.run(fleet.main_program, feed)
    trained = rows_of("table")
    fleet.stop_worker()
    assert "table" not in fluid.global_scope().local_var_names()
    assert len(trained["ids"]) == 50
    assert_same(trained, train_locally(feeds), 1e-5)


@pytest.mark.parametrize("mode", ["async", "half_async"])
def test_every_gradient_of_every_trainer_reaches_its_row(mode, cluster, tmp_path):
    script = source("""
        ids = fluid.data("b", [-1, 1], "int64")
        zeros = fluid.ParamAttr("table", fluid.initializer.Constant(0))
        rows = fluid.contrib.layers.sparse_embedding(ids, [1, 1], param_attr=zeros)
        executor = distribute(-fluid.layers.reduce_sum(rows), fluid.optimizer.SGD(1.0), sys.argv[1])
        for step in range(6):
            executor.run(fleet.main_program, {"b": hashed_batch(fleet.worker_index(), step)["b"]})
        fleet.barrier_worker()
        if fleet.is_first_worker():
            np.savez("rows", **rows_of("table"))
    """)
    cluster(script, mode, native=True).wait()
    fed = joined([hashed_batch(rank, step) for rank in range(2) for step in range(6)])["b"]
    ids, counts = np.unique(fed.view(np.uint64), return_counts=True)
    assert_same(tmp_path / "rows.npz", {"ids": ids, "rows": counts[:, None]})


def test_four_rows_two_and_none_over_four_servers_save_and_load_on_three_and_alone(cluster, tmp_path):
    model = """
        fluid.default_startup_program().random_seed = 1
        ids = {"edges": [0, 2**53 + 1, 2**63, 2**64 - 1], "two": [2**53, 2**53 + 1], "none": [5]}
        feed = {name: np.array(each, np.uint64).view(np.int64)[:, None] for name, each in ids.items()}
        loss = 0
        for name in ids:
            entry = oarlock.CountFilterEntry(3) if name == "none" else None
            fed = fluid.data(name, [-1, 1], "int64")
            rows = fluid.contrib.layers.sparse_embedding(fed, [1, 2], entry=entry, param_attr=f"{name}_table")
            loss += fluid.layers.reduce_sum(fluid.layers.square(rows - 1))

        def write(file):
            np.savez(file, **{f"{name} {key}": each for name in ids for key, each in rows_of(f"{name}_table").items()})
    """
    saver = """
        executor = distribute(loss)
        executor.run(fleet.main_program, feed)
        executor.run(fleet.main_program, feed)
        fleet.save_persistables(executor, "saved")
        write("at the save")
        executor.run(fleet.main_program, feed)
        write("a step later")
    """
    loader = """
        executor = distribute(loss, load="saved" if sys.argv[1] == "at the start" else None)
        if sys.argv[1] == "live":
            oarlock.table("none_table").assign([7], [[1, 2]])
            fleet.load_persistables(executor, "saved")
        executor.run(fleet.main_program, feed)
        write(sys.argv[1])
    """
    cluster(source(model + saver), servers=4, trainers=1, native=True).wait()
    saved, later = (np.load(tmp_path / f"{name}.npz") for name in ("at the save", "a step later"))
    assert saved["edges ids"].tolist() == [0, 2**53 + 1, 2**63, 2**64 - 1]
    assert len(np.unique(saved["edges rows"], axis=0)) == 4
    assert [len(saved["two ids"]), len(saved["none ids"]), len(later["none ids"])] == [2, 0, 1]

    for way, servers in {"live": 3, "at the start": 2}.items():
        cluster(source(model + loader), way, servers=servers, trainers=1, native=way == "live").wait()
        assert_same(tmp_path / f"{way}.npz", later)

    for name in ("edges", "two", "none"):
        fluid.contrib.layers.sparse_embedding(fluid.data(name, [-1, 1], "int64"), [1, 2], param_attr=f"{name}_table")
    fluid.io.load_persistables(fluid.Executor(), tmp_path / "saved")
    for name in ("edges", "two", "none"):
        assert_same(rows_of(f"{name}_table"), {key: saved[f"{name} {key}"] for key in ("ids", "rows")})


def test_scripts_fill_and_read_tables_that_are_cut_or_whole(cluster):
    script = source("""
        fed = fluid.data("a", [-1, 1], "int64")
        limits = {"cut": None, "two shards": 8192, "whole": 4000}
        embed = fluid.contrib.layers.sparse_embedding
        rows = [embed(fed, [1, 1500], param_attr=name, max_rows=limit) for name, limit in limits.items()]
        executor = distribute(fluid.layers.mean(fluid.layers.sums(rows)), fluid.optimizer.SGD(0.1))
        ids = np.sort(np.random.RandomState(0).randint(0, 2**64, 3000, np.uint64))  # More than one message holds.
        values = np.arange(3000 * 1500, dtype="float32").reshape(3000, 1500)
        for name in limits:
            table = oarlock.table(name)
            table.assign(ids, values)
            assert len(table) == 3000 and (table.lookup(ids[::-1]) == values[::-1]).all()
            assert not table.lookup([1]).any() and table.lookup([]).shape == (0, 1500)
            assert (rows_of(name)["ids"] == ids).all() and (rows_of(name)["rows"] == values).all()
        executor.run(fleet.main_program, {"a": ids[:5, None].view(np.int64)})
        assert fleet.shrink(0) == 3 * 2995
        print("checked")
    """)
    assert "checked" in cluster(script, servers=3, trainers=1, native=True).wait().trainers[0].output


def test_at_test_time_an_unknown_id_gives_zeros_and_inserts_nothing(tmp_path):
    fed = fluid.data("a", [-1, 2], "int64")
    rows, tested = (
        fluid.contrib.layers.sparse_embedding(fed, [1, 3], is_test=is_test, param_attr="table")
        for is_test in (False, True)
    )
    test_program = fluid.default_main_program().clone(for_test=True)
    executor = start_embedded(fluid.layers.mean(rows + tested), fluid.optimizer.SGD(0.1))
    first, zeros = executor.run(fleet.main_program, {"a": np.array([[1, 2]])}, [rows, tested])
    assert first.shape == (1, 2, 3) and first.all() and not zeros.any()
    (found,) = executor.run(test_program, {"a": np.array([[2, 3]])}, [rows])
    assert found[0, 0].all() and not found[0, 1].any() and len(oarlock.table("table")) == 2

    fleet.save_inference_model(executor, tmp_path, ["a"], [rows])
    with fluid.scope_guard(fluid.Scope()):
        program, _, fetches = fluid.io.load_inference_model(tmp_path, executor)
        assert (executor.run(program, {"a": np.array([[2, 3]])}, fetches)[0] == found).all()
        oarlock.table("table").assign([9], [[1, 2, 3]])
    assert len(oarlock.table("table")) == 2


def test_at_its_memory_limit_a_server_says_so_and_the_job_can_save_shrink_and_go_on(cluster):
    script = source("""
        import pytest
        rows = fluid.contrib.layers.sparse_embedding(fluid.data("a", [-1, 1], "int64"), [1, 256], param_attr="table")
        executor = distribute(fluid.layers.mean(rows), fluid.optimizer.SGD(0.1))

        def step(number):
            executor.run(fleet.main_program, {"a": np.arange(1000)[:, None] + 1000 * number})

        with pytest.raises(oarlock.errors.PeerError, match=r"server . .* memory limit of 20 MiB .* is reached"):
            for number in range(100):
                step(number)
        assert len(oarlock.table("table")) == 1000 * number > 10000
        with pytest.raises(oarlock.errors.PeerError, match="memory limit"):
            oarlock.table("table").assign(1000 * number - 1 - np.arange(100), np.zeros((100, 256)))
        fleet.save_persistables(executor, "saved")
        assert fleet.shrink(0) == 1000 * (number - 1)
        step(200)
        print("went on")
    """)
    limit = {"OARLOCK_SERVER_MEMORY_MB": 20}
    assert "went on" in cluster(script, trainers=1, native=True, env=limit).wait().trainers[0].output

    script = source("""
        rows = fluid.contrib.layers.sparse_embedding(fluid.data("a", [-1, 1], "int64"), [1, 256], param_attr="table")
        fleet.load_persistables(distribute(fluid.layers.mean(rows), fluid.optimizer.SGD(0.1)), "saved")
    """)
    trainer = cluster(script, servers=1, trainers=1, native=True, env=limit).trainers[0]
    assert trainer.wait() == 1 and "but its memory limit is 20 MiB" in trainer.output


REMOTE_TABLES = {
    "hash": lambda ids: fluid.contrib.layers.sparse_embedding(ids, [4, 2], param_attr="table"),
    "distributed": lambda ids: fluid.layers.embedding(ids, [4, 2], is_distributed=True, param_attr="table"),
}


@pytest.mark.parametrize("kind", REMOTE_TABLES)
def test_a_trainer_never_holds_such_a_table(kind):
    loss = fluid.layers.mean(REMOTE_TABLES[kind](fluid.data("a", [-1, 1], "int64")))
    executor = start_embedded(loss, fluid.optimizer.SGD(0.1))
    before, after = (executor.run(fleet.main_program, {"a": np.array([[3]])}, [loss])[0] for _ in range(2))
    assert after == pytest.approx(before - 0.05, abs=1e-6)
    fleet.stop_worker()
    assert "table" not in fluid.global_scope().local_var_names()


@pytest.mark.parametrize("kind", REMOTE_TABLES)
def test_geo_mode_refuses_such_a_table(kind):
    loss = fluid.layers.mean(REMOTE_TABLES[kind](fluid.data("a", [-1, 1], "int64")))
    with pytest.raises(Error, match=f"in geo mode .* cannot have the {kind} table table; use async"):
        start_embedded(loss, fluid.optimizer.SGD(0.1), fleet.StrategyFactory.create_geo_strategy())


@pytest.mark.parametrize("kind", REMOTE_TABLES)
def test_ids_that_depend_on_a_parameter_are_refused(kind):
    ids = fluid.layers.topk(fluid.layers.fc(fluid.data("x", [-1, 4]), 3), 1)[1]
    with pytest.raises(Error, match="by ids that depend on no parameter"):
        start_embedded(fluid.layers.mean(REMOTE_TABLES[kind](ids)), fluid.optimizer.SGD(0.1))


def test_a_shrink_that_could_do_nothing_is_refused():
    rows = fluid.contrib.layers.sparse_embedding(fluid.data("a", [-1, 1], "int64"), [1, 2], param_attr="table")
    executor = start_embedded(fluid.layers.mean(fluid.layers.fc(rows, 1)), fluid.optimizer.SGD(0.1))
    with pytest.raises(ValueError, match="needs a rule"):
        fleet.shrink()
    with pytest.raises(Error, match="none that counts shows and clicks"):
        fleet.shrink(decay=0.5)
    with pytest.raises(ValueError, match="max_idle_steps must be"):
        fleet.shrink(-1)
    with pytest.raises(Error, match="no hash table named fc_0.w_0"):
        oarlock.table("fc_0.w_0")
    executor.run(fleet.main_program, {"a": batch(0, 0)["a"]})
    assert fleet.shrink(1) == 0
