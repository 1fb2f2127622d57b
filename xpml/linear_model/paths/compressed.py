"""The ridge path for wide rows whose products with each other would lose the small columns.

The n longest columns stay as they are, and the others give way to n that span their rows. That is
a rotation, so the penalty is the same, and the factor has 2n columns in place of d.
"""

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, full, identity, namespace, require_memory, to_numpy
from xpml.core.data.blocks import ArrayRows, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.validation import Table
from xpml.linalg.centred import CentredRows
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linear_model.centred_problem import CentredProblem
from xpml.linear_model.paths.base import Path
from xpml.linear_model.paths.primal import PrimalPath
from xpml.linear_model.rank import RankRule

COPIES = 6  # of the n x d matrix, while the basis is built


class CompressedPath(Path):
    """The primal path of the rotated rows."""

    def __init__(
        self,
        rows: Rows,
        problem: CentredProblem,
        fit_intercept: bool,
        alphas: np.ndarray,
        rule: RankRule,
    ) -> None:
        n, d = problem.A.shape
        what = f"a basis for {n:,} rows of {d:,} columns that differ widely in size"
        require_memory(rows.backend, COPIES * 8 * n * d, what, "scale the columns")
        self.problem = problem
        self.basis = _basis(problem.A)

        block = rows.pick(np.arange(rows.n_rows))
        X = contiguous(ops.times(problem.about_origin(block.X), self.basis))
        weights = None if block.weights is None else to_numpy(block.weights)
        rotated = ArrayRows(Table(X, rows.backend), rows.backend, block.targets, weights)
        self.primal = PrimalPath(rotated, ColumnCompaction.of(X), fit_intercept, alphas, rule)

    def solve(self, alpha: np.ndarray) -> LinearFunctions:
        rotated = self.primal.solve(alpha)
        w = self.problem.compaction.expand(ops.as_dense(rotated.w) @ self.basis.T, are_points=False)
        rotated_origin = full(self.basis, (1, self.basis.shape[1]), 0.0)
        return LinearFunctions(w, self.problem.origin, rotated(rotated_origin)[0, :])

    def loo_errors(self, alphas: np.ndarray) -> Array:
        return self.primal.loo_errors(alphas)

    def loo_squares(self, alphas: np.ndarray) -> Array:
        return self.primal.loo_squares(alphas)


def _basis(A: CentredRows) -> Array:
    """(d, 2n): orthonormal columns whose span holds A's rows."""
    xp = namespace(A.mean)
    n, d = A.shape
    order = xp.argsort(-A.column_squares[:, 0])  # QR is stable with large rows first
    longest = order[:n]
    others = order[n:]
    unit_vectors = identity(A.mean, n)
    Q, _ = ops.decompose(xp.linalg.qr, xp.take(A.transposed_times(unit_vectors), others, axis=0))
    basis = full(Q, (d, 2 * n), 0.0)
    ops.put(basis, longest, xp.concat([unit_vectors, xp.zeros_like(unit_vectors)], axis=1))
    ops.put(basis, others, xp.concat([xp.zeros_like(Q), Q], axis=1))
    return basis
