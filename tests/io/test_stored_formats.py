"""Saves that earlier versions wrote still load. As a script, this writes the sample of a new format into a folder."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import oarlock
import oarlock.fluid as fluid

SAMPLES = sorted(Path(__file__).parent.glob("format_*"))
FAR = 2**64 - 1
# Two ids make a batch. The table admits an id at its second occurrence.
LINES = [FAR, FAR, 5, 5, 7, 8, FAR, 7, 8, 9]


def start():
    fluid.default_startup_program().random_seed = 1
    ids = fluid.data("ids", [-1, 1], "int64")
    rows = fluid.contrib.layers.sparse_embedding(
        ids, [9, 2], entry=oarlock.CountFilterEntry(2), param_attr="table", max_rows=3
    )
    fluid.optimizer.Adagrad(0.5).minimize(fluid.layers.mean(fluid.layers.fc(rows, 1, bias_attr=False)))
    dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
    dataset.set_use_var([ids])
    dataset.set_batch_size(2)
    dataset.set_filelist(["ids.txt"])
    Path("ids.txt").write_text("".join(f"1 {id}\n" for id in LINES))
    exe = fluid.Executor()
    exe.run(fluid.default_startup_program())
    return exe, dataset


def learned():
    rows = {str(id): row.tolist() for ids, chunk in oarlock.table("table") for id, row in zip(ids, chunk)}
    return {"weights": fluid.io.get_parameter_value_by_name("fc_0.w_0", None).ravel().tolist(), **rows}


def write_sample():
    """A base, a delta from the middle of a pass, and two plain saves from its end."""
    exe, dataset = start()
    manager = oarlock.CheckpointManager("root", full_every=2)
    manager.save(exe, state={"day": "é"})
    exe.train_from_dataset(dataset=dataset, checkpoint=manager, checkpoint_steps=3)
    fluid.io.save_persistables(exe, "folder", filename="combined")
    program = fluid.default_main_program().clone(for_test=True)
    for op in program.global_block().ops:
        op._remove_attr("op_callstack")  # It holds the paths of whoever runs this.
    fluid.save(program, "folder/net")
    Path("expected.json").write_text(json.dumps(learned()) + "\n")
    os.remove("ids.txt")


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "sample"))
    values = json.loads(Path("expected.json").read_text())
    return {key: pytest.approx(value, abs=1e-5) for key, value in values.items()}


@pytest.mark.filterwarnings("error")
def test_a_chain_resumes_in_the_middle_of_its_pass(expected):
    exe, dataset = start()
    assert oarlock.CheckpointManager("root").restore(exe, dataset=dataset) == {"day": "é"}
    assert learned().keys() == {"weights", "5", str(FAR)}
    exe.train_from_dataset(dataset=dataset)
    assert learned() == expected


def test_a_combined_file_loads_under_shifted_names(expected):
    fluid.unique_name.generate("learning_rate")
    exe, _ = start()
    with pytest.warns(oarlock.errors.OarlockWarning, match="learning_rate_1 <- learning_rate_0"):
        fluid.io.load_persistables(exe, "folder", filename="combined")
    assert learned() == expected


def test_pickles_load(expected):
    start()
    fluid.load(fluid.default_main_program().clone(for_test=True), "folder/net")
    assert learned() == expected


def test_the_format_that_is_written_has_a_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fluid.io.save_params(start()[0], "new")
    number = json.loads(Path("new/oarlock-manifest.json").read_text())["format"]
    assert f"format_{number}" in [each.name for each in SAMPLES]


if __name__ == "__main__":
    os.mkdir(sys.argv[1])
    os.chdir(sys.argv[1])
    write_sample()
