"""The minimum along a line of a convex, piecewise quadratic function, for a batch of them."""

from collections.abc import Callable

import numpy as np

MAX_STEPS = 60
NARROWEST = 1e-12  # of a bracket, as a share of its end


def line_search(
    derivatives: Callable[[np.ndarray], np.ndarray], slope: np.ndarray, enough: np.ndarray
) -> np.ndarray:
    """Lengths at which the first derivative is within `enough` of 0; it is `slope` at length 0.

    It takes Newton's steps within a bracket, from a length of 1.
    """
    going = slope < 0
    lengths, short, long = 1.0 * going, np.zeros_like(slope), np.full_like(slope, np.inf)
    for _ in range(MAX_STEPS):
        first, second = derivatives(lengths)
        short, long = np.where(first < 0, lengths, short), np.where(first < 0, long, lengths)
        root = lengths - first / second
        going &= (np.abs(first) > enough) & (short < long * (1 - NARROWEST))
        going &= ~(np.abs(root - lengths) < NARROWEST * lengths)
        if not going.any():
            return lengths
        # With unscaled columns, the root may lie many orders of magnitude away.
        between = np.where(short > 0, np.minimum(np.sqrt(short * long), 4 * lengths), lengths / 16)
        lengths = np.where(going, np.where((short < root) & (root < long), root, between), lengths)
    return np.where(going, short, lengths)
