"""Inference models with float16 and int8 rows."""

import numpy as np
import pytest

import oarlock
from distributed.small_job import source
from oarlock import fluid
from oarlock.errors import Error

# Rows of 11 values end inside the pieces that a save moves.
HEIGHT, WIDTH = 100_000, 11


def looked_up(folder, ids, **options):
    with fluid.scope_guard(fluid.Scope()):
        program, (feed,), targets = fluid.io.load_inference_model(folder, fluid.Executor(), **options)
        return fluid.Executor().run(program, {feed: ids}, targets)[0]


def assert_packed(actual, rows, row_dtype):
    if row_dtype == "float16":
        np.testing.assert_array_equal(actual, rows.astype("float16").astype("float32"))
    else:
        assert (np.abs(actual - rows) <= np.abs(rows).max(axis=1, keepdims=True) / 250).all()
        assert (actual != rows).any()


def model(values, hashed=False, **options):
    ids = fluid.data("ids", [-1, 1], "int64")
    embed = fluid.contrib.layers.sparse_embedding if hashed else fluid.layers.embedding
    rows = embed(ids, values.shape, param_attr="table", **options)
    fluid.optimizer.Adam(0.1).minimize(fluid.layers.mean(fluid.layers.fc(rows, 1, param_attr="table.a")))
    fluid.Executor().run(fluid.default_startup_program())
    if hashed:
        oarlock.table("table").assign(np.arange(len(values)), values)
    else:
        fluid.global_scope().find_var("table").get_tensor().set(values, fluid.CPUPlace())
    return rows


@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize(("row_dtype", "row_bytes"), [("float16", 24), ("int8", 16)])
def test_rows_come_back_rounded_and_a_save_in_the_folder_stays_whole(tmp_path, hashed, row_dtype, row_bytes):
    random = np.random.RandomState(0)
    values = (random.randn(HEIGHT, WIDTH) * 10.0 ** random.randint(-8, 4, (HEIGHT, 1))).astype("float32")
    values[5] = 0
    rows = model(values, hashed, padding_idx=3)
    fluid.io.save_persistables(fluid.Executor(), tmp_path)
    trained = (tmp_path / "table").read_bytes()
    fluid.io.save_inference_model(tmp_path, ["ids"], [rows], fluid.Executor(), row_dtype=row_dtype)

    values[3] = 0
    assert_packed(looked_up(tmp_path, np.arange(HEIGHT)[:, None]), values, row_dtype)
    assert 0 < (tmp_path / f"table.{row_dtype}").stat().st_size - HEIGHT * (row_bytes + 12 * hashed) < 10_000
    assert (tmp_path / "table").read_bytes() == trained
    if hashed:
        assert not looked_up(tmp_path, np.array([[-7]])).any()


def test_a_combined_file_keeps_the_order_of_its_names(tmp_path):
    values = np.arange(40, dtype="float32").reshape(5, 8)
    scores = fluid.layers.fc(model(values), 1, param_attr="table.a", bias_attr=False)
    for row_dtype in ("float32", "float16"):
        folder = tmp_path / row_dtype
        fluid.io.save_inference_model(folder, "ids", scores, fluid.Executor(), None, None, "all", row_dtype=row_dtype)
        (folder / "oarlock-manifest.json").unlink()
    whole, packed = (looked_up(each, np.array([[4], [1]]), params_filename="all") for each in tmp_path.iterdir())
    np.testing.assert_array_equal(packed, whole)


def test_a_table_that_another_op_reads_stays_as_it_is(tmp_path):
    rows = model(np.ones((5, 8), "float32"))
    scores = fluid.layers.matmul(rows, rows.block.var("table"), transpose_y=True)
    with pytest.warns(Warning, match="no table that int8 rows would make smaller"):
        fluid.io.save_inference_model(tmp_path, ["ids"], [scores], fluid.Executor(), row_dtype="int8")
    assert looked_up(tmp_path, np.array([[1]])).tolist() == [[8] * 5]


@pytest.mark.parametrize(
    ("value", "row_dtype", "message"),
    [(1e5, "float16", "table holds 100000, which float16"), (np.nan, "int8", "holds nan"), (1, "int4", "not 'int4'")],
)
def test_what_cannot_be_packed_is_refused(tmp_path, value, row_dtype, message):
    rows = model(np.full((5, 8), value, "float32"))
    with pytest.raises((Error, ValueError), match=message):
        fluid.io.save_inference_model(tmp_path, ["ids"], [rows], fluid.Executor(), row_dtype=row_dtype)
    assert not (tmp_path / "__model__").exists()


@pytest.mark.parametrize("network", ["network", "hashed_network"])
def test_a_fleet_exports_the_rows_that_its_servers_hold(tmp_path, cluster, network):
    script = source(f"""
        executor = distribute({network}()[1])
        train(executor, range(3))
        block = fleet.main_program.global_block()
        rows = block.var(block.ops[0].output("Out")[0])
        for dtype in ("float32", "float16", "int8"):
            fleet.save_inference_model(executor, dtype, ["a"], [rows], row_dtype=dtype)
    """)
    cluster(script, trainers=1, native=True).wait()
    ids = np.arange(40)[:, None]
    for row_dtype in ("float16", "int8"):
        assert_packed(looked_up(tmp_path / row_dtype, ids), looked_up(tmp_path / "float32", ids), row_dtype)
