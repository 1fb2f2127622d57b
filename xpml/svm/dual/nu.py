"""The nu-SVMs fix the multipliers' mass, the sum of their sizes, in place of the margin.

With one class that is the solver's own constraint, and only the start has to meet it. With two
sides it is a second one, s'b = mass for the signs s. Its Lagrange multiplier is the epsilon of an
ordinary machine, and is found by an augmented Lagrangian, whose penalty is one more kernel term.
"""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, astype, namespace, to_numpy
from xpml.svm.dual.gram import Gram, first_where, kernel_sum
from xpml.svm.dual.precision import gradient_rounding, solve_dual
from xpml.svm.dual.problem import Dual
from xpml.svm.dual.solver import Run, descend

DENSITY_ROWS = 256  # enough to tell the outer rows from the inner ones
DIAGONAL_ROWS = 32
COARSE = 1e-3  # of a typical kernel value; float32 that outliers make coarser leads nowhere
EXACT, NEARLY = 1e-11, 1e-7  # shares of the mass that may be missing
WIDEST = 1e11  # times a typical kernel value; beside a larger one, steps cannot be long enough
FIRST_PENALTY, GROWTH, MAX_PENALTY = 2.0**-8, 4.0, 16.0  # in units of the kernel's size
ROUGH = 0.1  # the first round's gap, in margins; it only serves to find epsilon
AIM = 0.7  # of the tolerance, which leaves room for putting the mass right
USUAL_ROUNDS, MAX_ROUNDS = 20, 60
# Of the gradient that one multiplier typically causes. A THIN margin may be none at all.
THIN, MIN_MARGIN = 1e-2, 1e-9
FAINTEST = 1e-10  # of the kernel's values; a tolerance for less variation would be lost to rounding


class Typical(NamedTuple):
    """Medians over some rows, which unlike the largest kernel value no outlier sways."""

    value: float  # on K's diagonal
    distance: float  # squared, between two rows in the kernel's space: what its values vary by


def typical_values(gram: Gram, rows: Array) -> Typical:
    """From a sample of the first problem's rows."""
    K = to_numpy(gram.exact().block(rows[:1, :: 1 + rows.shape[1] // DIAGONAL_ROWS]))[0]
    value = float(np.median(np.abs(diagonal := K.diagonal()))) or gram.max_value
    distances = np.abs(diagonal + diagonal[:, None] - 2 * K)
    distances = distances[np.triu_indices(len(K), 1)]
    distance = float(np.median(distances)) if len(distances) else value
    return Typical(value, max(distance, FAINTEST * value))


def one_class_start(gram: Gram, rows: Array, high: Array, mass: Array) -> Array:
    """The mass is given to the rows that lie farthest from the others."""
    xp, sample = namespace(high), slice(None, None, 1 + rows.shape[1] // DENSITY_ROWS)
    density = kernel_sum(gram, rows, rows[:, sample], high[:, sample])
    order, coef = xp.argsort(density, axis=1, stable=True), xp.zeros_like(high)
    limits = ops.take_along(high, order)
    left = mass - (xp.cumulative_sum(limits, axis=1) - limits)
    ops.put_along(coef, order, xp.minimum(xp.maximum(left, 0.0), limits))
    return coef


class PenalisedGram(Gram):
    """K + penalty ss'. Row 2i stands for K's row i with the sign +1, and 2i + 1 with -1."""

    def __init__(self, gram: Gram, penalty: float) -> None:
        self.gram, self.penalty, self.width = gram, penalty, gram.width
        self.max_value, self.rounding = gram.max_value + penalty, gram.rounding

    def exact(self) -> Gram:
        return PenalisedGram(self.gram.exact(), self.penalty)

    def block(self, rows: Array) -> Array:
        K = self.gram.block(rows // 2)
        signs = astype(_signs(rows), K.dtype)
        K += (self.penalty * signs[:, :, None]) * signs[:, None, :]
        return K

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        added = self.penalty * ops.batch_dot(_signs(columns), weights) * _signs(rows)
        return self.gram.times(rows // 2, columns // 2, weights) + added


def _signs(rows: Array) -> Array:
    return 1 - 2 * as_float64(rows % 2)


class Masses(NamedTuple):
    """What is asked of a batch of problems."""

    wanted: Array  # (batch, 1)
    signs: Array  # (batch, m), those of held-out rows too
    units: Array  # (batch, 1): of the tolerance in regression
    in_margins: bool  # whether gaps count in units of the margin, which is minus epsilon
    thin: float  # a problem whose margin falls below this is given up


class Solved(NamedTuple):
    """The dual's gradient includes epsilon times the signs."""

    dual: Dual
    epsilon: Array  # (batch, 1)
    has_mass: Array  # (batch, 1): whether the constraint was met before the rounds ran out
    is_thin: Array  # (batch, 1): whether it was given up


def solve_with_mass(
    gram: Gram, dual: Dual, linear: Array, masses: Masses, tol: float, run: Run
) -> Solved:
    """Each round solves the penalised problem, and then moves epsilon by the excess of mass."""
    xp, (wanted, signs, units, in_margins, thin) = namespace(linear), masses
    rows, typical = 2 * dual.rows + xp.astype(signs < 0, xp.int64), typical_values(gram, dual.rows)
    size = min(typical.value, typical.distance)
    if gram.max_value > WIDEST * typical.value:
        raise ValueError(
            f"some kernel values are {gram.max_value / typical.value:.0e} times the typical one; "
            "remove the outlying rows of X, or use the RBF kernel"
        )
    gram = gram.exact() if gram.rounding > COARSE * size else gram
    limit = xp.max(dual.high - dual.low, axis=1, keepdims=True)
    unit = size * limit if in_margins else units
    thinnest, is_thin = thin * unit, xp.zeros_like(limit, dtype=xp.bool)
    # Epsilon may have to grow as large as the targets, from the excess of one multiplier.
    most = MAX_PENALTY * max(typical.value, float(xp.max(xp.abs(linear) / limit)))
    penalty, epsilon = FIRST_PENALTY * size, xp.zeros_like(wanted)
    excess = ops.batch_dot(signs, dual.coef) - wanted
    for done in range(MAX_ROUNDS):
        gradient = dual.gradient + (epsilon + penalty * excess) * signs
        relaxed = dual._replace(rows=rows, gradient=gradient)
        penalised = PenalisedGram(gram, penalty)
        if done:
            shifted = linear + (epsilon - penalty * wanted) * signs
            solve_dual(
                penalised, relaxed, shifted, xp.where(is_thin, math.inf, AIM * tol * unit), run
            )
        else:
            descend(penalised, relaxed, max(ROUGH, tol) * unit, run)
        excess = ops.batch_dot(signs, dual.coef) - wanted
        epsilon = epsilon + penalty * excess
        dual = dual._replace(gradient=relaxed.gradient - epsilon * signs)
        if in_margins:
            # Near to `thinnest`, a rough solution is enough to tell that a margin is below it.
            is_near = -epsilon < thinnest
            is_thin |= is_near & (xp.abs(penalty * excess) < thinnest) & bool(done)
            unit = xp.maximum(-epsilon, MIN_MARGIN * size * limit)
            unit = xp.where(is_near, xp.maximum(unit, thinnest * ROUGH / tol), unit)
        if (spent := run.sets >= run.most_sets) or done:
            goal = tol * unit + gradient_rounding(gram.exact(), dual)
            solved, found = _levelled(_with_exact_mass(gram, dual, signs, excess), signs)
            has_mass = xp.abs(ops.batch_dot(signs, solved.coef) - wanted) <= EXACT * wanted
            # The least move of an outlier's multiplier spoils the gap, so a tiny excess may stay.
            is_tiny = done >= USUAL_ROUNDS and bool(xp.all(xp.abs(excess) <= NEARLY * wanted))
            if is_tiny and bool(xp.any(solved.gap() > goal)):
                (solved, found), has_mass = _levelled(dual, signs), xp.ones_like(has_mass)
            is_solved = has_mass & (solved.gap() <= goal)
            is_solved = is_solved & ~is_near if in_margins else is_solved
            if spent or bool(xp.all(is_solved | is_thin)):
                break
        penalty = min(penalty * GROWTH, most)
    return Solved(solved, found, has_mass, is_thin)


def _side(dual: Dual, members: Array) -> Dual:
    """With all other multipliers held where they are."""
    low, high = (namespace(members).where(members, a, dual.coef) for a in (dual.low, dual.high))
    return dual._replace(low=low, high=high)


def _with_exact_mass(gram: Gram, dual: Dual, signs: Array, excess: Array) -> Dual:
    """The free multipliers of each side give up half the excess, as far as they can."""
    xp, places = namespace(signs), first_where(dual.free())
    part, signs = dual.entries(places), ops.take_along(signs, places)
    move = zero = xp.zeros_like(signs)
    for sign in (1.0, -1.0):
        _, low, high, coef, _ = _side(part, part.free() & (signs == sign))
        # A further entry takes the amount, so that the projection's sum is zero.
        amount = sign * excess / 2
        low = xp.concat([low - coef, xp.minimum(amount, 0.0)], axis=1)
        high = xp.concat([high - coef, xp.maximum(amount, 0.0)], axis=1)
        move = move + ops.project(xp.concat([zero, 4 * amount], axis=1), low, high)[:, :-1]
    ops.put_along(coef := 1 * dual.coef, places, moved := part.moved(move))
    change = gram.times(dual.rows, part.rows, moved - part.coef)
    return dual._replace(coef=coef, gradient=dual.gradient + change)


def _levelled(dual: Dual, signs: Array) -> tuple[Dual, Array]:
    """With the epsilon that brings both sides' gradients to one level; and that epsilon."""
    epsilon = (_side(dual, signs < 0).middle() - _side(dual, signs > 0).middle()) / 2
    return dual._replace(gradient=dual.gradient + epsilon * signs), epsilon
