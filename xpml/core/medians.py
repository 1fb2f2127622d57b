"""A central row, about which an offset in the data costs no digits."""

from dataclasses import replace

from xpml import ops
from xpml.backend import SparseRows, arange, as_float64, namespace
from xpml.backend.arrays import M

SAMPLE_ROWS = 255  # a median of so many is central enough, and costs next to nothing


def even_sample(X: M, size: int = SAMPLE_ROWS) -> M:
    """Up to `size` evenly spaced rows, in float64."""
    step = -(-X.shape[0] // size)
    if isinstance(X, SparseRows):
        return as_float64(ops.take_rows(X, arange(X, -(-X.shape[0] // step)) * step))
    return as_float64(X[::step, :])


def sample_median(X: M) -> M:
    """A central value that each column really takes, so that a constant column becomes 0.

    For sparse rows it is one sparse row. It has entries only in columns that are at least half
    full, so that subtracting it leaves the rows sparse.
    """
    xp, sample = namespace(X), even_sample(X)
    middle = sample.shape[0] // 2
    if not isinstance(sample, SparseRows):
        return xp.sort(sample, axis=0, stable=False)[middle, :]
    columns, reach = xp.sort(sample.columns, stable=False), max(middle - 1, 0)
    count = max(sample.entries - reach, 0)
    frequent = columns[:count][columns[:count] == columns[sample.entries - count :]]
    if not frequent.shape[0]:
        return ops.empty_row(sample)
    chosen = xp.sort(xp.unique_values(frequent))
    medians = ops.as_sparse(sample_median(ops.as_dense(ops.take_columns(sample, chosen)))[None, :])
    return replace(medians, columns=xp.take(chosen, medians.columns), width=sample.width)
