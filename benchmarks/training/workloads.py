"""The models, data and scoring that every contender shares. It needs only NumPy, and runs on Paddle's Python 3.7."""

from __future__ import annotations

import argparse
import gzip
import json
import os
import time
import zlib
from pathlib import Path
from typing import Any, Callable, NamedTuple  # noqa: UP035

import numpy as np

DENSE, SLOTS = 13, 26
CROSS_LAYERS = 3
ON_GPU = "BENCHMARK_ON_GPU" in os.environ  # Set by compare.py.


class Model(NamedTuple):
    kind: str  # dnn, deepfm or dcn.
    rows: int
    width: int
    hidden: tuple[int, ...]
    optimizer: str
    rate: float


class Workload(NamedTuple):
    model: Model
    mode: str = "local"  # Or sync or async, on 2 servers and 2 trainers.
    reader: str = "memory"  # Or feed, text or raw.
    threads: int = 1
    batch: int = 1000
    copies: int = 1  # Of the training data.
    cluster_passes: int = 0
    baseline: str = ""  # If set, the ratio is to Oarlock's own rate on that workload, and no peer runs.


_DNN = Model("dnn", 1000001, 10, (400, 400, 400), "lazy_adam", 1e-3)
_SPARSE = Model("dnn", 4000037, 16, (32,), "adagrad", 0.02)
WORKLOADS = {
    "dnn": Workload(_DNN),
    "dnn-2": Workload(_DNN, threads=2),
    "stock": Workload(_DNN._replace(optimizer="adam")),
    "sparse": Workload(_SPARSE),
    "sparse-2": Workload(_SPARSE, threads=2),
    "sparse-text": Workload(_SPARSE, reader="text"),
    "sparse-raw": Workload(_SPARSE, reader="raw"),
    "dnn-sync": Workload(_DNN, "sync", "feed", cluster_passes=3),
    "dnn-async": Workload(_DNN, "async", cluster_passes=3),
    "sparse-sync": Workload(_SPARSE, "sync", "feed", cluster_passes=8),
    "sparse-async": Workload(_SPARSE, "async", cluster_passes=8),
    "deepfm": Workload(_DNN._replace(kind="deepfm")),
    "deepfm-128": Workload(_DNN._replace(kind="deepfm"), batch=128),
    "dcn": Workload(_DNN._replace(kind="dcn")),
    "dcn-128": Workload(_DNN._replace(kind="dcn"), batch=128),
    "dnn-table-x10": Workload(_DNN._replace(rows=10000019), baseline="dnn"),
    "dnn-data-x10": Workload(_DNN, copies=10, baseline="dnn"),
    "stock-table-x10": Workload(_DNN._replace(rows=10000019, optimizer="adam"), baseline="stock"),
    "sparse-table-x10": Workload(_SPARSE._replace(rows=40000003), baseline="sparse"),
    "sparse-data-x10": Workload(_SPARSE, copies=10, baseline="sparse"),
}


def from_command_line() -> tuple[Workload, Path]:
    """The workload that a contender's script is to run, and the folder that `prepare` filled."""
    parser = argparse.ArgumentParser(description="Run by compare.py.")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    return WORKLOADS[arguments.workload], arguments.folder


def encode(line: str, rows: int) -> tuple[list[float], list[int], int]:
    """One raw Criteo line as 13 floats, 26 ids from 1 to rows - 1, and the label."""
    cells = line.rstrip("\r\n").split("\t")
    dense = [round(float(np.log1p(max(int(cell), 0))) / 4, 4) if cell else 0.0 for cell in cells[1:14]]
    ids = [1 + zlib.crc32(f"{slot}:{cell}".encode()) % (rows - 1) for slot, cell in enumerate(cells[14:])]
    return dense, ids, int(cells[0])


def prepare(data: Path, folder: Path, rows: int) -> None:
    """Writes each file of data/train and data/test as raw text, MultiSlot text and arrays."""
    folder.mkdir()
    for source in sorted([*data.glob("train/*"), *data.glob("test/*")]):
        stem = folder / f"{source.parent.name}-{source.name.split('.')[0]}"
        text = (gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes()).decode()
        samples = [encode(line, rows) for line in text.splitlines()]
        stem.with_suffix(".tsv").write_text(text)
        with stem.with_suffix(".slots").open("w") as file:
            for dense, ids, label in samples:
                print(DENSE, *dense, *(f"1 {each}" for each in [*ids, label]), file=file)
        dense, ids, label = zip(*samples)
        np.savez(stem, dense=np.float32(dense), ids=np.int64(ids), label=np.int64(label)[:, None])


def batches(folder: Path, split: str, size: int, worker: int = 0, workers: int = 1) -> list[tuple[np.ndarray, ...]]:
    """One worker's whole batches of (dense, ids, label). Every worker gets the same number."""
    parts = [np.load(str(path)) for path in sorted(folder.glob(f"{split}-*.npz"))]
    columns = [np.concatenate([part[key] for part in parts]) for key in ("dense", "ids", "label")]
    count = len(columns[0]) // size // workers * workers
    return [tuple(column[i * size : (i + 1) * size] for column in columns) for i in range(worker, count, workers)]


def auc(scores: list[np.ndarray], labels: list[np.ndarray]) -> float:
    """The exact area under the ROC curve, over batches. Ties count half."""
    _, group, size = np.unique(np.concatenate(scores), return_inverse=True, return_counts=True)
    rank = (np.cumsum(size) - (size - 1) / 2)[group]
    clicked = np.concatenate(labels).ravel() == 1
    positives, negatives = int(clicked.sum()), int((~clicked).sum())
    return float((rank[clicked].sum() - positives * (positives + 1) / 2) / (positives * negatives))


def time_passes(one_pass: Callable[[], Any], samples: int, passes: int = 0) -> dict[str, float]:
    """Runs that many passes, or with 0, whole passes for at least four seconds."""
    start, done = time.time(), 0
    while done < passes if passes else time.time() - start < 4:
        one_pass()
        done += 1
    return {"samples": samples * done, "start": start, "end": time.time()}


def report(figures: dict[str, float], score: float) -> None:
    print("RESULT " + json.dumps({**figures, "auc": score}), flush=True)
