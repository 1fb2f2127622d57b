"""Twins of `xpml.ops.label_sums`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen


@ops.segment_sums.twin("cpu")
def segment_sums(
    X: Array, shift: Array, labels: Array, weights: Array, k: int, before: Array | None = None
) -> ops.SegmentSums:
    """One pass in row order, which skips the rows that add nothing."""
    total, before = np.zeros((k, X.shape[1] + 2)), labels[:0] if before is None else before
    _segment_sums(*map(frozen, (X, shift, labels, weights, before)), total)
    return ops.SegmentSums(total)


@compiled()
def _segment_sums(
    X: Array, shift: Array, labels: Array, weights: Array, before: Array, total: Array
) -> None:
    d = X.shape[1]
    for i in range(X.shape[0]):
        if (len(before) and before[i] == labels[i]) or weights[i] == 0:
            continue
        for side in range(2 if len(before) else 1):
            sums, sign = total[before[i] if side else labels[i]], 1.0 - 2 * side
            weight = sign * weights[i]
            for j in range(d):
                sums[j] += weight * (X[i, j] - shift[j])
            sums[d] += weight
            sums[d + 1] += sign
