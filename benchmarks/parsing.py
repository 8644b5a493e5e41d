"""Times the native readers on one core, beside pyarrow's CSV reader in the same run, and watches their memory.

Oarlock reads, parses, hashes and batches the rows; pyarrow only reads them into a table. Times are processor seconds
of all threads, and the best of several rounds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from oarlock import data, fluid

NUMBERS, CATEGORIES, BATCH = 13, 26, 1000


def made_up_rows(count: int) -> bytes:
    """Rows in Criteo's form, with its share of empty cells."""
    rng = np.random.default_rng(0)
    numbers = np.exp(rng.normal(2, 2, (count, NUMBERS))).astype(int).astype(str).astype(object)
    categories = np.char.mod("%08x", rng.zipf(1.3, (count, CATEGORIES)) * 2654435761 % 2**32).astype(object)
    numbers[rng.random(numbers.shape) < 0.25] = ""
    categories[rng.random(categories.shape) < 0.1] = ""
    labels = rng.integers(0, 2, (count, 1)).astype(str).astype(object)
    return "".join("\t".join(row) + "\n" for row in np.hstack([labels, numbers, categories])).encode()


def real_rows(folder: Path) -> bytes:
    return "".join(line + "\n" for file in sorted(folder.iterdir()) for line in data.head(file, 10**6)).encode()


def repeat(path: Path, text: bytes, times: int) -> Path:
    with path.open("wb") as file:
        for _ in range(times):
            file.write(text)
    return path


def criteo_dataset(file: Path, kind: str = "QueueDataset", multi_slot: bool = False) -> Any:
    columns = [data.Column("label", "label")]
    columns += [data.Column(f"I{i}", "number", "dense", log=True) for i in range(NUMBERS)]
    columns += [data.Column(f"C{i}", "category", size=1000001) for i in range(CATEGORIES)]
    variables = [fluid.data("label", [-1, 1], "int64"), fluid.data("dense", [-1, NUMBERS])]
    variables += [fluid.data(f"C{i}", [-1, 1], "int64", lod_level=1) for i in range(CATEGORIES)]
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var(variables)
    dataset.set_filelist([file])
    dataset.set_batch_size(BATCH)
    dataset.set_format(None if multi_slot else data.Delimited(columns))
    return dataset


def one_pass(dataset: Any) -> Callable[[], None]:
    """The program has feeds and no ops."""
    return lambda: fluid.Executor().train_from_dataset(dataset=dataset)


def as_multi_slot(file: Path) -> bytes:
    lines = []
    for (feed,) in fluid.io.DataLoader.from_dataset(criteo_dataset(file), fluid.CPUPlace(), drop_last=False):
        slots = [np.array(tensor).round(4).astype(str).tolist() for tensor in feed.values()]
        lines += [" ".join(f"{len(values)} {' '.join(values)}" for values in row) + "\n" for row in zip(*slots)]
    return "".join(lines).encode()


def pyarrow_pass(file: Path) -> Callable[[], object]:
    import pyarrow
    import pyarrow.csv as csv

    # With the types given, it need not infer them.
    types = {str(i): pyarrow.int64() if i <= NUMBERS else pyarrow.string() for i in range(1 + NUMBERS + CATEGORIES)}
    options = csv.ReadOptions(use_threads=False, column_names=list(types)), csv.ParseOptions(delimiter="\t")
    return lambda: csv.read_csv(file, *options, csv.ConvertOptions(column_types=types))


def processor_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_mebibytes(file: Path) -> float:
    return float(subprocess.run([sys.executable, __file__, "--peak", file], check=True, capture_output=True).stdout)


def own_peak_mebibytes() -> float:
    """getrusage would give the parent's peak, which a child inherits."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of raw Criteo files; without it, rows are made up")
    parser.add_argument("--rows", type=int, default=250_000, help="at least this many are timed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peak", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if arguments.peak:
        one_pass(criteo_dataset(arguments.peak))()
        return print(own_peak_mebibytes())

    text = real_rows(arguments.data) if arguments.data else made_up_rows(min(arguments.rows, 25_000))
    times = -(-arguments.rows // text.count(b"\n"))
    rows = times * text.count(b"\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        raw = repeat(folder / "raw", text, times)
        slots = repeat(folder / "slots", as_multi_slot(repeat(folder / "once", text, 1)), times)
        in_order, shuffled = criteo_dataset(raw, "InMemoryDataset"), criteo_dataset(raw, "InMemoryDataset")
        in_order.load_into_memory()
        shuffled.load_into_memory()
        shuffled.local_shuffle()
        contenders = {
            "pyarrow, raw text": pyarrow_pass(raw),
            "Oarlock, raw text": one_pass(criteo_dataset(raw)),
            "Oarlock, MultiSlot text": one_pass(criteo_dataset(slots, multi_slot=True)),
            "Oarlock, from memory": one_pass(in_order),
            "Oarlock, from memory, shuffled": one_pass(shuffled),
        }
        rounds = [[processor_seconds(work) for work in contenders.values()] for _ in range(arguments.rounds)]
        best = dict(zip(contenders, map(min, zip(*rounds))))
        print(f"{rows} rows, {raw.stat().st_size / 1e6:.0f} MB of raw text")
        for label, seconds in best.items():
            print(
                f"{label:32}{rows / seconds:12,.0f} rows/s {seconds / rows * BATCH * 1000:7.3f} ms a batch of {BATCH}"
            )
        print(f"speed on raw text, Oarlock / pyarrow: {best['pyarrow, raw text'] / best['Oarlock, raw text']:.2f}")
        small, large = peak_mebibytes(raw), peak_mebibytes(repeat(folder / "large", text, 10 * times))
        print(f"peak memory: {small:.1f} MiB, and {large:.1f} MiB on ten times the data (ratio {large / small:.2f})")
    return None


if __name__ == "__main__":
    main()
