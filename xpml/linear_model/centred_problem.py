"""A regression on rows that are held whole, for data with too many columns for a d x d factor."""

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, full
from xpml.core.data.blocks import Block
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import column_offsets, sample_median
from xpml.linalg.centred import centred_rows, median_of_three, shifted
from xpml.linalg.linear_functions import LinearFunctions


class CentredProblem:
    """min |A coef - b|, for the weighted and centred X and y, in the columns that X uses.

    A central row, the origin, is subtracted before the mean, so that an offset costs no digits.
    """

    origin: Matrix  # (1, d), sparse if X is

    def __init__(self, rows: Block, fit_intercept: bool) -> None:
        X = rows.X
        if isinstance(X, CSR):
            # Only columns with a large offset move, since subtracting from a column fills it.
            self.origin = column_offsets(X) if fit_intercept else ops.empty_row(X)
            self.compaction = ColumnCompaction.of(X, shift=self.origin)
        else:
            self.origin = ops.as_row(median_of_three(X) if fit_intercept else ops.zero_row(X))
            self.compaction = ColumnCompaction.of(X)
        self.A = centred_rows(self.about_origin(X), rows.weights, centre=fit_intercept)

        y = rows.targets
        if fit_intercept:
            self.y_origin = sample_median(y)
            self.y_mean = rows.row_weights() @ (y - self.y_origin) / self.A.total_weight
        else:
            self.y_origin = self.y_mean = full(y, y.shape[1], 0.0)
        self.b = (y - self.y_origin - self.y_mean) * self.A.root_weights

    def about_origin(self, X: Matrix) -> Matrix:
        """X - origin in float64, in A's columns. Dense rows give a new array."""
        if isinstance(X, CSR) or isinstance(self.origin, CSR):
            compacted = ops.as_sparse(self.compaction(X))
            return as_float64(compacted)
        return shifted(X, self.origin)

    def functions(self, coef: Array) -> LinearFunctions:
        """The fit in the user's columns, from a solution of shape (columns, targets)."""
        w = self.compaction.expand(coef.T, are_points=False)
        at_origin = self.y_origin + (self.y_mean - self.A.mean[:, 0] @ coef)
        return LinearFunctions(w, self.origin, at_origin)
