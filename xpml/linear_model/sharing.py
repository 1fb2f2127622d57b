"""Leave-one-out from the leverages of one fit, and all of ridge's penalties from one factor."""

from collections.abc import Iterator, Sequence

import numpy as np

from xpml.backend import Array, ArrayLike, namespace, to_numpy
from xpml.core.data.blocks import Block
from xpml.core.estimator import clone
from xpml.core.folds import Fold, leave_out, take_rows
from xpml.core.sharing import SHARED_WORK, Examples, Fitted, SharedWork, attempt
from xpml.core.validation import float_type, read_table
from xpml.linear_model.inference.covariances import leverages
from xpml.linear_model.ols import LinearRegression
from xpml.linear_model.ridge import Ridge, Training

HIGH_LEVERAGE = 1 - 1e-5  # beyond this, 1 - leverage has too few digits, so the row is refitted


def leave_each_out(
    models: Sequence[LinearRegression], data: Examples, method: str
) -> list[ArrayLike | Exception]:
    """A row of leverage h is predicted as y - residual / (1 - h)."""
    return [attempt(_predict_each_from_the_rest, model, data) for model in models]


def _predict_each_from_the_rest(model: LinearRegression, data: Examples) -> ArrayLike:
    with model._job_for(data.X):
        table = read_table(data.X)
        rows = model._open(table, data.y, data.weights)
        fit = model._least_squares(table, rows)[1]

        def leverage_and_predictions(block: Block) -> Array:
            assert block.y is not None
            h = leverages(block, fit)[:, None]
            predictions = block.y - (block.y - fit.predict(block.X)) / (1 - h)
            return namespace(h).concat([h, predictions], axis=1)

        leverage, predictions = np.hsplit(to_numpy(rows.collect(leverage_and_predictions)), [1])
        for row in np.flatnonzero((leverage > HIGH_LEVERAGE) | bool(model.positive)).tolist():
            train, test = leave_out(row, rows.n_rows)
            other = clone(model).fit(*(take_rows(part, train) for part in data))
            predictions[row] = to_numpy(other.predict(take_rows(data.X, test)))
    dtype = float_type(table.values, table.input_device)
    return table.input_device.asarray(
        predictions if rows.target_shape else predictions[:, 0], dtype
    )


def fit_ridge_folds(
    models: Sequence[Ridge], data: Examples, folds: Sequence[Fold]
) -> Iterator[Fitted]:
    """Fits that need no factor, and any that fail, are left to be made separately."""
    for j, (train, _) in enumerate(folds):
        for intercept in (True, False):
            chosen = [
                i
                for i, m in enumerate(models)
                if m.fit_intercept is intercept and m.positive is False
            ]
            fitted = (
                attempt(_fit_ridges, [models[i] for i in chosen], data, train) if chosen else []
            )
            if not isinstance(fitted, Exception):
                yield from (Fitted(i, j, model) for i, model in zip(chosen, fitted, strict=False))


def _fit_ridges(models: list[Ridge], data: Examples, train: np.ndarray) -> list[Ridge]:
    with models[0]._job_for(data.X):
        training = Training(*(take_rows(part, train) for part in data))
        if training.needs_iteration:
            return []
        alphas = [model._penalties(training.n_targets) for model in models]
        path = training.path(models[0].fit_intercept, np.concatenate(alphas))
        return [
            clone(model)._adopt_plane(
                training.table, path.plane(alpha), training.is_flat, n_iter_=1
            )
            for model, alpha in zip(models, alphas, strict=True)
        ]


SHARED_WORK.update(
    {
        LinearRegression: SharedWork(leave_each_out=leave_each_out),
        Ridge: SharedWork(fit_ridge_folds, across=("alpha",)),
    }
)
