"""How well predictions fit. One number per row is little, so these run on the host."""

import math
from typing import Any

import numpy as np

from xpml.backend import NUMPY, Array, to_numpy
from xpml.core.labels import label_columns
from xpml.core.validation import read_targets, read_weights
from xpml.exceptions import warn


def correct_rows(y: Any, predicted: Array) -> np.ndarray:
    """Which rows have all their labels right."""
    n = predicted.shape[0]
    truths = label_columns(y, n)
    guesses = label_columns(predicted, n)
    if len(truths) != len(guesses):
        raise ValueError(f"y has {len(truths)} columns, but fit saw {len(guesses)}")
    right = np.ones(n, bool)
    for truth, guess in zip(truths, guesses, strict=True):
        if (truth.dtype.kind in "OUS") != (guess.dtype.kind in "OUS"):
            raise ValueError(
                f"y has labels like {truth[0]!r}, but fit saw labels like {guess[0]!r}"
            )
        right &= truth == guess
    return right


def accuracy(y: Any, predicted: Array, sample_weight: Any = None) -> float:
    """The weighted fraction of such rows."""
    right = correct_rows(y, predicted)
    return float(np.average(right, weights=read_weights(sample_weight, len(right))))


def paired_targets(y: Any, predicted: Array) -> tuple[np.ndarray, np.ndarray]:
    """True and predicted values, both (rows, targets) in float64."""
    guess = to_numpy(predicted).astype(np.float64)
    guess = guess.reshape(len(guess), -1)
    truth = to_numpy(read_targets(y, len(guess), NUMPY)).reshape(len(guess), -1)
    if truth.shape != guess.shape:
        raise ValueError(f"y has {truth.shape[1]} columns, but fit saw {guess.shape[1]}")
    return truth, guess


def r_squared(y: Any, predicted: Array, sample_weight: Any = None) -> float:
    """The fraction of y's variance that is explained, averaged over targets."""
    truth, guess = paired_targets(y, predicted)
    if (weights := read_weights(sample_weight, len(truth))) is not None:
        truth, guess, weights = (column[weights > 0] for column in (truth, guess, weights))
    if len(truth) < 2:
        warn("R-squared is undefined on one row; score more rows, or use a squared error")
        return math.nan
    error = np.average((truth - guess) ** 2, axis=0, weights=weights)
    truth = truth - truth[0]  # so that a constant target has a variance of exactly 0
    centred = truth - np.average(truth, axis=0, weights=weights)
    variance = np.average(centred**2, axis=0, weights=weights)
    # A constant target scores 1 if it is met exactly and 0 if not, as in scikit-learn.
    unexplained = np.divide(error, variance, out=(error > 0).astype(float), where=variance > 0)
    return float(np.mean(1 - unexplained))
