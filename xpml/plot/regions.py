"""What a classifier of two columns predicts, across the plane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from xpml.backend import NUMPY, ArrayLike, to_numpy
from xpml.core.data.frames import as_frame, collected
from xpml.core.labels import present_values
from xpml.core.validation import check_length, read_table
from xpml.plot.canvas import INK, PLAIN, add_legend, draw_dots, draw_rings, load, open_axes

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

RESOLUTION = 400  # points along each side: about a pixel each, at matplotlib's usual size
PADDING = 0.08  # around the rows, as a fraction of their range


def decision_regions(
    model: Any, X: ArrayLike, y: ArrayLike = None, *, ax: Axes | None = None
) -> Axes:
    """Draw rows over the regions in which a model predicts each class.

    An SVM's support vectors are ringed. With two classes, its margins are dashed.

    Parameters
    ----------
    model : estimator
        A fitted classifier or K-means, or a search or pipeline that ends in one.
    X : array of shape (n, 2)
        The rows.
    y : array of shape (n,), optional
        Colours the rows; by default, their predictions do.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xpml.plot
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> ax = xpml.plot.decision_regions(xpml.SVC(C=10).fit(X, y), X, y)  # doctest: +SKIP
    """
    table = read_table(X)
    points = np.asarray(table.load(NUMPY), np.float64)
    if points.shape[1] != 2:
        raise ValueError(f"X has {points.shape[1]} columns; fit a model to 2, and pass those")
    y = present_values(model.predict(X) if y is None else y, "y").ravel()
    check_length(y, "y", len(points))
    span = np.ptp(points, axis=0)
    pad = PADDING * np.where(span > 0, span, 1)
    across, up = np.linspace(points.min(axis=0) - pad, points.max(axis=0) + pad, RESOLUTION).T
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    if table.columns is not None and table.columns.all_text:
        library = nw.get_native_namespace(as_frame(collected(X)))
        grid = nw.from_numpy(grid, list(table.columns.names), backend=library).to_native()
    predicted = to_numpy(model.predict(grid)).reshape(RESOLUTION, RESOLUTION)
    classes = np.union1d(predicted, y)
    support = _support_vectors(model)

    ax = open_axes(ax)
    colours = load("colors").to_rgba_array([f"C{i}" for i in range(len(classes))])
    regions = colours[np.searchsorted(classes, predicted)]
    box = (*across[[0, -1]], *up[[0, -1]])
    ax.imshow(regions, extent=box, origin="lower", aspect="auto", alpha=0.18)
    names = classes.tolist()
    handles: list[Artist] = [
        draw_dots(ax, points[y == label], len(points), color=colour)
        for label, colour in zip(classes, colours, strict=True)
    ]
    if support is not None:
        handles.append(draw_rings(ax, support, len(points)))
        names.append("support vector")
        if len(model.classes_) == 2:
            values = to_numpy(model.decision_function(grid)).reshape(predicted.shape)
            dashes = ["--", "-", "--"]
            widths = [0.8, 1.3, 0.8]
            ax.contour(
                across, up, values, [-1, 0, 1], colors=INK, linestyles=dashes, linewidths=widths
            )
    ax.set(xlim=box[:2], ylim=box[2:])
    if table.columns is not None and table.columns.any_text:
        ax.set_xlabel(table.columns.names[0], **PLAIN)
        ax.set_ylabel(table.columns.names[1], **PLAIN)
    if len(classes) <= len(np.unique(colours, axis=0)):  # a key to repeated colours would mislead
        add_legend(ax, handles, names)
    return ax


def _support_vectors(model: Any) -> np.ndarray | None:
    """In X's own units, if the model has any and a pipeline's steps can be undone."""
    model = getattr(model, "best_estimator_", model)
    steps = [step for _, step in model.steps] if hasattr(model, "steps") else [model]
    vectors: Any = getattr(steps.pop(), "support_vectors_", None)
    vectors = vectors.toarray() if hasattr(vectors, "toarray") else vectors
    for step in reversed(steps):
        if vectors is None or not hasattr(step, "inverse_transform"):
            return None
        vectors = step.inverse_transform(to_numpy(vectors))
    return None if vectors is None else to_numpy(vectors)
