"""Datasets in real jobs: checkpoints mid-pass, kills, other cluster sizes, and the global shuffle."""

import json
import re
import signal
import sys

import pytest

from dataset_helpers import numbered_files

SAMPLES = 403
PASSES = 2

# Row n of the table `visits` counts the updates that sample n has taken part in.
SCRIPT = """
import hashlib, json, os, pathlib, signal, sys, threading, time
import numpy as np
import oarlock
from oarlock import fluid

options = json.loads(sys.argv[1])
mode, fleet, rank, trainers = options.get("mode"), None, 0, 1
fluid.default_startup_program().random_seed = fluid.default_main_program().random_seed = 1
n = fluid.data("n", [-1, 1], "int64")
zeros = fluid.ParamAttr("visits", fluid.initializer.Constant(0))
visits = fluid.layers.embedding(n, [options["samples"], 1], is_sparse=True, param_attr=zeros)
hidden = fluid.layers.dropout(fluid.layers.embedding(n, [options["samples"], 4], is_sparse=True), 0.3)
error = fluid.layers.mean(fluid.layers.square(fluid.layers.fc(hidden, 1) - 1))
loss = error * 0.05 - fluid.layers.reduce_sum(visits)
optimizer = fluid.optimizer.SGD(1.0)
if mode:
    from oarlock import fleet
    from oarlock.fleet.role_maker import PaddleCloudRoleMaker
    from oarlock.fleet.strategy import StrategyFactory

    fleet.init(PaddleCloudRoleMaker())
    strategy = getattr(StrategyFactory, f"create_{mode}_strategy")(*[3] * (mode == "geo"))
    optimizer = fleet.distributed_optimizer(optimizer, strategy)
    rank, trainers = fleet.worker_index(), fleet.worker_num()
optimizer.minimize(loss)
exe = fluid.Executor()
if mode:
    fleet.init_worker()
exe.run(fluid.default_startup_program())

dataset = fluid.QueueDataset() if "shuffle" not in options else fluid.InMemoryDataset()
dataset.set_use_var([n])
dataset.set_batch_size(7)
dataset.set_thread(options.get("threads", 1))
dataset.set_filelist(options["files"][rank::trainers])
manager = oarlock.CheckpointManager(options["root"])
print("restored", manager.restore(exe, dataset=dataset) is not None, flush=True)
if options.get("slow_disk"):
    write = manager._write
    manager._write = lambda *arguments: (time.sleep(1), write(*arguments))
if "shuffle" in options:
    dataset.load_into_memory()
    dataset.global_shuffle(fleet if options["shuffle"] == "global" else None)
    print("holds", dataset.get_shuffle_data_size(), "of", dataset.get_memory_data_size(fleet), flush=True)

def on_step(progress, _):
    if rank in options.get("signalled", [0]) and [dataset.passes, progress.steps] == options.get("signal_at"):
        manager.wait()
        os.kill(os.getpid(), options.get("signal", signal.SIGKILL))

def signal_when_the_others_have_saved():
    while not list(pathlib.Path(options["root"]).glob("checkpoint-*")) and options["steps"] < 1000:
        time.sleep(0.05)
    while not os.path.exists(options["root"] + ".held"):
        time.sleep(0.05)
    os.kill(os.getpid(), options["signal"])

def hold(progress, _):
    time.sleep(0.05)
    if progress.steps == 20:
        open(options["root"] + ".held", "w").close()
        time.sleep(600)

if "idle_first" in options:
    dataset.set_filelist(options["files"] if rank == 1 else [])
    if "signal" in options:
        on_step = hold
        if rank == 0:
            threading.Thread(target=signal_when_the_others_have_saved, daemon=True).start()

while dataset.passes < options["passes"]:
    exe.train_from_dataset(
        dataset=dataset, checkpoint=manager, checkpoint_steps=options.get("steps", 4), print_period=1, on_fetch=on_step
    )
if mode:
    fleet.barrier_worker()
values = {p.name: np.array(fluid.global_scope().find_var(p.name).get_tensor()) for p in loss.block.all_parameters()}
print("bits", hashlib.sha256(b"".join(value.tobytes() for value in values.values())).hexdigest())
print("visits", json.dumps(values["visits"].ravel().tolist()), flush=True)
if mode:
    fleet.stop_worker()
"""


@pytest.fixture
def options(tmp_path):
    """Two trainers get 43 and 15 batches; of four, one gets none."""
    files = list(map(str, numbered_files(tmp_path, [200, 103, 100])))

    def make(root="root", **more):
        return json.dumps({"files": files, "root": str(tmp_path / root), "samples": SAMPLES, "passes": PASSES, **more})

    return make


def said(process, word):
    return re.search(f"^{word} (.*)$", process.output, re.MULTILINE)[1]


def visits(process):
    return json.loads(said(process, "visits"))


def kill_after_first_trainer(job):
    assert job.trainers[0].wait() == -signal.SIGKILL, job.trainers[0].output
    for process in job.trainers + job.servers:
        process.kill()


@pytest.mark.parametrize("shuffle", [{}, {"shuffle": "local"}])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_one_process_resumes_to_the_same_bits(processes, options, shuffle, number):
    def run(root, **more):
        return processes.run([sys.executable, processes.script(SCRIPT), options(root, **shuffle, **more)], check=False)

    unbroken = run("unbroken")
    assert visits(unbroken) == [PASSES] * SAMPLES
    # With SIGTERM, the only checkpoint is the one that the signal asks for.
    stopped = run("root", signal_at=[1, 10], signal=number, steps=4 if number == signal.SIGKILL else 1000)
    assert stopped.status == (-number if number == signal.SIGKILL else 128 + number), stopped.output
    resumed = run("root")
    assert said(resumed, "restored") == "True"
    assert said(resumed, "bits") == said(unbroken, "bits")


@pytest.mark.parametrize("shuffle", [{}, {"shuffle": "global"}])
def test_a_sync_job_killed_on_2_servers_ends_with_the_same_bits_on_3(cluster, options, shuffle):
    def start(servers, root, **more):
        return cluster(SCRIPT, options(root, mode="sync", **shuffle, **more), servers=servers, native=True)

    unbroken = start(1, "unbroken").wait()
    kill_after_first_trainer(start(2, "root", signal_at=[1, 22]))
    resumed = start(3, "root").wait()
    assert said(resumed.trainers[1], "restored") == "True"
    assert said(resumed.trainers[0], "bits") == said(unbroken.trainers[0], "bits")


def test_sigterm_to_one_sync_trainer_saves_and_stops_all(cluster, options):
    def start(root, **more):
        return cluster(SCRIPT, options(root, mode="sync", steps=1000, **more), servers=1, native=True)

    unbroken = start("unbroken").wait()
    stopped = start("root", signal_at=[0, 3], signal=signal.SIGTERM, slow_disk=True)
    assert [trainer.wait() for trainer in stopped.trainers] == [128 + signal.SIGTERM] * 2
    resumed = start("root").wait()
    assert said(resumed.trainers[0], "restored") == "True"
    assert said(resumed.trainers[0], "bits") == said(unbroken.trainers[0], "bits")


@pytest.mark.parametrize(("mode", "weight"), [("async", 1), ("geo", 0.5)])
def test_after_sigterm_the_other_trainers_stay_until_the_first_has_saved(cluster, options, mode, weight):
    stop = {"signal_at": [0, 3], "signal": signal.SIGTERM, "signalled": [0, 1], "slow_disk": True}
    stopped = cluster(SCRIPT, options(mode=mode, steps=1000, **stop), native=True)
    assert stopped.trainers[0].wait() == 128 + signal.SIGTERM
    assert stopped.trainers[1].wait() != 0  # If it is slow, the end of the job comes before its signal.
    resumed = cluster(SCRIPT, options(mode=mode), native=True).wait()
    assert said(resumed.trainers[0], "restored") == "True"
    assert visits(resumed.trainers[0]) == [PASSES * weight] * SAMPLES


@pytest.mark.parametrize(("number", "steps"), [(signal.SIGTERM, 1000), (signal.SIGKILL, 2)])
def test_an_async_first_trainer_without_data_saves_for_the_others(cluster, options, number, steps):
    stopped = cluster(SCRIPT, options(mode="async", idle_first=True, signal=number, steps=steps), native=True)
    assert stopped.trainers[0].wait() == (-number if number == signal.SIGKILL else 128 + number)
    for process in stopped.trainers + stopped.servers:
        process.kill()
    resumed = cluster(SCRIPT, options(mode="async", idle_first=True), native=True).wait()
    assert said(resumed.trainers[0], "restored") == "True"
    assert visits(resumed.trainers[0]) == [PASSES] * SAMPLES


@pytest.mark.parametrize(
    ("mode", "trainers", "more"),
    [
        ("half_async", 4, {}),
        ("half_async", 3, {"shuffle": "global", "threads": 2}),
        ("async", 2, {"threads": 3}),
        ("async", 3, {"shuffle": "local"}),
        ("async", 1, {"shuffle": "global"}),
    ],
)
def test_a_resumed_job_has_trained_on_each_sample_once_a_pass(cluster, options, mode, trainers, more):
    """These modes add the trainers' updates up, where sync mode takes their mean."""
    kill_after_first_trainer(cluster(SCRIPT, options(mode=mode, signal_at=[0, 10], **more), native=True))
    resumed = cluster(SCRIPT, options(mode=mode, **more), servers=1, trainers=trainers, native=True).wait()
    assert said(resumed.trainers[0], "restored") == "True"
    assert visits(resumed.trainers[0]) == [PASSES] * SAMPLES


def test_a_global_shuffle_evens_out_the_trainers(cluster, options):
    job = cluster(SCRIPT, options(mode="async", shuffle="global"), trainers=4, native=True).wait()
    shares = [list(map(int, said(trainer, "holds").split(" of "))) for trainer in job.trainers]
    assert all(70 < own < 130 and total == SAMPLES for own, total in shares)
    assert visits(job.trainers[0]) == [PASSES] * SAMPLES


def test_a_geo_job_resumes_without_losing_or_repeating_a_sample(cluster, options):
    kill_after_first_trainer(cluster(SCRIPT, options(mode="geo", signal_at=[0, 10]), native=True))
    resumed = cluster(SCRIPT, options(mode="geo"), native=True).wait()
    assert said(resumed.trainers[0], "restored") == "True"
    assert visits(resumed.trainers[0]) == [PASSES / 2] * SAMPLES  # Servers take the mean of the trainers' changes.
