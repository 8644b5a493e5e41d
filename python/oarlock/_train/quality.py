"""Measures of predicted probabilities against labels."""

from __future__ import annotations

import math

import numpy as np


def auc(predictions: np.ndarray, labels: np.ndarray) -> float:
    """Exact, with ties counted half. NaN unless both outcomes occur."""
    return grouped_auc(predictions, labels, np.zeros(len(labels), "int64"))[0]


def grouped_auc(predictions: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> tuple[float, int]:
    """The mean, weighted by rows, of the AUC within each group that has both outcomes; and the number of those."""
    if not len(labels):
        return math.nan, 0
    order = np.lexsort((predictions, groups))
    predictions, labels, groups = predictions[order], labels[order].astype("float64"), groups[order]
    starts_group = np.r_[True, groups[1:] != groups[:-1]]
    starts_tie = starts_group | np.r_[True, predictions[1:] != predictions[:-1]]
    group, tie = np.cumsum(starts_group) - 1, np.cumsum(starts_tie) - 1
    middles = np.flatnonzero(starts_tie) + (np.bincount(tie) + 1) / 2
    ranks = middles[tie] - np.flatnonzero(starts_group)[group]

    rows, clicks = np.bincount(group), np.bincount(group, labels)
    wins = np.bincount(group, ranks * labels) - clicks * (clicks + 1) / 2
    pairs = clicks * (rows - clicks)
    mixed = pairs > 0
    if not mixed.any():
        return math.nan, 0
    return float(np.average(wins[mixed] / pairs[mixed], weights=rows[mixed])), int(mixed.sum())


def log_loss(predictions: np.ndarray, labels: np.ndarray) -> float:
    # A 32-bit probability rounds to 1 at about this distance.
    probabilities = np.clip(predictions.astype("float64"), 1e-7, 1 - 1e-7)
    return float(-np.log(np.where(labels > 0, probabilities, 1 - probabilities)).mean())
