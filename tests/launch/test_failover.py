"""Real jobs that lose processes under the launcher."""

import random
import re
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("job.py")
COUNTING_JOB = Path(__file__).with_name("counting_job.py")
LAUNCH = ["oarlock", "launch", "--servers=2", "--trainers=2"]
MEMBERS = ["server-0", "server-1", "trainer-0", "trainer-1"]


def result(process):
    return process.wait_for(r"result (\d+ \w+)")[1]


@pytest.mark.parametrize(
    "victims",
    [["server-1", "trainer-1"], pytest.param(random.Random(1).choices(MEMBERS, k=20), marks=pytest.mark.full)],
    ids=len,
)
def test_a_sync_job_ends_with_the_bits_of_an_unbroken_one(processes, victims):
    steps = f"--steps={6 * (len(victims) + 1)}"
    unbroken = processes.run([*LAUNCH, JOB, steps, "--folder=unbroken", "--no-checkpoints"])
    broken = processes.run([*LAUNCH, f"--max-restarts={len(victims)}", JOB, steps, "--kill", *victims])
    assert result(broken) == result(unbroken)
    blamed = re.findall(r"launch: (\w+) (\d) .* killed by signal 9", broken.output)
    assert ["-".join(member) for member in blamed] == victims
    assert int(re.findall(r"starting at step (\d+)", broken.output)[-1]) >= 6 * len(victims) - 4


def test_without_restarts_the_killed_process_is_named(processes):
    launcher = processes.run([*LAUNCH, JOB, "--kill", "server-1"], check=False)
    assert launcher.status == 1
    assert re.search(r"the job failed: server 1 \(pid \d+\) was killed by signal 9", launcher.output.splitlines()[-1])


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_a_lost_trainer_is_replaced_alone_and_each_sample_counts_once(processes, mode):
    output = processes.run([*LAUNCH, "--max-restarts=1", COUNTING_JOB, mode, "kill"]).output
    started = sorted(re.findall(r"\[(.*)\] started", output))
    assert started == ["server 0", "server 1", "trainer 0", "trainer 1", "trainer 1"]
    assert "counts [1.]\n" in output


def test_sigterm_checkpoints_first(processes):
    assert processes.run([*LAUNCH, COUNTING_JOB, "sync", "terminate"], check=False).status == 143
    output = processes.run([*LAUNCH, COUNTING_JOB, "sync", "none"]).output
    first, second = map(int, re.findall(r"took (\d+) steps", output))
    assert 0 < first == second <= 120 - 17
    assert "counts [1.]\n" in output
