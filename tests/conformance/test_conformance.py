"""Fluid scripts against values that were recorded on PaddlePaddle 1.8.5."""

from pathlib import Path

HERE = Path(__file__).parent


def test_recordings_in_this_folder(processes):
    recordings = list((HERE / "training" / "expected").glob("*.npz"))
    assert f"{len(recordings)} passed, 0 failed" in processes.run(["oarlock", "run", HERE / "training.py"]).output


def test_shared_recordings(processes, shared):
    assert " 0 failed" in processes.run(["oarlock", "run", shared / "conformance" / "training.py"]).output


def test_saved_models(processes, shared):
    assert " 0 failed" in processes.run(["oarlock", "run", shared / "conformance" / "inference.py"]).output
