"""Ridge regression on wide rows whose products with each other would lose the small columns."""

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, full, identity, require_memory, to_numpy
from xpml.core.data.blocks import ArrayRows, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.validation import Table
from xpml.linalg.centred import Plane, RowProblem
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linalg.solve import RankRule
from xpml.linear_model.paths import ByColumns, Path

COPIES = 6  # of the n x d matrix, while the basis is built


class ByCompressedColumns(Path):
    """The n longest columns stay as they are. The others give way to n that span their rows.

    That is a rotation, so the penalty is the same, and the factor has 2n columns in place of d.
    """

    def __init__(
        self,
        rows: Rows,
        problem: RowProblem,
        fit_intercept: bool,
        alphas: np.ndarray,
        rule: RankRule,
    ) -> None:
        A, xp, backend, (n, d) = problem.A, rows.backend.xp, rows.backend, problem.A.shape
        what = f"a basis for {n:,} rows of {d:,} columns that differ widely in size"
        require_memory(backend, COPIES * 8 * n * d, what, "scale the columns")
        order = xp.argsort(-A.column_squares()[:, 0])  # QR is stable with large rows first
        others = xp.take(A.transposed_times(identity(A.mean, n)), order[n:], axis=0)
        span = ops.decompose(xp.linalg.qr, others)[0]
        self.basis = full(span, (d, 2 * n), 0.0)
        ops.put(self.basis, order[:n], xp.concat([identity(span, n), 0 * span[:n, :]], axis=1))
        ops.put(self.basis, order[n:], xp.concat([xp.zeros_like(span), span], axis=1))
        self.rows, self.problem = rows, problem
        every = rows.pick(np.arange(rows.n_rows))
        X = problem.compaction(every.X) if rows.is_sparse else ops.minus(every.X, problem.origin)
        weights = None if every.weights is None else to_numpy(every.weights)
        table = Table(contiguous(ops.times(X, self.basis)), backend)
        compressed = ArrayRows(table, backend, every.targets, weights)
        self.path = ByColumns(
            compressed, ColumnCompaction.of(table.values), fit_intercept, alphas, rule
        )

    def plane(self, alpha: np.ndarray) -> Plane:
        plane = self.path.plane(alpha)
        level = LinearFunctions(*plane)(full(self.basis, (1, self.basis.shape[1]), 0.0))[0, :]
        slopes = self.problem.compaction.widen(ops.as_dense(plane.slopes) @ self.basis.T, False)
        return Plane(slopes, self.problem.origin, level)

    def errors(self, alphas: np.ndarray) -> Array:
        return self.path.errors(alphas)

    def losses(self, alphas: np.ndarray) -> Array:
        return self.path.losses(alphas)
