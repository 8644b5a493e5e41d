"""soak_job.py FOLDER PAUSE: trains on ever new ids, until FOLDER/last holds a step that it has reached."""

import sys
import time
from pathlib import Path

import numpy as np

import oarlock
from oarlock import fleet, fluid

SLOTS, WIDTH, BATCH, STEPS_PER_SAVE = 8, 16, 256, 10


def batch(rank, step):
    """Half of the slots draw on 1,000 lasting ids, the first of which decides the label. The others' ids drift."""
    ids = np.random.RandomState([rank, step]).randint(0, 1000, (BATCH, SLOTS))
    ids[:, SLOTS // 2 :] += 1000 + 500 * step
    return {"ids": ids, "label": (ids[:, :1] % 2).astype("float32")}


def main(folder, pause):
    fleet.init(fleet.PaddleCloudRoleMaker())
    fluid.default_startup_program().random_seed = 1
    ids, label = fluid.data("ids", [-1, SLOTS], "int64"), fluid.data("label", [-1, 1], "float32")
    entry = oarlock.CountFilterEntry(2, max_candidates=20_000)
    rows = fluid.contrib.layers.sparse_embedding(ids, [1, WIDTH], entry=entry, param_attr="table", max_rows=20_000)
    logit = fluid.layers.fc(fluid.layers.fc(fluid.layers.reshape(rows, [-1, SLOTS * WIDTH]), 16, act="relu"), 1)
    click = fluid.layers.sigmoid(logit)
    loss = fluid.layers.mean(fluid.layers.sigmoid_cross_entropy_with_logits(logit, label))
    fleet.distributed_optimizer(fluid.optimizer.Adagrad(0.05)).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    executor, program = fluid.Executor(), fleet.main_program
    fleet.init_worker()
    executor.run(fleet.startup_program)
    manager = oarlock.CheckpointManager(folder / "checkpoints", keep=3, full_every=8)
    step = (manager.restore(executor, program) or {"step": 0})["step"]
    if fleet.is_first_worker() and step == 0:
        fleet.save_inference_model(executor, folder / "first", ["ids"], [click])
    while True:
        for _ in range(STEPS_PER_SAVE):
            executor.run(program, batch(fleet.worker_index(), step))
            step += 1
        manager.save(executor, program, {"step": step}, wait=False)
        print("step", step, flush=True)
        time.sleep(pause)
        is_done = (folder / "last").exists() and step >= int((folder / "last").read_text() or 2**62)
        done = np.zeros(1)
        fleet.all_reduce_worker(np.array([float(is_done)]), done)
        if done[0]:
            break
    manager.wait()
    if fleet.is_first_worker():
        fleet.save_inference_model(executor, folder / "final", ["ids"], [click])
        print("finished at", step, flush=True)
    fleet.stop_worker()


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
