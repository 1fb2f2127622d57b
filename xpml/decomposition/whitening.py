"""The scales by which ``PCA(whiten=True)`` divides the scores."""

import numpy as np

from xpml import ops
from xpml.backend import NUMPY, Matrix, as_float64, to_numpy, upload
from xpml.core.data.medians import SAMPLE_ROWS, sample_median
from xpml.core.data.sources import open_rows
from xpml.core.validation import Table, float_type

MIN_ROUNDING_ERRORS = 4  # a standard deviation of no more rounding errors counts as 0


def whitening_scales(table: Table, directions: Matrix, variances: np.ndarray) -> np.ndarray:
    """The standard deviation along each direction; 0 where rounding alone could give as much."""
    loadings = _squared(directions)

    # The data were rounded at each column's typical size.
    sample = as_float64(open_rows(table).sample(SAMPLE_ROWS).X)
    typical_squares = ops.stored_like(ops.as_row(sample_median(_squared(sample))), loadings)
    data_sizes = np.sqrt(to_numpy(ops.inner_products(loadings, typical_squares))[:, 0])

    # The arithmetic was rounded at each column's whole spread.
    column_variances = ops.weighted_sum(upload(loadings, variances), loadings)
    spreads = np.sqrt(to_numpy(ops.times(loadings, column_variances[:, None]))[:, 0])

    data_eps = np.finfo(float_type(table.values, NUMPY)).eps
    rounding = data_eps * data_sizes + np.finfo(np.float64).eps * spreads
    deviations = np.sqrt(variances)
    return np.where(deviations > MIN_ROUNDING_ERRORS * rounding, deviations, 0.0)


def _squared(X: Matrix) -> Matrix:
    return ops.map_entries(lambda entries: entries**2, X)
