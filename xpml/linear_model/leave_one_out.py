"""Scoring ridge's penalties by leaving each row out in turn. All results are on the host."""

import functools
from collections.abc import Callable

import numpy as np

from xpml.backend import NUMPY, ArrayLike, to_numpy
from xpml.core.estimator import Regressor
from xpml.core.validation import read_targets, read_weights
from xpml.linear_model.training import TrainingData
from xpml.model_selection.scorers import takes_weights


class _GivenPredictions(Regressor):
    """Lets a scorer judge predictions that have been made already, by passing them as X."""

    def predict(self, X: ArrayLike) -> ArrayLike:
        return X


class LeaveOneOut:
    """The errors of all rows at all penalties, from one path."""

    def __init__(self, data: TrainingData, fit_intercept: bool, alphas: np.ndarray) -> None:
        if data.rows.n_present < 2:
            raise ValueError("leaving one out needs at least 2 rows, but X has 1 sample")
        self.data = data
        self.fit_intercept = fit_intercept
        self.alphas = alphas
        self.path = data.path(fit_intercept, alphas)

    @functools.cached_property
    def errors(self) -> np.ndarray:
        """(rows, targets, alphas). A row that alone decides a coefficient takes a refit."""
        errors = np.array(to_numpy(self.path.loo_errors(self.alphas)))
        for row in np.flatnonzero(np.isnan(errors).any(axis=(1, 2))).tolist():
            errors[row] = self._errors_by_refit(row)
        return errors

    def squared_errors(self) -> np.ndarray:
        """(rows, targets, alphas), times the weights."""
        squares: np.ndarray = self.errors**2
        if self._weights is not None:
            squares *= self._weights[:, None, None]
        return squares

    def predictions(self) -> np.ndarray:
        """(rows, targets, alphas)."""
        predictions: np.ndarray = self._targets[:, :, None] - self.errors
        return predictions

    def mean_squared_errors(self, keep_errors: bool) -> np.ndarray:
        """(targets, alphas). Each row's own error is held only if `keep_errors`, or for a refit."""
        sums = None if keep_errors else to_numpy(self.path.loo_squares(self.alphas))
        if sums is None or np.isnan(sums).any():
            sums = self.squared_errors().sum(axis=0)
        means: np.ndarray = sums / self.data.rows.n_present
        return means

    def scores(self, scorer: Callable[..., float], per_target: bool) -> np.ndarray:
        """(targets or 1, alphas): the scorer's verdict on all rows' predictions at once.

        It is NaN at a penalty for which some error is not finite.
        """
        options = {}
        if self._weights is not None and takes_weights(scorer):
            options["sample_weight"] = self._weights
        columns: list[int | slice] = [slice(None)]
        if per_target or self.data.is_flat:
            columns = list(range(self.data.n_targets))

        predictions = self.predictions()
        is_finite = np.isfinite(self.errors).all(axis=(0, 1))
        scores = np.full((len(columns), len(self.alphas)), np.nan)
        for i, column in enumerate(columns):
            y = self._targets[:, column]
            for j in np.flatnonzero(is_finite):
                scores[i, j] = scorer(_GivenPredictions(), predictions[:, column, j], y, **options)
        return scores

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        n = self.data.rows.n_rows
        return to_numpy(read_targets(self.data.y, n, NUMPY)).reshape(n, -1)

    @functools.cached_property
    def _weights(self) -> np.ndarray | None:
        return read_weights(self.data.sample_weight, self.data.rows.n_rows)

    def _errors_by_refit(self, row: int) -> np.ndarray:
        """(targets, alphas)."""
        data = self.data
        weights = np.ones(data.rows.n_rows) if self._weights is None else self._weights.copy()
        weights[row] = 0
        others = TrainingData(data.table.values, data.y, weights)
        path = others.path(self.fit_intercept, self.alphas)
        left_out = data.rows.pick(np.array([row]))
        errors = []
        for alpha in self.alphas:
            predict = path.solve(np.full(data.n_targets, alpha))
            errors.append(to_numpy(left_out.targets - predict(left_out.X))[0])
        return np.stack(errors, axis=1)
