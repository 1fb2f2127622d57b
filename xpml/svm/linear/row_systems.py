"""Ridge regression on a few rows of A, by their Gram matrix. It is the smaller side of wide rows.

With the rows' curvatures on D's diagonal, the minimum of |w|^2 + |A w - targets|^2 under D is at

    w = A'u,  where  (1 / D + AA') u = targets.

A free intercept centres the rows and the targets on their means under D.
"""

from xpml import ops
from xpml.backend import Array, namespace
from xpml.svm.linear.designs import ColumnDesign

# Of DAA'. Beyond it, the rounding of AA' would begin to hide 1 / D.
MAX_TRACE = 1e11
ENTRIES_AT_ONCE = 2**24  # in the matrices that threads factorise side by side; each has a copy too


class RowSystems:
    """Bound to the rows of one block."""

    def __init__(self, design: ColumnDesign, free_intercept: bool) -> None:
        self.design = design
        self.free_intercept = free_intercept
        self._solve = ops.solve_newton_systems.bind(1.0, False)
        n, d = design.X.shape
        self.at_once = max(1, ENTRIES_AT_ONCE // min(n, d) ** 2)  # systems
        self._whole_gram = design.row_gram() if n <= d else None  # it is no larger than A

    def solve(self, rows: Array, curvatures: Array, targets: Array) -> Array | None:
        """u, or None if these rows are too long for it. Each vector has an entry for each row."""
        xp = namespace(targets)
        gram = self._gram(rows)
        if not float(xp.linalg.diagonal(gram) @ curvatures) < MAX_TRACE:
            return None
        fractions = curvatures / xp.sum(curvatures)
        if self.free_intercept:
            means = gram @ fractions
            means -= fractions @ means / 2
            gram -= means
            gram -= means[:, None]
            targets = targets - fractions @ targets
        solutions, _ = self._solve(gram[None, ...], 1 / curvatures[:, None], -targets[:, None], [0])
        u = solutions[0, :]
        if self.free_intercept:  # A itself is not centred, so rounding must leave no sum in u
            u -= fractions * xp.sum(u)
        return u

    def _gram(self, rows: Array) -> Array:
        """AA' of some rows."""
        if self._whole_gram is None:
            return self.design.take(rows).row_gram()
        xp = namespace(rows)
        return xp.take(xp.take(self._whole_gram, rows, axis=0), rows, axis=1)
