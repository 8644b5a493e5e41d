import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/ctr_dnn"
LAUNCH = ["oarlock", "launch", "--servers=2", "--trainers=2"]


def aucs(process):
    *_, before, after = map(float, re.findall(r"test AUC .*: +([\d.]+)", process.output))
    assert before == after
    return after


def test_learns_made_up_rows(processes):
    processes.run([sys.executable, EXAMPLE / "make_data.py", "data", "--rows=20000"])
    assert aucs(processes.run([*LAUNCH, EXAMPLE / "train.py", "data", "model"])) > 0.62


def test_a_bad_row_stops_the_job_and_is_named(processes, tmp_path):
    processes.run([sys.executable, EXAMPLE / "make_data.py", "data", "--rows=100"])
    (tmp_path / "data/train/part-3.tsv").write_text("label,I1,I2\n")
    launcher = processes.run([*LAUNCH, EXAMPLE / "train.py", "data", "model"], check=False)
    assert launcher.status == 1
    assert "part-3.tsv" in launcher.output
    assert "tab-separated" in launcher.output
    assert "the job failed: trainer 1" in launcher.output


@pytest.mark.full
def test_reaches_the_target_on_criteo(processes, shared):
    assert aucs(processes.run([*LAUNCH, EXAMPLE / "train.py", shared / "data/criteo", "model"])) >= 0.755


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_async_and_geo_come_close_to_one_process_on_criteo(processes, shared):
    def best_auc(*command, mode, passes):
        arguments = [shared / "data/criteo", mode, f"--mode={mode}", f"--passes={passes}"]
        process = processes.start([*command, EXAMPLE / "train.py", *arguments])
        return max(float(process.wait_for(r"test AUC after pass .*: +([\d.]+)")[1]) for _ in range(passes))

    alone = best_auc(sys.executable, mode="sync", passes=2)
    assert best_auc(*LAUNCH, mode="async", passes=2) > alone - 0.005
    assert best_auc(*LAUNCH, mode="geo", passes=3) > alone - 0.005


def test_the_import_benchmark_runs(processes):
    output = processes.run([sys.executable, ROOT / "benchmarks/import_time.py", "--runs=1"], aliases=False).output
    assert re.search(r"oarlock.fluid: Oarlock \d+ ms", output)


def test_the_benchmark_of_a_servers_cost_runs(processes):
    processes.run([sys.executable, EXAMPLE / "make_data.py", "data", "--rows=100"])
    output = processes.run(
        [sys.executable, ROOT / "benchmarks/server_cost.py", "data", "--batch=20", "--steps=2"]
    ).output
    assert len(re.findall(r"per sample: [1-9][\d.]+ rows, [1-9]\d+ B in", output)) == 3
