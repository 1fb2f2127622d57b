"""A central row, about which an offset in the data costs no digits."""

from dataclasses import replace

import numpy as np

from xpml import ops
from xpml.backend import CSR, arange, as_float64, namespace
from xpml.backend.arrays import M

SAMPLE_ROWS = 255  # a median of so many is central enough, and costs next to nothing
FAR = 16  # spreads from zero; beyond it lie offsets that cost digits, and outliers


def even_sample(X: M, size: int = SAMPLE_ROWS) -> M:
    """Up to `size` evenly spaced rows, in float64."""
    step = -(-X.shape[0] // size)
    if isinstance(X, CSR):
        return as_float64(ops.take_rows(X, arange(X, -(-X.shape[0] // step)) * step))
    return as_float64(X[::step, :])


def sample_median(X: M) -> M:
    """A central value that each column really takes, so that a constant column becomes 0.

    For sparse rows it is one sparse row. It has entries only in columns that are at least half
    full, so that subtracting it leaves the rows sparse.
    """
    sample = even_sample(X)
    if isinstance(sample, CSR):
        return _sparse_median(sample)
    return namespace(X).sort(sample, axis=0, stable=False)[sample.shape[0] // 2, :]


def _sparse_median(sample: CSR) -> CSR:
    xp = namespace(sample)
    # In the sorted indices, a column that is half full equals the entry `gap` places further on.
    indices = xp.sort(sample.indices, stable=False)
    gap = max(sample.shape[0] // 2 - 1, 0)
    count = max(sample.nnz - gap, 0)
    half_full = indices[:count][indices[:count] == indices[sample.nnz - count :]]
    if not half_full.shape[0]:
        return ops.empty_row(sample)
    chosen = xp.sort(xp.unique_values(half_full))
    columns = ops.as_dense(ops.take_columns(sample, chosen))
    medians = ops.as_sparse(sample_median(columns)[None, :])
    return replace(medians, indices=xp.take(chosen, medians.indices), width=sample.width)


def column_offsets(X: M, least: float = 0.0) -> M:
    """`sample_median` where it is far beyond both the column's own spread and `least`; else 0."""
    xp = namespace(X)
    sample = even_sample(X)
    median = sample_median(sample)
    if not isinstance(median, CSR):
        spreads = sample_median(xp.abs(sample - median))
        return xp.where(xp.abs(median) > FAR * xp.maximum(spreads, least), median, 0.0)
    if not median.nnz:
        return median
    columns = ops.as_dense(ops.take_columns(ops.as_sparse(sample), median.indices))
    return ops.without_zeros(median.with_data(column_offsets(columns, least)))


def typical_size(sizes: np.ndarray) -> float:
    """The mean of numbers that are at least 0, each capped at FAR times their median."""
    positive = sizes[sizes > 0]
    if not len(positive):
        return 0.0
    return float(np.minimum(sizes, FAR * np.median(positive)).mean())
