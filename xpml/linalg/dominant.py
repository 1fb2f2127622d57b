"""Solving for a few very long columns directly, so that an iteration sees only the others.

In an iteration, the rounding of a column of timestamps would swamp columns of 0 and 1. So such
columns are projected out, as centring projects out the constant one. That is exact under a penalty.
Without one, their tiny coefficients no longer count towards the least norm.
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
    squares = to_numpy(A.column_squares())[:, 0]
    if not len(lengths := squares[squares > 0]):
        return np.empty(0, np.int64)
    rank = max(len(lengths) - 1 - MAX_DOMINANT, len(lengths) // 4)
    return np.flatnonzero(squares > DOMINANCE * np.partition(lengths, rank)[rank])


class WithoutDominant:
    """A's other columns, less their fit by the dominant ones. The penalty on those adds rows."""

    def __init__(self, A: CentredRows, dominant: np.ndarray, alpha: float) -> None:
        xp, (n, d), count = namespace(A.mean), A.shape, len(dominant)
        self.A, self.shape, self.dominant = A, (n + count, d), upload(A.mean, dominant)
        self.is_other = upload(A.mean, ~np.isin(np.arange(d), dominant)[:, None])
        penalty = math.sqrt(alpha) * identity(A.mean, count)
        columns = xp.concat([A.dense_columns(self.dominant), penalty])
        norms = xp.sqrt(ops.column_dots(columns, columns))
        U, S, Vt = ops.decompose(xp.linalg.svd, columns / norms, full_matrices=False)
        rank = int(xp.count_nonzero(S > COLLINEAR))
        self.basis, self.to_coef = U[:, :rank], Vt[:rank, :].T / S[:rank] / norms[:, None]

    def _padded(self, U: Array) -> Array:
        return namespace(U).concat([U, full(U, (self.dominant.shape[0], U.shape[1]), 0.0)])

    def _outside(self, U: Array) -> Array:
        along: Array = self.basis @ (self.basis.T @ U)
        return U - along

    def residuals(self, b: Array) -> Array:
        """What the dominant columns leave of the targets."""
        return self._outside(self._outside(self._padded(b)))

    def column_squares(self) -> Array:
        """(d, 1): of the other columns as they were."""
        return namespace(self.basis).where(self.is_other, self.A.column_squares(), 0.0)

    def times(self, V: Array) -> Array:
        """For coefficients that are 0 for the dominant columns."""
        return self._outside(self._padded(self.A.times(V)))

    def transposed_times(self, U: Array) -> Array:
        """With 0 for the dominant columns."""
        products = self.A.transposed_times(self._outside(U)[: self.A.shape[0], :])
        return namespace(U).where(self.is_other, products, 0.0)

    def complete(self, coef: Array, b: Array) -> Array:
        """Fill in the coefficients of the dominant columns."""
        left = self._padded(b - self.A.times(coef))
        ops.put(coef, self.dominant, self.to_coef @ (self.basis.T @ left))
        return coef
