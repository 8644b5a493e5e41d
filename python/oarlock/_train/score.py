"""Runs a trained model over files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from oarlock import data, fluid
from oarlock._train import quality
from oarlock._train.fit import open_dataset
from oarlock._train.settings import MODEL
from oarlock.errors import Error

_BATCH_SIZE = 1024
_EXTRA_TYPES = {"label": "float32", "group": "int64"}


def score(
    folder: Path,
    paths: Sequence[str],
    formats: Mapping[str, data.Format],
    take: Callable[[list[np.ndarray]], object],
    extras: Sequence[str] = (),
    max_bad_lines: int = 0,
) -> None:
    """Gives `take` the probabilities of each batch, in the files' order, and then the values of `extras`."""
    if not (folder / MODEL).is_dir():
        raise Error(f"{folder} holds no model yet: run `oarlock train` again to finish it")
    executor = fluid.Executor(fluid.CPUPlace())
    with fluid.scope_guard(fluid.Scope()):
        program, names, targets = fluid.io.load_inference_model(str(folder / MODEL), executor)
        with fluid.program_guard(program):
            carried = [fluid.data(name, [None, 1], _EXTRA_TYPES[name]) for name in extras]
        variables = [*map(program.global_block().var, names), *carried]
        dataset = open_dataset("QueueDataset", variables, paths, formats, max_bad_lines)
        dataset.set_batch_size(_BATCH_SIZE)
        executor.infer_from_dataset(
            program,
            dataset,
            fetch_list=[*targets, *carried],
            print_period=1,
            on_fetch=lambda _, fetched: take([values.ravel().copy() for values in fetched]),
        )


def report(
    folder: Path, paths: Sequence[str], formats: Mapping[str, data.Format], group: str | None, max_bad_lines: int
) -> Iterator[str]:
    """The lines that sum up a test."""
    batches: list[list[np.ndarray]] = []
    score(folder, paths, formats, batches.append, ["label"] if group is None else ["label", "group"], max_bad_lines)
    if not batches:
        raise Error("the test files hold no rows")
    predictions, labels, *groups = (np.concatenate(column) for column in zip(*batches))
    clicks, expected = labels.sum(dtype="float64"), predictions.sum(dtype="float64")
    counts = f"{clicks:,.0f} clicks over {expected:,.1f} predicted, in {len(labels):,} rows"
    yield f"calibration {clicks / expected:.4f} ({counts})"
    if groups:
        mean, count = quality.grouped_auc(predictions, labels, groups[0])
        yield f"AUC per {group} {mean:.4f} (the mean, weighted by rows, of {count:,} groups with both outcomes)"
    if clicks in (0, len(labels)):
        yield "all test rows have the same label, so there is no AUC"
    yield f"test AUC {quality.auc(predictions, labels):.4f} logloss {quality.log_loss(predictions, labels):.4f}"
