"""The twin of `xpml.ops.row_segments`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen


@ops.reduce_rows.twin("cpu")
def reduce_rows(X: Array, starts: Array, weights: Array | None) -> Array:
    """Reads each row once, where it lies."""
    out = np.empty((len(starts) - 1, X.shape[1]))
    if weights is None:
        _maxima(frozen(X), frozen(starts), out)
    else:
        _weighted_sums(frozen(X), frozen(starts), frozen(weights), out)
    return out


@compiled()
def _maxima(X: Array, starts: Array, out: Array) -> None:
    for segment in range(len(out)):
        largest = out[segment]
        for j in range(len(largest)):
            largest[j] = -np.inf
        for i in range(starts[segment], starts[segment + 1]):
            row = X[i]
            for j in range(len(largest)):
                largest[j] = row[j] if row[j] > largest[j] else largest[j]


@compiled()
def _weighted_sums(X: Array, starts: Array, weights: Array, out: Array) -> None:
    for segment in range(len(out)):
        sums = out[segment]
        for j in range(len(sums)):
            sums[j] = 0.0
        for i in range(starts[segment], starts[segment + 1]):
            row = X[i]
            weight = weights[i]
            for j in range(len(sums)):
                sums[j] += weight * row[j]
