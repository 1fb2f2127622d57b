"""From the factor to the least squares coefficients of least norm."""

from xpml import ops
from xpml.backend import Array, namespace
from xpml.linalg.columns import column_norms
from xpml.linalg.nnls import nnls
from xpml.linalg.qr import Factor, ReducedProblem
from xpml.linear_model import solution as solutions  # the name `Solution` here is for old pickles
from xpml.linear_model.clear_rank import invert_at_clear_rank
from xpml.linear_model.rank import RankRule, ScaledSVD
from xpml.linear_model.solution import MIN_NULL_PART, Pseudoinverse

MAX_DRIFT = 1e-10  # of a whitened column; less is rounding, which a correction would only spread
MAX_FIT_ERROR = 1e-3  # of a whitened column; its square is then lost from R²


def solve(factor: Factor, fit_intercept: bool, rule: RankRule) -> solutions.Solution:
    """Centre the columns, drop the directions that the rule does not count, and invert the rest."""
    problem = factor.reduced_problem(centre=fit_intercept)
    inverse = invert_at_clear_rank(factor, problem, fit_intercept, rule)
    if inverse is None:
        inverse = _invert_by_svd(factor, problem, rule)
    return solutions.Solution.of(factor, problem, inverse)


def _invert_by_svd(factor: Factor, problem: ReducedProblem, rule: RankRule) -> Pseudoinverse:
    xp = namespace(factor.R)
    norms = column_norms(problem.A)
    U, S, Vt = ops.decompose(xp.linalg.svd, problem.A / norms, full_matrices=False)
    svd = ScaledSVD(U, S, Vt, norms)
    is_resolved = rule.is_resolved(svd)
    is_kept = is_resolved & rule.exceeds_rounding(svd, factor, problem)
    inverse = _pseudoinverse(problem, svd, is_kept)

    if rule.uses_f_test and bool(xp.any(is_resolved & ~is_kept)):
        coef = inverse.whitener @ inverse.effects
        is_significant = rule.explains_a_target(svd.U.T @ problem.b, factor, coef)
        inverse = _pseudoinverse(problem, svd, is_kept | (is_resolved & is_significant))
    return inverse


def with_nonnegative_coef(
    solution: solutions.Solution, factor: Factor, fit_intercept: bool
) -> solutions.Solution:
    """The best solution that has no coefficient below 0."""
    problem = factor.reduced_problem(centre=fit_intercept)
    coef = nnls(problem.A, problem.b)
    return solution._replace(coef=coef, shifted_intercept=problem.intercept(coef))


def _pseudoinverse(problem: ReducedProblem, svd: ScaledSVD, is_kept: Array) -> Pseudoinverse:
    """It gives the solution of least norm within the kept directions."""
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
        projected = projected - whitener @ xp.where(xp.abs(drift) > MAX_DRIFT, drift, 0.0)
        # If the columns' units differ widely too, that change can be too large to take back.
        if bool(xp.max(xp.linalg.vector_norm(problem.A @ projected - U, axis=0)) <= MAX_FIT_ERROR):
            whitener = projected

    condition = float(S[0] / S[-1]) if rank else 1.0
    return Pseudoinverse(whitener, U.T @ problem.b, is_collinear, condition)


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
