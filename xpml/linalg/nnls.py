"""Non-negative least squares, for a problem that is small enough to solve on the host."""

import numpy as np

from xpml.backend import Array, to_numpy, upload
from xpml.linalg.columns import column_norms

ITERATIONS_PER_COLUMN = 30


def nnls(A: Array, b: Array) -> Array:
    """For each column of b, the x >= 0 that minimises |A x - b| (Lawson and Hanson's method)."""
    from scipy import optimize

    norms = column_norms(A)
    scaled = to_numpy(A / norms)
    max_iter = ITERATIONS_PER_COLUMN * A.shape[1]
    solutions = [optimize.nnls(scaled, column, maxiter=max_iter)[0] for column in to_numpy(b).T]
    return upload(A, np.stack(solutions, axis=1)) / norms[:, None]
