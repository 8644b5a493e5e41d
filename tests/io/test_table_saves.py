"""Hash tables in every way of saving, and chains of deltas."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock
import oarlock.fluid as fluid
import table_history
from oarlock import CheckpointManager
from oarlock.errors import Error, IoError, OarlockWarning
from oarlock.fluid._storage import tools
from oarlock.fluid._storage.places import Place
from saving import WAYS, flip_bit

pytestmark = pytest.mark.filterwarnings("error")

FAR_IDS = [0, 2**53, 2**53 + 1, 2**63, 2**64 - 1]
io = fluid.io


def build(optimizer=fluid.optimizer.Adagrad, width=4, **rules):
    word, target = fluid.data("word", [-1, 1], "int64"), fluid.data("target", [-1, 1])
    prediction = fluid.layers.fc(
        fluid.contrib.layers.sparse_embedding(word, [9, width], param_attr="table", **rules), 1
    )
    optimizer(0.1).minimize(fluid.layers.mean(fluid.layers.square_error_cost(prediction, target)))
    return prediction


def start(**options):
    prediction, exe = build(**options), fluid.Executor()
    exe.run(fluid.default_startup_program())
    return exe, prediction


def feed(ids):
    return {"word": np.uint64(ids).view(np.int64)[:, None], "target": np.arange(len(ids), dtype="float32")[:, None]}


def rows():
    return {int(id): row.tobytes() for ids, chunk in oarlock.table("table") for id, row in zip(ids, chunk)}


def another_program():
    return fluid.program_guard(fluid.Program(), fluid.Program())


def table_record(folder):
    return json.loads((folder / "oarlock-manifest.json").read_text())["files"]["table"]["variables"][0]


@pytest.mark.parametrize("ids", [FAR_IDS, []])
@pytest.mark.parametrize("way", ["persistables", "combined", "params", "pickles", "inference"])
def test_all_64_bits_of_an_id_come_back(tmp_path, way, ids):
    exe, prediction = start()
    if ids:
        exe.run(feed=feed(ids))
    saved = rows()
    assert sorted(saved) == ids and len(set(saved.values())) == len(ids)
    WAYS[way][0](exe, tmp_path, prediction)
    with fluid.scope_guard(fluid.Scope()):
        WAYS[way][1](exe, tmp_path)
        assert rows() == saved
        oarlock.table("table").assign([7], np.ones((1, 4)))
        WAYS[way][1](exe, tmp_path)
        assert rows() == saved


@pytest.mark.parametrize("startup", [False, True])
@pytest.mark.parametrize("way", ["persistables", "combined", "pickles"])
def test_training_goes_on_with_the_same_bits(tmp_path, way, startup):
    exe, _ = start(optimizer=fluid.optimizer.Adam, entry=oarlock.CountFilterEntry(2))
    exe.run(feed=feed([1, 1, 2]))
    WAYS[way][0](exe, tmp_path, None)
    exe.run(feed=feed([1, 2, 3, 4, 4]))
    expected = rows()
    with fluid.scope_guard(fluid.Scope()):
        if startup:
            exe.run(fluid.default_startup_program())
        WAYS[way][1](exe, tmp_path)
        exe.run(feed=feed([1, 2, 3, 4, 4]))
        assert rows() == expected and sorted(expected) == [1, 2, 4]


def test_an_inference_model_holds_only_weights_and_predicts_the_same(tmp_path):
    exe, prediction = start()
    exe.run(feed=feed(FAR_IDS))
    batch = feed([*FAR_IDS, 5])
    (expected,) = exe.run(fluid.default_main_program().clone(for_test=True), batch, [prediction])
    io.save_inference_model(tmp_path, ["word"], [prediction], exe)
    assert (table_record(tmp_path)["content"], table_record(tmp_path)["accumulators"]) == ("weights", [])
    with fluid.scope_guard(fluid.Scope()):
        program, _, targets = io.load_inference_model(tmp_path, exe)
        np.testing.assert_array_equal(exe.run(program, {"word": batch["word"]}, targets)[0], expected)
        assert sorted(rows()) == FAR_IDS
    with pytest.warns(OarlockWarning, match="their optimizer state is gone"):
        io.load_inference_model(tmp_path, exe)


def test_saving_weights_beside_a_full_save_keeps_its_optimizer_state(tmp_path):
    exe, prediction = start()
    exe.run(feed=feed([1, 2]))
    for folder in ("alone", "shared"):
        io.save_persistables(exe, tmp_path / folder)
    io.save_inference_model(tmp_path / "shared", ["word"], [prediction], exe)
    io.save_params(exe, tmp_path / "shared")
    assert not list(tools.diff(Place.of(tmp_path / "alone"), Place.of(tmp_path / "shared")))


def test_another_optimizer_or_width_is_refused_or_starts_warm(tmp_path):
    exe, _ = start()
    exe.run(feed=feed([1, 2]))
    saved = rows()
    io.save_persistables(exe, tmp_path / "whole")
    io.save_params(exe, tmp_path / "params")
    with pytest.raises(Error, match=r"float32\[-1, 4\] there, and a hash table of float32\[-1, 4\] with moment"):
        io.load_vars(exe, tmp_path / "params", vars=["table"])
    with pytest.warns(OarlockWarning) as caught:
        fluid.load(fluid.default_main_program(), tmp_path / "params")
    assert "only the weights of table" in str(caught[-1].message)
    with another_program(), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        start(optimizer=fluid.optimizer.Adam)
        with pytest.raises(Error, match="with moment there, and .* with moment1 and moment2"):
            io.load_vars(exe, tmp_path / "whole", vars=["table"])
        assert not rows()
        assert "table" in io.load_persistables(exe, tmp_path / "whole", strict=False).partial
        assert rows() == saved
        exe.run(feed=feed([1, 2]))
    with another_program(), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        start(width=5)
        assert "table" in io.load_persistables(exe, tmp_path / "whole", strict=False).mismatched


def test_load_params_leaves_out_optimizer_state_and_counters(tmp_path):
    exe, _ = start(entry=oarlock.CountFilterEntry(2))
    exe.run(feed=feed([1, 1, 2]))
    io.save_persistables(exe, tmp_path / "whole")
    io.save_params(exe, tmp_path / "params")
    found = []
    for load, folder in [(io.load_params, "whole"), (io.load_params, "params"), (io.load_persistables, "whole")]:
        with fluid.scope_guard(fluid.Scope()):
            exe.run(fluid.default_startup_program())
            load(exe, tmp_path / folder)
            exe.run(feed=feed([1, 2]))
            found.append(rows())
    assert found[0] == found[1] and sorted(found[0]) == [1] and found[2][1] != found[0][1]


def test_a_table_file_that_is_cut_or_changed_is_refused(tmp_path):
    exe, _ = start()
    exe.run(feed=feed([1, 2]))
    io.save_persistables(exe, tmp_path)
    exe.run(feed=feed([3]))
    before, whole = rows(), (tmp_path / "table").read_bytes()
    flip_bit(tmp_path / "table", -12)
    with pytest.raises(IoError, match="table is damaged"):
        io.load_persistables(exe, tmp_path)
    (tmp_path / "oarlock-manifest.json").unlink()
    for size in range(0, len(whole), 5):
        (tmp_path / "table").write_bytes(whole[:size])
        with pytest.raises(IoError, match="table is not a whole hash table"):
            io.load_persistables(exe, tmp_path)
    assert rows() == before


def chain(root, saves, **options):
    """Each save changes one row of 2,000."""
    exe, _ = start()
    exe.run(feed=feed(range(2000)))
    manager = CheckpointManager(root, **options)
    for number in range(saves):
        exe.run(feed=feed([number]))
        manager.save(exe, state={"number": number + 1})
    return exe, manager


def contents(root):
    return {int(each.name[-6:]): table_record(each)["content"] for each in root.iterdir()}


def test_deltas_are_small_and_cleanup_keeps_their_chain(tmp_path):
    exe, manager = chain(tmp_path, 5, keep=2, full_every=4)
    assert contents(tmp_path) == {1: "whole", 2: "delta", 3: "delta", 4: "delta", 5: "whole"}
    manager = CheckpointManager(tmp_path, keep=2, full_every=4)
    manager.restore(exe)
    exe.run(feed=feed([0]))
    manager.save(exe)
    assert contents(tmp_path) == {5: "whole", 6: "delta"}
    whole, delta = (os.path.getsize(each / "table") for each in sorted(tmp_path.iterdir()))
    assert delta < whole / 100


def test_a_long_chain_loads_with_one_open_file_for_each_link(tmp_path, processes):
    chain(tmp_path / "root", 30, full_every=30)
    script = """
        import resource, oarlock.fluid as fluid
        resource.setrlimit(resource.RLIMIT_NOFILE, (60, 60))
        print(len(fluid.load_program_state("root/checkpoint-000030")), "loaded")
    """
    assert "5 loaded" in processes.run([sys.executable, processes.script(script)]).output


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/io"), reason="this kernel does not count what is read")
def test_a_base_is_read_once_to_verify_its_chain_and_twice_to_load_it(tmp_path):
    exe, _ = start(width=500)
    exe.run(feed=feed(range(2000)))
    manager = CheckpointManager(tmp_path, full_every=9)
    for _ in range(4):
        manager.save(exe)
    size, before = os.path.getsize(tmp_path / "checkpoint-000001/table"), bytes_read()
    assert [problems for _, problems in tools.verify(Place.of(tmp_path))] == [[]] * 4
    assert (bytes_read() - before) // size == 1
    before = bytes_read()
    io.load_vars(exe, tmp_path, vars=["table"])
    assert (bytes_read() - before) // size == 2


def test_a_full_save_on_demand_starts_a_new_chain(tmp_path):
    exe, manager = chain(tmp_path, 2, keep=9, full_every=3)
    for full in (True, False, False, False):
        manager.save(exe, full=full)
    assert contents(tmp_path) == {1: "whole", 2: "delta", 3: "whole", 4: "delta", 5: "delta", 6: "whole"}


def test_a_load_or_another_manager_makes_the_next_save_whole(tmp_path):
    exe, manager = chain(tmp_path / "root", 1, keep=9, full_every=9)
    CheckpointManager(tmp_path / "other", full_every=9).save(exe)
    manager.save(exe)
    manager.save(exe)
    io.load_persistables(exe, tmp_path / "other")
    manager.save(exe)
    assert contents(tmp_path / "root") == {1: "whole", 2: "whole", 3: "delta", 4: "whole"}


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda folder: flip_bit(folder / "table")])
def test_a_gap_in_a_chain_is_an_error(tmp_path, damage, checkpoint_command):
    exe, manager = chain(tmp_path / "root", 3, full_every=3)
    damage(tmp_path / "root/checkpoint-000002")
    with pytest.raises(IoError, match="checkpoint-000002"):
        io.load_persistables(exe, tmp_path / "root/checkpoint-000003")
    assert "checkpoint-000003: DAMAGED" in checkpoint_command("verify", "root", status=1)
    with pytest.warns(OarlockWarning, match="later checkpoints are damaged"):
        assert manager.restore(exe) == {"number": 1}


def test_a_base_from_another_job_is_refused(tmp_path):
    exe, _ = chain(tmp_path / "root", 2, full_every=3)
    CheckpointManager(tmp_path / "other").save(exe)
    shutil.rmtree(tmp_path / "root/checkpoint-000001")
    (tmp_path / "other/checkpoint-000001").rename(tmp_path / "root/checkpoint-000001")
    with pytest.raises(IoError, match="is not the checkpoint that it was taken after"):
        io.load_persistables(exe, tmp_path / "root/checkpoint-000002")


def test_the_command_understands_chains(tmp_path, checkpoint_command):
    exe, _ = chain(tmp_path / "root", 3, full_every=3)
    io.save_persistables(exe, "whole")
    summary = json.loads(checkpoint_command("inspect", "--json", "root"))
    assert summary["bases"] == ["checkpoint-000002", "checkpoint-000001"]
    assert [(each["rows"], each["content"]) for each in summary["variables"] if "rows" in each] == [(2000, "delta")]
    assert "2000 rows of [4], delta" in checkpoint_command("inspect", "root")
    checkpoint_command("diff", "root", "whole")
    assert "table: " in checkpoint_command("diff", "root/checkpoint-000002", "whole", status=1)
    checkpoint_command("export", "root", "folded")
    shutil.rmtree("root")
    checkpoint_command("diff", "folded", "whole")
    expected = rows()
    with fluid.scope_guard(fluid.Scope()):
        io.load_persistables(exe, "folded")
        assert rows() == expected


def test_a_chain_ends_with_the_rules_of_its_last_link(tmp_path):
    chain(tmp_path, 1, full_every=3)
    with another_program(), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        exe, _ = start(max_rows=10)
        manager = CheckpointManager(tmp_path, full_every=3)
        manager.restore(exe)
        manager.save(exe)
        with fluid.scope_guard(fluid.Scope()):
            manager.restore(exe)
            exe.run(feed=feed([1]))
            assert len(rows()) == 10 and contents(tmp_path)[2] == "delta"


def test_a_table_with_nan_does_not_rotate_out_the_last_finite_one(tmp_path):
    exe, manager = chain(tmp_path, 1, keep=1)
    bias = fluid.global_scope().find_var("fc_0.b_0").get_tensor()
    fluid.io.save_vars(exe, tmp_path / "dense", predicate=lambda each: each.persistable and each.name != "table")
    bias.set(np.float32([np.nan]))
    exe.run(feed=feed([1]))
    fluid.io.load_vars(exe, tmp_path / "dense", predicate=lambda each: each.persistable and each.name != "table")
    with pytest.warns(OarlockWarning, match="NaN or infinity"):
        manager.save(exe)
    assert (tmp_path / "checkpoint-000001").is_dir()


def require_the_unbroken_history(seed, folder):
    table_history.play_unbroken(seed, folder / "unbroken")
    found = {}
    for checkpoint in sorted((folder / "root").glob("checkpoint-*")):
        event = tools.inspect(Place.of(checkpoint))["state"]["event"]
        found[str(event)] = table_record(checkpoint)["content"]
        assert list(tools.diff(Place.of(checkpoint), Place.of(folder / "unbroken" / str(event)))) == [], checkpoint
    assert sorted(found) == sorted(os.listdir(folder / "unbroken")) and "delta" in found.values()


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 36))])
def test_a_base_and_its_deltas_equal_a_full_save_of_an_unbroken_run(tmp_path, seed):
    table_history.build(seed)
    for last in [*sorted(np.random.default_rng(seed).integers(0, table_history.EVENTS, 4)), table_history.EVENTS]:
        with fluid.scope_guard(fluid.Scope()):
            fluid.Executor().run(fluid.default_startup_program())
            table_history.resume(seed, tmp_path, last)
    require_the_unbroken_history(seed, tmp_path)


@pytest.mark.parametrize("seed", [2, *(pytest.param(seed, marks=pytest.mark.full) for seed in (0, 1, 3, 4, 5))])
def test_so_they_do_when_each_resume_is_on_another_number_of_servers(cluster, tmp_path, seed):
    random = np.random.default_rng(seed)
    ends = [*sorted(random.integers(20, table_history.EVENTS, 3)), table_history.EVENTS]
    table_history.build(seed)
    for servers, last in zip(random.permutation([0, 2, 3, 4]), ends):
        if servers:
            cluster(Path(table_history.__file__), seed, last, servers=servers, trainers=1, native=True).wait()
            continue
        with fluid.scope_guard(fluid.Scope()):
            fluid.Executor().run(fluid.default_startup_program())
            table_history.resume(seed, tmp_path, last)
    require_the_unbroken_history(seed, tmp_path)
