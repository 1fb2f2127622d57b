"""Example inputs for `xpml.ops.newton`."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.ops.newton.line_search import best_shift, curvature_sums, intercept_drift, line_search
from xpml.ops.newton.loss import Margins, UnitLoss, loss_derivatives, loss_terms, slope_sums
from xpml.ops.newton.systems import solve_newton_systems, weighted_grams
from xpml.ops.runtime.registry import Maker

ROWS = 301
MACHINES = 4


def _losses(make: Maker) -> Iterator[tuple[Margins, UnitLoss]]:
    """Rows with a lower bound, an upper bound or both, under a square and under a kink."""
    low = make.doubles(ROWS, MACHINES)
    high = low + 0.5
    low[::3, :] = -np.inf
    high[1::3, :] = np.inf
    margins = Margins(low, high, make.doubles(ROWS, MACHINES) ** 2)
    for squared in (True, False):
        yield margins, UnitLoss(squared, 0.5 + make.doubles(MACHINES) ** 2)


@loss_terms.examples()
def _term_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for margins, unit_loss in _losses(make):
        point = make.doubles(ROWS, MACHINES), make.doubles(MACHINES)
        yield margins, unit_loss, *point, make.doubles(ROWS, MACHINES) / 4, 1.5
        if unit_loss.squared:
            yield margins, UnitLoss(True, 0 * unit_loss.stiffness + 2), *point, None, 1.5


@loss_derivatives.examples()
def _derivative_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for loss, change in itertools.product(_losses(make), (make.doubles(ROWS, MACHINES), None)):
        scores = make.doubles(ROWS, MACHINES)
        yield *loss, scores, change, make.doubles(MACHINES), make.doubles(MACHINES)


@slope_sums.examples()
def _sum_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for loss in _losses(make):
        yield *loss, make.doubles(ROWS, MACHINES)


@line_search.examples(tolerance=1e-10)  # a search ends anywhere within its own tolerance
def _search_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    """Directions that are far too short, about right and far too long, downhill and uphill."""
    size = np.array([1e-3, 0.1, -0.1, 1e3])  # for each machine
    for loss, free_intercept in itertools.product(_losses(make), (True, False)):
        margins, unit_loss = loss
        scores = make.doubles(ROWS, MACHINES)
        curvatures = margins.cost * unit_loss.curvatures(margins.violations(scores))
        change = size * (make.doubles(ROWS, MACHINES) - scores)
        first = size * make.doubles(MACHINES)
        second = (size * make.doubles(MACHINES)) ** 2
        zeros = 0 * first
        drift = intercept_drift(*curvature_sums(curvatures, change)) if free_intercept else zeros
        slope = first + loss_derivatives(margins, unit_loss, scores, change, drift, zeros)[0, :]
        yield margins, free_intercept, unit_loss, scores, curvatures, change, (first, second), slope


@best_shift.examples(tolerance=1e-10)
def _shift_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for loss, offset in itertools.product(_losses(make), (0.0, 100.0)):
        yield *loss, make.doubles(ROWS, MACHINES) + offset


@weighted_grams.examples()
def _gram_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    curvatures = np.maximum(np.asarray(make.doubles(ROWS, 4)), 0.0)
    curvatures[:, 1] = 0.0
    curvatures[:, 3] += 1.0
    yield (make.data(ROWS, 9), make.doubles(9)), (curvatures, [0, 1, 3])
    yield (make.data(ROWS, 9), None), (curvatures, [2])
    yield (make.data(ROWS, 9), None), (curvatures[:, [3, 3, 0]] + [0, 0, 1], [0, 1, 2])
    yield (make.data(ROWS, 3), make.doubles(3)), (curvatures, [0, 1, 3])
    mostly_zeros = make.data(ROWS, 30) * (make.doubles(ROWS, 30) > 1.3)
    mostly_zeros[5, :] = 2.0
    yield (mostly_zeros, None), (curvatures, [0, 1, 3])
    yield (mostly_zeros + 4, np.full(30, 4.0)), (curvatures, [2])


@solve_newton_systems.examples()
def _system_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for bias, free_intercept, diagonal_rows in ((0.0, True, 1), (0.0, False, 1), (2.0, False, 10)):
        curvatures = make.doubles(ROWS, MACHINES) ** 2
        curvatures[:, 2] = 0.0
        grams = weighted_grams.definition(make.data(ROWS, 9) + 1, None)(curvatures, [0, 2])
        diagonal = 0.5 + make.doubles(diagonal_rows, MACHINES) ** 2
        yield bias, free_intercept, grams, diagonal, make.doubles(10, MACHINES), [0, 2]
