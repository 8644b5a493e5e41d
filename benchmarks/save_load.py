"""Times a durable save and a load beside a plain write and read of as many bytes, in one run.

The model is one table with its Adagrad sums. The disk is synced after each action, inside its time, so that skipping
fsync gains nothing. Loads come from the page cache.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import oarlock.fluid as fluid

WIDTH = 16
ROW_BYTES = 2 * WIDTH * 4  # Weights and Adagrad's sums.


def seconds_of(action: Callable[[], object]) -> float:
    os.sync()
    start = time.perf_counter()
    action()
    os.sync()
    return time.perf_counter() - start


def make_table(exe: fluid.Executor, rows: int) -> np.ndarray:
    """Returns as many bytes as a save of it holds."""
    ids = fluid.data("ids", [-1, 1], "int64")
    vectors = fluid.layers.embedding(ids, [rows, WIDTH], is_sparse=True, param_attr="table")
    fluid.optimizer.Adagrad(0.1, initial_accumulator_value=0.1).minimize(fluid.layers.mean(vectors))
    exe.run(fluid.default_startup_program())
    return np.concatenate([np.array(fluid.global_scope().find_var("table").get_tensor())] * 2)


def measure(exe: fluid.Executor, payload: np.ndarray, folder: Path) -> list[float]:
    plain, saved = folder / "plain", folder / "saved"

    def read() -> None:
        with plain.open("rb") as file:
            file.readinto(payload.data)

    plain_times = [seconds_of(lambda: plain.write_bytes(payload.data)), seconds_of(read)]
    # The save must find the same pages free. In a virtual machine, others may first have to be fetched from the host.
    plain.unlink()
    save = seconds_of(lambda: fluid.io.save_persistables(exe, saved))
    return [*plain_times, save, seconds_of(lambda: fluid.io.load_persistables(exe, saved))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mib", type=int, default=1024, help="the size of the table with its optimizer state")
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many is shown")
    parser.add_argument("--folder", help="a folder on the disk to measure")
    arguments = parser.parse_args()
    if min(arguments.mib, arguments.rounds) < 1:
        parser.error("sizes and counts must be positive")
    exe = fluid.Executor()
    payload = make_table(exe, (arguments.mib << 20) // ROW_BYTES)
    rounds = []
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            rounds.append(measure(exe, payload, Path(folder)))
    write, read, save, load = np.min(rounds, axis=0)
    print(f"a save takes {save:.2f} s, {save / write:.2f} of a plain write's {write:.2f} s")
    print(f"a load takes {load:.2f} s, {load / read:.2f} of a plain read's {read:.2f} s")


if __name__ == "__main__":
    main()
