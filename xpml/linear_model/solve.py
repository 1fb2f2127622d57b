"""From the triangular factor to the least squares coefficients of least norm."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from xpml import ops
from xpml.backend import Array, Backend, as_float64, full, is_array, namespace
from xpml.linalg.columns import column_norms
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linalg.nnls import nnls
from xpml.linalg.qr import Factor, ReducedProblem
from xpml.linear_model.rank import RankRule, ScaledSVD

MIN_THREADED_COLUMNS = 200  # from so many on, an SVD takes far longer than starting a thread
MIN_NULL_PART = 1e-12  # a column with less of itself in the null space is not collinear
MAX_DRIFT = 1e-10  # of a whitened column; less is rounding, which a correction would only spread


class Solution(NamedTuple):
    """y - y_origin = shifted_intercept + (x - x_origin) coef.

    The whitened columns (x - x_origin - x_mean) whitener are orthonormal under the weights, and
    orthogonal to the constant column.
    """

    x_origin: Array  # (d,)
    y_origin: Array  # (targets,)
    coef: Array  # (d, targets)
    shifted_intercept: Array  # (targets,)
    x_mean: Array  # (d,) about the origin
    whitener: Array  # (d, rank)
    constant: Array  # () the entries of a constant column of length 1; 0 without an intercept
    effects: Array  # (rank, targets) the coefficients of the whitened columns
    singular_values: Array  # of the centred X
    is_collinear: Array  # (d,) which columns the data cannot tell from others
    condition: float  # of the scaled columns, within the rank
    refined_intercept: Array | None = None  # it has digits that `coef` is too short to give

    @property
    def rank(self) -> int:
        """Of the centred X."""
        return int(self.whitener.shape[1])

    @property
    def intercept(self) -> Array:
        """(targets,): the prediction at x = 0."""
        if self.refined_intercept is not None:
            return self.refined_intercept
        return self.y_origin + self.shifted_intercept - self.x_origin @ self.coef

    def on(self, backend: Backend) -> "Solution":
        """With its arrays beside the rows."""
        moved = [backend.asarray(value) if is_array(value) else value for value in self]
        return Solution._make(moved)

    def functions(self) -> LinearFunctions:
        """The fitted function of each target."""
        at_origin = self.y_origin + self.shifted_intercept
        return LinearFunctions(self.coef.T, self.x_origin[None, :], at_origin)

    def whiten(self, X: Array) -> Array:
        """Rows in the whitened columns, after the constant one: (rows, 1 + rank)."""
        constant = full(X, (X.shape[0], 1), 1.0) * self.constant
        whitened = (as_float64(X) - self.x_origin - self.x_mean) @ self.whitener
        return namespace(X).concat([constant, whitened], axis=1)

    def predict(self, X: Array) -> Array:
        """(rows, targets) in float64."""
        return (as_float64(X) - self.x_origin) @ self.coef + self.shifted_intercept + self.y_origin


def solve(factor: Factor, fit_intercept: bool, rule: RankRule) -> Solution:
    """Centre the columns, take their SVD, drop what the rule does not count, and invert that."""
    xp = namespace(factor.R)
    problem = factor.reduced_problem(centre=fit_intercept)
    svd, singular_values = _two_svds(problem.A)
    is_resolved = rule.is_resolved(svd)
    is_kept = is_resolved & rule.exceeds_rounding(svd, factor, problem)
    solution = _pseudoinverse_solution(factor, problem, svd, is_kept, singular_values)

    if rule.uses_f_test and bool(xp.any(is_resolved & ~is_kept)):
        is_significant = rule.explains_a_target(svd.U.T @ problem.b, factor, solution.coef)
        is_kept = is_kept | (is_resolved & is_significant)
        solution = _pseudoinverse_solution(factor, problem, svd, is_kept, singular_values)
    return solution


def with_nonnegative_coef(solution: Solution, factor: Factor, fit_intercept: bool) -> Solution:
    """The best solution that has no coefficient below 0."""
    problem = factor.reduced_problem(centre=fit_intercept)
    coef = nnls(problem.A, problem.b)
    return solution._replace(coef=coef, shifted_intercept=problem.intercept(coef))


def _two_svds(A: Array) -> tuple[ScaledSVD, Array]:
    """The SVD of A's columns scaled to length 1, and the singular values of A itself."""
    linalg = namespace(A).linalg
    norms = column_norms(A)
    tasks: list[Callable[[], Any]] = [
        lambda: ops.decompose(linalg.svd, A / norms, full_matrices=False),
        lambda: ops.decompose(linalg.svdvals, A),
    ]
    at_once = 2 if A.shape[1] >= MIN_THREADED_COLUMNS else 1
    (U, S, Vt), singular_values = ops.parallel_map(operator.call, tasks, at_once)
    return ScaledSVD(U, S, Vt, norms), singular_values


def _pseudoinverse_solution(
    factor: Factor, problem: ReducedProblem, svd: ScaledSVD, is_kept: Array, singular_values: Array
) -> Solution:
    """The solution of least norm within the kept directions."""
    xp = namespace(problem.A)
    kept = xp.nonzero(is_kept)[0]
    rank = kept.shape[0]
    varies = xp.any(problem.A != 0, axis=0)
    U = xp.take(svd.U, kept, axis=1)
    S = xp.take(svd.S, kept)
    V = xp.where(varies, xp.take(svd.Vt, kept, axis=0), 0.0).T  # exactly 0 for constant columns
    is_collinear = 1 - xp.sum(V * V, axis=1) > MIN_NULL_PART

    whitener = V / S / svd.norms[:, None]
    nullity = int(xp.count_nonzero(varies)) - rank
    if rank > 0 and nullity > 0:
        collinear = xp.nonzero(is_collinear & varies)[0]
        projected = _with_least_norm(whitener, V, svd.norms, collinear, nullity)
        # Beside a nearly null direction the null space is inexact, so that projection changes the
        # fitted values. The correction takes the change back.
        moves = xp.take(projected - whitener, collinear, axis=0)
        drift = U.T @ xp.take(problem.A, collinear, axis=1) @ moves
        whitener = projected - whitener @ xp.where(xp.abs(drift) > MAX_DRIFT, drift, 0.0)

    effects = U.T @ problem.b
    coef = whitener @ effects
    return Solution(
        x_origin=factor.x_origin,
        y_origin=factor.y_origin,
        coef=coef,
        shifted_intercept=problem.intercept(coef),
        x_mean=problem.x_mean,
        whitener=whitener,
        constant=problem.constant,
        effects=effects,
        singular_values=singular_values,
        is_collinear=is_collinear,
        condition=float(S[0] / S[-1]) if rank else 1.0,
    )


def _with_least_norm(
    whitener: Array, V: Array, norms: Array, collinear: Array, nullity: int
) -> Array:
    """From least norm in the scaled columns to least norm in the columns' own units.

    Only the rows of the `collinear` columns take part. Otherwise rounding in a column of large
    scale would leak into one of small scale.
    """
    xp = namespace(whitener)
    longest_first = xp.argsort(-xp.take(norms, collinear))  # QR is stable with large rows first
    collinear = xp.take(collinear, longest_first)
    rank = collinear.shape[0] - nullity  # of the collinear columns alone
    rows = xp.take(whitener, collinear, axis=0)
    if rank > 0:
        collinear_V = xp.take(V, collinear, axis=0)
        basis, _, _ = ops.decompose(xp.linalg.svd, collinear_V, full_matrices=False)
        Q, _ = ops.decompose(xp.linalg.qr, basis[:, :rank] * xp.take(norms, collinear)[:, None])
        rows = Q @ (Q.T @ rows)
    else:
        rows = xp.zeros_like(rows)
    projected = xp.astype(whitener, xp.float64, copy=True)
    ops.put(projected, collinear, rows)
    return projected
