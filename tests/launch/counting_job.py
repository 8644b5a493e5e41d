"""A job in which each sample adds one to a table row of its own, so the table counts how often each was trained on."""

import os
import signal
import sys
from pathlib import Path

import numpy as np

import oarlock
import oarlock.fluid as fluid
from oarlock import fleet

mode, mishap, *set_up = sys.argv[1:]
SAMPLES, BATCH = 1200, 5

fleet.init()
sample = fluid.data("sample", [-1, 1], "int64")
zeros = fluid.ParamAttr("counts", fluid.initializer.Constant(0))
loss = fluid.layers.reduce_sum(fluid.layers.embedding(sample, [SAMPLES, 1], is_sparse=True, param_attr=zeros)) * -1
# Sync and geo servers average over the two trainers.
optimizer = fluid.optimizer.SGD(1 if mode == "async" else 2)
strategy = getattr(fleet.StrategyFactory, f"create_{mode}_strategy")(*[4] * (mode == "geo"))
fleet.distributed_optimizer(optimizer, strategy).minimize(loss)
print("started")
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()

rank = fleet.worker_index()
part = Path(f"part-{rank}")
if not part.exists():
    draft = part.with_suffix(".draft")  # A restart may kill this process at any time.
    draft.write_text("".join(f"1 {number}\n" for number in range(rank, SAMPLES, 2)))
    draft.rename(part)
dataset = fluid.DatasetFactory().create_dataset()
dataset.set_use_var([sample])
dataset.set_batch_size(BATCH)
dataset.set_filelist([str(part)])

signals, wakeup = os.pipe()
os.set_blocking(wakeup, False)
signal.set_wakeup_fd(wakeup)
steps = 0


def after_step(progress, values):
    global steps
    steps = progress.steps
    if steps != 17 or os.environ["OARLOCK_ATTEMPT"] != "0":
        return
    if mishap in ("kill", "freeze") and rank == 1:
        os.kill(os.getpid(), signal.SIGKILL if mishap == "kill" else signal.SIGSTOP)
    if mishap == "terminate":
        if rank == 0:
            os.kill(os.getppid(), signal.SIGTERM)
        os.read(signals, 1)  # Until the launcher has passed it on.


executor = fluid.Executor()
fleet.init_worker()
executor.run(fleet.startup_program)
if set_up == ["barrier"]:
    fleet.barrier_worker()
if set_up == ["assign"] and rank == 1:
    fluid.global_scope().find_var("counts").get_tensor().set(np.zeros((SAMPLES, 1), "float32"))
if set_up == ["die"] and rank == 1 and os.environ["OARLOCK_ATTEMPT"] == "0":
    os.kill(os.getpid(), signal.SIGKILL)
manager = oarlock.CheckpointManager("checkpoints")
manager.restore(executor, fleet.main_program, dataset)
executor.train_from_dataset(
    fleet.main_program, dataset, print_period=1, on_fetch=after_step, checkpoint=manager, checkpoint_steps=1000
)
print("took", steps, "steps")
fleet.barrier_worker()
if fleet.is_first_worker():
    print("counts", np.unique(np.array(fluid.global_scope().find_var("counts").get_tensor())))
fleet.stop_worker()
