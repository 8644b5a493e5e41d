"""Measures a hash table at two sizes (width 8, Adagrad): memory, lookups, saves, loads and deltas. Then it trains on an
endless stream of new ids with `max_rows`, and shows the memory. Each part runs in a process of its own.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import oarlock
from oarlock import fluid

WIDTH, BATCH, ROUNDS = 8, 26000, 3
PAYLOAD = WIDTH * 2 * 4  # The bytes of a row's weights and Adagrad's sums.


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def raw_ids(numbers: np.ndarray) -> np.ndarray:
    """Distinct numbers become distinct ids that use all 64 bits."""
    return (numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)


def make_trainer(**limits: int) -> tuple[fluid.Executor, Callable[[np.ndarray], Any]]:
    rows = fluid.contrib.layers.sparse_embedding(
        fluid.data("ids", [-1, 1], "int64"), [0, WIDTH], param_attr="t", **limits
    )
    fluid.optimizer.Adagrad(0.1).minimize(fluid.layers.reduce_sum(rows))
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    return exe, lambda numbers: exe.run(feed={"ids": raw_ids(numbers)[:, None]})


def newest_bytes(root: str) -> int:
    newest = max(folder for folder in Path(root).iterdir() if not folder.name.startswith("."))
    return sum(file.stat().st_size for file in newest.iterdir())


def measure(count: int, folder: str | None) -> dict[str, float]:
    exe, train = make_trainer()
    table, random = oarlock.table("t"), np.random.default_rng(0)
    train(np.zeros(BATCH))
    before = resident_bytes()
    steps = [seconds(lambda at=at: train(np.arange(at, min(at + BATCH, count)))) for at in range(0, count, BATCH)]
    figures = {
        "bytes a row beyond weights and state": (resident_bytes() - before) / len(table) - PAYLOAD,
        "slowest step while growing, in median steps": max(steps) / float(np.median(steps)),
    }
    batches = raw_ids(random.integers(count, size=(400, BATCH)))
    lookups = [seconds(lambda ids=ids: table.lookup(ids)) for ids in batches]
    figures["lookup, ns an id"] = float(np.median(lookups)) / BATCH * 1e9

    saves, loads, deltas = [], [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory(dir=folder) as root:
            manager = oarlock.CheckpointManager(root, full_every=2)
            os.sync()
            saves.append(seconds(lambda manager=manager: manager.save(exe)))
            full_bytes = newest_bytes(root)
            exe.run(fluid.default_startup_program())
            loads.append(seconds(lambda manager=manager: manager.restore(exe)))
            for numbers in np.array_split(random.choice(count, count // 100, replace=False), 20):
                train(numbers)
            deltas.append(seconds(lambda manager=manager: manager.save(exe)))
            delta_bytes = newest_bytes(root)
    return figures | {
        "full save, GiB": full_bytes / 2**30,
        "save, ns a row": min(saves) / count * 1e9,
        "load, ns a row": min(loads) / count * 1e9,
        "delta after 1% changed, % of the bytes": 100 * delta_bytes / full_bytes,
        "delta after 1% changed, % of the time": 100 * min(deltas) / min(saves),
    }


def endless_stream(max_rows: int) -> list[str]:
    _, train = make_trainer(max_rows=max_rows)
    lines, seen = [], 0
    for times in (1, 2, 5, 10, 20, 40):
        while seen < times * max_rows:
            train(np.arange(seen, seen + BATCH))
            seen += BATCH
        lines.append(f"{seen:>12,} ids seen: {len(oarlock.table('t')):,} rows, {resident_bytes() / 2**20:.0f} MiB")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000, 60_000_000])
    parser.add_argument("--folder", help="where to save; by default the folder for temporary files")
    arguments = parser.parse_args()
    if min(arguments.rows) < 10 * BATCH:
        parser.error(f"each of --rows must be at least {10 * BATCH}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = [pool.apply(measure, (count, arguments.folder)) for count in arguments.rows]
        print(f"{'rows':<45}", *(f"{count:>12,}" for count in arguments.rows), "  last / first")
        for name in results[0]:
            values = [each[name] for each in results]
            print(f"{name:<45}", *(f"{value:>12.2f}" for value in values), f"{values[-1] / values[0]:>14.2f}")
        max_rows = min(arguments.rows) // 5
        print(f"With max_rows={max_rows:,}:", *pool.apply(endless_stream, (max_rows,)), sep="\n")


if __name__ == "__main__":
    main()
