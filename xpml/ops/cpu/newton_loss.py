"""Twins of `xpml.ops.newton.loss` and `xpml.ops.newton.line_search`.

The loops take one machine at a time, and vectorise along its rows. So they see each table
transposed, which costs nothing if it is in Fortran order. The tables that they make are.
"""

import math
from collections.abc import Iterator

import numpy as np

from xpml.ops.cpu.compiling import REORDER, Array, compiled, helper
from xpml.ops.newton import line_search as searches
from xpml.ops.newton import loss as losses
from xpml.ops.newton.line_search import (
    BALANCE_TOL,
    MAX_GROWTH,
    MAX_TRIALS,
    MIN_BRACKET,
    OVERSHOT,
    SHRINKAGE,
    SLOPE_TOL,
    TINY,
    LineStep,
    Parabola,
)
from xpml.ops.newton.loss import Margins, UnitLoss


def _by_machine(*tables: Array) -> Iterator[Array]:
    return map(np.ascontiguousarray, map(np.ndarray.transpose, tables))


@helper()
def _at_score(
    score: float, shift: float, low: float, high: float, stiffness: float, max_slope: float
) -> tuple[float, float, float, float, float]:
    """The shifted score, the nearest free one, the violation, the slope and the curvature.

    They are computed here, since the callers' sums and differences may be reordered.
    """
    shifted = score + shift
    nearest = shifted if shifted > low else low
    nearest = nearest if nearest < high else high
    violation = shifted - nearest
    slope = stiffness * violation
    is_linear = abs(slope) > max_slope
    curvature = stiffness if (violation != 0) & (abs(slope) < max_slope) else 0.0
    return shifted, nearest, violation, math.copysign(1.0, slope) if is_linear else slope, curvature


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
    n_rows, n_machines = products.shape
    shifted = np.empty((n_machines, n_rows))
    slopes = np.empty((n_machines, n_rows))
    curvatures = np.empty((n_machines, n_rows))
    sums = np.empty((5, n_machines))
    is_smoothed = offsets is not None
    tables = _by_machine(*margins, products, offsets if is_smoothed else margins.cost)
    _terms(
        *tables, is_smoothed, *unit_loss, intercept, float(far), shifted, slopes, curvatures, sums
    )
    return shifted.T, slopes.T, curvatures.T, sums


@compiled(*REORDER)
def _terms(
    low: Array, high: Array, cost: Array, products: Array, offsets: Array, is_smoothed: bool,
    squared: bool, stiffnesses: Array, intercepts: Array, far: float,
    shifted: Array, slopes: Array, curvatures: Array, sums: Array,
) -> None:  # fmt: skip
    """The offsets count only if the loss `is_smoothed`."""
    max_slope = math.inf if squared else 1.0
    for j in range(len(products)):
        stiffness = stiffnesses[j]
        intercept = intercepts[j]
        loss = capped_loss = smoothing = linear = quadratic = 0.0
        for i in range(products.shape[1]):
            score, free_score, violation, _, _ = _at_score(
                products[j, i], intercept, low[j, i], high[j, i], stiffness, max_slope
            )
            offset = offsets[j, i] * is_smoothed
            moved, nearest, _, slope, curvature = _at_score(
                score, offset, low[j, i], high[j, i], stiffness, max_slope
            )
            weight = cost[j, i]
            shifted[j, i] = moved
            slopes[j, i] = weight * slope
            curvatures[j, i] = weight * curvature

            size = abs(violation)
            capped = size if size < far else far
            excess = violation - slope / 2
            above_square = excess * excess + slope * (nearest - free_score)
            above_kink = size - slope * (score - nearest)
            loss += weight * (size * size if squared else size)
            capped_loss += weight * (capped * capped if squared else capped)
            smoothing += weight * (above_square if squared else above_kink)
            linear += weight * slope * (intercept - nearest)
            quadratic += weight * slope * slope
        sums[0, j] = loss
        sums[1, j] = capped_loss
        sums[2, j] = smoothing if is_smoothed else 0.0
        sums[3, j] = linear
        sums[4, j] = quadratic / 4 if squared else 0.0


@helper(*REORDER)
def _sums_at(
    low: Array, high: Array, cost: Array, scores: Array, change: Array, j: int, squared: bool,
    stiffness: float, drift: float, length: float, shift: float, is_along_line: bool,
) -> tuple[float, float, float]:  # fmt: skip
    """Machine j's first derivative, the sum of its terms' sizes, and the second derivative.

    They are taken at ``scores + length * (change + drift) + shift``, by the length or the shift.
    """
    max_slope = math.inf if squared else 1.0
    first = size = second = 0.0
    for i in range(scores.shape[1]):
        rate = change[j, i] + drift
        _, _, _, slope, curvature = _at_score(
            scores[j, i] + length * rate, shift, low[j, i], high[j, i], stiffness, max_slope
        )
        rate = rate if is_along_line else 1.0
        weight = cost[j, i] * rate
        first += weight * slope
        size += abs(weight * slope)
        second += weight * (curvature * rate)
    return first, size, second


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
    sums = np.empty((3, len(lengths)))
    if change is not None:
        _sums(*_by_machine(*margins, scores, change), *unit_loss, drift, lengths, True, sums)
        return sums[::2]
    _sums(*_by_machine(*margins, scores, scores), *unit_loss, drift, lengths, False, sums)
    return np.array([drift * sums[0], drift * drift * sums[2]])


@losses.slope_sums.twin("cpu")
def slope_sums(margins: Margins, unit_loss: UnitLoss, scores: Array) -> Array:
    """In one pass."""
    zeros = np.zeros(scores.shape[1])
    sums = np.empty((3, len(zeros)))
    _sums(*_by_machine(*margins, scores, scores), *unit_loss, zeros, zeros, False, sums)
    return sums


@compiled()
def _sums(
    low: Array, high: Array, cost: Array, scores: Array, change: Array, squared: bool,
    stiffness: Array, drift: Array, lengths: Array, has_change: bool, sums: Array,
) -> None:  # fmt: skip
    for j in range(len(lengths)):
        length = lengths[j] if has_change else 0.0
        shift = 0.0 if has_change else lengths[j] * drift[j]
        sums[0, j], sums[1, j], sums[2, j] = _sums_at(
            low, high, cost, scores, change, j,
            squared, stiffness[j], drift[j], length, shift, has_change,
        )  # fmt: skip


@searches.best_shift.twin("cpu")
def best_shift(margins: Margins, unit_loss: UnitLoss, scores: Array) -> Array:
    """As the end of a line search that has no slope to follow."""
    step = np.zeros((3, scores.shape[1]))
    zeros = np.zeros(scores.shape[1])
    _search(*_by_machine(*margins, scores, scores), *unit_loss, zeros, zeros, zeros, True, step)
    return step[2]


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
    """All trials of both searches in one call."""
    step = np.zeros((3, len(slope)))
    tables = [*_by_machine(*margins, scores, change)]
    if free_intercept:
        curvature = np.add.reduce(curvatures, 0)
        step[1] = -np.vecdot(curvatures.T, tables[-1]) / np.maximum(curvature, TINY)
    _search(*tables, *unit_loss, slope, *parabola, free_intercept, step)
    lengths = step[0]
    return lengths, lengths, step[1], step[2]


@compiled()
def _search(
    low: Array, high: Array, cost: Array, scores: Array, change: Array,
    squared: bool, stiffness: Array, slope: Array, parabola_first: Array, parabola_second: Array,
    free_intercept: bool, step: Array,
) -> None:  # fmt: skip
    """`bracketed_newton` along each machine's line, and then for its `intercept_shift`.

    The rows of `step` are the lengths, the drifts, which are given, and the shifts. One loop serves
    both searches, to be compiled once. A trial at 0 gives the second search its unit.
    """
    for j in range(len(slope)):
        for search in range(0 if slope[j] < 0 else 1, 2 if free_intercept else 1):
            is_along_line = search == 0
            trial = 1.0 if is_along_line else 0.0
            unit = 1.0
            tol = -SLOPE_TOL * slope[j]
            short = 0.0
            long = math.inf
            for _ in range(MAX_TRIALS + search):
                length = trial if is_along_line else step[0, j]
                shift = 0.0 if is_along_line else trial * unit
                first, size, second = _sums_at(
                    low, high, cost, scores, change, j,
                    squared, stiffness[j], step[1, j], length, shift, is_along_line,
                )  # fmt: skip
                if is_along_line:
                    first += parabola_first[j] + trial * parabola_second[j]
                    second += parabola_second[j]
                elif trial == 0:
                    if not abs(first) > BALANCE_TOL * size:
                        break
                    unit = -first / second if second > 0 else -first / abs(first) / stiffness[j]
                    tol = BALANCE_TOL * size * abs(unit)
                    trial = 1.0
                    continue
                first *= unit
                second *= unit * unit

                if first < 0:
                    short = trial
                else:
                    long = trial
                root = trial - first / second
                has_overshot = is_along_line and not root >= OVERSHOT * trial
                is_open = (abs(first) > tol or has_overshot) and short < long * (1 - MIN_BRACKET)
                if not is_open or abs(root - trial) < MIN_BRACKET * trial:
                    break
                if short < root < long:
                    trial = root
                elif short > 0:
                    trial = min(math.sqrt(short * long), MAX_GROWTH * trial)
                else:
                    trial /= SHRINKAGE
            else:
                trial = short
            step[0 if is_along_line else 2, j] = trial * unit
