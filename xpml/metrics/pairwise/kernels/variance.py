"""The variance on which ``gamma="scale"`` rests.

scikit-learn takes that of all the entries. A column with an offset of its own, or one huge cell,
inflates it without moving most rows apart, and a kernel of distances then becomes constant.
"""

from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, full, namespace, to_numpy, upload
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import SAMPLE_ROWS, sample_median

Term = Callable[[Array], Array]  # an elementwise function of the entries

DISTANCE_KERNELS = ("rbf", "laplacian", "exponential")
# Beyond this ratio of the two variances, the RBF kernel of typical rows is above 0.98.
MAX_INFLATION = 100
# A row is an outlier if its squared distance from the centre is so many times the usual one.
OUTLIER_RATIO = 1e4


def variance_for_kernel(X: Matrix, weights: np.ndarray, name: str) -> float:
    """That of all entries; or where it would flatten the kernel, that within the columns."""
    variance = entry_variance(X, weights)
    if name not in DISTANCE_KERNELS:
        return variance
    centre, usual_square = _centre_and_usual_square(X, weights)
    # The usual square is a rough estimate, which spares ordinary tables the passes below.
    if not usual_square or variance * X.shape[1] <= MAX_INFLATION / 10 * usual_square:
        return variance
    within = _variance_within_columns(X, weights, centre, OUTLIER_RATIO * usual_square)
    return within if 0 < MAX_INFLATION * within < variance else variance


def _centre_and_usual_square(X: Matrix, weights: np.ndarray) -> tuple[Matrix, float]:
    """From a sample: the median row, and the median of the squared distances from it above 0."""
    present = np.flatnonzero(weights)
    sample = ops.take_rows(X, upload(X, present[:: -(-len(present) // SAMPLE_ROWS)]))
    centre = sample_median(sample)
    squares = np.sort(to_numpy(ops.squared_norms(ops.minus(sample, centre))))
    squares = squares[squares > 0]
    return centre, float(squares[(len(squares) - 1) // 2]) if len(squares) else 0.0


def _variance_within_columns(
    X: Matrix, weights: np.ndarray, centre: Matrix, max_square: float
) -> float:
    """The columns' mean variance, over the rows within this squared distance of the centre."""
    n, d = X.shape
    height = ops.tile_rows(ops.row_size(X))
    squares = to_numpy(
        ops.map_tiles(lambda span: ops.squared_norms(ops.minus(X[span, :], centre)), n, height)
    )
    kept = np.flatnonzero((weights > 0) & (squares <= max_square))
    fractions = weights[kept] / weights[kept].sum()
    compaction = ColumnCompaction.of(X)

    def weighted_sum(span: slice) -> Array:
        rows = ops.minus(ops.take_rows(X, upload(X, kept[span])), centre)
        return ops.weighted_sum(upload(X, fractions[span]), compaction(rows))

    mean = to_numpy(ops.sum_tiles(weighted_sum, len(kept), height))
    return float(fractions @ squares[kept] - mean @ mean) / d


def entry_variance(X: Matrix, weights: np.ndarray) -> float:
    """The variance of all of X's entries, with each row counted by its weight."""
    xp = namespace(X)
    fractions = upload(X, weights / weights.sum())
    entries = _SparseEntries(X) if isinstance(X, CSR) else _Entries(X, int(weights.argmax()))
    height = ops.tile_rows(ops.row_size(X))

    def average(term: Term) -> Array:
        def tile(span: slice) -> Array:
            weighted = fractions[span] * entries.row_means(term, span)
            return xp.sum(xp.where(fractions[span] > 0, weighted, 0.0))

        return ops.sum_tiles(tile, X.shape[0], height)

    mean = average(lambda values: values)
    return float(average(lambda values: (values - mean) ** 2))


class _Entries:
    """They are taken about one entry of the given row, so that an offset costs no digits."""

    def __init__(self, X: Array, row: int) -> None:
        self.X = X
        self.origin = as_float64(X[row, 0])

    def row_means(self, term: Term, span: slice) -> Array:
        terms = term(as_float64(self.X[span, :]) - self.origin)
        return namespace(terms).sum(terms, axis=1) / self.X.shape[1]


class _SparseEntries:
    """The zeros that are not stored count too."""

    def __init__(self, X: CSR) -> None:
        self.X = X

    def row_means(self, term: Term, span: slice) -> Array:
        rows = as_float64(self.X[span, :])
        of_stored = ops.segment_totals(term(rows.data), rows.indptr)
        of_zeros = as_float64(rows.width - rows.lengths) * term(full(rows, 1, 0.0))
        return (of_stored + of_zeros) / rows.width
