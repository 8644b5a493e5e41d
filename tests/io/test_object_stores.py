"""Saves on S3, against moto's server on loopback, and on a store that has no conditional put."""

import os
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

import oarlock
import oarlock.fluid as fluid
from cluster import Processes
from oarlock import CheckpointManager
from oarlock.errors import Error, IoError, OarlockWarning
from oarlock.fluid._storage import object_store
from saving import PARAMETERS, WAYS, array, feed, put, start, values

fsspec = pytest.importorskip("fsspec")
pytestmark = pytest.mark.filterwarnings(
    "error::oarlock.errors.OarlockWarning", "ignore:memory.* has no conditional put"
)


class Url(str):
    def __truediv__(self, name):
        return Url(f"{self}/{name}")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    with Processes(tmp_path_factory.mktemp("s3")) as processes, pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "FSSPEC_")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        port = processes.port()
        endpoint = f"http://localhost:{port}"  # A name, because looking one up takes a thread pool, also at exit.
        settings = {
            "AWS_ENDPOINT_URL": endpoint,
            "FSSPEC_S3_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        server = processes.start([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], aliases=False)
        server.wait_for("Running on")
        yield fsspec.filesystem("s3", use_listings_cache=False)


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.full)])
def store(request):
    return request.getfixturevalue("s3") if request.param == "s3" else fsspec.filesystem("memory")


@pytest.fixture
def url(store):
    bucket = uuid.uuid4().hex
    store.mkdir(bucket)
    return Url(f"{'s3' if 's3' in store.protocol else 'memory'}://{bucket}/a job [1]/é")


only_s3 = pytest.mark.parametrize("store", [pytest.param("s3", marks=pytest.mark.full)], indirect=True)


def objects(store, url):
    return sorted(os.path.basename(key) for key in store.find(url))


def small_model(value):
    fluid.default_main_program().global_block().create_var(name="w", shape=[-1], persistable=True)
    put("w", np.float32(value))
    return fluid.Executor()


def loaded(url):
    return fluid.load_program_state(url)["w"].tolist()


@pytest.mark.parametrize("way", ["params", "combined", "pickles", "inference"])
def test_an_overwrite_loads_back_and_leaves_no_old_objects(store, url, way):
    save, load = WAYS[way]
    exe, prediction = start(optimizer=fluid.optimizer.SGD)
    save(exe, url, prediction)
    first = objects(store, url)
    exe.run(feed=feed(1))
    save(exe, url, prediction)
    saved = values()
    exe.run(feed=feed(2))
    load(exe, url)
    assert all(values()[name] == saved[name] for name in PARAMETERS) and objects(store, url) == first


def test_a_manager_keeps_a_chain_and_the_command_reads_it(store, url, checkpoint_command):
    ids = fluid.data("ids", [-1, 1], "int64")
    fluid.optimizer.SGD(0.1).minimize(
        fluid.layers.mean(fluid.contrib.layers.sparse_embedding(ids, [9, 2], param_attr="table"))
    )
    exe, manager = fluid.Executor(), CheckpointManager(url, keep=1, full_every=2)
    exe.run(fluid.default_startup_program())
    assert manager.restore(exe) is None
    for step in range(4):
        exe.run(feed={"ids": np.int64([[step]])})
        manager.save(exe, state={"step": step}, wait=step % 2 == 0)
    manager.wait()
    assert sorted(map(os.path.basename, store.ls(url, detail=False))) == ["checkpoint-000003", "checkpoint-000004"]
    fluid.io.save_persistables(exe, "local")
    assert checkpoint_command("verify", url).count(": ok") == 2
    checkpoint_command("export", url, "folded")
    checkpoint_command("diff", "folded", "local")
    with fluid.scope_guard(fluid.Scope()):
        assert CheckpointManager(url).restore(exe) == {"step": 3} and len(oarlock.table("table")) == 4


def test_a_damaged_object_is_named_and_passed_over(store, url):
    exe, manager = small_model([1]), CheckpointManager(url)
    manager.save(exe, state={"n": 1})
    manager.save(exe, state={"n": 2})
    (key,) = (key for key in store.find(url / "checkpoint-000002") if key.endswith("/w"))
    store.pipe_file(key, store.cat_file(key)[:-1] + b"\1")
    with pytest.warns(OarlockWarning, match="checkpoint-000002/w is damaged"):
        assert manager.restore(exe) == {"n": 1}


@only_s3
@pytest.mark.parametrize("first_save", [True, False])
def test_a_conditional_put_keeps_out_a_writer_that_lost_the_race(store, url, monkeypatch, first_save):
    exe = small_model([0])
    if not first_save:
        fluid.io.save_persistables(exe, url)
    put_manifest = store.pipe_file

    def let_a_rival_in(*args, **conditions):
        monkeypatch.undo()
        with fluid.scope_guard(fluid.Scope()):
            fluid.io.save_persistables(small_model([2]), url)
        return put_manifest(*args, **conditions)

    monkeypatch.setattr(object_store.StoreClient(url)._fs, "pipe_file", let_a_rival_in)
    put("w", np.float32([1]))
    with pytest.raises(IoError, match="another save was committed here meanwhile"):
        fluid.io.save_persistables(exe, url)
    assert loaded(url) == [2]


def test_a_job_that_was_overtaken_during_its_upload_commits_nothing(store, url, monkeypatch):
    exe, slow = small_model([1]), CheckpointManager(url)
    create = object_store.StoreClient.create

    def let_a_rival_past(client, path):
        monkeypatch.undo()
        with fluid.scope_guard(fluid.Scope()):
            rival = CheckpointManager(url, keep=1)
            for value in (2, 3):
                rival.save(small_model([value]))
        return create(client, path)

    monkeypatch.setattr(object_store.StoreClient, "create", let_a_rival_past)
    with pytest.raises(IoError, match="another job has written"):
        slow.save(exe)
    assert loaded(url) == [3] and objects(store, url).count("w") == 1


@pytest.mark.parametrize("call", ["create", "publish"])
def test_a_save_that_breaks_off_commits_nothing_and_the_next_tidies_up(store, url, monkeypatch, call):
    exe, manager = small_model([1]), CheckpointManager(url, keep=1)
    manager.save(exe)
    first, create = objects(store, url), object_store.StoreClient.create

    def cut_off(client, path, *_):
        if call == "create" and path.endswith("/w"):
            return create(client, path)
        raise ConnectionError("the network is down")

    put("w", np.float32([2]))
    with monkeypatch.context() as patch, pytest.raises(IoError, match="the network is down"):
        patch.setattr(object_store.StoreClient, call, cut_off)
        patch.setattr(object_store.StoreClient, "remove", cut_off)
        manager.save(exe)
    assert loaded(url) == [1] and objects(store, url) != first
    manager.save(exe)
    assert loaded(url) == [2] and objects(store, url) == first


@only_s3
def test_a_large_file_goes_up_in_parts_and_a_broken_upload_is_aborted(store, url, monkeypatch):
    monkeypatch.setattr(object_store, "_UPLOAD_PART", 5 << 20)
    weights = np.arange(3 << 20, dtype="float32")
    exe = small_model(weights)
    fluid.io.save_persistables(exe, url)
    assert any(entry["ETag"].endswith(('-2"', '-3"')) for entry in store.find(url, detail=True).values())
    with monkeypatch.context() as patch, pytest.raises(IoError, match="ZeroDivisionError"):
        patch.setattr(object_store._Upload, "finish", lambda _: 1 / 0)
        fluid.io.save_persistables(exe, url)
    assert not store.list_multipart_uploads(url.split("/")[2])
    put("w", np.float32([0]))
    fluid.io.load_persistables(exe, url)
    np.testing.assert_array_equal(array("w"), weights)


@only_s3
def test_exit_waits_for_a_background_upload(url, processes):
    script = """
        import sys, oarlock, saving
        oarlock.CheckpointManager(sys.argv[1]).save(saving.start()[0], state={"last": True}, wait=False)
    """
    processes.run([sys.executable, processes.script(script), url], env={"PYTHONPATH": Path(__file__).parent.parent})
    assert CheckpointManager(url).restore(start()[0]) == {"last": True}


@only_s3
def test_a_missing_bucket_is_an_error_and_not_an_empty_root(store):
    exe = small_model([1])
    with pytest.raises(IoError, match="no-such-bucket"):
        fluid.io.save_persistables(exe, "s3://no-such-bucket/model")
    with pytest.raises(IoError, match="no-such-bucket"):
        CheckpointManager("s3://no-such-bucket/root").restore(exe)


def test_a_store_without_a_conditional_put_says_so():
    url = f"memory://{uuid.uuid4().hex}/model"
    for value in (1, 2):
        with pytest.warns(OarlockWarning, match="no conditional put"):
            fluid.io.save_persistables(small_model([value]), url)
        assert loaded(url) == [value]


def test_an_unknown_scheme_is_explained():
    with pytest.raises(Error, match=r"Install oarlock\[remote\]"):
        CheckpointManager("no-such-scheme://bucket/root")
