"""What a regression leaves unexplained."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xpml.backend import ArrayLike, to_numpy
from xpml.core.validation import as_numbers
from xpml.plot.canvas import INK, draw_dots, open_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BINS, LEAST_IN_BIN = 15, 15  # enough bins to show a bend, each with a steady mean


def residuals(model: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw y minus the prediction against the prediction, with a line through the local means.

    A bend in that line is a term that the model lacks; a fan of points is uneven variance.

    Parameters
    ----------
    model : estimator
        A fitted regressor of one target.
    X : array of shape (n, d)
    y : array of shape (n,)
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xpml.plot
    >>> X, y = [[1], [2], [3], [4]], [2, 4, 5, 8]
    >>> ax = xpml.plot.residuals(xpml.LinearRegression().fit(X, y), X, y)  # doctest: +SKIP
    """
    predicted, targets = to_numpy(model.predict(X)), to_numpy(as_numbers(y, "y"))
    n = len(predicted)
    if not targets.size == predicted.size == n:
        raise ValueError(
            f"y has shape {targets.shape}, and the predictions {predicted.shape}; "
            "draw one target, with a value for each row"
        )
    points = np.column_stack([predicted, targets.ravel() - predicted.ravel()])

    ax = open_axes(ax)
    ax.axhline(0, color=INK, linewidth=0.8)
    draw_dots(ax, points, n, alpha=0.6, color="C0")
    if (count := min(n // LEAST_IN_BIN, MOST_BINS)) > 2:
        bins = np.array_split(points[np.argsort(points[:, 0])], count)
        ax.plot(*np.transpose([each.mean(axis=0) for each in bins]), color="C1")
    ax.ticklabel_format(scilimits=(-3, 5))  # longer numbers would run into each other
    ax.set(xlabel="predicted", ylabel="residual")
    return ax
