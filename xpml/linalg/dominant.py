"""Solving for a few very long columns directly, so that an iteration sees only the others.

In an iteration, the rounding of a column of timestamps would swamp columns of 0 and 1. So such
dominant columns are projected out, as centring projects out the constant one. That is exact under
a penalty. Without one, their tiny coefficients no longer count towards the least norm.
"""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array, full, identity, namespace, to_numpy, upload
from xpml.linalg.centred import CentredRows

MAX_DOMINANT = 64  # columns, which are held densely
DOMINANCE = 1e6  # how many times an ordinary column's sum of squares theirs exceeds
COLLINEAR = 1e-13  # a singular value that rounding alone could give columns of length 1


def dominant_columns(A: CentredRows) -> np.ndarray:
    """Their numbers, ascending."""
    squares = to_numpy(A.column_squares)[:, 0]
    positive = squares[squares > 0]
    if not len(positive):
        return np.empty(0, np.int64)
    # The ordinary column is at the lower quartile, or higher if too many would be above that.
    place = max(len(positive) - 1 - MAX_DOMINANT, len(positive) // 4)
    ordinary = np.partition(positive, place)[place]
    return np.flatnonzero(squares > DOMINANCE * ordinary)


class WithoutDominant:
    """A's other columns, less their projection on the dominant ones.

    The penalty on each dominant column is one more row, in which the other columns are 0.
    """

    def __init__(self, A: CentredRows, dominant: np.ndarray, alpha: float) -> None:
        xp = namespace(A.mean)
        n, d = A.shape
        self.A = A
        self.shape = (n + len(dominant), d)
        self.dominant = upload(A.mean, dominant)
        self.is_other = upload(A.mean, ~np.isin(np.arange(d), dominant)[:, None])
        self.column_squares = xp.where(self.is_other, A.column_squares, 0.0)  # before projecting

        penalty_rows = math.sqrt(alpha) * identity(A.mean, len(dominant))
        columns = xp.concat([A.dense_columns(self.dominant), penalty_rows])
        norms = xp.sqrt(ops.column_dots(columns, columns))
        U, S, Vt = ops.decompose(xp.linalg.svd, columns / norms, full_matrices=False)
        rank = int(xp.count_nonzero(S > COLLINEAR))
        self.basis = U[:, :rank]  # orthonormal, and spans the dominant columns
        self.basis_to_x = Vt[:rank, :].T / S[:rank] / norms[:, None]

    def times(self, V: Array) -> Array:
        """The product with vectors that are 0 for the dominant columns."""
        return self._project_out(self._with_penalty_rows(self.A.times(V)))

    def transposed_times(self, U: Array) -> Array:
        """The product with the transpose. It is 0 for the dominant columns."""
        n = self.A.shape[0]
        products = self.A.transposed_times(self._project_out(U)[:n, :])
        return namespace(U).where(self.is_other, products, 0.0)

    def right_hand_side(self, b: Array) -> Array:
        """What the dominant columns leave of b. A second projection removes the first's error."""
        return self._project_out(self._project_out(self._with_penalty_rows(b)))

    def back_substitute(self, x: Array, b: Array) -> None:
        """Given the solution x for the other columns, write that for the dominant ones into it."""
        residual = self._with_penalty_rows(b - self.A.times(x))
        ops.put(x, self.dominant, self.basis_to_x @ (self.basis.T @ residual))

    def _with_penalty_rows(self, U: Array) -> Array:
        zeros = full(U, (self.dominant.shape[0], U.shape[1]), 0.0)
        return namespace(U).concat([U, zeros])

    def _project_out(self, U: Array) -> Array:
        projection: Array = self.basis @ (self.basis.T @ U)
        return U - projection
