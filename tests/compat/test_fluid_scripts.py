"""Scripts in the styles of PaddlePaddle's distributed CTR trainers, each on a real cluster."""

import hashlib
import os
import random
import re
import shutil
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")
# What such scripts' shell wrappers export.
TUNING = {
    "GLOG_v": 0,
    "GLOG_logtostderr": 1,
    "CUDA_VISIBLE_DEVICES": "",
    "FLAGS_communicator_thread_pool_size": 5,
    "FLAGS_communicator_fake_rpc": 0,
    "FLAGS_communicator_send_queue_size": 2,
    "FLAGS_communicator_max_merge_var_num": 2,
    "FLAGS_communicator_is_sgd_optimizer": 0,
    "FLAGS_communicator_min_send_grad_num_before_recv": 2,
    "FLAGS_rpc_retry_times": 3,
    "FLAGS_rpc_deadline": 3000000,
}


@pytest.fixture(autouse=True)
def workplace(tmp_path):
    """The scripts, four files of 500 rows to train on, and one to test on."""
    shutil.copytree(SCRIPTS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "data").mkdir()
    chance = random.Random(1)
    for name in ["test", *(f"data/part-{part}" for part in range(4))]:
        with open(tmp_path / name, "w") as file:
            for _ in range(500):
                words = [chance.randrange(10) for _ in range(3)]
                print(words[0] % 2, round(chance.random(), 3), round(chance.random(), 3), *words, file=file)


@pytest.fixture
def launch(processes):
    def run(*command, **variables):
        launcher = ["oarlock", "launch", "--servers=2", "--trainers=2"]
        return processes.run([*launcher, *command], env={**TUNING, **variables}, aliases=False).output

    return run


@pytest.fixture
def infer(processes):
    return lambda *command: accuracies(processes.run(["oarlock", "run", *command], aliases=False).output)


def accuracies(output):
    found = [float(text) for text in re.findall(r"accuracy ([\d.]+)$", output, re.M)]
    assert found, output
    return found


@pytest.mark.habits(
    "resets in the wrong scope",
    "loading right after saving",
    "one trainer saves",
    "plain python pipe commands",
    "slots by position",
    "unpooled slots",
    "Python 2 leftovers",
)
def test_async_dataset_then_load_into_a_rebuilt_network(launch, infer):
    output = launch("async_dataset.py")
    assert "running auc" in output
    assert accuracies(output) == infer("infer.py", "model")
    assert accuracies(output)[0] > 0.9


@pytest.mark.habits(
    "generated names",
    "flat AUC state",
    "using a folder right after saving",
    "end of data as an exception",
    "require_version",
)
def test_sync_reader_on_replicas_saves_and_trains_on(launch, infer, tmp_path):
    output = launch("sync_reader.py", CPU_NUM=2)
    assert re.findall(r"had (\d+) steps", output) == ["10"] * 6
    assert sorted(os.listdir(tmp_path / "output")) == ["epoch_0", "epoch_1", "epoch_2"]
    assert not [path for path in (tmp_path / "output").glob("*/*") if path.is_dir() or ".block" in path.name]
    (tmp_path / "output/epoch_2/infer.log").write_text("Scripts leave logs in the model's folder.\n")
    assert accuracies(output) == infer("infer.py", "output/epoch_2")
    assert accuracies(output)[0] > 0.9


@pytest.mark.habits("saving with no program", "writing and reading the scope")
def test_user_defined_roles_and_the_scope(launch, infer):
    assert launch("user_defined_role.py").count("table is right") == 2
    assert infer("infer.py", "model")[0] > 0.9


@pytest.mark.habits("default programs rewritten", "any order of calls", "no stop_worker", "the old FetchHandler")
def test_default_programs_under_launch_ps(processes, tmp_path):
    launch_ps = ["oarlock", "run", "-m", "paddle.distributed.launch_ps", "--worker_num", "2", "--server_num", "2"]
    processes.run([*launch_ps, "--log_dir", "log", "default_programs.py"], aliases=False)
    log = (tmp_path / "log/workerlog.0").read_text()
    assert accuracies(log)[0] > 0.9


@pytest.mark.habits("declared sizes")
@pytest.mark.parametrize("option", ["--endpoints=127.0.0.1:{}", "--start_port={}"])
def test_downloaded_rows_of_other_sizes_under_launch_ps(processes, tmp_path, option):
    launch_ps = ["oarlock", "run", "-m", "paddle.distributed.launch_ps", "--worker_num=1", "--server_num=1"]
    source = [(tmp_path / "test").as_uri(), hashlib.md5((tmp_path / "test").read_bytes()).hexdigest()]
    command = [*launch_ps, option.format(port := processes.port()), "declared_sizes.py", *source]
    output = processes.run(command, env={"HOME": tmp_path}, aliases=False).output
    assert f"listening on 127.0.0.1:{port}" in output
    assert "trained on 500 rows" in output
    assert re.findall(r"refused (\w+)", output) == ["checked", "loose"]


def test_the_transpiler_before_fleet(launch, infer):
    launch("transpiler.py")
    assert infer("transpiler.py", "infer")[0] > 0.9


@pytest.mark.parametrize(
    ("mode", "clip"), [("sync", "global_norm"), ("half_async", "norm"), ("async", "value"), ("geo", "none")]
)
def test_strategies_and_clips(launch, infer, mode, clip):
    launch("strategies.py", mode, clip)
    assert infer("infer.py", "model")[0] > 0.9


@pytest.mark.parametrize(("mode", "bias"), [("sync", -1.5), ("half_async", -3.0)])
@pytest.mark.habits("averaging")
def test_only_sync_servers_average_over_trainers(launch, mode, bias):
    assert f"bias {bias}\n" in launch("averaging.py", mode, CPU_NUM=2)


def test_the_environment_of_fluid_1_5(processes, infer):
    common = {"PADDLE_PSERVERS": "127.0.0.1", "PADDLE_PORT": processes.port(), "POD_IP": "127.0.0.1"}
    command = ["oarlock", "run", "strategies.py", "sync", "none"]
    server = processes.start(command, env={**common, "TRAINING_ROLE": "pserver"}, aliases=False)
    processes.run(command, env=common, aliases=False)
    assert server.wait() == 0
    assert infer("infer.py", "model")[0] > 0.9


def test_a_fleet_script_runs_with_no_cluster(infer):
    assert infer("async_dataset.py")[0] > 0.9
