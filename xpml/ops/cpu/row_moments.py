"""Twin of `xpml.ops.row_moments`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import REORDER, Array, compiled, frozen
from xpml.ops.runtime.registry import decline

FEW_ENTRIES = 2**12  # NumPy takes microseconds over these, which would never repay compiling


@ops.row_moments.twin("cpu")
def row_moments(X: Array, shift: Array) -> Array:
    """With no copy of X."""
    if X.size <= FEW_ENTRIES:
        decline()
    moments = np.empty((len(X), 2))
    _fill_moments(frozen(X), frozen(shift), np.empty(X.shape[1]), moments)
    return moments


@compiled(*REORDER)
def _fill_moments(X: Array, shift: Array, row: Array, out: Array) -> None:
    """The differences go through `row`, or reordering could add up an offset before it cancels."""
    n, d = X.shape
    for i in range(n):
        for j in range(d):
            row[j] = X[i, j] - shift[j]
        total = 0.0
        for j in range(d):
            total += row[j]
        mean = total / d
        squares = 0.0
        for j in range(d):
            squares += (row[j] - mean) * (row[j] - mean)
        out[i, 0] = mean
        out[i, 1] = squares / d
