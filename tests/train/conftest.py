"""A working folder for each test, and one model that all may read."""

import pytest

from click_logs import QUICK, oarlock, write_csv


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The output folder of training on `rows(300)`."""
    folder = tmp_path_factory.mktemp("trained")
    oarlock("train", write_csv(folder / "clicks.csv", 300), "-o", folder / "out", *QUICK)
    return folder / "out"
