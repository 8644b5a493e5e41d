"""A small fleet job whose result depends on every step. It resumes from checkpoints, and can cause its own failures."""

import argparse
import ctypes
import hashlib
import os
import random
import signal
import threading
import time
from pathlib import Path

import numpy as np
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet

import oarlock

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--folder", type=Path, default=Path("job"))
parser.add_argument("--kill", nargs="*", default=[], help="whom to kill in each attempt, such as server-1")
parser.add_argument("--signal", type=int, default=signal.SIGKILL, help="what to kill them with")
parser.add_argument("--pause-at", type=int, help="trainer 0 waits for a line on stdin before this step")
parser.add_argument("--busy-seconds", type=int, default=0, help="trainer 1 holds the GIL this long before a step")
parser.add_argument("--no-checkpoints", action="store_true")
arguments = parser.parse_args()
attempt = int(os.environ.get("OARLOCK_ATTEMPT", 0))

fluid.default_startup_program().random_seed = fluid.default_main_program().random_seed = 1
ids = fluid.data("ids", [-1, 1], "int64")
label = fluid.data("label", [-1, 1], "int64")
hidden = fluid.layers.fc(fluid.layers.embedding(ids, [500, 8], is_sparse=True), 16, act="relu")
click = fluid.layers.fc(fluid.layers.dropout(hidden, 0.2), 2, act="softmax")
loss = fluid.layers.mean(fluid.layers.cross_entropy(click, label))
fleet.init(PaddleCloudRoleMaker())
fleet.distributed_optimizer(fluid.optimizer.Adam(0.01), fluid.DistributeTranspilerConfig()).minimize(loss)

arguments.folder.mkdir(parents=True, exist_ok=True)
name = f"server-{fleet.server_index()}" if fleet.is_server() else f"trainer-{fleet.worker_index()}"
(arguments.folder / f"{name}.pid").write_text(f"{os.getpid()} {os.getppid()}")
print("process", os.getpid())


def kill(victim):
    """The victim "server-1" is that process, and "server-1.parent" the one that started it."""
    member, _, parent = victim.partition(".")
    os.kill(int((arguments.folder / f"{member}.pid").read_text().split()[bool(parent)]), arguments.signal)


def train():
    executor = fluid.Executor(fluid.CPUPlace())
    fleet.init_worker()
    executor.run(fleet.startup_program)
    manager = None if arguments.no_checkpoints else oarlock.CheckpointManager(arguments.folder / "checkpoints")
    first = (manager and manager.restore(executor, fleet.main_program) or {"step": 0})["step"]
    fleet.barrier_worker()  # Every process has written its id by now.
    print("starting at step", first)
    # A doomed attempt stops short of the end, so the kill finds its victim alive however late it comes.
    is_doomed = attempt < len(arguments.kill)
    last = arguments.steps * (attempt + 1) // (len(arguments.kill) + 1)
    chance = random.Random(attempt)
    fatal_step = max(first, last - chance.randint(1, 3))
    if fleet.worker_index() == 1:
        ctypes.PyDLL(None).sleep(arguments.busy_seconds)
    for step in range(first, arguments.steps):
        if fleet.is_first_worker() and is_doomed and step == fatal_step:
            threading.Timer(chance.uniform(0, 0.02), kill, [arguments.kill[attempt]]).start()
        while is_doomed and step == last:
            fleet.barrier_worker()
            time.sleep(0.1)
        if fleet.is_first_worker() and step == arguments.pause_at:
            input("paused\n")
            print("going on")
        batch = np.random.default_rng([step, fleet.worker_index()]).integers(0, 500, (32, 1))
        executor.run(fleet.main_program, {"ids": batch, "label": batch % 2}, [loss])
        if manager and step % 2:
            manager.save(executor, fleet.main_program, {"step": step + 1})
    if fleet.is_first_worker():
        model = arguments.folder / "model"
        fleet.save_persistables(executor, str(model))
        files = sorted(model.glob("*.[wb]_0*"))
        print("result", len(files), hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest())
    fleet.stop_worker()


if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
else:
    train()
