"""The ridge path from the d x d factor of least squares. Columns may be of any scale.

Let R'R = A'A + a I for the least penalty a, and R^-1 = P diag(s) Q'. Then with T = R^-1 Q,

    (A'A + alpha I)^-1 = T diag(1 / (1 + (alpha - a) s^2)) T'.

An SVD of A itself would lose the small columns beside the large ones. One penalty needs no
path, and is solved from the normal equations where they are well enough conditioned.
"""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    Array,
    as_float64,
    full,
    identity,
    namespace,
    require_memory,
    upload,
)
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.linalg.gram import usable_gram
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linalg.nnls import nnls
from xpml.linalg.qr import Factor, ReducedProblem, choose_origin, factorise_with
from xpml.linear_model.normal_equations import NormalEquations
from xpml.linear_model.paths.base import Path, weighted_squares
from xpml.linear_model.rank import RankRule, residual_squares
from xpml.linear_model.solve import solve

FACTOR_COPIES = 10  # d x d matrices that are held at once
MAX_LEVERAGE = 1 - 1e-8  # beyond it, 1 - leverage has too few digits


class _Diagonalised(NamedTuple):
    """The problem in the columns A T, in which each penalty only shrinks the coefficients."""

    T: Array  # (d, d)
    squares: Array  # (d, 1) of s
    effects: Array  # (d, targets) the coefficients of the columns A T at the least penalty


class PrimalPath(Path):
    """For more rows than columns. `compaction` leads back from the rows' columns to the user's."""

    def __init__(
        self,
        rows: Rows,
        compaction: ColumnCompaction,
        fit_intercept: bool,
        alphas: np.ndarray,
        rule: RankRule,
    ) -> None:
        d = rows.n_features
        what = f"factorising {d:,} columns"
        size = FACTOR_COPIES * 8 * d * d
        require_memory(rows.backend, size, what, "use fewer columns, or scale them")
        self.rows = rows.densely()
        self.compaction = compaction
        self.fit_intercept = fit_intercept
        self.rule = rule
        self.origin = choose_origin(self.rows, fit_intercept)
        positive = {alpha for alpha in alphas.tolist() if alpha > 0}
        self.least_alpha = min(positive, default=1.0)
        self.has_several_alphas = len(positive) > 1
        self._has_one_penalty = bool(alphas.min() == alphas.max())

    @functools.cached_property
    def gram(self) -> Array | None:
        """The normal equations and the factor both start from it."""
        return usable_gram(self.rows, self.origin)

    @functools.cached_property
    def factor(self) -> Factor:
        """Of the rows, without a penalty."""
        return factorise_with(self.gram, self.rows, self.origin)

    @functools.cached_property
    def problem(self) -> ReducedProblem:
        """The factor's least squares problem."""
        return self.factor.reduced_problem(centre=self.fit_intercept)

    def solve(self, alpha: np.ndarray) -> LinearFunctions:
        if self._has_one_penalty and alpha.all():
            equations = NormalEquations(
                self.rows, self.origin, self.fit_intercept, self.least_alpha
            )
            found = equations.solve_by_float32()
            if found is None and self.gram is not None:
                found = equations.solve(self.gram)
            if found is not None:
                return self._in_users_columns(*equations.coef_and_intercept(found.unknowns))

        T, _, effects = self._diagonalised
        coef = T @ (self._shrinkage(alpha) * effects)
        if not alpha.all():
            coef = namespace(T).where(upload(T, alpha > 0), coef, self._unpenalised_coef)
        return self._functions(coef)

    def solve_nonnegative(self, alpha: np.ndarray) -> LinearFunctions:
        """The fit with no coefficient below 0."""
        columns = []
        for target, penalty in enumerate(alpha.tolist()):
            A, b = self._with_penalty_rows(penalty)
            columns.append(nnls(A, b[:, target : target + 1]))
        return self._functions(namespace(self.problem.A).concat(columns, axis=1))

    def loo_errors(self, alphas: np.ndarray) -> Array:
        return self.rows.collect(self._leave_one_out(alphas).errors)

    def loo_squares(self, alphas: np.ndarray) -> Array:
        total: Array = self.rows.reduce(self._leave_one_out(alphas).squares, operator.add)
        return total

    def _with_penalty_rows(self, alpha: float) -> tuple[Array, Array]:
        """A and b of the least squares problem that has the penalty as d further rows."""
        A = self.problem.A
        b = self.problem.b
        xp = namespace(A)
        d = A.shape[1]
        zeros = full(b, (d, b.shape[1]), 0.0)
        return xp.concat([A, alpha**0.5 * identity(A, d)]), xp.concat([b, zeros])

    @functools.cached_property
    def _diagonalised(self) -> _Diagonalised:
        xp = namespace(self.problem.A)
        d = self.rows.n_features
        R = ops.triangular_factor(xp.concat(self._with_penalty_rows(self.least_alpha), axis=1))
        inverse = ops.decompose(xp.linalg.inv, R[:d, :d])
        effects = R[:d, d:]
        if not self.has_several_alphas:  # then nothing shrinks, and Q may be the identity
            return _Diagonalised(inverse, full(R, (d, 1), 0.0), effects)
        _, s, Qt = ops.decompose(xp.linalg.svd, inverse)
        return _Diagonalised(inverse @ Qt.T, s[:, None] ** 2, Qt @ effects)

    def _shrinkage(self, alphas: np.ndarray) -> Array:
        """(d, alphas): what each penalty leaves of each effect."""
        squares = self._diagonalised.squares
        increases = upload(squares, np.maximum(alphas - self.least_alpha, 0))
        return 1 / (1 + increases * squares)

    @functools.cached_property
    def _unpenalised_coef(self) -> Array:
        rule = self.rule
        if rule.uses_f_test:
            rule = rule._replace(residual_squares=residual_squares(self.rows, self.factor))
        return solve(self.factor, self.fit_intercept, rule).coef

    def _functions(self, coef: Array) -> LinearFunctions:
        place = self.rows.backend.asarray
        return self._in_users_columns(place(coef), place(self.problem.intercept(coef)))

    def _in_users_columns(self, coef: Array, shifted_intercept: Array) -> LinearFunctions:
        d = self.rows.n_features
        w = self.compaction.expand(coef.T, are_points=False)
        origin = self.compaction.expand(self.origin[None, :d], are_points=True)
        return LinearFunctions(w, origin, self.origin[d:] + shifted_intercept)

    def _leave_one_out(self, alphas: np.ndarray) -> "_LeaveOneOut":
        place = self.rows.backend.asarray
        return _LeaveOneOut(
            x_origin=place(self.factor.x_origin),
            x_mean=place(self.problem.x_mean),
            y_origin=place(self.factor.y_origin),
            y_mean=place(self.problem.y_mean),
            constant=place(self.problem.constant),
            T=place(self._diagonalised.T),
            effects=place(self._diagonalised.effects),
            shrinkage=place(self._shrinkage(alphas)),
        )


class _LeaveOneOut(NamedTuple):
    """A row of leverage h that is left out has the error residual / (1 - h)."""

    x_origin: Array
    x_mean: Array
    y_origin: Array
    y_mean: Array
    constant: Array
    T: Array
    effects: Array  # (d, targets)
    shrinkage: Array  # (d, alphas)

    def errors(self, block: Block) -> Array:
        """(rows, targets, alphas)."""
        tile = functools.partial(self._tile_errors, block)
        return ops.map_tiles(tile, block.X.shape[0], self._tile_rows())

    def squares(self, block: Block) -> Array:
        """(targets, alphas)."""
        block = block.present()
        n = block.X.shape[0]
        if n == 0:
            return full(self.T, (self.effects.shape[1], self.shrinkage.shape[1]), 0.0)
        weights = block.row_weights()

        def tile(span: slice) -> Array:
            return weighted_squares(weights[span], self._tile_errors(block, span))

        return ops.sum_tiles(tile, n, self._tile_rows())

    def _tile_rows(self) -> int:
        d, n_targets = self.effects.shape
        n_alphas = self.shrinkage.shape[1]
        return ops.tile_rows(4 * max(d, n_targets * n_alphas), at_least=256)

    def _tile_errors(self, block: Block, span: slice) -> Array:
        xp = namespace(self.T)
        d, n_targets = self.effects.shape
        Z = (as_float64(block.X[span, :]) - self.x_origin) @ self.T - self.x_mean @ self.T
        y = block.targets[span, :] - self.y_origin - self.y_mean
        coef = xp.reshape(self.effects[:, :, None] * self.shrinkage[:, None, :], (d, -1))
        residuals = y[:, :, None] - xp.reshape(Z @ coef, (y.shape[0], n_targets, -1))

        Z *= Z
        leverage: Array = Z @ self.shrinkage + self.constant**2
        if block.weights is not None:
            leverage = block.weights[span, None] * leverage
        divisors = xp.where(leverage < MAX_LEVERAGE, 1 - leverage, math.nan)
        errors: Array = residuals / divisors[:, None, :]
        return errors
