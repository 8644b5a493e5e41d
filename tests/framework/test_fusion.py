"""Fused ops take the place of plain ones, and give what those give."""

import json

import numpy as np
import pytest

from oarlock import fluid
from oarlock.errors import Error
from oarlock.fluid import layers

BATCH = 9
FUSED = {"dense_layer", "relu_bias_backward", "concat_lookups", "lookups_backward"}


def lookup(ids, table, **options):
    return layers.embedding(ids, [20, 5], param_attr=table, **{"is_sparse": True, **options})


def shared_table(a, b, x):
    return layers.fc(layers.concat([lookup(a, "t"), x, lookup(b, "t", padding_idx=3)], 1), 4, act="relu")


def own_tables(a, b, x):
    return layers.fc(layers.concat([lookup(a, "t"), layers.fc(x, 2), lookup(b, "u")], -1), 4, act="relu")


def dense_gradient(a, b, x):
    return layers.fc(layers.concat([lookup(a, "t", is_sparse=False), lookup(b, "t", is_sparse=False)], 1), 4)


def rows_used_twice(a, b, x):
    rows = lookup(a, "t")
    return layers.fc(layers.concat([rows, lookup(b, "t"), rows, lookup(a, "t")], 1), 5, act="relu") * rows


def two_concats(a, b, x):
    first, second = (layers.concat([lookup(a, "t"), lookup(b, "t")], 1) for _ in range(2))
    return layers.fc(first, 3, bias_attr="bias", act="relu") + layers.fc(second, 3, bias_attr="bias", act="relu")


def sum_used_twice(a, b, x):
    hidden = layers.fc(layers.reshape(x, [-1, 3, 1]), 4, num_flatten_dims=2)
    return layers.relu(hidden) + layers.tanh(hidden)


def train(network, tmp_path, fetch_all):
    """The parameters after three steps, and the ops that ran. An op whose result is fetched is not fused away."""
    main, startup = fluid.Program(), fluid.Program()
    startup.random_seed = 1
    with fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        inputs = [fluid.data("a", [-1, 1], "int64"), fluid.data("b", [-1, 1], "int64"), fluid.data("x", [-1, 3])]
        loss = layers.reduce_sum(layers.square(network(*inputs) - 1))
        forward = [op.output("Out")[0] for op in main.global_block().ops]
        fluid.optimizer.Adagrad(0.1).minimize(loss)
        exe = fluid.Executor(fluid.CPUPlace())
        exe.run(startup)
        random = np.random.default_rng(0)
        with fluid.profiler.profiler("CPU", profile_path=tmp_path / "trace"):
            for _ in range(3):
                a, b = random.integers(6, size=(2, BATCH, 1))
                exe.run(main, {"a": a, "b": b, "x": random.random((BATCH, 3), "f")}, forward if fetch_all else [])
        values = [np.array(fluid.global_scope().find_var(each.name).get_tensor()) for each in main.all_parameters()]
    return values, {event["name"] for event in json.loads((tmp_path / "trace").read_text())["traceEvents"]}


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (shared_table, FUSED),
        (own_tables, FUSED),
        (dense_gradient, {"dense_layer", "concat_lookups"}),
        (rows_used_twice, FUSED),
        (two_concats, FUSED),
        (sum_used_twice, {"dense_layer"}),
    ],
)
def test_a_fused_plan_trains_as_the_plain_one(network, expected, tmp_path):
    fused, fused_ops = train(network, tmp_path, fetch_all=False)
    plain, plain_ops = train(network, tmp_path, fetch_all=True)
    assert (fused_ops & FUSED, plain_ops & FUSED) == (expected, set())
    for ours, theirs in zip(fused, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_a_bad_id_names_its_own_lookup_and_line():
    a, b = fluid.data("a", [-1, 1], "int64"), fluid.data("b", [-1, 1], "int64")
    good_rows = lookup(a, "t")
    bad_rows = lookup(b, "u")
    out = layers.concat([good_rows, bad_rows], 1)
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    with pytest.raises(Error, match="the id 20 is outside a table of 20 rows") as raised:
        exe.run(feed={"a": np.array([[1]]), "b": np.array([[20]])}, fetch_list=[out])
    assert "lookup_table" in str(raised.value) and "Ids = b" in str(raised.value)
    assert "bad_rows = " in str(raised.value) and "good_rows = " not in str(raised.value)
