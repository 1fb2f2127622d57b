"""The pseudoinverse from a Cholesky factor, where the rank is beyond doubt.

If A W has r orthonormal columns, then A has r singular values of at least 1 / |W|. If that bound
passes the rank rule, and all other directions fall below its cut-off, then an SVD would decide the
same. It would take twenty times as long.
"""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array, full, identity, namespace, to_numpy, upload
from xpml.linalg.cholesky import Cholesky, cholesky, is_in_range
from xpml.linalg.columns import column_norms
from xpml.linalg.qr import Factor, ReducedProblem
from xpml.linear_model.rank import RankRule
from xpml.linear_model.solution import MIN_NULL_PART, Pseudoinverse

MAX_ROW_CONDITION = 1e7  # of A A'; one step of refinement then leaves only rounding
MAX_NULL = 1e-10  # a singular value; under a larger cut-off, only an SVD finds what to drop
MAX_NORM_RATIO = 1e4  # among collinear columns; beyond it, their null space is too inexact
MAX_DRIFT = 1e-6  # of a whitened column; a correction leaves the square of it


def invert_at_clear_rank(
    factor: Factor, problem: ReducedProblem, is_centred: bool, rule: RankRule
) -> Pseudoinverse | None:
    """None if only an SVD can tell the rank."""
    A = problem.A
    xp = namespace(A)
    if factor.cholesky is not None:
        R = factor.R[1:, :] if is_centred else factor.R  # unlike A, it is contiguous
        lengths = xp.sqrt(ops.column_dots(R, R)[1 : 1 + A.shape[1]])
        norms = xp.where(lengths > 0, lengths, 1.0)
        inverse = _of_tall(problem, factor.cholesky, is_centred, lengths, rule)
    elif 1 < A.shape[0] < A.shape[1]:
        norms = column_norms(A)
        inverse = _of_wide(problem)
    else:
        return None
    if inverse is None or inverse.whitener.shape[1] == 0:
        return None
    squares = float(xp.vecdot(inverse.whitener, inverse.whitener) @ (norms * norms))
    is_clear = 0 < squares < math.inf and rule.surely_keeps(squares**-0.5, factor, problem, norms)
    return inverse if is_clear else None


def _of_wide(problem: ReducedProblem) -> Pseudoinverse | None:
    """A' (A A')^-1, if the rows that are not 0 are independent."""
    A = problem.A
    xp = namespace(A)
    products = ops.decompose(xp.matmul, A, A.T)
    factor = cholesky(products, 1 / MAX_ROW_CONDITION) if is_in_range(products) else None
    if factor is None or not factor.condition <= MAX_ROW_CONDITION:
        return None
    if not np.array_equal(factor.is_strong, to_numpy(xp.any(A != 0, axis=1))):
        return None

    rows = upload(A, np.flatnonzero(factor.is_strong))
    whitener = ops.times(A.T, factor.inverse @ xp.take(factor.inverse, rows, axis=0).T)
    effects = xp.take(problem.b, rows, axis=0)
    effects = effects + xp.take(problem.b - A @ (whitener @ effects), rows, axis=0)
    null_parts = 1 - xp.vecdot(whitener, xp.take(A, rows, axis=0).T)
    is_collinear = null_parts > MIN_NULL_PART * factor.condition
    return Pseudoinverse(whitener, effects, is_collinear, math.sqrt(factor.condition))


def _of_tall(
    problem: ReducedProblem, factor: Cholesky, is_centred: bool, lengths: Array, rule: RankRule
) -> Pseudoinverse | None:
    """From the inverse for the strong columns, and a small SVD for what the weak ones add."""
    A = problem.A
    xp = namespace(A)
    whitener = _whitener_of_strong(factor, is_centred)
    effects = whitener.T @ (A.T @ problem.b)
    condition = math.sqrt(factor.condition)
    is_constant = lengths == 0
    weak = np.flatnonzero(~factor.is_strong[1:] & ~to_numpy(is_constant))
    if not len(weak):
        return Pseudoinverse(whitener, effects, is_constant, condition)

    # The directions in which the weak columns differ from their fits, for columns of length 1.
    norms = xp.where(is_constant, 1.0, lengths)[:, None]
    directions = full(A, (A.shape[1], len(weak)), 0.0)
    ops.put(directions, upload(A, weak), identity(A, len(weak)))
    for _ in range(2):  # the second pass removes the rounding error of the first
        directions = directions - whitener @ (whitener.T @ (A.T @ (A @ directions)))
    basis, _ = ops.decompose(xp.linalg.qr, directions * norms)
    U, S, Vt = ops.decompose(xp.linalg.svd, A @ (basis / norms), full_matrices=False)
    V = xp.where(is_constant[:, None], 0.0, basis @ Vt.T)

    n_kept = int(xp.count_nonzero(min(rule.cutoff, MAX_NULL) < S))
    if n_kept > 0:
        whitener = xp.concat([whitener, V[:, :n_kept] / S[:n_kept] / norms], axis=1)
        effects = xp.concat([effects, U[:, :n_kept].T @ problem.b])
        condition = max(condition, math.sqrt(A.shape[1]) / float(S[n_kept - 1]))
    if n_kept == len(weak):
        return Pseudoinverse(whitener, effects, is_constant, condition)

    null_space = V[:, n_kept:]
    is_collinear = xp.vecdot(null_space, null_space) > MIN_NULL_PART
    shortest = _with_least_norm(A, whitener, null_space / norms, is_collinear, lengths)
    if shortest is None:
        return None
    return Pseudoinverse(shortest, effects, is_collinear | is_constant, condition)


def _whitener_of_strong(factor: Cholesky, is_centred: bool) -> Array:
    """(d, strong columns). The factor is that of [1, X], so its lower part is the centred X's."""
    whitener = factor.inverse[1:, 1:]
    if not factor.is_strong.all():
        strong = upload(whitener, np.flatnonzero(factor.is_strong[1:]))
        whitener = namespace(whitener).take(whitener, strong, axis=1)
    if is_centred:
        return whitener

    # R's first row adds u u' to the whitened Gram matrix. This is the inverse root of I + u u'.
    u = factor.R[0, 1 : 1 + whitener.shape[0]] @ whitener
    root = math.sqrt(1 + float(u @ u))
    return whitener - (whitener @ u)[:, None] * (u / (root * (root + 1)))


def _with_least_norm(
    A: Array, whitener: Array, null_space: Array, is_collinear: Array, lengths: Array
) -> Array | None:
    """The whitener less its part in the null space; None if that cannot be found accurately.

    Only the collinear columns take part. Otherwise rounding in a column of large scale would leak
    into one of small scale.
    """
    xp = namespace(A)
    collinear = xp.nonzero(is_collinear)[0]
    sizes = xp.take(lengths, collinear)
    if bool(xp.max(sizes) > MAX_NORM_RATIO * xp.min(sizes)):
        return None
    Q = xp.zeros_like(null_space)
    basis, _ = ops.decompose(xp.linalg.qr, xp.take(null_space, collinear, axis=0))
    ops.put(Q, collinear, basis)
    parts = Q.T @ whitener

    # The null space is inexact, so the projection changes the fitted values. That is taken back.
    images = A @ Q
    if not float(xp.linalg.matrix_norm(images) * xp.linalg.matrix_norm(parts)) <= MAX_DRIFT:
        return None
    drift = whitener.T @ (A.T @ images)
    return whitener + (whitener @ drift - Q @ (parts @ drift) - Q) @ parts
