"""The ridge path from the n x n products K = A A' of the rows: coef = A' (K + alpha I)^-1 b."""

import functools
import math

import numpy as np

from xpml import ops
from xpml.backend import Array, full, namespace, upload
from xpml.core.data.blocks import Rows
from xpml.linalg.cholesky import plus_diagonal
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linear_model.centred_problem import CentredProblem
from xpml.linear_model.paths.base import Path, weighted_squares

MAX_CONDITION = 1e9  # of K + alpha I; beyond it, too few digits are left


class DualPath(Path):
    """For more columns than rows."""

    def __init__(self, rows: Rows, fit_intercept: bool, alphas: np.ndarray) -> None:
        self.rows = rows
        self.fit_intercept = fit_intercept
        self.least_alpha = float(alphas.min())
        self.has_several_alphas = bool(alphas.max() > self.least_alpha)
        self.problem = CentredProblem(rows.whole(), fit_intercept)
        A = self.problem.A
        self.K = A.row_products()
        self.norm = float(rows.backend.xp.linalg.matrix_norm(self.K))  # no eigenvalue is larger
        if fit_intercept:
            # Centring gives the constant direction the eigenvalue 0. It gets the largest instead,
            # so that K is regular and that direction can be told from the others.
            eigenvalue = 2 * (self.norm or 1.0)
            self.K += (eigenvalue / A.total_weight * A.root_weights) * A.root_weights.T

    def is_accurate(self) -> bool:
        """Whether squaring the rows leaves enough digits at the least penalty."""
        if not math.isfinite(self.norm):
            return False
        needed_eigenvalue = self.norm / MAX_CONDITION - self.least_alpha
        if needed_eigenvalue < 0:
            return True
        if self.K.shape[0] == 1:
            return False
        eigenvalues, _ = self._eigenpairs
        return float(eigenvalues[0, 0]) > needed_eigenvalue

    def solve(self, alpha: np.ndarray) -> LinearFunctions:
        K = self.K
        b = self.problem.b
        if self.has_several_alphas:
            eigenvalues, U = self._eigenpairs
            dual_coef = U @ (U.T @ b / (eigenvalues + upload(K, alpha)))
        else:
            penalised = plus_diagonal(K, full(K, K.shape[0], float(alpha[0])))
            dual_coef = ops.decompose(namespace(K).linalg.solve, penalised, b)
        return self.problem.functions(self.problem.A.transposed_times(dual_coef))

    def loo_errors(self, alphas: np.ndarray) -> Array:
        present_errors = self._errors_of_present_rows(alphas)
        if self.rows.n_present == self.rows.n_rows:
            return present_errors

        # A row of weight 0 is left out of every fit, so its error is its residual.
        xp = namespace(self.K)
        n_targets = present_errors.shape[1]
        block = self.rows.pick(np.arange(self.rows.n_rows))
        residuals = [
            block.targets - self.solve(np.full(n_targets, alpha))(block.X) for alpha in alphas
        ]
        errors = xp.stack(residuals, axis=2)
        ops.put(errors, xp.nonzero(block.row_weights() > 0)[0], present_errors)
        return errors

    def loo_squares(self, alphas: np.ndarray) -> Array:
        weights = self.problem.A.root_weights[:, 0] ** 2
        return weighted_squares(weights, self._errors_of_present_rows(alphas))

    @functools.cached_property
    def _eigenpairs(self) -> tuple[Array, Array]:
        """K's eigenvalues as an ascending column, and their vectors, without the constant one."""
        xp = namespace(self.K)
        eigenvalues, U = ops.decompose(xp.linalg.eigh, self.K)
        n = self.K.shape[0]
        count = n - 1 if self.fit_intercept else n
        return xp.maximum(eigenvalues[:count, None], 0.0), U[:, :count]

    def _errors_of_present_rows(self, alphas: np.ndarray) -> Array:
        """Each is the row's entry of (K + alpha I)^-1 b over that of the inverse's diagonal."""
        xp = namespace(self.K)
        b = self.problem.b
        eigenvalues, U = self._eigenpairs
        inverses = 1 / (eigenvalues + upload(U, alphas))  # (directions, alphas)
        effects = xp.reshape((U.T @ b)[:, :, None] * inverses[:, None, :], (U.shape[1], -1))
        dual_coef = xp.reshape(U @ effects, (*b.shape, -1))
        diagonals = (U * U) @ inverses
        return dual_coef / (self.problem.A.root_weights * diagonals)[:, None, :]
