"""Leave-one-out for least squares, from the leverages of one fit."""

from collections.abc import Sequence

import numpy as np

from xpml.backend import Array, ArrayLike, namespace, to_numpy
from xpml.core.blocks import Block
from xpml.core.estimator import clone
from xpml.core.folds import leave_out, take_rows
from xpml.core.sharing import Examples, SharedWork, attempt
from xpml.core.validation import float_type, read_table
from xpml.linear.inference import leverages
from xpml.linear.regression import LinearRegression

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
        for row in np.flatnonzero(leverage > HIGH_LEVERAGE).tolist():
            train, test = leave_out(row, rows.n_rows)
            other = clone(model).fit(*(take_rows(part, train) for part in data))
            predictions[row] = to_numpy(other.predict(take_rows(data.X, test)))
    dtype = float_type(table.values, table.home)
    return table.home.asarray(predictions if rows.target_shape else predictions[:, 0], dtype)


SHARED_WORK: dict[type, SharedWork] = {LinearRegression: SharedWork(leave_each_out=leave_each_out)}
