"""The area under the ROC curve, from the counts that metrics keep."""

import numpy as np

from oarlock.errors import Error


def area_under_curve(positives: np.ndarray, negatives: np.ndarray, undefined: float) -> float:
    """From the counts of each label in buckets of rising score. `undefined` if a label never came."""
    if positives.shape != negatives.shape:
        raise Error(f"the positive and negative counts have the shapes {positives.shape} and {negatives.shape}")
    positive, negative = positives.ravel().astype(float), negatives.ravel().astype(float)
    pairs = positive.sum() * negative.sum()
    return float(positive @ (np.cumsum(negative) - negative / 2) / pairs) if pairs else undefined
