"""Fluid scripts against values that were recorded on PaddlePaddle 1.8.5."""

from pathlib import Path

HERE = Path(__file__).parent
RECOMMENDERS = ["wide_and_deep", "deepfm", "dcn", "din", "mmoe", "esmm", "word2vec"]


def test_recordings_in_this_folder(processes):
    recordings = list((HERE / "training" / "expected").glob("*.npz"))
    assert f"{len(recordings)} passed, 0 failed" in processes.run(["oarlock", "run", HERE / "training.py"]).output


def test_shared_recordings(processes, shared):
    cases = ["ctr", "optimizers", *(f"recommenders_{name}" for name in RECOMMENDERS)]
    assert " 0 failed" in processes.run(["oarlock", "run", shared / "conformance" / "training.py", *cases]).output
