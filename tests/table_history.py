"""A seeded history of inserts, updates, evictions and saves, some of which fail. As a script it plays on a cluster."""

import contextlib
import fcntl
import resource
import sys
from pathlib import Path

import numpy as np

import oarlock
import oarlock.fluid as fluid
from oarlock import fleet
from oarlock.errors import IoError

EVENTS = 120
OPTIMIZERS = [fluid.optimizer.Adagrad, fluid.optimizer.Adam, fluid.optimizer.SGD, fluid.optimizer.Ftrl]
# Without max_rows a table has 256 shards; with so few, one.
RULES = [
    {"entry": oarlock.CountFilterEntry(3, max_candidates=256), "max_rows": 90},
    {"entry": oarlock.CountFilterEntry(2, max_candidates=256), "ttl_steps": 9},
    {"entry": oarlock.ProbabilityEntry(0.4), "max_rows": 9000, "ttl_steps": 25},
]
CHANCES = {"train": 12, "assign": 1, "shrink": 1, "save": 4, "locked": 1, "too large": 1, "rival": 0.5, "weights": 1}


def build(seed, wrap=lambda optimizer: optimizer):
    fluid.default_startup_program().random_seed = seed + 1
    ids, label = fluid.data("ids", [-1, 1], "int64"), fluid.data("label", [-1, 1])
    rows = fluid.contrib.layers.sparse_embedding(ids, [100, 3], param_attr="table", click=label, **RULES[seed % 3])
    loss = fluid.layers.mean(fluid.layers.square_error_cost(fluid.layers.fc(rows, 1), label))
    wrap(OPTIMIZERS[seed % 4](0.1)).minimize(loss)


def events(seed, first, last):
    for index in range(first, last):
        random = np.random.default_rng([seed, index])
        chances = np.array(list(CHANCES.values()))
        yield index, "save" if index == EVENTS - 1 else random.choice(list(CHANCES), p=chances / chances.sum()), random


def change(exe, event, random):
    ids = (random.zipf(1.15, 150) % 700).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    if event == "train":
        exe.run(feed={"ids": ids.view(np.int64)[:, None], "label": np.float32(random.random((150, 1)) < 0.3)})
    elif event == "assign":
        oarlock.table("table").assign(ids[:20], random.random((20, 3)))
    elif event == "shrink":
        oarlock.table("table").shrink(int(random.integers(3, 20)), decay=random.choice([1, 0.8]), min_score=0.3)


@contextlib.contextmanager
def obstacle(event, root):
    """Makes a save fail before its first byte, or in the middle of the table."""
    if event == "locked":
        with open(root / ".oarlock-lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        return
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def play_unbroken(seed, folder):
    """Writes a plain full save, named for the event, wherever `resume` writes a checkpoint."""
    exe = fluid.Executor()
    exe.run(fluid.default_startup_program())
    for index, event, random in events(seed, 0, EVENTS):
        change(exe, event, random)
        if event == "save":
            fluid.io.save_persistables(exe, folder / str(index))


def resume(seed, folder, last):
    """Plays on from the newest checkpoint. What follows the last save is lost, as in a crash."""
    exe, root = fluid.Executor(), folder / "root"
    root.mkdir(exist_ok=True)
    manager = oarlock.CheckpointManager(root, keep=EVENTS, full_every=6)
    rival = oarlock.CheckpointManager(folder / "rival", keep=EVENTS, full_every=6)
    state = manager.restore(exe) or {"event": -1}
    for index, event, random in events(seed, state["event"] + 1, last):
        change(exe, event, random)
        if event == "save":
            manager.save(exe, state={"event": index}, wait=random.random() < 0.5)
        elif event == "rival":
            rival.save(exe, wait=False)
        elif event == "weights":
            fluid.io.save_params(exe, folder / "weights")
        elif event in ("locked", "too large"):
            manager.wait()
            rival.wait()
            with obstacle(event, root), contextlib.suppress(IoError):
                manager.save(exe)
                raise AssertionError("the save did not fail")
    manager.wait()
    rival.wait()


if __name__ == "__main__":
    fleet.init()
    build(int(sys.argv[1]), fleet.distributed_optimizer)
    if fleet.is_server():
        fleet.run_server()
    else:
        fleet.init_worker()
        fluid.Executor().run(fleet.startup_program)
        resume(int(sys.argv[1]), Path.cwd(), int(sys.argv[2]))
        fleet.stop_worker()
