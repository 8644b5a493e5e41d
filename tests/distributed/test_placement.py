"""Every way of updating gives the same on servers, however its variables must be placed."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from distributed.small_job import alone, assert_same, batch, joined, network, source, state
from oarlock import fleet, fluid


@pytest.mark.parametrize(
    ("group", "cases"),
    [pytest.param("optimizers", 58, marks=pytest.mark.full), ("ctr", 7), ("control_(.*_training|switch)", 3)],
)
def test_conformance_cases_give_the_recorded_values_on_two_servers(group, cases, processes):
    endpoints = [f"127.0.0.1:{processes.port()}" for _ in range(2)]
    script = Path(__file__).with_name("conformance_on_servers.py")
    training = Path(__file__).parents[1] / "conformance" / "training.py"
    output = processes.run(["python", "-B", script, training, group, *endpoints]).output
    assert (output.count("passed "), output.count("FAILED ")) == (cases, 0), output


# Where a rule divides by a gradient's size, a large epsilon keeps rounding errors from growing.
EVERY_OPTIMIZER = [
    "SGD(0.01)",
    "Momentum(0.01, 0.9)",
    "Momentum(0.01, 0.9, use_nesterov=True)",
    "LarsMomentum(1.0, 0.9, 0.01)",
    "Adagrad(0.01, 1e-3)",
    "DecayedAdagrad(0.01, epsilon=1e-3)",
    "Adam(0.01, epsilon=1e-3)",
    "Adam(0.01, epsilon=1e-3, lazy_mode=True)",
    "Adamax(0.01, epsilon=1e-3)",
    "Adadelta(1.0, 1e-4)",
    "RMSProp(0.01, epsilon=1e-3, momentum=0.5, centered=True)",
    "Ftrl(0.01, 0.001, 0.1)",
    "Lamb(0.01, epsilon=1e-3)",
]


def test_every_optimizer_on_two_trainers_is_one_process_on_the_joined_batch(cluster, tmp_path):
    """The same two processes are the trainers of one job after another."""
    script = source(f"""
        for number, (rule, endpoints) in enumerate(zip({EVERY_OPTIMIZER}, sys.argv[1:])):
            os.environ["PADDLE_PSERVERS_IP_PORT_LIST"] = endpoints
            with fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard():
                with fluid.program_guard(fluid.Program(), fluid.Program()):
                    train(distribute(network()[1], eval("fluid.optimizer." + rule)), range(4))
                    dump(str(number))
                    fleet.stop_worker()
    """)
    jobs = [cluster("", native=True, start=False) for _ in EVERY_OPTIMIZER]
    for job in jobs:
        job.start_server(0)
        job.start_server(1)
    trainers = cluster(script, *(",".join(job.endpoints) for job in jobs), start=False)
    trainers.start_trainer(0)
    trainers.start_trainer(1)
    trainers.wait()
    feeds = [joined([batch(0, step), batch(1, step)]) for step in range(4)]
    for number, rule in enumerate(EVERY_OPTIMIZER):
        jobs[number].wait()
        expected, actual = alone(feeds, eval("fluid.optimizer." + rule), 0.5), np.load(tmp_path / f"{number}.npz")
        assert sorted(actual) == sorted(expected), rule
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name], values, 0, 1e-4 * np.abs(values).max(), err_msg=f"{rule}: {name}")
        assert np.abs(expected["table"] - alone([])["table"]).max() > 1e-3, rule


OPTIMIZERS = {
    "norms": "fluid.optimizer.Lamb(0.01)",
    "global norm": "fluid.optimizer.Momentum(0.01, 0.9, grad_clip=fluid.clip.GradientClipByGlobalNorm(1.0))",
    "slices": """fluid.optimizer.RMSProp(
        fluid.layers.piecewise_decay([2], [0.01, 0.001]), regularization=fluid.regularizer.L2Decay(0.1), epsilon=0.01,
        grad_clip=fluid.clip.GradientClipByValue(0.1))""",
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_norms_schedules_and_decay_give_the_same_bits_on_one_and_three_servers(name, cluster, tmp_path):
    script = source(f"loss = network()[1]\ntrain(distribute(loss, {OPTIMIZERS[name]}), range(4))\ndump()")
    for servers in (1, 3):
        cluster(script, servers=servers, trainers=1, native=True, env={"DUMP": servers}).wait()
    assert_same(tmp_path / "3.npz", tmp_path / "1.npz")
    loss = network()[1]
    eval(OPTIMIZERS[name]).minimize(loss)
    assert_same(tmp_path / "3.npz", run_locally([batch(0, step) for step in range(4)]), 1e-4)


def run_locally(feeds):
    with fluid.scope_guard(fluid.Scope()):
        fluid.Executor().run(fluid.default_startup_program())
        for feed in feeds:
            fluid.Executor().run(feed=feed)
        return state()


def embed(ids, name, **options):
    return fluid.layers.embedding(
        ids, [50, 4], is_sparse=True, param_attr=fluid.ParamAttr(name, **options.pop("attr", {})), **options
    )


def computed_ids(ids):
    """The ids of the second lookup are made after the first has run."""
    first = embed(ids, "table", padding_idx=3)
    return first * embed(ids + 1, "table")


def ids_from_another_table(ids):
    first = embed(ids, "table")
    return first + embed(fluid.layers.topk(first, 1)[1], "second")


def tied_weights(ids):
    rows = embed(ids, "table")
    return fluid.layers.matmul(rows, fluid.default_main_program().global_block().var("table"), transpose_y=True)


def frozen_table(ids):
    values = fluid.initializer.NumpyArrayInitializer(np.arange(200, dtype="float32").reshape(50, 4) / 100)
    return fluid.layers.fc(embed(ids, "table", attr={"initializer": values, "trainable": False}), 3)


def no_table(ids):
    return fluid.layers.fc(fluid.layers.cast(ids, "float64") / 40, 3)


def ids_that_change(ids):
    ids = fluid.layers.assign(ids)
    first = embed(ids, "table")
    return first * embed(fluid.layers.assign(ids + 1, ids), "table")


def an_earlier_backward_pass(ids):
    rows = embed(ids, "table")
    fluid.gradients(rows, fluid.default_main_program().all_parameters())
    return rows


def tables_in_and_before_a_loop(ids):
    def body(i, h):
        return [i + 1, fluid.layers.cond(i < 2, lambda: h + embed(ids + i, "inner"), lambda: fluid.layers.fc(h, 4))]

    start = [fluid.layers.zeros([1], "int64"), embed(ids, "table")]
    return fluid.layers.while_loop(lambda i, _: i < 3, body, start)[1]


def a_recurrence(ids):
    steps = fluid.layers.reshape(embed(ids, "table"), [-1, 4, 4])
    return fluid.layers.rnn(fluid.layers.LSTMCell(3), steps)[0]


@pytest.mark.parametrize(
    "build",
    [computed_ids, ids_from_another_table, tied_weights, frozen_table, no_table]
    + [ids_that_change, an_earlier_backward_pass, tables_in_and_before_a_loop, a_recurrence],
)
def test_unusual_uses_of_tables_train_as_they_do_locally(build):
    fluid.default_startup_program().random_seed = 3
    loss = fluid.layers.mean(fluid.layers.square(build(fluid.data("a", [-1, 1], "int64"))))
    fleet.init()
    fleet.distributed_optimizer(fluid.optimizer.Adagrad(0.1)).minimize(loss)
    executor = fluid.Executor()
    executor.run(fleet.startup_program)
    feeds = [{"a": batch(0, step)["a"]} for step in range(3)]
    for feed in feeds:
        executor.run(fleet.main_program, feed)
    trained = state()
    fleet.stop_worker()
    assert_same(trained, run_locally(feeds), 1e-5)


def test_blocks_that_servers_would_have_to_run_are_refused():
    loss, rate = network()[1], fluid.layers.create_global_var([1], 0.1, "float32", persistable=True)
    with fluid.default_main_program()._lr_schedule_guard(), fluid.layers.Switch() as switch, switch.case(rate > 0.01):
        fluid.layers.assign(rate * 0.5, rate)
    fleet.init()
    with pytest.raises(oarlock.errors.Error, match="servers cannot run the op conditional_block"):
        fleet.distributed_optimizer(fluid.optimizer.SGD(rate)).minimize(loss)


def test_a_trainer_holds_no_table_and_no_accumulator():
    loss = network()[1]
    fleet.init()
    fleet.distributed_optimizer(fluid.optimizer.Adam(0.01)).minimize(loss)
    fluid.Executor().run(fleet.startup_program)
    fluid.Executor().run(fleet.main_program, batch(0, 0))
    assert_same(state(), alone([batch(0, 0)]), 1e-5)
    fleet.stop_worker()
    assert fluid.global_scope().local_var_names() == ["fc_0.b_0", "fc_0.w_0", "fc_1.b_0", "fc_1.w_0", "learning_rate_0"]


def test_misuse_of_fleet_is_explained():
    loss = network()[1]
    fleet.init()
    config = fluid.DistributeTranspilerConfig()
    config.mode = "nccl2"
    with fluid.program_guard(fluid.Program(), fluid.Program()), pytest.raises(oarlock.errors.Error, match="'nccl2'"):
        fleet.distributed_optimizer(fluid.optimizer.SGD(0.1), config).minimize(network()[1])
    with pytest.raises(TypeError, match="expected a strategy"):
        fleet.distributed_optimizer(fluid.optimizer.SGD(0.1), "async")
    with pytest.raises(oarlock.errors.Error, match="is for servers"):
        fleet.run_server()
    fleet.distributed_optimizer(fluid.optimizer.SGD(0.1)).minimize(loss)
    executor = fluid.Executor()
    executor.run(fleet.startup_program)
    with pytest.raises(oarlock.errors.Error, match=r"hold table as float32\[1000, 8\]"):
        fluid.global_scope().find_var("table").get_tensor().set(np.zeros((2, 2), "float32"), fluid.CPUPlace())
    fleet.stop_worker()
    with pytest.raises(oarlock.errors.Error, match="before fleet.stop_worker"):
        fleet.save_persistables(executor, "too late")


def test_split_files_gives_each_file_to_one_trainer(processes):
    shares = []
    for rank in range(3):
        fleet.init(fleet.UserDefinedRoleMaker(rank, fleet.Role.WORKER, 3, [f"127.0.0.1:{processes.port()}"]))
        shares.append(fleet.split_files(list("abcde")))
    assert shares == [["a", "b"], ["c", "d"], ["e"]]
