"""Twins of `xpml.ops.segments`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen


@ops.segment_sums.twin("cpu")
def segment_sums(X: Array, shift: Array, labels: Array, weights: Array, k: int) -> ops.SegmentSums:
    """One pass in row order, which skips the rows that weigh nothing."""
    total = np.zeros((k, X.shape[1] + 2))
    _segment_sums(frozen(X), frozen(shift), frozen(labels), frozen(weights), total)
    return ops.SegmentSums(total)


@compiled()
def _segment_sums(X: Array, shift: Array, labels: Array, weights: Array, total: Array) -> None:
    d = X.shape[1]
    for i in range(X.shape[0]):
        label, weight = labels[i], weights[i]
        if weight != 0:
            for j in range(d):
                total[label, j] += weight * (X[i, j] - shift[j])
            total[label, d] += weight
            total[label, d + 1] += 1
