"""The same job under Open MPI, Ray and Slurm's variables, and across hosts. Each must give the launcher's bits."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from cluster import Processes
from namespaces import Host, Network
from oarlock._launch.job import Member, role_environment

JOB = Path(__file__).with_name("job.py")
DEPLOY = Path(__file__).parents[2] / "deploy"
SIZE = ["--servers=2", "--trainers=2"]


def result(process):
    return process.wait_for(r"result (\d+ \w+)")[1]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("expected")) as processes:
        return result(processes.run(["oarlock", "launch", *SIZE, JOB, "--no-checkpoints"]))


@pytest.mark.full
def test_open_mpi(processes, expected):
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "4"]
    command = [*mpirun, "-x", "OARLOCK_SERVER_COUNT=2", "oarlock", "run", JOB]
    assert result(Host(processes).run(*command, env={"TMPDIR": processes.folder})) == expected


# Starts four tasks on one node, with the variables that the manual of srun lists.
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
export SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NODELIST=localhost SLURM_STEP_TASKS_PER_NODE=4 SLURMD_NODENAME=localhost
for rank in 0 1 2 3; do SLURM_PROCID=$rank "$@" & tasks+=($!); done
for task in "${tasks[@]}"; do wait "$task" || exit; done
"""


def test_the_sbatch_script_with_a_stand_in_for_srun(processes, expected, tmp_path):
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": 77, "SLURM_CPUS_PER_TASK": 1}
    assert result(Host(processes).run("bash", DEPLOY / "slurm.sbatch", JOB, env=variables)) == expected


@pytest.mark.full
def test_ray_places_and_restarts(processes, expected):
    if not find_spec("ray"):
        pytest.skip("needs Ray")
    # Ray probes outside addresses when it starts, so it runs only on a host that has no way out.
    host = Host(processes)
    folder = processes.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))  # Short, for sockets.
    variables = {
        "RAY_ADDRESS": "127.0.0.1:6379",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "0123456789abcdef" * 4,
        "RAY_TMPDIR": folder,
        "RAY_USAGE_STATS_ENABLED": 0,
    }
    head = ["ray", "start", "--head", "--block", "--node-ip-address=127.0.0.1", "--port=6379", "--num-cpus=4"]
    quiet = ["--include-dashboard=false", "--disable-usage-stats", "--object-store-memory=80000000"]
    ray = host.start(*head, *quiet, env=variables, aliases=False)
    processes.callback(host.stop)
    ray.wait_for("Ray runtime started")

    launch = ["oarlock", "launch", "--ray", *SIZE]
    victims = ["--kill", "server-0", "trainer-1.parent"]  # A process's parent is its actor.
    launcher = host.run(*launch, "--max-restarts=2", JOB, *victims, env=variables, aliases=False)
    assert result(launcher) == expected
    assert "(restart 2 of 2)" in launcher.output

    crowded = host.run(*launch, "--ray-cpus=3", JOB, env={**variables, "OARLOCK_START_TIMEOUT": 3}, check=False)
    assert crowded.status == 1
    assert "no room for 4 processes with 3 CPUs each" in crowded.output


@pytest.mark.full
def test_the_kubernetes_manifests_fit_the_schema():
    if not find_spec("kubernetes_validate"):
        pytest.skip("needs kubernetes-validate")
    command = ["kubernetes-validate", "--strict", DEPLOY / "kubernetes.yaml"]
    assert subprocess.run(command, check=True, capture_output=True, text=True).stdout.count("passed") == 4


def test_a_job_across_hosts_with_no_shared_folder_survives_a_partition(processes, expected, tmp_path):
    network = Network(processes, guests=4)
    endpoints = [f"{address}:6174" for address in network.addresses[:2]]
    members = [Member(role, rank) for role in ("server", "trainer") for rank in range(2)]
    job = [sys.executable, JOB, "--folder=disk/job", "--no-checkpoints", "--pause-at=5"]
    common = {"OARLOCK_JOB_TOKEN": "secret", "OARLOCK_PEER_TIMEOUT": 120}
    started = [
        network.start_on(guest, *job, env={**role_environment(member, endpoints, 2), **common}, name=str(member))
        for guest, member in enumerate(members)
    ]
    first_trainer = started[2]

    first_trainer.wait_for("paused")
    network.set_cable(1, plugged=False)
    first_trainer.write_line()
    first_trainer.wait_for("going on")
    time.sleep(2)  # The partition's length.
    assert "result" not in first_trainer.output
    network.set_cable(1, plugged=True)

    assert result(first_trainer) == expected
    assert [process.wait() for process in started] == [0] * 4
    assert not list((tmp_path / "disk").iterdir())
