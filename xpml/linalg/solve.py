"""From the triangular factor to the coefficients of least norm."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, Backend, as_float64, full, namespace, to_numpy, upload
from xpml.core.validation import Table, is_narrow
from xpml.linalg.qr import Factor

EPS = 2.0**-52
# Centring magnifies a column's relative rounding by about |mean| / std. That factor is capped here.
MAX_MAGNIFICATION = 1e3
MAX_DRIFT = 1e-10  # of a whitened column; less is rounding, which a correction would only spread
THREAD_COLUMNS = 200  # from so many on, an SVD takes far longer than starting a thread
IN_NULL_SPACE = 1e-12  # a column with less of itself in the null space is not collinear


class RankRule(NamedTuple):
    """A singular value counts if it is above both limits. Columns have length 1 for this."""

    cutoff: float  # as a share of the largest
    data_rounding: float  # the relative error of the data, which alone could give a small one
    # (targets,) One that fails only the second limit counts if it has such an effect on a target.
    telling_effect: Array | None = None

    @classmethod
    def for_rows(cls, table: Table, n: int, d: int) -> "RankRule":
        """The cut-off is what the factorisation's rounding leaves of a singular value of zero."""
        return cls(
            4 * EPS * (math.sqrt(n) + math.sqrt(d)), 2.0**-23 if is_narrow(table.values) else EPS
        )


class Centred(NamedTuple):
    """min |A coef - b|: a small problem with the same solution as the centred rows have."""

    A: Array
    b: Array
    x_mean: Array  # about the origin; like the next two, 0 if there is no intercept
    y_mean: Array
    constant: Array  # 1 / sqrt(the total weight): the entries of a constant column of length 1


class Spectrum(NamedTuple):
    """A = U diag(S) V' diag(norms), within the rank."""

    U: Array
    S: Array
    V: Array
    norms: Array  # of A's columns
    varying: Array  # which of them are not zero; V's other rows are exactly zero
    has_doubt: bool  # whether a direction was dropped only as rounding of the data


class Fit(NamedTuple):
    """y = y_origin + level + (x - x_origin) coef.

    The columns (x - x_origin - x_mean) whitener are orthonormal under the weights, and orthogonal
    to the constant column.
    """

    x_origin: Array  # (d,)
    y_origin: Array  # (targets,)
    coef: Array  # (d, targets)
    level: Array  # (targets,): the intercept about the origin
    intercept: Array  # (targets,)
    x_mean: Array  # (d,)
    whitener: Array  # (d, rank)
    constant: Array  # (): the entries of a constant column of length 1; 0 without an intercept
    effects: Array  # (rank, targets): the coefficients of the orthonormal columns
    singular: Array  # of the centred X
    collinear: Array  # (d,) which columns the data cannot tell from others
    condition: float  # of the scaled columns, within the rank
    has_doubt: bool  # whether a direction was dropped only as rounding of the data

    def on(self, backend: Backend) -> "Fit":
        """With its arrays beside the rows."""
        *arrays, condition, has_doubt = self
        return Fit._make([*map(backend.asarray, arrays), condition, has_doubt])

    def whiten(self, X: Array) -> Array:
        """Rows in the orthonormal columns, the constant one first."""
        rows = (as_float64(X) - self.x_origin - self.x_mean) @ self.whitener
        return namespace(X).concat([full(X, (X.shape[0], 1), 1.0) * self.constant, rows], axis=1)

    def predict(self, X: Array) -> Array:
        """(rows, targets) in float64."""
        return (as_float64(X) - self.x_origin) @ self.coef + self.level + self.y_origin


def solve(factor: Factor, fit_intercept: bool, rule: RankRule) -> Fit:
    """Centre the columns, take their SVD, drop what the rule does not count, and invert that."""
    xp = namespace(factor.R)
    problem = centre(factor, fit_intercept)
    spectrum, singular = _two_svds(problem, factor, rule)
    U, S, V, norms, _, has_doubt = spectrum
    collinear = 1 - xp.sum(V * V, axis=1) > IN_NULL_SPACE
    whitener = V / S / norms[:, None]
    if 0 < V.shape[1] < int(xp.count_nonzero(spectrum.varying)):
        rows = xp.nonzero(collinear & spectrum.varying)[0]
        before = xp.astype(whitener, xp.float64, copy=True)
        _to_least_norm(whitener, spectrum, rows)
        # Beside a nearly null direction the null space is inexact, and that move changes the fit.
        drift = U.T @ xp.take(problem.A, rows, axis=1) @ xp.take(whitener - before, rows, axis=0)
        whitener -= before @ xp.where(xp.abs(drift) > MAX_DRIFT, drift, 0.0)
    effects = U.T @ problem.b
    coef = whitener @ effects
    level = problem.y_mean - problem.x_mean @ coef
    return Fit(
        x_origin=factor.x_origin,
        y_origin=factor.y_origin,
        coef=coef,
        level=level,
        intercept=factor.y_origin + level - factor.x_origin @ coef,
        x_mean=problem.x_mean,
        whitener=whitener,
        constant=problem.constant,
        effects=effects,
        singular=singular,
        collinear=collinear,
        condition=float(S[0] / S[-1]) if V.shape[1] else 1.0,
        has_doubt=has_doubt,
    )


def centre(factor: Factor, fit_intercept: bool) -> Centred:
    """R's first row is the columns' means times R[0, 0]; the rest factors the centred columns."""
    xp, R, d = namespace(factor.R), factor.R, factor.n_features
    if not bool(xp.all(xp.isfinite(R))):
        raise ValueError("sums over X or y overflow float64; scale them down")
    means = R[0, 1:] / R[0, 0] * float(fit_intercept)
    columns = xp.concat([R[:1, 1:] * float(not fit_intercept), R[1:, 1:]])
    constant = xp.abs(1 / R[0, 0]) * float(fit_intercept)
    return Centred(columns[:, :d], columns[:, d:], means[:d], means[d:], constant)


def nonnegative(A: Array, b: Array) -> Array:
    """The x >= 0 that minimises |A x - b|, for a small problem, by Lawson and Hanson's method."""
    from scipy.optimize import nnls

    norms = _column_norms(A)
    scaled, most = to_numpy(A / norms), 30 * A.shape[1]
    each = [nnls(scaled, column, maxiter=most)[0] for column in to_numpy(b).T]
    return upload(A, np.stack(each, axis=1)) / norms[:, None]


def without_negatives(fit: Fit, factor: Factor, fit_intercept: bool) -> Fit:
    """The fit with its coefficients held to at least 0."""
    problem = centre(factor, fit_intercept)
    coef = nonnegative(problem.A, problem.b)
    level = problem.y_mean - problem.x_mean @ coef
    return fit._replace(
        coef=coef, level=level, intercept=factor.y_origin + level - factor.x_origin @ coef
    )


def _two_svds(problem: Centred, factor: Factor, rule: RankRule) -> tuple[Spectrum, Array]:
    """That of the scaled columns, and beside it the singular values of the plain ones."""
    tasks: list[Callable[[], Any]] = [
        lambda: _truncated_svd(problem, factor, rule),
        lambda: ops.decompose(namespace(problem.A).linalg.svdvals, problem.A),
    ]
    at_once = 2 if factor.n_features >= THREAD_COLUMNS else 1
    spectrum, singular = ops.parallel_map(operator.call, tasks, at_once)
    return spectrum, singular


def _truncated_svd(problem: Centred, factor: Factor, rule: RankRule) -> Spectrum:
    xp, norms = namespace(problem.A), _column_norms(problem.A)
    U, S, Vt = ops.decompose(xp.linalg.svd, problem.A / norms, full_matrices=False)
    # A column is rounded at the size that it has before it is centred.
    magnification = 1 + xp.abs((factor.x_origin + problem.x_mean) * factor.R[0, 0]) / norms
    noise_floor = rule.data_rounding * xp.sqrt(
        xp.sum((Vt * xp.minimum(magnification, MAX_MAGNIFICATION)) ** 2, axis=1)
    )
    is_resolved, is_real = rule.cutoff * S[0] < S, noise_floor < S
    if rule.telling_effect is not None:
        is_real |= xp.any(xp.abs(U.T @ problem.b) > rule.telling_effect, axis=1)
    kept = xp.nonzero(is_resolved & is_real)[0]
    has_doubt = rule.data_rounding > EPS and kept.shape[0] < int(xp.count_nonzero(is_resolved))
    varying = xp.any(problem.A != 0, axis=0)
    V = xp.where(varying, xp.take(Vt, kept, axis=0), 0.0).T
    return Spectrum(xp.take(U, kept, axis=1), xp.take(S, kept), V, norms, varying, has_doubt)


def _column_norms(A: Array) -> Array:
    """Safe from overflow; 1 for a column of zeros."""
    xp = namespace(A)
    largest = xp.max(xp.abs(A), axis=0)
    return xp.where(largest > 0, largest * xp.sqrt(xp.sum((A / largest) ** 2, axis=0)), 1.0)


def _to_least_norm(whitener: Array, spectrum: Spectrum, rows: Array) -> None:
    """From least norm in scaled columns to least norm in the columns' own units, in place.

    Only the collinear columns' `rows` take part, or rounding in a column of large scale would leak
    into one of small scale.
    """
    xp, V, norms = namespace(whitener), spectrum.V, spectrum.norms
    rows = xp.take(rows, xp.argsort(-xp.take(norms, rows)))  # QR is stable with large rows first
    independent = int(xp.count_nonzero(spectrum.varying)) - rows.shape[0]
    rank = V.shape[1] - independent  # of the collinear columns alone
    part = xp.take(whitener, rows, axis=0)
    if rank > 0:
        basis = ops.decompose(xp.linalg.svd, xp.take(V, rows, axis=0), full_matrices=False)[0][
            :, :rank
        ]
        Q = ops.decompose(xp.linalg.qr, basis * xp.take(norms, rows)[:, None])[0]
        part = Q @ (Q.T @ part)
    ops.put(whitener, rows, part * float(rank > 0))
