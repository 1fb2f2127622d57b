"""The variance of a table's entries, on which ``gamma="scale"`` rests."""

from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, full, namespace, to_numpy

Moments = Callable[[slice], Array]  # the mean and the variance of each of these rows


def entry_variance(X: Matrix, weights: np.ndarray) -> float:
    """The variance of all of X's entries, with each row counted by its weight.

    It is the mean of the rows' own variances, plus the variance of their means.
    """
    tile = _sparse_moments(X) if isinstance(X, CSR) else _moments(X, int(weights.argmax()))
    table = to_numpy(ops.map_tiles(tile, X.shape[0], 2 * ops.tile_rows(ops.row_size(X))))
    is_present = weights > 0
    means, variances = table[is_present].T
    fractions = weights[is_present] / weights.sum()
    return float(fractions @ (variances + (means - fractions @ means) ** 2))


def _moments(X: Array, row: int) -> Moments:
    """The entries are taken about one of this row, so that an offset costs no digits."""
    origin = full(X, X.shape[1], 0.0) + as_float64(X[row, 0])
    return lambda span: ops.row_moments(X[span, :], origin)


def _sparse_moments(X: CSR) -> Moments:
    """The zeros that are not stored count too."""

    def tile(span: slice) -> Array:
        rows = as_float64(X[span, :])
        means = ops.segment_totals(rows.data, rows.indptr) / X.width
        deviations = rows.data - ops.spread(means, rows.indptr, rows.nnz)
        of_stored = ops.segment_totals(deviations**2, rows.indptr)
        of_zeros = as_float64(X.width - rows.lengths) * means**2
        return namespace(X).stack([means, (of_stored + of_zeros) / X.width], axis=1)

    return tile
