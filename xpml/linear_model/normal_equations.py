"""Solving the normal equations of least squares or ridge regression, with refinement on the rows.

The unknowns are [intercept, coef] about the origin, or the coefficients alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, astype, backend_of, namespace, to_numpy, upload
from xpml.core.data.blocks import Rows
from xpml.core.data.moments import gram_matrix
from xpml.linalg.cholesky import Cholesky, cholesky, diagonal_of, is_in_range, plus_diagonal
from xpml.linalg.gram import MAX_CONDITION
from xpml.linear_model.refinement import residual_moments

MAX_REFINED_CONDITION = 1e8  # from products in float64, one step of refinement then mends all
# Products in float32 save more than refinement costs from so many columns, and rows for each.
MIN_ROUGH_COLUMNS = 400
MIN_ROUGH_ROWS_PER_COLUMN = 1.5
MAX_ROUGH_CONDITION = 1e5
MAX_ROUGH_STEPS = 3
ROUGH_TOL = 2.0**-27  # the error left, as a fraction of the median unknown; float32 cannot show it
MIN_ROUGH_SQUARES = 1e-20  # a smaller sum may have terms that underflow in float32
MAX_ROUGH_SQUARES = 1e28  # with a larger one, a step may underflow
SAMPLE_ROWS = 16  # that show whether most entries equal the origin


class Solved(NamedTuple):
    """The unknowns, and the factor that gave them."""

    unknowns: Array  # (unknowns, targets)
    factor: Cholesky


@dataclass(frozen=True)
class NormalEquations:
    """For dense rows about the `origin` of [X, y]. The intercept has no penalty."""

    rows: Rows
    origin: Array
    fit_intercept: bool
    alpha: float

    def solve(self, gram: Array) -> Solved | None:
        """From `usable_gram`; None if the equations are too ill-conditioned."""
        factor = self._factorise(gram, MAX_REFINED_CONDITION)
        return None if factor is None else self.solve_with(factor)

    def solve_with(self, factor: Cholesky) -> Solved:
        """From a factor of their matrix in float64, whose columns are all strong."""
        found = _first_solution(factor)
        if factor.condition <= MAX_CONDITION:
            return found
        return found._replace(unknowns=found.unknowns + self._step(found))

    def solve_by_float32(self) -> Solved | None:
        """From products and a factor in float32; None if that saves no time, or is too inexact.

        Refinement mends the unknowns, but not the factor. So this serves no model that keeps one.
        """
        if not self._repays_float32():
            return None
        gram = gram_matrix(self.rows, self.origin, ops.rough_gram)
        squares = to_numpy(diagonal_of(gram))
        largest = squares.max() + self.alpha
        if not (squares.min() > MIN_ROUGH_SQUARES and largest < MAX_ROUGH_SQUARES):
            return None
        factor = self._factorise(astype(gram, namespace(gram).float32), MAX_ROUGH_CONDITION)
        if factor is None:
            return None
        found = _first_solution(factor)

        # Each step is shorter than the one before by about the same factor.
        norms = np.sqrt(squares[self._first :, None])
        last_step = np.max(np.abs(to_numpy(found.unknowns)) * norms, axis=0)
        for _ in range(MAX_ROUGH_STEPS):
            step = self._step(found)
            found = found._replace(unknowns=found.unknowns + step)
            this_step = np.max(np.abs(to_numpy(step)) * norms, axis=0)
            typical = np.median(np.abs(to_numpy(found.unknowns)) * norms, axis=0)
            if np.all(this_step * (this_step / last_step) <= ROUGH_TOL * typical):
                return found
            last_step = this_step
        return None

    def coef_and_intercept(self, unknowns: Array) -> tuple[Array, Array]:
        """Beside the rows."""
        place = self.rows.backend.asarray
        if self.fit_intercept:
            return place(unknowns[1:, :]), place(unknowns[0, :])
        return place(unknowns), place(namespace(unknowns).zeros_like(unknowns[0, :]))

    @property
    def _first(self) -> int:
        """The first column of [1, X] that has an unknown."""
        return 0 if self.fit_intercept else 1

    def _penalties(self, like: Array) -> Array:
        penalties = np.full(1 + self.rows.n_features, self.alpha)
        penalties[0] = 0
        return upload(like, penalties[self._first :])

    def _repays_float32(self) -> bool:
        """Not if most entries equal the origin: such columns are often collinear, and are quick."""
        rows = self.rows
        d = rows.n_features
        if d < MIN_ROUGH_COLUMNS or rows.n_present < MIN_ROUGH_ROWS_PER_COLUMN * d:
            return False
        xp = rows.backend.xp
        if rows.as_stored().is_sparse or ops.current_job().product_dtype != xp.float32:
            return False
        sample = rows.sample(SAMPLE_ROWS).dense_X
        n_equal = int(xp.count_nonzero(sample == self.origin[:d]))
        return bool(sample.dtype == xp.float32 and 2 * n_equal < SAMPLE_ROWS * d)

    def _factorise(self, gram: Array, max_condition: float) -> Cholesky | None:
        matrix = gram[self._first :, self._first :]
        if self.alpha > 0:
            matrix = plus_diagonal(matrix, astype(self._penalties(gram), gram.dtype))
        factor = cholesky(matrix, 1 / max_condition) if is_in_range(matrix) else None
        if factor is None or not (factor.is_strong.all() and factor.condition <= max_condition):
            return None
        return factor

    def _step(self, found: Solved) -> Array:
        """The correction, from the residuals of the rows in float64."""
        unknowns, factor = found
        moments = residual_moments(self.rows, self.origin, *self.coef_and_intercept(unknowns))
        descent = backend_of(unknowns).asarray(moments[self._first :, :])
        descent = descent - self._penalties(unknowns)[:, None] * unknowns
        if factor.R.dtype == descent.dtype:
            return factor.solve(descent)
        xp = namespace(descent)
        sizes = xp.max(xp.abs(descent), axis=0)  # by which it comes into float32's range
        scaled = astype(descent / xp.where(sizes > 0, sizes, 1.0), xp.float32)
        return as_float64(factor.solve(scaled)) * sizes


def _first_solution(factor: Cholesky) -> Solved:
    unknowns = factor.back_substitute(factor.R[:, factor.R.shape[0] :])
    return Solved(as_float64(unknowns), factor)
