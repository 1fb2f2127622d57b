"""Twins of `xpml.ops.newton.loss` and `xpml.ops.newton.line_search`.

The loops take one machine at a time, so that its sums stay in registers. In them, an array with no
rows stands for None.
"""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, helper
from xpml.ops.newton import line_search as searches
from xpml.ops.newton import loss as losses
from xpml.ops.newton.line_search import (
    BALANCE_TOL,
    MAX_GROWTH,
    MAX_TRIALS,
    MIN_BRACKET,
    SHRINKAGE,
    SLOPE_TOL,
    TINY,
    LineStep,
    Parabola,
)
from xpml.ops.newton.loss import TEMPORARIES, Margins, UnitLoss
from xpml.ops.runtime.registry import decline

# Rows that are summed before their sum joins the total, which keeps the rounding of long sums
# small. So many rows also stay in the cache while each machine reads its column of them.
STRIP_ROWS = 64
# Scores in a search that one call makes whole. Each of its trials reads all the rows for a single
# machine, which is quick only while they fit in the cache.
MAX_SEARCHED = 2**16
NO_ROWS = np.empty((0, 0))


@helper()
def _slope_and_curvature(violation: float, stiffness: float, squared: bool) -> tuple[float, float]:
    slope = stiffness * violation
    curvature = stiffness if violation != 0 else 0.0
    if squared:
        return slope, curvature
    return min(max(slope, -1.0), 1.0), curvature if abs(slope) < 1 else 0.0


@losses.loss_terms.twin("cpu")
def loss_terms(
    margins: Margins,
    unit_loss: UnitLoss,
    products: Array,
    intercept: Array,
    offsets: Array | None,
    far: float,
) -> tuple[Array, Array, Array, Array]:
    """In one pass."""
    shifted = np.empty(products.shape)
    slopes = np.empty(products.shape)
    curvatures = np.empty(products.shape)
    sums = np.zeros((5, len(intercept)))
    offsets = NO_ROWS if offsets is None else offsets
    point = np.ascontiguousarray(products), intercept, offsets
    _terms(*margins, *unit_loss, *point, float(far), shifted, slopes, curvatures, sums)
    return shifted, slopes, curvatures, sums


@compiled()
def _terms(
    low: Array, high: Array, cost: Array, squared: bool, stiffness: Array,
    products: Array, intercept: Array, offsets: Array, far: float,
    shifted: Array, slopes: Array, curvatures: Array, sums: Array,
) -> None:  # fmt: skip
    n_rows, n_machines = products.shape
    is_smoothed = len(offsets) > 0
    for start in range(0, n_rows, STRIP_ROWS):
        for j in range(n_machines):
            loss = capped_loss = smoothing = linear = quadratic = 0.0
            for i in range(start, min(start + STRIP_ROWS, n_rows)):
                score = products[i, j] + intercept[j]
                free_score = min(max(score, low[i, j]), high[i, j])
                violation = score - free_score
                moved = score + offsets[i, j] if is_smoothed else score
                nearest = min(max(moved, low[i, j]), high[i, j])
                slope, curvature = _slope_and_curvature(moved - nearest, stiffness[j], squared)
                weight = cost[i, j]
                shifted[i, j] = moved
                slopes[i, j] = weight * slope
                curvatures[i, j] = weight * curvature

                size = abs(violation)
                capped = min(size, far)
                if squared:
                    loss += weight * (size * size)
                    capped_loss += weight * (capped * capped)
                    excess = violation - slope / 2
                    smoothing += weight * (excess * excess + slope * (nearest - free_score))
                    quadratic += weight * slope * slope / 4
                else:
                    loss += weight * size
                    capped_loss += weight * capped
                    smoothing += weight * (size - slope * (score - nearest))
                linear += weight * slope * (intercept[j] - nearest)
            sums[0, j] += loss
            sums[1, j] += capped_loss
            sums[2, j] += smoothing if is_smoothed else 0.0
            sums[3, j] += linear
            sums[4, j] += quadratic


@helper()
def _derivatives_over(
    low: Array, high: Array, cost: Array, scores: Array, change: Array,
    squared: bool, stiffness: float, j: int, drift: float, length: float, start: int, stop: int,
) -> tuple[float, float, float]:  # fmt: skip
    """Machine j's two derivatives on some rows, and the sum of the sizes of the first's terms."""
    has_change = len(change) > 0
    first = second = size = 0.0
    for i in range(start, stop):
        rate = change[i, j] + drift if has_change else drift
        score = scores[i, j] + length * rate
        violation = score - min(max(score, low[i, j]), high[i, j])
        slope, curvature = _slope_and_curvature(violation, stiffness, squared)
        weight = cost[i, j] * rate
        first += weight * slope
        second += weight * (curvature * rate)
        size += abs(weight * slope)
    return first, second, size


@losses.loss_derivatives.twin("cpu")
def loss_derivatives(
    margins: Margins,
    unit_loss: UnitLoss,
    scores: Array,
    change: Array | None,
    drift: Array,
    lengths: Array,
) -> Array:
    """In one pass."""
    line = scores, NO_ROWS if change is None else np.ascontiguousarray(change)

    def tile(span: slice) -> Array:
        sums = np.zeros((2, len(lengths)))
        _derivatives(*margins, *line, *unit_loss, drift, lengths, span.start, span.stop, sums)
        return sums

    return ops.sum_tiles(tile, len(scores), ops.tile_rows(TEMPORARIES * len(lengths)))


@compiled()
def _derivatives(
    low: Array, high: Array, cost: Array, scores: Array, change: Array, squared: bool,
    stiffness: Array, drift: Array, lengths: Array, start: int, stop: int, sums: Array,
) -> None:  # fmt: skip
    for strip in range(start, stop, STRIP_ROWS):
        end = min(strip + STRIP_ROWS, stop)
        for j in range(len(lengths)):
            first, second, _ = _derivatives_over(
                low, high, cost, scores, change,
                squared, stiffness[j], j, drift[j], lengths[j], strip, end,
            )  # fmt: skip
            sums[0, j] += first
            sums[1, j] += second


@searches.best_shift.twin("cpu")
def best_shift(margins: Margins, unit_loss: UnitLoss, scores: Array) -> Array:
    """All trials in one call."""
    if scores.size > MAX_SEARCHED:
        decline()
    shifts = np.zeros(scores.shape[1])
    _search(*margins, scores, NO_ROWS, *unit_loss, NO_ROWS, shifts)
    return shifts


@searches.line_search.twin("cpu")
def line_search(
    margins: Margins,
    free_intercept: bool,
    unit_loss: UnitLoss,
    scores: Array,
    curvatures: Array,
    change: Array,
    parabola: Parabola,
    slope: Array,
) -> LineStep:
    """All trials of a search in one call."""
    if scores.size > MAX_SEARCHED:
        decline()
    change = np.ascontiguousarray(change)
    zeros: Array = np.zeros((3, len(slope)))
    lengths, drift, shift = zeros
    if free_intercept:
        curvature = np.add.reduce(curvatures, axis=0)
        drift = -np.vecdot(curvatures.T, change.T) / np.maximum(curvature, TINY)
    line = np.array([slope, drift, *parabola])
    _search(*margins, scores, change, *unit_loss, line, lengths)
    if free_intercept:
        moved = scores + lengths * (change + drift)
        _search(*margins, moved, NO_ROWS, *unit_loss, NO_ROWS, shift)
    return lengths, lengths, drift, shift


@compiled()
def _search(
    low: Array, high: Array, cost: Array, scores: Array, change: Array,
    squared: bool, stiffness: Array, line: Array, out: Array,
) -> None:  # fmt: skip
    """`bracketed_newton` for each machine. One loop serves both searches, to be compiled once.

    `line` has four rows: the slope at length 0, the drift, and the parabola's two derivatives.
    The result is then the length. With no line it is the `intercept_shift`, for which a trial at
    length 0 first gives the drift.
    """
    n_rows = len(scores)
    is_shift = len(line) == 0
    for j in range(len(out)):
        if not is_shift and not line[0, j] < 0:
            continue
        length = 0.0 if is_shift else 1.0
        drift = 1.0 if is_shift else line[1, j]
        tol = 0.0 if is_shift else -SLOPE_TOL * line[0, j]
        short = 0.0
        long = math.inf
        for _ in range(MAX_TRIALS + 1 if is_shift else MAX_TRIALS):
            first = second = size = 0.0
            for strip in range(0, n_rows, STRIP_ROWS):
                strip_first, strip_second, strip_size = _derivatives_over(
                    low, high, cost, scores, change,
                    squared, stiffness[j], j, drift, length, strip, min(strip + STRIP_ROWS, n_rows),
                )  # fmt: skip
                first += strip_first
                second += strip_second
                size += strip_size

            if not is_shift:
                first += line[2, j] + length * line[3, j]
                second += line[3, j]
            elif length == 0:
                if not abs(first) > BALANCE_TOL * size:
                    break
                drift = -first / second if second > 0 else -math.copysign(1 / stiffness[j], first)
                tol = BALANCE_TOL * size * abs(drift)
                length = 1.0
                continue

            if first < 0:
                short = length
            else:
                long = length
            root = length - first / second
            is_open = abs(first) > tol and short < long * (1 - MIN_BRACKET)
            if not is_open or abs(root - length) < MIN_BRACKET * length:
                break
            if short < root < long:
                length = root
            elif short > 0:
                length = min(math.sqrt(short * long), MAX_GROWTH * length)
            else:
                length /= SHRINKAGE
        else:
            length = short
        out[j] = length * drift if is_shift else length
