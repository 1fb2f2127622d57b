"""What a regression leaves unexplained."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xpml.backend import ArrayLike, to_numpy
from xpml.core.validation import as_numbers
from xpml.linear_model import Inference
from xpml.plot.canvas import INK, PLAIN, add_legend, draw_dots, load, open_axes, read_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BINS = 15  # enough to show a bend
MIN_IN_BIN = 15  # rows, for a steady mean
MARKED = 3  # rows, as in R
COOKS_LIMIT = 0.5  # as in R


def residuals(model: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw y minus the prediction against the prediction, with a line through the local means.

    A bend in that line is a term that the model lacks; a fan of points is uneven variance.

    Parameters
    ----------
    model : estimator
        A fitted regressor of one target.
    X : array of shape (n, d)
        The rows.
    y : array of shape (n,)
        Their targets.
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
    predicted = to_numpy(model.predict(X))
    targets = to_numpy(as_numbers(y, "y"))
    n = len(predicted)
    if not targets.size == predicted.size == n:
        raise ValueError(
            f"y has shape {targets.shape}, and the predictions {predicted.shape}; "
            "draw one target, with a value for each row"
        )
    points = np.column_stack([predicted, targets.ravel() - predicted.ravel()])

    ax = open_axes(ax)
    ax.axhline(0, color=INK, linewidth=0.8)
    _draw_with_means(ax, points)
    ax.set(xlabel="predicted", ylabel="residual")
    return ax


def _draw_with_means(ax: Axes, points: np.ndarray) -> None:
    draw_dots(ax, points, len(points), alpha=0.6, color="C0")
    if (count := min(len(points) // MIN_IN_BIN, MAX_BINS)) > 2:
        bins = np.array_split(points[np.argsort(points[:, 0])], count)
        ax.plot(*np.transpose([each.mean(axis=0) for each in bins]), color="C1")
    ax.ticklabel_format(scilimits=(-3, 5))  # longer numbers would run into each other


def diagnostics(result: Inference, *, labels: Any = None, ax: Any = None) -> np.ndarray:
    """Draw the four usual checks of a least squares fit.

    They show a term that the model lacks, errors that are not normal, uneven variance, and rows
    that sway the fit. The three rows of the largest Cook's distance are marked by their numbers.

    Parameters
    ----------
    result : Inference
        From `LinearRegression.inference`.
    labels : sequence of length n, optional
        Names for those rows, such as a frame's index.
    ax : four matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes, of shape (2, 2)

    Examples
    --------
    >>> import xpml.plot
    >>> X, y = [[1], [2], [3], [4]], [2, 4, 5, 8]
    >>> result = xpml.LinearRegression().fit(X, y).inference(X, y)
    >>> axes = xpml.plot.diagnostics(result)  # doctest: +SKIP
    """
    from scipy.special import ndtri

    if not isinstance(result, Inference):
        raise TypeError(f"result is a {type(result).__name__}; pass model.inference(X, y)")
    found = result.get_influence()
    arrays = (
        found.fittedvalues,
        found.resid,
        found.resid_studentized_internal,
        found.hat_matrix_diag,
    )
    table = np.stack([to_numpy(a) for a in (*arrays, found.cooks_distance[0])])
    names = read_names(labels, table.shape[1], "labels")
    rows = np.flatnonzero(np.isfinite(table).all(axis=0))
    if not len(rows):
        raise ValueError("the fit is exact, so there are no residuals to draw")
    fitted, errors, student, leverage, cook = table[:, rows]
    quantiles = ndtri((np.argsort(np.argsort(student)) + 0.5) / len(rows))
    if ax is None:
        ax = load("pyplot").subplots(2, 2, figsize=(8, 7), layout="constrained")[1]
    axes = np.reshape(ax, (2, 2))
    label = "studentised residual"
    panels = [
        ("Residuals", "predicted", fitted, "residual", errors),
        ("Normal Q-Q", "normal quantile", quantiles, label, student),
        ("Scale-location", "predicted", fitted, f"root of |{label}|", np.sqrt(np.abs(student))),
        ("Influence", "leverage", leverage, label, student),
    ]
    for own, (title, xlabel, x, ylabel, y) in zip(axes.flat, panels, strict=True):
        points = np.column_stack([x, y])
        if x is fitted:
            _draw_with_means(own, points)
        else:
            draw_dots(own, points, len(rows), alpha=0.6, color="C0")
        for i in np.argsort(-cook)[:MARKED]:
            own.annotate(
                names[rows[i]], points[i], (3, 3), textcoords="offset points", size=8, **PLAIN
            )
        own.margins(0.08)
        own.set(title=title, xlabel=xlabel, ylabel=ylabel)
    axes[0, 1].axline((0, 0), slope=1, color=INK, linewidth=0.8)
    for own in (axes[0, 0], axes[1, 1]):
        own.axhline(0, color=INK, linewidth=0.8)
    _draw_cooks_limit(axes[1, 1], round(result.n_obs - result.df_resid))
    return axes


def _draw_cooks_limit(ax: Axes, coefficients: int) -> None:
    """Where Cook's distance is COOKS_LIMIT, if that is in view."""
    view = {"xlim": (0, ax.get_xlim()[1]), "ylim": ax.get_ylim()}
    leverage = np.linspace(0, min(view["xlim"][1], 1), 200)[1:]
    limit = np.sqrt(COOKS_LIMIT * coefficients * (1 - leverage) / leverage)
    lines = ax.plot(leverage, limit, leverage, -limit, color="C3", linestyle="--", linewidth=0.8)
    if limit[-1] < np.abs(view["ylim"]).max():
        add_legend(ax, lines[:1], [f"Cook's distance {COOKS_LIMIT}"])
    ax.set(**view)
