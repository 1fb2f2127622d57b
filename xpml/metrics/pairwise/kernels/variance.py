"""The variance of a table's entries, on which ``gamma="scale"`` rests."""

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, namespace, to_numpy


def entry_variance(X: Matrix, weights: np.ndarray) -> float:
    """The variance of all of X's entries, with each row counted by its weight.

    It is the mean of the rows' own variances, plus the variance of their means.
    """
    xp = namespace(X)
    # Dense entries are taken about one of them, so that an offset costs no digits.
    origin = None if isinstance(X, CSR) else as_float64(X[int(weights.argmax()), 0])

    def tile(span: slice) -> Array:
        rows = X[span, :]
        moments = _sparse_moments(rows) if isinstance(rows, CSR) else _moments(rows, origin)
        return xp.stack(moments, axis=1)

    table = to_numpy(ops.map_tiles(tile, X.shape[0], ops.tile_rows(ops.row_size(X))))
    is_present = weights > 0
    means, variances = table[is_present].T
    fractions = weights[is_present] / weights.sum()
    return float(fractions @ (variances + (means - fractions @ means) ** 2))


def _moments(X: Array, origin: Array) -> list[Array]:
    """Each row's mean, less `origin`, and its variance."""
    xp = namespace(X)
    deviations = as_float64(X) - origin
    means = xp.sum(deviations, axis=1) / X.shape[1]
    deviations -= means[:, None]
    return [means, ops.batch_dot(deviations, deviations)[:, 0] / X.shape[1]]


def _sparse_moments(X: CSR) -> list[Array]:
    """The zeros that are not stored count too."""
    X = as_float64(X)
    means = ops.segment_totals(X.data, X.indptr) / X.width
    deviations = X.data - ops.spread(means, X.indptr)
    of_stored = ops.segment_totals(deviations**2, X.indptr)
    of_zeros = as_float64(X.width - X.lengths) * means**2
    return [means, (of_stored + of_zeros) / X.width]
