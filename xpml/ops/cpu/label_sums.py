"""Twins of `xpml.ops.label_sums`. Each is one pass in row order."""

import numpy as np
from numpy import uint64 as index

from xpml.backend import CSR
from xpml.ops import label_sums
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.sparse import frozen_arrays
from xpml.ops.label_sums import SegmentSums
from xpml.ops.runtime.registry import decline

# The loops take these in place of None, which would have each of them compiled again.
NO_WEIGHTS = frozen(np.empty(0))
NO_LABELS = np.empty(0, np.int64)


def _loop_arguments(
    labels: Array, weights: Array | None, before: Array | None
) -> tuple[Array, Array, Array]:
    """Labels go writable, as the assignment step makes them."""
    return (
        _writable(labels),
        NO_WEIGHTS if weights is None else frozen(weights),
        NO_LABELS if before is None else _writable(before),
    )


def _writable(labels: Array) -> Array:
    return labels if labels.flags.carray else labels.copy()


@label_sums.segment_sums.twin("cpu")
def segment_sums(
    X: Array,
    shift: Array,
    labels: Array,
    weights: Array | None,
    k: int,
    before: Array | None = None,
) -> SegmentSums:
    """It skips the rows that add nothing."""
    table: Array = np.zeros((k, X.shape[1] + 2))
    add_rows(frozen(X), frozen(shift), *_loop_arguments(labels, weights, before), table)
    return SegmentSums(table)


@compiled()
def add_rows(
    X: Array, shift: Array, labels: Array, weights: Array, before: Array, table: Array
) -> None:
    """Add each row to the sums of its label, and take it from those of its label `before`."""
    d = X.shape[1]
    for i in range(len(labels)):
        weight = weights[i] if len(weights) else 1.0
        if weight == 0 or (len(before) and before[i] == labels[i]):
            continue
        for side in range(2 if len(before) else 1):
            sums = table[labels[i] if side == 0 else before[i]]
            sign = 1.0 if side == 0 else -1.0
            for j in range(d):
                sums[j] += sign * weight * (X[i, j] - shift[j])
            sums[d] += sign * weight
            sums[d + 1] += sign


@label_sums.sparse_segment_sums.twin("cpu")
def sparse_segment_sums(
    X: CSR, shift: Array, labels: Array, weights: Array | None, k: int, before: Array | None = None
) -> SegmentSums:
    """For rows that need no shift."""
    if shift.any():
        decline()
    table: Array = np.zeros((k, X.width + 2))
    _add_sparse_rows(*frozen_arrays(X), *_loop_arguments(labels, weights, before), table)
    return SegmentSums(table)


@compiled()
def _add_sparse_rows(
    data: Array, indices: Array, indptr: Array,
    labels: Array, weights: Array, before: Array, table: Array,
) -> None:  # fmt: skip
    for i in range(len(labels)):
        weight = weights[i] if len(weights) else 1.0
        if weight == 0 or (len(before) and before[i] == labels[i]):
            continue
        for side in range(2 if len(before) else 1):
            sums = table[labels[i] if side == 0 else before[i]]
            sign = 1.0 if side == 0 else -1.0
            for at in range(indptr[i], indptr[i + 1]):
                sums[index(indices[index(at)])] += sign * weight * data[index(at)]
            sums[-2] += sign * weight
            sums[-1] += sign
