import json
import random
import sys
import time
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
TRAIN = EXAMPLES / "day_and_pass/train.py"
DAYS = ["20240101", "20240102"]


@pytest.fixture
def logs(processes, tmp_path):
    """Two days of two passes of two files."""
    processes.run([sys.executable, EXAMPLES / "ctr_dnn/make_data.py", "data", "--rows=8000"])
    for index, file in enumerate(sorted((tmp_path / "data/train").iterdir())):
        folder = tmp_path / "logs" / DAYS[index // 4] / f"{index // 2 % 2:02}"
        folder.mkdir(parents=True, exist_ok=True)
        file.rename(folder / file.name)
    return tmp_path / "logs"


def require_the_same_results(processes, first, second):
    for part in ("checkpoints", *(f"models/{day}" for day in DAYS)):
        processes.run(["oarlock", "checkpoint", "diff", f"{first}/{part}", f"{second}/{part}"])


def table_content(checkpoint):
    return json.loads((checkpoint / "oarlock-manifest.json").read_text())["files"]["table"]["variables"][0]["content"]


@pytest.mark.parametrize("kills", [2, pytest.param(25, marks=pytest.mark.full)])
def test_it_ends_with_the_same_bits_however_often_it_is_killed(processes, logs, tmp_path, kills):
    processes.run([sys.executable, TRAIN, logs, "unbroken"])
    kept = sorted((tmp_path / "unbroken/checkpoints").iterdir())
    assert list(map(table_content, kept)) == ["whole", "delta", "delta", "whole"]

    moments, output = random.Random(3), 0
    command = [sys.executable, TRAIN, logs, "--checkpoint-steps=2"]
    for _ in range(kills):
        job = processes.start([*command, f"broken{output}"])
        # Each pass prints a line, and so does the end. Any moment after one is as good as another.
        for _ in range(moments.randint(1, 3)):
            if job.wait_for(r"^(.*): \d+ rows")[1] == "finished":
                break
        time.sleep(moments.uniform(0, 0.05))
        job.kill()
        assert job.wait() in (0, -9), job.output
        output += job.status == 0
    processes.run([*command, f"broken{output}"])
    for each in range(output + 1):
        require_the_same_results(processes, "unbroken", f"broken{each}")


@pytest.mark.full
def test_a_new_day_is_picked_up_on_other_servers(processes, logs):
    def launch(servers, output):
        return processes.run(["oarlock", "launch", f"--servers={servers}", "--trainers=2", TRAIN, logs, output]).output

    launch(2, "at_once")
    (logs / DAYS[1]).rename(logs / "_late")
    launch(1, "day_by_day")
    (logs / "_late").rename(logs / DAYS[1])
    assert f"day {DAYS[0]}, pass" not in launch(3, "day_by_day")
    require_the_same_results(processes, "at_once", "day_by_day")
