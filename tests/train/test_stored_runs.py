"""What `oarlock train` wrote in earlier versions still works. As a script, this writes the sample of a new format."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from click_logs import oarlock, predictions, write_csv
from oarlock.fluid.core import AnalysisConfig, PaddleTensor, create_paddle_predictor

SAMPLES = sorted(Path(__file__).parent.glob("format_*"))


def train(passes):
    # A run knows its files by their absolute paths, and a sample has none.
    with mock.patch("oarlock._train.session._absolute", list):
        return oarlock("train", "clicks.csv", "-o", "out", "--model=lr", "--table-rows=64", "--passes", passes)


def write_sample():
    write_csv("clicks.csv", 40)
    train(passes=1)
    os.remove("out/.train.lock")
    Path("expected.json").write_text(json.dumps(predictions("out", "clicks.csv")) + "\n")


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "sample"))
    return pytest.approx(json.loads(Path("expected.json").read_text()), abs=1e-5)


def test_it_predicts_from_files_and_from_raw_values(expected):
    assert predictions("out", "clicks.csv") == expected
    _, *columns = zip(*(line.split(",") for line in Path("clicks.csv").read_text().splitlines()))
    inputs = [PaddleTensor(np.array(cells), name) for name, *cells in columns]
    (output,) = create_paddle_predictor(AnalysisConfig("out/model")).run(inputs)
    assert (output.name, output.as_ndarray().ravel().tolist()) == ("probability", expected)


def test_it_resumes(expected):
    assert "passes already done: 1" in train(passes=1).output
    assert predictions("out", "clicks.csv") == expected
    assert "resuming pass 2" in train(passes=2).output
    assert predictions("out", "clicks.csv") != expected


if __name__ == "__main__":
    os.mkdir(sys.argv[1])
    os.chdir(sys.argv[1])
    write_sample()
