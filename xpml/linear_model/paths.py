"""Ridge regression for any number of penalties, and its leave-one-out, from one factorisation.

A penalty `alpha` is on the host: (targets,) for one fit, and (alphas,) for leave-one-out.
"""

import functools
import math
import operator
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, full, identity, namespace, require_memory, upload
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.linalg.centred import Plane, RowProblem
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linalg.qr import central_row, factorise
from xpml.linalg.solve import Centred, RankRule, centre, nonnegative
from xpml.linear_model.doubtful import solve_testing_doubts, unexplained

WORST_CONDITION = 1e9  # of the rows' products with the penalty; beyond it, too few digits are left
FULL_LEVERAGE = 1 - 1e-8  # beyond it, 1 - leverage has too few digits


class Path(ABC):
    """The solutions for one set of rows."""

    rows: Rows

    @abstractmethod
    def plane(self, alpha: np.ndarray) -> Plane:
        """The fit."""

    @abstractmethod
    def errors(self, alphas: np.ndarray) -> Array:
        """(rows, targets, alphas): y less its prediction from all the other rows.

        It is NaN where only a fit without the row can tell.
        """

    @abstractmethod
    def losses(self, alphas: np.ndarray) -> Array:
        """(targets, alphas): the weighted sums of their squares."""


class ByColumns(Path):
    """From the factor of least squares. Columns may be of any scale.

    With R'R = A'A + least I and R^-1 = P diag(s) Q', the inverse of A'A + alpha I is
    T diag(1 / (1 + (alpha - least) s^2)) T' for T = R^-1 Q. An SVD of A itself would lose the
    small columns beside the large ones.
    """

    def __init__(
        self,
        rows: Rows,
        compaction: ColumnCompaction,
        fit_intercept: bool,
        alphas: np.ndarray,
        rule: RankRule,
    ) -> None:
        d, remedy = rows.n_features, "use fewer columns, or scale them"
        require_memory(rows.backend, 8 * 8 * d * d, f"factorising {d:,} columns", remedy)
        self.rows, self.compaction = rows.densely(), compaction
        self.factor = factorise(self.rows, central_row(self.rows, fit_intercept))
        self.problem = centre(self.factor, fit_intercept)
        residual = functools.partial(unexplained, rows, self.factor)
        self.unpenalised = functools.cache(
            lambda: (
                solve_testing_doubts(
                    self.factor, fit_intercept, rule, rows.n_present, residual
                ).coef
            )
        )
        positive = np.unique(alphas[alphas > 0])
        self.least, self.several = float(positive[0]) if len(positive) else 1.0, len(positive) > 1

    @functools.cached_property
    def _whitened(self) -> tuple[Array, Array, Array]:
        """T, the squares of s, and the coefficients of the columns A T at the least penalty."""
        (A, b), xp, d = (
            _stacked(self.problem, self.least),
            namespace(self.problem.A),
            self.rows.n_features,
        )
        R = ops.triangular_factor(xp.concat([A, b], axis=1))
        inverse, effects = ops.decompose(xp.linalg.inv, R[:d, :d]), R[:d, d:]
        if not self.several:
            return inverse, full(R, (d, 1), 0.0), effects
        _, s, Qt = ops.decompose(xp.linalg.svd, inverse)
        return inverse @ Qt.T, s[:, None] ** 2, Qt @ effects

    def _shrinkage(self, alphas: np.ndarray) -> Array:
        squares = self._whitened[1]
        return 1 / (1 + upload(squares, np.maximum(alphas - self.least, 0)) * squares)

    def plane(self, alpha: np.ndarray) -> Plane:
        T, _, effects = self._whitened
        coef = T @ (self._shrinkage(alpha) * effects)
        if not alpha.all():
            coef = namespace(T).where(upload(T, alpha > 0), coef, self.unpenalised())
        return self._plane_of(coef)

    def positive_plane(self, alpha: np.ndarray) -> Plane:
        """The fit with no coefficient below 0."""
        stacks = (_stacked(self.problem, float(a)) for a in alpha)
        each = [nonnegative(A, b[:, j : j + 1]) for j, (A, b) in enumerate(stacks)]
        return self._plane_of(namespace(each[0]).concat(each, axis=1))

    def _plane_of(self, coef: Array) -> Plane:
        level = self.factor.y_origin + (self.problem.y_mean - self.problem.x_mean @ coef)
        slopes, origin, level = map(
            self.rows.backend.asarray, (coef.T, self.factor.x_origin, level)
        )
        widen = self.compaction.widen
        return Plane(
            widen(slopes, are_points=False), widen(origin[None, :], are_points=True), level
        )

    def _left_out(self, alphas: np.ndarray) -> "_LeftOut":
        (T, _, effects), problem, factor = self._whitened, self.problem, self.factor
        parts = factor.x_origin, problem.x_mean, factor.y_origin, problem.y_mean, problem.constant
        return _LeftOut(
            *map(self.rows.backend.asarray, (*parts, T, effects, self._shrinkage(alphas)))
        )

    def errors(self, alphas: np.ndarray) -> Array:
        return self.rows.collect(self._left_out(alphas).errors)

    def losses(self, alphas: np.ndarray) -> Array:
        total: Array = self.rows.reduce(self._left_out(alphas).losses, operator.add)
        return total


def _stacked(problem: Centred, alpha: float) -> tuple[Array, Array]:
    """The least squares problem that has the penalty as further rows."""
    (A, b), xp, d = problem[:2], namespace(problem.A), problem.A.shape[1]
    zeros = full(b, (d, b.shape[1]), 0.0)
    return xp.concat([A, alpha**0.5 * identity(A, d)]), xp.concat([b, zeros])


class _LeftOut(NamedTuple):
    """A row of leverage h is missed by residual / (1 - h); NaN if that has no digits left."""

    x_origin: Array
    x_mean: Array
    y_origin: Array
    y_mean: Array
    constant: Array
    T: Array
    effects: Array  # (d, targets)
    shrinkage: Array  # (d, alphas)

    def _tile(self, block: Block, span: slice) -> Array:
        xp, (d, t), weights = namespace(self.T), self.effects.shape, block.weights
        Z = as_float64(block.X[span, :]) - self.x_origin
        Z = Z @ self.T - self.x_mean @ self.T
        coef = xp.reshape(self.effects[:, :, None] * self.shrinkage[:, None, :], (d, -1))
        y = block.targets[span, :] - self.y_origin - self.y_mean
        residuals = y[:, :, None] - xp.reshape(Z @ coef, (y.shape[0], t, -1))
        Z *= Z
        leverage: Array = Z @ self.shrinkage + self.constant**2
        leverage = leverage if weights is None else weights[span, None] * leverage
        left = xp.where(leverage < FULL_LEVERAGE, 1 - leverage, math.nan)
        errors: Array = residuals / left[:, None, :]
        return errors

    def _height(self) -> int:
        (d, t), count = self.effects.shape, self.shrinkage.shape[1]
        return ops.tile_rows(4 * max(d, t * count), at_least=256)

    def errors(self, block: Block) -> Array:
        return ops.map_tiles(functools.partial(self._tile, block), block.X.shape[0], self._height())

    def losses(self, block: Block) -> Array:
        block = block.present()
        weights, n = block.row_weights(), block.X.shape[0]
        if not n:
            return full(self.T, (self.effects.shape[1], self.shrinkage.shape[1]), 0.0)
        return ops.sum_tiles(
            lambda s: _weighted_squares(weights[s], self._tile(block, s)), n, self._height()
        )


def _weighted_squares(weights: Array, errors: Array) -> Array:
    xp = namespace(errors)
    return xp.reshape(
        weights @ xp.reshape(errors * errors, (errors.shape[0], -1)), errors.shape[1:]
    )


class ByRows(Path):
    """From the products K = A A' of wide rows: coef = A' (K + alpha I)^-1 b."""

    def __init__(self, rows: Rows, fit_intercept: bool, several: bool) -> None:
        self.rows, self.fit_intercept, self.several = rows, fit_intercept, several
        self.problem = RowProblem(rows.whole(), fit_intercept)
        xp, A = rows.backend.xp, self.problem.A
        self.K = A.row_products()
        self.size = float(xp.linalg.matrix_norm(self.K))  # at least its largest eigenvalue
        if fit_intercept:  # the constant direction gets the largest eigenvalue, to be told by that
            self.K += (2 * (self.size or 1.0) / A.total * A.roots) * A.roots.T

    def is_accurate(self, alphas: np.ndarray) -> bool:
        """Whether squaring the rows leaves enough digits at these penalties."""
        if not math.isfinite(self.size):
            return False
        lacking = self.size / WORST_CONDITION - alphas.min()
        return bool(
            lacking < 0 or (self.K.shape[0] > 1 and float(self._spectrum[0][0, 0]) > lacking)
        )

    @functools.cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        values, vectors = ops.decompose(namespace(self.K).linalg.eigh, self.K)
        kept = slice(self.K.shape[0] - self.fit_intercept)
        return namespace(values).maximum(values[kept, None], 0.0), vectors[:, kept]

    def plane(self, alpha: np.ndarray) -> Plane:
        K, b, xp = self.K, self.problem.b, namespace(self.K)
        if self.several:
            values, U = self._spectrum
            dual = U @ (U.T @ b / (values + upload(K, alpha)))
        else:
            dual = ops.decompose(xp.linalg.solve, K + float(alpha[0]) * identity(K, K.shape[0]), b)
        return self.problem.plane(self.problem.A.transposed_times(dual))

    def _present_errors(self, alphas: np.ndarray) -> Array:
        """Each is the row's entry of (K + alpha I)^-1 b over that of the inverse's diagonal."""
        (values, U), b, xp = self._spectrum, self.problem.b, namespace(self.K)
        inverse = 1 / (values + upload(U, alphas))
        effects = xp.reshape((U.T @ b)[:, :, None] * inverse[:, None, :], (U.shape[1], -1))
        duals = xp.reshape(U @ effects, (*b.shape, -1))
        return duals / (self.problem.A.roots * ((U * U) @ inverse))[:, None, :]

    def errors(self, alphas: np.ndarray) -> Array:
        found, rows, xp = self._present_errors(alphas), self.rows, namespace(self.K)
        if rows.n_present == rows.n_rows:
            return found
        every, t = rows.pick(np.arange(rows.n_rows)), found.shape[1]
        planes = (LinearFunctions(*self.plane(np.full(t, alpha))) for alpha in alphas)
        errors = xp.stack([every.targets - plane(every.X) for plane in planes], axis=2)
        ops.put(errors, xp.nonzero(every.row_weights() > 0)[0], found)
        return errors

    def losses(self, alphas: np.ndarray) -> Array:
        return _weighted_squares(self.problem.A.roots[:, 0] ** 2, self._present_errors(alphas))
