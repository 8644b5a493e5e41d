"""`--watch`: new exports and checkpoints come into service whole, or not at all."""

import contextlib
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import oarlock
from inference import models
from oarlock import fluid

layers = fluid.layers
WATCH = ["--watch", "--watch-seconds", 0.005]
X = {"x": np.ones((1, 2), "float32")}


def export(folder, value, width=2, size=8):
    """A model whose outputs all are `value`, each from a weight file of its own."""

    def build():
        x = fluid.data("x", [None, width])
        weights = fluid.ParamAttr(initializer=fluid.initializer.Constant(value / width))
        return [x], [layers.concat([layers.fc(x, size, param_attr=weights, bias_attr=False) for _ in range(3)], 1)]

    return models.export(folder, build)


def served(server):
    (value,) = set(server.infer(X).first.ravel())
    return value


@contextlib.contextmanager
def clients(server, feed, check):
    """Eight threads ask all the time, and give `check` each answer's version and first output."""
    done = threading.Event()

    def ask():
        versions = []
        with contextlib.closing(server.connect()) as connection:
            while not done.is_set():
                reply = server.infer(feed, connection=connection)
                check(int(reply.json.get("model_version", 0)), reply.first)
                versions.append(int(reply.json["model_version"]))
        assert versions == sorted(versions)
        return versions

    seen = set()
    with ThreadPoolExecutor(8) as pool:
        asking = [pool.submit(ask) for _ in range(8)]
        try:
            yield seen
        finally:
            done.set()
        seen.update(*(each.result() for each in asking))


SWAPS = [10, pytest.param(100, marks=pytest.mark.full)]


@pytest.mark.parametrize("swaps", SWAPS)
def test_eight_clients_run_through_new_exports(serve, tmp_path, swaps):
    server = serve(export(tmp_path / "model", 1), *WATCH)
    with clients(server, X, lambda version, values: np.testing.assert_equal(values, version)) as seen:
        for version in range(2, 2 + swaps):
            export(tmp_path / "model", version)
            server.process.wait_for(f"version {version} is")
    assert len(seen) > swaps // 2 and server.metric("failed_updates_total") == 0
    server.stop()


def test_a_bad_update_leaves_the_old_model_serving(serve, tmp_path):
    root, staged = tmp_path / "models", tmp_path / "staged"
    export(root / "1", 1)
    server = serve(root, *WATCH, env={"OARLOCK_SERVER_MEMORY_MB": 16})

    def flip_a_byte():
        weight = export(staged, 2) / "fc_1.w_0"
        weight.write_bytes(weight.read_bytes()[:-1] + b"\x01")

    def cannot_run():
        x = fluid.data("x", [None, 2])
        return [x], [layers.reshape(x, [-1, 7])]

    def double_nan():
        x = fluid.data("x", [None, 2])
        nan = layers.create_parameter([1], "float64", "double", default_initializer=fluid.initializer.Constant(np.nan))
        return [x], [x + layers.cast(nan, "float32")]

    updates = {
        "checksum is wrong": flip_a_byte,
        "fc_2.w_0 is missing": lambda: (export(staged, 2) / "fc_2.w_0").unlink(),
        "oarlock-manifest.json": lambda: (export(staged, 2) / "oarlock-manifest.json").write_text("{"),
        "holds NaN": lambda: export(staged, float("nan")),
        "and clients send float32[-1, 2]": lambda: export(staged, 2, width=3),
        "fails on a sample that the present model answers": lambda: models.export(staged, cannot_run),
        "the memory limit is 16 MiB": lambda: export(staged, 2, size=1 << 20),
        "cannot be read: line 1": lambda: (export(staged, 2) / "serving_server_conf.prototxt").write_text("?"),
        "'double' holds NaN": lambda: models.export(staged, double_nan),
    }
    for number, (message, write) in enumerate(updates.items(), 2):
        write()
        staged.rename(root / str(number))
        server.process.wait_for(f"an update is refused, and version 1 serves on: .*{re.escape(message)}")
        assert served(server) == 1
    assert server.metric("failed_updates_total") == len(updates)
    (root / "7").rename(tmp_path / "unfit")  # These two are whole, and bad only beside the model that serves.
    (root / "6").rename(tmp_path / "wider")
    assert served(serve(root, env={"OARLOCK_SERVER_MEMORY_MB": 16})) == 1
    export(root / "20", 20)
    server.process.wait_for("version 2 is .*/20")
    assert served(server) == 20


@pytest.mark.parametrize("hashed", [False, True])
def test_int8_rows_are_not_taken_for_nan(serve, tmp_path, hashed):
    def build():
        ids = fluid.data("ids", [None, 1], "int64")
        embedding = fluid.contrib.layers.sparse_embedding if hashed else layers.embedding
        return [ids], [embedding(ids, [9, 8], param_attr="table")]

    def export_rows(value):
        """A row begins with -127 and -1 times its scale, and a float32 that ends in those bytes is a NaN."""
        rows = np.tile(np.float32([-value, -value / 127] + [0] * 6), (9, 1))
        with models.fresh():
            _, outputs = build()
            executor = fluid.Executor()
            executor.run(fluid.default_startup_program())
            if hashed:
                oarlock.table("table").assign(np.arange(9), rows)
            else:
                fluid.global_scope().find_var("table").get_tensor().set(rows)
            fluid.io.save_inference_model(str(tmp_path / "model"), ["ids"], outputs, executor, row_dtype="int8")

    export_rows(1)
    server = serve(tmp_path / "model", *WATCH)
    export_rows(2)
    server.process.wait_for("version 2 is|is refused")
    np.testing.assert_allclose(server.infer({"ids": np.int64([[3]])}).first.ravel()[0], -2, 0.01)


def test_a_link_may_be_turned_to_a_plain_fluid_export(serve, tmp_path):
    link = tmp_path / "current"
    link.symlink_to(export(tmp_path / "a", 1))
    server = serve(link, *WATCH)
    (export(tmp_path / "b", 2) / "oarlock-manifest.json").unlink()
    (tmp_path / "next").symlink_to(tmp_path / "b")
    (tmp_path / "next").replace(link)
    server.process.wait_for("version 2 is")
    for _ in range(50):
        (link / "server.log").write_text("This is no update.")
        assert served(server) == 2
        time.sleep(0.002)
    assert server.metric("model_version") == 2


class Training:
    """Each step adds 1 to the rows that it is given, and to a dense weight. The model gives both."""

    def __init__(self, folder, width=2, **table):
        zero = fluid.ParamAttr(initializer=fluid.initializer.Constant(0))
        rows = fluid.contrib.layers.sparse_embedding(
            fluid.data("ids", [None, 1], "int64"), [0, width], param_attr=zero, **table
        )
        dense = layers.create_parameter([1], "float32", attr=zero)
        self.output = layers.concat([rows, rows * 0 + dense], 1)
        # Its velocity is optimizer state, which the server has to leave out.
        fluid.optimizer.Momentum(1.0, 0.0).minimize(-layers.reduce_sum(rows) - layers.reduce_sum(dense))
        self.executor = fluid.Executor()
        self.executor.run(fluid.default_startup_program())
        self.model, self.root = folder / "model", folder / "checkpoints"
        fluid.io.save_inference_model(str(self.model), ["ids"], [self.output], self.executor, program_only=True)
        self.manager = oarlock.CheckpointManager(self.root, keep=200, full_every=30)

    def step(self, ids):
        self.executor.run(feed={"ids": np.int64(ids).reshape(-1, 1)})

    def save(self, **options):
        self.manager.save(self.executor, **options)

    def serve(self, serve):
        return serve(self.model, "--checkpoints", self.root, *WATCH)


@pytest.mark.parametrize("swaps", SWAPS)
def test_eight_clients_run_through_deltas(serve, tmp_path, swaps):
    training, ids = Training(tmp_path), np.arange(20_000) * 7919
    training.step(ids)
    training.save()
    server = training.serve(serve)
    feed = {"ids": ids[::200, None]}  # From all over the table.
    with clients(server, feed, lambda version, values: np.testing.assert_equal(values, version)) as seen:
        for version in range(2, 2 + swaps):
            training.step(ids)
            training.save()
            server.process.wait_for(f"version {version} is")
    assert len(seen) > swaps // 2 and server.process.output.count("by a delta") == swaps - swaps // 30


def test_deltas_add_change_and_drop_rows_and_a_damaged_one_changes_nothing(serve, tmp_path):
    training = Training(tmp_path, width=1, ttl_steps=3)
    training.step([1, 2])
    training.save()

    def rows():
        return server.infer({"ids": np.int64([1, 2, 3])}).first[:, 0].tolist()

    # Three checkpoints, of which the server sees only the last appear.
    hidden = tmp_path / "hidden"
    shutil.copytree(training.root, hidden)
    server = serve(training.model, "--checkpoints", hidden, *WATCH)
    for _ in range(3):
        training.step([2, 3])
        training.save()
    last = shutil.copytree(training.root / "checkpoint-000004", tmp_path / "last")
    table = next(path for path in last.iterdir() if path.name.startswith("sparse_embedding"))
    whole = table.read_bytes()
    table.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    last.rename(hidden / "checkpoint-000004")
    server.process.wait_for("refused.*its base .* is missing")
    for name in "checkpoint-000002", "checkpoint-000003":
        shutil.copytree(training.root / name, hidden / name)
    table = hidden / "checkpoint-000004" / table.name
    table.touch()
    server.process.wait_for("refused.*checksum is wrong")
    assert rows() == [1, 1, 0]
    table.write_bytes(whole)
    server.process.wait_for("version 2 is .*000004, by a delta")
    assert rows() == [0, 4, 3]


def test_a_delta_needs_no_second_copy_of_the_table(serve, tmp_path):
    training, table_bytes = Training(tmp_path, width=64), 250_000 * 64 * 4
    for ids in np.arange(250_000).reshape(10, -1):
        training.step(ids)
    training.save()
    server = training.serve(serve)

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10

    first = peak()
    training.step(range(5000))
    training.save()
    server.process.wait_for("version 2 is .*by a delta")
    assert server.infer({"ids": np.int64([0, 5000])}).first[:, 0].tolist() == [2, 1]
    assert peak() - first < table_bytes / 4
    training.save(full=True)
    server.process.wait_for("version 3 is")
    assert peak() - first > table_bytes / 2  # So the measure does see a second copy.
