"""Measures what a checkpoint with `wait=False` costs a job that trains all the while, beside a blocking one.

The model is one table under sparse Adagrad. It trains on one thread, so that the writer has a core, and so that Linux's
account of that thread tells the whole story. Training is paused while it is inside `save`, and while it sleeps in a
step, as it does for a lock or at the memory cap. Steps also work more, since they set old rows aside.
"""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import oarlock
import oarlock.fluid as fluid

WIDTH = 16
ROW_BYTES = 2 * WIDTH * 4  # Weights and Adagrad's sums.
SLOTS = 26


def resident_bytes(key: str) -> int:
    return int(re.search(rf"{key}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


def clocks() -> np.ndarray:
    """This thread's seconds so far: in all, at work, and asleep. The rest it spent waiting for a core."""
    queued = int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    wall, working = time.perf_counter(), time.thread_time()
    return np.array([wall, working, wall - working - queued])


def repeat(action: Callable[[], object], until: Callable[[float], bool] = lambda _: True) -> tuple[int, np.ndarray]:
    """Returns how often the action ran, and what that added to the clocks. `until` is told the seconds so far."""
    count, start = 0, clocks()
    while count == 0 or not until(time.perf_counter() - start[0]):
        action()
        count += 1
    return count, clocks() - start


def start_training(exe: fluid.Executor, rows: int, batch: int, hidden: int) -> Callable[[], object]:
    """Returns a function that takes a step, on ids from all over the table."""
    ids = fluid.data("ids", [-1, SLOTS], "int64")
    x = fluid.layers.reshape(fluid.embedding(ids, [rows, WIDTH], is_sparse=True), [-1, SLOTS * WIDTH])
    for _ in range(3 if hidden else 0):
        x = fluid.layers.fc(x, hidden, act="tanh")
    fluid.optimizer.Adagrad(0.01, initial_accumulator_value=0.1).minimize(fluid.layers.mean(x * x))
    exe.run(fluid.default_startup_program())
    random = np.random.default_rng(0)
    return lambda: exe.run(feed={"ids": random.integers(0, rows, (batch, SLOTS))})


def measure(exe: fluid.Executor, step: Callable[[], object], root: Path) -> list[float]:
    manager = oarlock.CheckpointManager(root, keep=2)  # So that neither save has anything to clean up.
    blocking = repeat(lambda: manager.save(exe))[1][0]
    usual_steps, usual = repeat(step, lambda seconds: seconds > blocking)

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    call = repeat(lambda: manager.save(exe, wait=False))[1][0]
    steps, spent = repeat(step, lambda seconds: (root / "checkpoint-000002").exists() or seconds > 60 + 20 * blocking)
    manager.wait()
    lost, worked, _ = spent - steps * usual / usual_steps
    shares = [each / blocking for each in (call + max(spent[2], 0), worked, call + lost)]
    return [blocking, call, steps, *shares, resident_bytes("VmHWM") - before]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mib", type=int, default=1024, help="the size of the table with its optimizer state")
    parser.add_argument("--batch", type=int, default=512, help=f"samples of {SLOTS} ids in a step")
    parser.add_argument("--hidden", type=int, default=400, help="the width of three dense layers; 0 for none")
    parser.add_argument("--rounds", type=int, default=5, help="the median of this many is shown")
    parser.add_argument("--folder", help="a folder on the disk to measure")
    arguments = parser.parse_args()
    if min(arguments.mib, arguments.batch, arguments.rounds, arguments.hidden + 1) < 1:
        parser.error("sizes and counts must be positive")
    os.environ["OARLOCK_THREADS"] = "1"
    size, exe = arguments.mib << 20, fluid.Executor()
    step = start_training(exe, size // ROW_BYTES, arguments.batch, arguments.hidden)
    step()
    rounds = []
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory(dir=arguments.folder) as root:
            rounds.append(measure(exe, step, Path(root)))
    blocking, call, steps, paused, worked, lost, _ = np.median(rounds, axis=0)
    print(f"a blocking save takes {blocking * 1000:.0f} ms")
    print(f"with wait=False the call takes {call * 1000:.1f} ms, and {steps:.0f} steps run during the write")
    print(f"of a blocking save's time: paused {paused:.1%}, extra work in steps {worked:.1%}, lost in all {lost:.1%}")
    print(f"extra memory, at most: {max(each[-1] for each in rounds) / size:.1%} of the table")


if __name__ == "__main__":
    main()
