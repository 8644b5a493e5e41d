"""Shows how training goes: a bar on a terminal, plain lines elsewhere, and TensorBoard logs on request."""

from __future__ import annotations

import shutil
import sys
import time
from collections import deque
from typing import Any

import numpy as np
from tqdm import tqdm

from oarlock._train import quality
from oarlock._warnings import warn
from oarlock.errors import Error

_RECENT_ROWS = 20_000


class Progress:
    """Loss and AUC are those of the latest rows, each predicted before the model learned from it."""

    def __init__(self, passes: int, trainers: int, shown: bool, writer: Any) -> None:
        self._passes, self._trainers, self._shown, self._writer = passes, trainers, shown, writer
        self._pass = 0
        self._recent: deque[list[np.ndarray]] = deque()
        self._recent_rows = self._rows = 0
        self._started = self._shown_at = time.monotonic()
        self._first_share: float | None = None
        self._bar = None
        if shown and sys.stdout.isatty():
            columns, rows = shutil.get_terminal_size()  # tqdm alone shows nothing where a terminal gives no size.
            self._bar = tqdm(
                total=1000, file=sys.stdout, bar_format="{bar:10} {desc}", ncols=columns or 80, nrows=rows or 24
            )
        self._period = 5.0 if self._bar is None else 0.25

    def begin_pass(self, finished: int) -> None:
        self._pass = finished

    def after_step(self, progress: Any, fetched: list[np.ndarray]) -> None:
        """Takes the predictions and the labels of a batch."""
        predictions, labels = (values.ravel().copy() for values in fetched)
        if not np.isfinite(predictions).all():
            raise Error("training diverged: a prediction is not a number. Try a lower --learning-rate")
        self._recent.append([predictions, labels])
        self._rows += len(labels)
        self._recent_rows += len(labels)
        while self._recent_rows - len(self._recent[0][1]) >= _RECENT_ROWS:
            self._recent_rows -= len(self._recent.popleft()[1])
        if self._first_share is None:
            self._first_share = (self._pass + progress.fraction) / self._passes
        if time.monotonic() >= self._shown_at + self._period:
            self.show(progress.fraction)

    def show(self, fraction: float) -> None:
        self._shown_at = time.monotonic()
        if not self._shown or self._first_share is None:
            return
        predictions, labels = (np.concatenate(column) for column in zip(*self._recent))
        seconds, share = self._shown_at - self._started, (self._pass + fraction) / self._passes
        speed = self._rows * self._trainers / seconds
        loss, auc = quality.log_loss(predictions, labels), quality.auc(predictions, labels)
        left = seconds * (1 - share) / max(share - self._first_share, 1e-6)
        line = (
            f"pass {self._pass + 1}/{self._passes} {fraction:4.0%}  {speed:,.0f} samples/s  "
            f"loss {loss:.4f}  AUC {auc:.4f}  {tqdm.format_interval(left)} left"
        )
        if self._bar is None:
            print(line, flush=True)
        else:
            self._bar.n = round(1000 * share)
            self._bar.set_description_str(line)
        if self._writer is not None:
            # Thousandths of a pass mean the same after a restart, and on any number of trainers.
            for name, value in {"loss": loss, "auc": auc, "samples_per_second": speed}.items():
                self._writer.add_scalar(f"train/{name}", value, round(1000 * (self._pass + fraction)))

    def warn_of_one_outcome(self, resumed: bool) -> None:
        """The few rows that a resumed run had left prove nothing."""
        outcomes = {label for _, labels in self._recent for label in labels.tolist()}
        if len(outcomes) == 1 and (not resumed or self._recent_rows >= _RECENT_ROWS):
            warn(
                f"the last {self._recent_rows:,} rows that were trained on all have the label {outcomes.pop():.0f}. "
                "Is it the right column? If the files are sorted by it, shuffle them"
            )

    def close(self) -> None:
        for output in (self._bar, self._writer):
            if output is not None:
                output.close()
