"""`oarlock checkpoint`."""

import json
import os
import shutil

import numpy as np
import pytest

import oarlock.fluid as fluid
from oarlock import CheckpointManager
from saving import array, feed, flip_bit, put, start, values


@pytest.fixture
def run(checkpoint_command):
    return checkpoint_command


def test_verify_names_each_bad_file(tmp_path, run, processes):
    exe, _ = start()
    manager = CheckpointManager("root")
    for _ in range(3):
        manager.save(exe)
    assert run("verify", "root").count(": ok") == 3
    flip_bit(tmp_path / "root/checkpoint-000001/fc_0.w_0")
    os.remove("root/checkpoint-000001/fc_1.b_0")
    flip_bit(tmp_path / "root/checkpoint-000002/oarlock-manifest.json", 40)
    done = processes.run(["oarlock", "checkpoint", "verify", "root"], check=False)
    assert done.status == 1
    for phrase in ("1/fc_0.w_0 is damaged", "1/fc_1.b_0 is missing", "2/oarlock-manifest.json is damaged", "3: ok"):
        assert phrase in done.output
    assert "does not exist" in run("verify", "nowhere", status=1)
    assert "no checksums" in run("verify", ".", status=1)


def test_a_folder_above_the_saves_is_not_called_damaged(tmp_path, run):
    exe, _ = start()
    CheckpointManager("out/checkpoints").save(exe)
    fluid.io.save_params(exe, "out/model")
    os.mkdir("out/logs")
    for words in (["verify", "out"], ["inspect", "out"], ["diff", "out", "out/model"], ["export", "out", "plain"]):
        output = run(*words, status=1)
        assert output.endswith(f"There are saves in {tmp_path}/out/checkpoints, {tmp_path}/out/model\n")
        assert "DAMAGED" not in output
    os.remove("out/checkpoints/checkpoint-000001/oarlock-manifest.json")
    assert "checkpoint-000001: DAMAGED" in run("verify", "out/checkpoints", status=1)


def test_inspect(run):
    CheckpointManager("root").save(start()[0], state={"day": 3, "best": np.inf})
    summary = json.loads(run("inspect", "--json", "root"))
    assert (summary["step"], len(summary["variables"])) == (1, len(values()))
    assert summary["state"] == {"day": 3, "best": "Infinity"}
    weights = {"name": "fc_0.w_0", "kind": "tensor", "dtype": "float32", "shape": [8, 4], "bytes": 128}
    assert {**weights, "file": "fc_0.w_0"} in summary["variables"]
    lines = [line.split() for line in run("inspect", "root/checkpoint-000001").splitlines()]
    assert ["step", "1"] in lines and ["fc_0.w_0", "float32", "[8,", "4]", "128B"] in lines
    assert "no saved variables" in run("inspect", ".", status=1)


def test_diff_compares_values_however_they_are_stored(run):
    exe, _ = start()
    fluid.io.save_persistables(exe, "files")
    fluid.io.save_persistables(exe, "combined", filename="all")
    fluid.save(fluid.default_main_program(), "pickles/net")
    run("export", "files", "plain")
    run("export", "combined", "plain_combined")
    for other in ("combined", "pickles", "plain"):
        assert run("diff", "files", other) == "all values are equal\n"
    fluid.io.save_params(exe, "params")
    assert "learning_rate_0: only in" in run("diff", "params", "files", status=1)
    put("fc_1.b_0", np.nextafter(array("fc_1.b_0"), np.float32(9)))
    fluid.io.save_persistables(exe, "later", filename="all")
    assert run("diff", "files", "later", status=1).startswith("fc_1.b_0: 1 of 1 values differ")
    run("export", "later", "plain_later")
    assert "1 of 1 values differ" in run("diff", "plain_combined", "plain_later", status=1)


def test_export_writes_only_fluids_files(tmp_path, run):
    exe, _ = start()
    CheckpointManager("root").save(exe)
    saved = values()
    run("export", "root", "plain")
    assert sorted(os.listdir("plain")) == sorted(saved)
    exe.run(feed=feed(1))
    fluid.io.load_persistables(exe, "plain")
    assert values() == saved
    assert "not empty" in run("export", "root", "plain", status=1)
    flip_bit(tmp_path / "root/checkpoint-000001/fc_1.w_0")
    assert "fc_1.w_0 is damaged" in run("export", "root/checkpoint-000001", "again", status=1)
    assert not os.listdir("again")


def test_accept_takes_a_file_that_was_replaced_on_purpose(run):
    exe, _ = start()
    fluid.io.save_persistables(exe, "save")
    put("fc_1.b_0", np.float32([42]))
    fluid.io.save_params(exe, "other")
    shutil.copy("other/fc_1.b_0", "save")
    os.remove("save/learning_rate_0")
    assert "oarlock checkpoint accept" in run("verify", "save", status=1)
    assert "does not list" in run("accept", "save", "../other/fc_1.b_0", status=1)
    run("accept", "save", "fc_1.b_0", "learning_rate_0")
    run("verify", "save")
    assert fluid.load_program_state("save")["fc_1.b_0"] == [42]
