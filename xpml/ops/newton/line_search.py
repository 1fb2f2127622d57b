"""The minimum along a line of a convex, piecewise quadratic function, for a batch of them.

The two primitives serve rows that are one block. For several blocks, the functions beside them
take the derivatives from a pass over all.
"""

import functools
import sys
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from xpml.backend import Array, full, namespace, to_numpy, upload
from xpml.ops.linalg import column_dots
from xpml.ops.newton.loss import Margins, UnitLoss, loss_derivatives, slope_sums
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import down_columns

MAX_TRIALS = 60  # lengths that one search may try
MIN_BRACKET = 1e-12  # its width, as a fraction of its end
MAX_GROWTH = 4  # of a length that is too short, where Newton's step leaves the bracket
SHRINKAGE = 16  # of a length that is too long, while no shorter one has been tried
SLOPE_TOL = 1e-4  # a search along Newton's direction ends at this fraction of its first slope
# After a row with a huge entry has crossed its margin, any slope is small beside the first. So that
# search also goes on while the minimum seems to lie below this fraction of the length.
OVERSHOT = 0.5
BALANCE_TOL = 1e-12  # at the best intercept, the slopes sum to this fraction of their sizes
TINY = sys.float_info.min

# From step lengths to the first and the second derivative, as a (2, machines) table.
Derivatives: TypeAlias = Callable[[Array], Array]
Parabola: TypeAlias = tuple[Array, Array]  # its first and second derivative at length 0
# For each machine: the step's length on the host, and on the device; the intercept's drift for
# each unit of length; and the intercept's shift at the end.
LineStep: TypeAlias = tuple[np.ndarray, Array, Array, Array]


def bracketed_newton(
    derivatives: Derivatives, like: Array, slope: np.ndarray, tol: np.ndarray, is_along_line: bool
) -> np.ndarray:
    """Lengths at which the first derivative is within `tol` of 0; it is `slope` at length 0.

    It takes Newton's steps from a length of 1, within a bracket. `derivatives` takes its lengths
    beside `like`. A machine whose slope is not negative gets the length 0.
    """
    going = slope < 0
    lengths = np.where(going, 1.0, 0.0)
    short = np.zeros_like(slope)
    long = np.full_like(slope, np.inf)
    for _ in range(MAX_TRIALS):
        first, second = to_numpy(derivatives(upload(like, lengths)))
        short = np.where(first < 0, lengths, short)
        long = np.where(first < 0, long, lengths)
        root = lengths - first / second
        has_overshot = is_along_line & ~(root >= OVERSHOT * lengths)  # so too if a sum overflowed
        going &= ((np.abs(first) > tol) | has_overshot) & (short < long * (1 - MIN_BRACKET))
        going &= ~(np.abs(root - lengths) < MIN_BRACKET * lengths)
        if not going.any():
            return lengths
        # With unscaled columns, the root may lie many orders of magnitude away.
        longer = np.minimum(np.sqrt(short * long), MAX_GROWTH * lengths)
        fallback = np.where(short > 0, longer, lengths / SHRINKAGE)
        trial = np.where((short < root) & (root < long), root, fallback)
        lengths = np.where(going, trial, lengths)
    return np.where(going, short, lengths)


def step_lengths(
    of_loss: Derivatives, of_penalty: Derivatives, like: Array, slope: np.ndarray
) -> np.ndarray:
    """The lengths that minimise loss + penalty, whose derivative at length 0 is `slope`."""

    def derivatives(lengths: Array) -> Array:
        return of_loss(lengths) + of_penalty(lengths)

    return bracketed_newton(derivatives, like, slope, -SLOPE_TOL * slope, is_along_line=True)


def parabola_derivatives(first: Array, second: Array, lengths: Array) -> Array:
    """Those of the parabola that has these two at length 0."""
    return namespace(first).stack([first + lengths * second, second])


def intercept_shift(
    sums: Array, stiffness: Array, derivatives: Callable[[Array, Array], Array]
) -> Array:
    """The number to add to each machine's scores so that the rows' slopes sum to 0.

    `sums` are the `slope_sums`. `derivatives` takes a drift of all scores, and the lengths.
    """
    slope, size, curvature, host_stiffness = to_numpy(
        namespace(sums).concat([sums, stiffness[None, :]])
    )
    # Where no row is curved, the first trial is the width of a parabola.
    trial = -np.where(curvature > 0, slope / curvature, np.sign(slope) / host_stiffness)
    is_balanced = ~(np.abs(slope) > BALANCE_TOL * size)
    trial[is_balanced] = 0.0
    drift = upload(sums, trial)
    if is_balanced.all():
        return drift
    tol = BALANCE_TOL * size * np.abs(trial)
    along_drift = functools.partial(derivatives, drift)
    lengths = bracketed_newton(along_drift, sums, trial * slope, tol, is_along_line=False)
    return upload(sums, lengths * trial)


def curvature_sums(curvatures: Array, change: Array) -> tuple[Array, Array]:
    """Over the rows: the curvatures times the change of the scores, and the curvatures."""
    return column_dots(curvatures, change), down_columns(namespace(change).sum, curvatures)


def intercept_drift(curved_change: Array, curvature: Array) -> Array:
    """From the `curvature_sums`: the intercept's change that keeps the sum of the slopes."""
    drift: Array = -curved_change / namespace(curvature).maximum(curvature, TINY)
    return drift


@primitive
def best_shift(margins: Margins, unit_loss: UnitLoss, scores: Array) -> Array:
    """The `intercept_shift` for these rows."""
    derivatives = loss_derivatives.bind(margins, unit_loss, scores, None)
    return intercept_shift(slope_sums(margins, unit_loss, scores), unit_loss.stiffness, derivatives)


@primitive
def line_search(
    margins: Margins,
    free_intercept: bool,
    unit_loss: UnitLoss,
    scores: Array,
    curvatures: Array,
    change: Array,
    parabola: Parabola,
    slope: np.ndarray,
) -> LineStep:
    """The step that minimises the loss plus a parabola, as the scores move by `change`.

    Their sum has this `slope` at length 0. A free intercept drifts along the line, and at its end
    is shifted to its best.
    """
    if free_intercept:
        drift = intercept_drift(*curvature_sums(curvatures, change))
    else:
        drift = full(scores, scores.shape[1], 0.0)
    of_loss = loss_derivatives.bind(margins, unit_loss, scores, change, drift)
    of_penalty = functools.partial(parabola_derivatives, *parabola)
    lengths = step_lengths(of_loss, of_penalty, scores, to_numpy(slope))
    taken = upload(scores, lengths)
    if not free_intercept:
        return lengths, taken, drift, drift
    moved = scores + taken * (change + drift)
    return lengths, taken, drift, best_shift(margins, unit_loss, moved)
