"""Ridge regression that chooses its own penalty."""

from typing import Any, Self

import numpy as np

from xpml.backend import NUMPY, ArrayLike, Backend, to_numpy
from xpml.core.estimator import Regressor
from xpml.core.layout import Layout, State
from xpml.core.parameters import check_choice, check_flag
from xpml.core.validation import float_type, read_targets, read_weights
from xpml.exceptions import warn
from xpml.linalg.centred import Plane
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linear_model.base import PLANE_FIELDS, LinearModel, plane_rules
from xpml.linear_model.paths import Path
from xpml.linear_model.ridge import Ridge, Training, read_alphas
from xpml.model_selection.scorers import read_scorer, takes_weights
from xpml.model_selection.search import GridSearchCV


class _Predictions(Regressor):
    """Lets a scorer judge predictions that have been made already."""

    def predict(self, X: ArrayLike) -> ArrayLike:
        return X


class RidgeCV(LinearModel):
    """`Ridge` with the best of several penalties. Leave-one-out for all takes one factorisation.

    Parameters
    ----------
    alphas : array of shape (alphas,), default (0.1, 1.0, 10.0)
        The penalties to try.
    fit_intercept : bool, default True
        Whether the model has a constant term.
    scoring : str or callable, optional
        As for `GridSearchCV`; with leave-one-out it judges all rows' predictions at once. The
        default is the squared error for leave-one-out, and R² for other folds.
    cv : int, splitter or list of (train, test), optional
        By default each row is left out in turn, with all its weight.
    store_cv_results : bool, default False
        Keep ``cv_results_``. It needs leave-one-out.
    alpha_per_target : bool, default False
        Choose a penalty for each column of y. It needs leave-one-out.
    gcv_mode
        Has no effect: the method follows the shape of X.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    alpha_, best_score_ : float, or array of shape (targets,)
        The first of the best penalties, and its score.
    cv_results_ : array of shape (n, alphas) or (n, targets, alphas)
        Each row's weighted squared error when it is left out; with `scoring`, its prediction.
    coef_, intercept_, n_features_in_, feature_names_in_
        As for `Ridge`.

    Examples
    --------
    >>> import xpml
    >>> xpml.RidgeCV().fit([[0], [1], [2], [3]], [0, 1, 2, 3]).alpha_
    0.1
    """

    _saved = Layout(
        PLANE_FIELDS
        | dict.fromkeys(("alpha_", "best_score_"), "float | shown[t]")
        | {"cv_results_": "shown[n, a] | shown[n, t, a] | absent"},
        plane_rules,
    )

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        backend: str | Backend | None = None,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.backend = backend

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Score each penalty, and fit all rows with the best."""
        alphas = read_alphas("alphas", self.alphas, strictly=self.cv is None)
        intercept = check_flag("fit_intercept", self.fit_intercept)
        check_choice("gcv_mode", self.gcv_mode or "auto", ("auto", "svd", "eigen"))
        read_scorer(self.scoring)
        for name in ("store_cv_results", "alpha_per_target"):
            if check_flag(name, getattr(self, name)) and self.cv is not None:
                raise ValueError(f"{name}=True needs leave-one-out; use cv=None")
        with self._job_for(X, y, sample_weight):
            training = Training(X, y, sample_weight)
            if self.cv is None:
                plane, state = self._by_leave_one_out(training, alphas)
            else:
                ridge = Ridge(fit_intercept=intercept, backend=self.backend)
                grid = {"alpha": alphas.tolist()}
                search = GridSearchCV(ridge, grid, scoring=self.scoring, cv=self.cv)
                weights = {} if sample_weight is None else {"sample_weight": sample_weight}
                best = search.fit(X, y, **weights).best_estimator_
                plane = Plane(best._slopes, best._shift, best._level)
                state = {"alpha_": best.alpha, "best_score_": float(search.best_score_)}
            return self._adopt_plane(training.table, plane, training.is_flat, **state)

    def _by_leave_one_out(self, training: Training, alphas: np.ndarray) -> tuple[Plane, State]:
        if training.rows.n_present < 2:
            raise ValueError("leaving one out needs at least 2 rows, but X has 1 sample")
        path, state = training.path(bool(self.fit_intercept), alphas), dict[str, Any]()
        separately = self.alpha_per_target and training.n_targets > 1
        scores = np.full((1, len(alphas)), np.nan)
        if self.scoring is None and not self.store_cv_results:
            scores = -to_numpy(path.losses(alphas)) / training.rows.n_present
        if np.isnan(scores).any():  # which includes the need for each row's own error
            errors = self._errors(training, path, alphas)
            scores, results = self._score_predictions(training, errors, separately)
        scores = scores if separately else scores.mean(axis=0, keepdims=True)
        if (lost := np.isnan(scores).any(axis=0)).any():
            message = f"the score is NaN at alphas={alphas[lost].tolist()}; use another scoring"
            if lost.all():
                raise ValueError(message)
            warn(message)
        best = np.argmax(np.nan_to_num(scores, nan=-np.inf), axis=1)
        dtype = float_type(training.table.values, NUMPY)
        for name, values in (
            ("alpha_", alphas[best]),
            ("best_score_", scores[np.arange(len(best)), best]),
        ):
            state[name] = values.astype(dtype) if separately else float(values[0])
        if self.store_cv_results:
            state["cv_results_"] = (results[:, 0] if training.is_flat else results).astype(dtype)
        return path.plane(np.resize(alphas[best], training.n_targets)), state

    def _errors(self, training: Training, path: Path, alphas: np.ndarray) -> np.ndarray:
        """(rows, targets, alphas). A row that alone decides a coefficient takes a refit."""
        errors, (y, weights) = np.array(to_numpy(path.errors(alphas))), training.given
        weights = read_weights(weights, len(errors))
        for row in np.flatnonzero(np.isnan(errors).any(axis=(1, 2))):
            without = np.ones(len(errors)) if weights is None else weights.copy()
            without[row] = 0
            others = Training(training.table.values, y, without)
            refit, own = (
                others.path(bool(self.fit_intercept), alphas),
                training.rows.pick(np.array([row])),
            )
            for i, alpha in enumerate(alphas):
                predict = LinearFunctions(*refit.plane(np.full(training.n_targets, alpha)))
                errors[row, :, i] = to_numpy(own.targets - predict(own.X))[0]
        return errors

    def _score_predictions(
        self, training: Training, errors: np.ndarray, separately: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores (targets or 1, alphas), and what ``cv_results_`` holds."""
        y = to_numpy(read_targets(training.given[0], len(errors), NUMPY)).reshape(len(errors), -1)
        weights = read_weights(training.given[1], len(errors))
        if self.scoring is None:
            squares = errors**2 * (1 if weights is None else weights[:, None, None])
            return -squares.sum(axis=0) / training.rows.n_present, squares
        scorer, predictions = read_scorer(self.scoring), y[:, :, None] - errors
        more = {"sample_weight": weights} if weights is not None and takes_weights(scorer) else {}
        parts = range(y.shape[1]) if separately or training.is_flat else [slice(None)]
        scores = [
            [
                scorer(_Predictions(), predictions[:, j, i], y[:, j], **more)
                if np.isfinite(errors[:, :, i]).all()
                else np.nan
                for i in range(errors.shape[2])
            ]
            for j in parts
        ]
        return np.array(scores, np.float64), predictions
