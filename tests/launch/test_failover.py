"""Real jobs that lose processes under the launcher."""

import random
import re
import signal
from pathlib import Path

import pytest

from cluster import is_alive
from namespaces import Host

JOB = Path(__file__).with_name("job.py")
COUNTING_JOB = Path(__file__).with_name("counting_job.py")
LAUNCH = ["oarlock", "launch", "--servers=2", "--trainers=2"]
FREEZE = [f"--signal={signal.SIGSTOP:d}", "--kill"]
QUICK = {"OARLOCK_PEER_TIMEOUT": 10}
MEMBERS = ["server-0", "server-1", "trainer-0", "trainer-1"]


def result(process):
    return process.wait_for(r"result (\d+ \w+)")[1]


def assert_all_have_ended(launcher):
    pids = re.findall(r"process (\d+)\n", launcher.output)
    assert len(pids) >= len(MEMBERS)
    assert not [pid for pid in pids if is_alive(pid)]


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
    assert_all_have_ended(broken)


def test_without_restarts_the_killed_process_is_named(processes):
    launcher = processes.run([*LAUNCH, JOB, "--kill", "server-1"], check=False)
    assert launcher.status == 1
    assert re.search(r"the job failed: server 1 \(pid \d+\) was killed by signal 9", launcher.output.splitlines()[-1])
    assert_all_have_ended(launcher)


@pytest.mark.full
@pytest.mark.parametrize("victim", ["server 1", "trainer 1"])
def test_without_restarts_a_frozen_process_is_named_within_the_default_deadline(processes, victim):
    launcher = processes.run([*LAUNCH, JOB, *FREEZE, victim.replace(" ", "-")], check=False)
    assert launcher.status == 1
    verdict = rf"the job failed: .* {victim} (\S+ )?is dead or frozen: it has been silent for (\d+) s"
    assert int(re.search(verdict, launcher.output.splitlines()[-1])[2]) < 30
    assert_all_have_ended(launcher)


@pytest.mark.full
def test_a_sync_job_outlives_frozen_processes(processes):
    unbroken = processes.run([*LAUNCH, JOB, "--folder=unbroken", "--no-checkpoints"])
    broken = processes.run([*LAUNCH, "--max-restarts=2", JOB, *FREEZE, "trainer-1", "server-0"], env=QUICK)
    assert result(broken) == result(unbroken)
    assert_all_have_ended(broken)


@pytest.mark.full
def test_a_trainer_that_is_busy_for_many_deadlines_is_not_taken_for_dead(processes):
    launcher = processes.run([*LAUNCH, "--max-restarts=1", JOB, "--busy-seconds=30"], env=QUICK)
    assert "restart" not in launcher.output


@pytest.mark.parametrize("ending", ["success", "failure", signal.SIGTERM, signal.SIGKILL], ids=str)
def test_no_process_and_no_port_is_left(processes, ending):
    host = Host(processes)  # Whatever runs or listens there is the job's.
    options = {"success": [], "failure": ["--kill", "trainer-1"]}.get(ending)
    if options is None:
        options = ["--kill", "trainer-1.parent", f"--signal={ending:d}"]
    launcher = host.run(*LAUNCH, JOB, "--no-checkpoints", *options, check=False)
    assert "starting at step 0" in launcher.output
    assert (launcher.status == 0) == (ending == "success")
    host.await_idle()


@pytest.mark.parametrize(
    ("mode", "mishap"), [("async", "kill"), ("geo", "kill"), pytest.param("async", "freeze", marks=pytest.mark.full)]
)
def test_a_lost_trainer_is_replaced_alone_and_each_sample_counts_once(processes, mode, mishap):
    command = [*LAUNCH, "--max-restarts=1", COUNTING_JOB, mode, mishap]
    output = processes.run(command, env=QUICK if mishap == "freeze" else {}).output
    started = sorted(re.findall(r"\[(.*)\] started", output))
    assert started == ["server 0", "server 1", "trainer 0", "trainer 1", "trainer 1"]
    assert "counts [1.]\n" in output


@pytest.mark.parametrize(("mishap", "set_up"), [("kill", "barrier"), ("kill", "assign"), ("none", "die")])
def test_the_whole_async_job_restarts_if_a_replacement_could_not_repeat_the_set_up(processes, mishap, set_up):
    output = processes.run([*LAUNCH, "--max-restarts=1", COUNTING_JOB, "async", mishap, set_up]).output
    assert "starting the job again" in output
    assert "counts [1.]\n" in output


def test_sigterm_checkpoints_first(processes):
    assert processes.run([*LAUNCH, COUNTING_JOB, "sync", "terminate"], check=False).status == 143
    output = processes.run([*LAUNCH, COUNTING_JOB, "sync", "none"]).output
    first, second = map(int, re.findall(r"took (\d+) steps", output))
    assert 0 < first == second <= 120 - 17
    assert "counts [1.]\n" in output
