"""A long job with hash tables, deltas, random kills and a server that follows it.

OARLOCK_TEST_SOAK_MINUTES says how long. `pytest -s` shows what the processes used.
"""

import contextlib
import os
import random
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from oarlock import fluid
from project.soak_job import batch
from serving.server import Server

SECONDS = 60 * float(os.environ.get("OARLOCK_TEST_SOAK_MINUTES", 1.5))
JOB = Path(__file__).with_name("soak_job.py")
KILLS = max(3, int(SECONDS / 60))


def members(launcher):
    """The servers and trainers that it runs."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((process / "stat").read_text().rpartition(") ")[2].split()[1])
            if parent == launcher.pid and JOB.name in (process / "cmdline").read_text():
                found.append(int(process.name))
    return found


def usage(pid):
    """MiB, threads and open files."""
    status = Path(f"/proc/{pid}/status").read_text()
    memory, threads = (int(re.search(rf"{key}:\s*(\d+)", status)[1]) for key in ("RssAnon", "Threads"))
    return memory / 1024, threads, len(os.listdir(f"/proc/{pid}/fd"))


def launch(processes, folder, pause, servers):
    command = ["oarlock", "launch", "--servers", servers, "--trainers", 2, "--max-restarts", 2 * KILLS]
    return processes.start([*command, JOB, folder, pause])


@pytest.mark.full
@pytest.mark.timeout(2 * SECONDS + 900)
def test_resources_level_off_and_the_result_is_that_of_an_unbroken_run(processes, tmp_path):
    folder, chance = tmp_path / "soaked", random.Random(1)
    job = launch(processes, folder, 0.5, servers=2)
    job.wait_for("step 20$")
    server = Server(processes, folder / "first", "--watch", "--checkpoints", folder / "checkpoints")
    probe = batch(2, 0)
    history = {}

    def watch(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            assert job.status is None, job.output
            assert server.infer({"ids": probe["ids"]}).status == 200
            for pid in [server.process.pid, job.pid, *members(job)]:
                with contextlib.suppress(OSError, TypeError):  # It has just ended.
                    history.setdefault(pid, []).append(usage(pid))
            time.sleep(0.5)

    def await_new_steps():
        reached = max(map(int, re.findall(r"step (\d+)$", job.output, re.M)))
        job.wait_for(rf"step {reached + 20}$")

    # The second half has no kills, so that servers and trainers live long enough to show a leak too.
    for _ in range(KILLS):
        watch(chance.uniform(0, SECONDS / KILLS))
        os.kill(chance.choice(members(job)), signal.SIGKILL)
        job.wait_for("starting the job again")
        await_new_steps()
    watch(SECONDS / 2)

    names = {server.process.pid: "model server", job.pid: "launcher"}
    for pid in [*names, *members(job)]:
        _, before, _, after = (np.median(part, axis=0) for part in np.array_split(history[pid], 4))
        print(names.get(pid, "server or trainer"), "MiB, threads, files:", before.round(1), "then", after.round(1))
        assert (after <= before * 1.1 + [4, 2, 2]).all(), names.get(pid)
    (folder / "last").write_text("0")
    assert job.wait() == 0, job.output
    steps = re.search(r"finished at (\d+)", job.output)[1]

    (tmp_path / "unbroken").mkdir()
    (tmp_path / "unbroken" / "last").write_text(steps)
    assert launch(processes, tmp_path / "unbroken", 0, servers=1).wait(SECONDS + 240) == 0
    ends = [max((tmp_path / run / "checkpoints").glob("checkpoint-*")) for run in ("soaked", "unbroken")]
    processes.run(["oarlock", "checkpoint", "diff", *ends])

    server.wait_until(lambda: ends[0].name in server.process.output)
    program, _, targets = fluid.io.load_inference_model(folder / "final", fluid.Executor())
    (expected,) = fluid.Executor().run(program, {"ids": probe["ids"]}, targets)
    np.testing.assert_array_equal(server.infer({"ids": probe["ids"]}, binary=True).first, expected)
    assert np.mean((expected > 0.5) == probe["label"]) > 0.95
    deltas = server.process.output.count("by a delta")
    print(f"{steps} steps, {KILLS} kills, {deltas} deltas served, {server.process.output.count('refused')} refused")
    assert deltas > 0
    server.stop()
