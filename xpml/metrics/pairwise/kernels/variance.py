"""The variance of a table's entries, on which ``gamma="scale"`` rests."""

from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, full, namespace, upload

Term = Callable[[Array], Array]  # an elementwise function of the entries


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
