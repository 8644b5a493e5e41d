"""A small CTR model and its data, for scripts that run on a cluster and for the tests that check them.

The table and the first weight are large enough to be cut over the servers.
"""

import os
import textwrap
from pathlib import Path

import numpy as np

import oarlock
from oarlock import fleet, fluid

ROWS, WIDTH, BATCH = 1000, 8, 16


def source(body):
    """A script that has this module's names, and takes Fluid's from `paddle`."""
    return (
        f"import os, sys\nsys.path.insert(0, {str(Path(__file__).parent)!r})\nfrom small_job import *\n"
        "import paddle.fluid as fluid\n"
        "from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet\n"
        f"{textwrap.dedent(body)}"
    )


def network(scale=1.0, embed=None):
    """The prediction and the loss, which is a sum over the batch."""
    fluid.default_startup_program().random_seed = 7
    ids = [fluid.data(name, [-1, 1], "int64") for name in ("a", "b")]
    x, label = fluid.data("x", [-1, 4], "float32"), fluid.data("label", [-1, 1], "int64")
    rows = [
        embed(each, label) if embed else fluid.layers.embedding(each, [ROWS, WIDTH], is_sparse=True, param_attr="table")
        for each in ids
    ]
    hidden = fluid.layers.fc(fluid.layers.concat([*rows, x], axis=1), 450, act="tanh")
    click = fluid.layers.fc(hidden, 2, act="softmax")
    return click, fluid.layers.scale(fluid.layers.reduce_sum(fluid.layers.cross_entropy(click, label)), scale)


def hashed_network(scale=1.0, **rules):
    def embed(ids, label):
        return fluid.contrib.layers.sparse_embedding(ids, [ROWS, WIDTH], param_attr="table", click=label, **rules)

    return network(scale, embed)


def batch(rank, step):
    """Ids repeat within a batch, and between trainers."""
    random = np.random.RandomState(1000 * rank + step)
    a, b = random.randint(0, 40, (BATCH, 1)), random.randint(0, ROWS, (BATCH, 1))
    return {"a": a, "b": b, "x": random.randn(BATCH, 4).astype("float32"), "label": a % 2}


def hashed_batch(rank, step):
    """The ids of `a` run from -1, which has every bit set. Those of `b` are spread over all 64 bits."""
    feed = batch(rank, step)
    return {**feed, "a": feed["a"] - 1, "b": feed["b"] % 200 * np.int64(0x1E3779B97F4A7C15)}


def rows_of(name):
    """A hash table, in order of id."""
    table = oarlock.table(name)
    empty = np.zeros(0, np.uint64), np.zeros((0, table.width), "float32")
    ids, rows = map(np.concatenate, zip(empty, *table))
    return {"ids": np.sort(ids), "rows": rows[np.argsort(ids)]}


def joined(batches):
    return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def distribute(loss, optimizer=None, mode="sync", load=None):
    """Serves and exits, on a server. On a trainer, starts the job and returns an executor."""
    fleet.init(fleet.PaddleCloudRoleMaker())
    strategy = getattr(fleet.StrategyFactory, f"create_{mode}_strategy")(*([3] if mode == "geo" else []))
    fleet.distributed_optimizer(optimizer or fluid.optimizer.Adam(0.01), strategy).minimize(loss)
    if fleet.is_server():
        fleet.init_server(load)
        fleet.run_server()
        raise SystemExit(0)
    fleet.init_worker()
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fleet.startup_program)
    return executor


def train(executor, steps):
    for step in steps:
        executor.run(fleet.main_program, batch(fleet.worker_index(), step))


def state(program=None):
    variables = (program or fluid.default_main_program()).list_vars()
    scope = fluid.global_scope()
    return {v.name: np.array(scope.find_var(v.name).get_tensor()) for v in variables if v.persistable}


def dump(name="state"):
    """Trainer 0 writes the job's state, once all have come this far."""
    fleet.barrier_worker()
    if fleet.is_first_worker():
        np.savez(os.environ.get("DUMP", name), **state())


def alone(steps, optimizer=None, scale=1.0):
    """The state of one plain process after these feeds."""
    main, startup = fluid.Program(), fluid.Program()
    with fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard(), fluid.program_guard(main, startup):
        (optimizer or fluid.optimizer.Adam(0.01)).minimize(network(scale)[1])
        executor = fluid.Executor()
        executor.run(startup)
        for feed in steps:
            executor.run(main, feed)
        return state(main)


def assert_same(actual, expected, tolerance=0):
    actual, expected = (np.load(each) if isinstance(each, Path) else each for each in (actual, expected))
    assert sorted(actual) == sorted(expected)
    for name in expected:
        if np.asarray(expected[name]).dtype == np.uint64:  # A float cannot tell such ids apart.
            assert actual[name].tolist() == expected[name].tolist(), name
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=tolerance, equal_nan=False, err_msg=name)
