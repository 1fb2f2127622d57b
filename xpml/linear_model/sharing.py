"""Leave-one-out from the leverages of one fit, and all of ridge's penalties from one factor."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from xpml.backend import Array, ArrayLike, namespace, to_numpy
from xpml.core.data.blocks import Block
from xpml.core.estimator import clone
from xpml.core.folds import Fold, leave_out, take_rows
from xpml.core.sharing import SHARED_WORK, Examples, Fitted, SharedWork, attempt
from xpml.core.validation import float_type, read_table
from xpml.linear_model.inference.residuals import leverages
from xpml.linear_model.ols import LinearRegression
from xpml.linear_model.ridge import Ridge
from xpml.linear_model.solution import Solution
from xpml.linear_model.training import TrainingData

MAX_LEVERAGE = 1 - 1e-5  # beyond this, 1 - leverage has too few digits, so the row is refitted


def leave_each_out(
    models: Sequence[LinearRegression], data: Examples, method: str
) -> list[ArrayLike | Exception]:
    """Each row's prediction by each model, when that is fitted on all the other rows."""
    return [attempt(_predict_each_from_the_rest, model, data) for model in models]


def _predict_each_from_the_rest(model: LinearRegression, data: Examples) -> ArrayLike:
    with model._job_for(data.X):
        table = read_table(data.X)
        rows = model._open(table, data.y, data.weights)
        solution = model._least_squares(table, rows).solution.on(rows.backend)
        by_row = to_numpy(rows.collect(functools.partial(_leverages_and_predictions, solution)))
        leverage = by_row[:, 0]
        predictions = by_row[:, 1:]

        if model.positive:  # the formula does not hold under constraints
            refitted = list(range(rows.n_rows))
        else:
            refitted = np.flatnonzero(leverage > MAX_LEVERAGE).tolist()
        for row in refitted:
            train, test = leave_out(row, rows.n_rows)
            other = clone(model).fit(*(take_rows(part, train) for part in data))
            predictions[row] = to_numpy(other.predict(take_rows(data.X, test)))

    if not rows.target_shape:
        predictions = predictions[:, 0]
    return table.input_device.asarray(predictions, float_type(table.values, table.input_device))


def _leverages_and_predictions(solution: Solution, block: Block) -> Array:
    """(rows, 1 + targets). A row of leverage h is predicted as y - residual / (1 - h)."""
    leverage = leverages(solution.whiten(block.dense_X), block.row_weights())[:, None]
    residuals = block.targets - solution.predict(block.dense_X)
    predictions = block.targets - residuals / (1 - leverage)
    return namespace(leverage).concat([leverage, predictions], axis=1)


def fit_ridge_folds(
    models: Sequence[Ridge], data: Examples, folds: Sequence[Fold]
) -> Iterator[Fitted]:
    """Fits that need no factor, and any that fail, are left to be made separately."""
    groups = [
        [i for i, model in enumerate(models) if _shares_a_path(model, fit_intercept)]
        for fit_intercept in (True, False)
    ]
    for fold, (train, _) in enumerate(folds):
        for group in filter(None, groups):
            fitted = attempt(_fit_on_one_path, [models[i] for i in group], data, train)
            if fitted is None or isinstance(fitted, Exception):
                continue
            for candidate, model in zip(group, fitted, strict=True):
                yield Fitted(candidate, fold, model)


def _shares_a_path(model: Ridge, fit_intercept: bool) -> bool:
    """The parameters are still unchecked, so only True and False themselves will do."""
    return model.fit_intercept is fit_intercept and model.positive is False


def _fit_on_one_path(models: list[Ridge], data: Examples, train: np.ndarray) -> list[Ridge] | None:
    """Fitted copies of the models; None if these rows are solved iteratively."""
    with models[0]._job_for(data.X):
        training = TrainingData(*(take_rows(part, train) for part in data))
        if training.needs_iteration:
            return None
        alphas = [model._penalties(training.n_targets) for model in models]
        path = training.path(models[0].fit_intercept, np.concatenate(alphas))
        return [
            clone(model)._set_solution(training, path.solve(alpha))
            for model, alpha in zip(models, alphas, strict=True)
        ]


SHARED_WORK.update(
    {
        LinearRegression: SharedWork(leave_each_out=leave_each_out),
        Ridge: SharedWork(fit_ridge_folds, across=("alpha",)),
    }
)
