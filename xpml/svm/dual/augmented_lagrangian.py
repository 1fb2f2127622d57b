"""The dual with a second constraint: s'b = a given L1 norm, for the multipliers' signs s.

That constraint's Lagrange multiplier is the epsilon of an ordinary machine. It is found by the
augmented Lagrangian method, whose penalty is one more term of the kernel.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, astype, namespace, to_numpy
from xpml.svm.dual.gram import Gram
from xpml.svm.dual.precision import gradient_rounding
from xpml.svm.dual.problem import Dual, midpoint
from xpml.svm.dual.solver import Run, Solver, solve_dual

TYPICAL_SAMPLE = 32  # rows, from which the kernel's typical values are taken
# Of a typical kernel value. Where outliers make float32's error larger, its steps do not converge.
MAX_FLOAT32_ERROR = 1e-3
MAX_VALUE_RATIO = 1e11  # to a typical kernel value; beside a larger one, steps are too short
MIN_VARIATION = 1e-10  # of the kernel's values; a tolerance for less would be lost to rounding
MIN_MARGIN = 1e-9  # of the gradient that one multiplier typically causes
# The fraction by which the L1 norm may be missed; and the same after USUAL_ROUNDS.
NORM_TOLERANCE = 1e-11
LOOSE_NORM_TOLERANCE = 1e-7
USUAL_ROUNDS = 20
MAX_ROUNDS = 60
# In units of the kernel's typical size.
FIRST_PENALTY = 2.0**-8
MAX_PENALTY = 16.0
PENALTY_GROWTH = 4.0
FIRST_GAP = 0.1  # in margins; the first round only serves to find epsilon
GOAL_FRACTION = 0.7  # of the tolerance, which leaves a margin for correcting the norm


class TypicalValues(NamedTuple):
    """Medians over some rows, which unlike the largest kernel value no outlier sways."""

    value: float  # on K's diagonal
    distance: float  # squared, between two rows in the kernel's space: what its values vary by


def typical_values(gram: Gram, rows: Array) -> TypicalValues:
    """From a sample of the first problem's rows."""
    sample = rows[:1, :: 1 + rows.shape[1] // TYPICAL_SAMPLE]
    K = to_numpy(gram.exact.block(sample))[0]
    diagonal = K.diagonal()
    value = float(np.median(np.abs(diagonal))) or gram.max_value
    distances = np.abs(diagonal + diagonal[:, None] - 2 * K)[np.triu_indices(len(K), 1)]
    distance = float(np.median(distances)) if len(distances) else value
    return TypicalValues(value, max(distance, MIN_VARIATION * value))


class PenalisedGram(Gram):
    """K + penalty ss'. Row 2i stands for K's row i with the sign +1, and 2i + 1 with -1."""

    def __init__(self, gram: Gram, penalty: float) -> None:
        super().__init__(gram.dtype, gram.max_value + penalty, gram.rounding, gram.width)
        self.gram = gram
        self.penalty = penalty

    @functools.cached_property
    def exact(self) -> Gram:
        return PenalisedGram(self.gram.exact, self.penalty)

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


class NormConstraint(NamedTuple):
    """What is asked of a batch of problems."""

    l1_norm: Array  # (batch, 1)
    signs: Array  # (batch, m), those of held-out rows too
    units: Array  # (batch, 1): of the tolerance in regression
    is_classifier: bool  # then gaps count in units of the margin, which is minus epsilon
    thin_margin: float  # a problem whose margin falls below this is given up


class ConstrainedSolution(NamedTuple):
    """The dual's gradient includes epsilon times the signs. The other fields are (batch, 1)."""

    dual: Dual
    epsilon: Array
    is_met: Array  # whether the constraint was met before the rounds ran out
    is_thin: Array  # whether the problem was given up


def solve_with_norm(
    gram: Gram, dual: Dual, linear: Array, constraint: NormConstraint, tol: float, run: Run
) -> ConstrainedSolution:
    """Each round solves the penalised problem, and then moves epsilon by the excess of the norm."""
    xp = namespace(linear)
    l1_norm, signs, units, is_classifier, thin_margin = constraint
    typical = typical_values(gram, dual.rows)
    if gram.max_value > MAX_VALUE_RATIO * typical.value:
        raise ValueError(
            f"some kernel values are {gram.max_value / typical.value:.0e} times the typical one; "
            "remove the outlying rows of X, or use the RBF kernel"
        )
    kernel_size = min(typical.value, typical.distance)
    if gram.rounding > MAX_FLOAT32_ERROR * kernel_size:
        gram = gram.exact
    signed_rows = 2 * dual.rows + xp.astype(signs < 0, xp.int64)
    limit = xp.max(dual.high - dual.low, axis=1, keepdims=True)
    unit = kernel_size * limit if is_classifier else units  # of the tolerance
    thinnest = thin_margin * unit
    # Epsilon may have to grow as large as the targets, from the excess of one multiplier.
    max_penalty = MAX_PENALTY * max(typical.value, float(xp.max(xp.abs(linear) / limit)))

    penalty = FIRST_PENALTY * kernel_size
    epsilon = xp.zeros_like(l1_norm)
    excess = ops.batch_dot(signs, dual.coef) - l1_norm
    is_thin = xp.zeros_like(limit, dtype=xp.bool)
    for round_number in range(MAX_ROUNDS):
        # Minimise the augmented Lagrangian. `penalised` shares its multipliers with `dual`.
        is_first = round_number == 0
        gradient = dual.gradient + (epsilon + penalty * excess) * signs
        penalised = dual._replace(rows=signed_rows, gradient=gradient)
        penalised_gram = PenalisedGram(gram, penalty)
        if is_first:
            Solver(penalised_gram, penalised, run).descend(penalised, max(FIRST_GAP, tol) * unit)
        else:
            penalised_linear = linear + (epsilon - penalty * l1_norm) * signs
            round_tol = xp.where(is_thin, math.inf, GOAL_FRACTION * tol * unit)
            solve_dual(penalised_gram, penalised, penalised_linear, round_tol, run)

        # Update the Lagrange multiplier.
        excess = ops.batch_dot(signs, dual.coef) - l1_norm
        epsilon = epsilon + penalty * excess
        dual = dual._replace(gradient=penalised.gradient - epsilon * signs)

        if is_classifier:
            seems_thin = -epsilon < thinnest
            if not is_first:
                is_thin |= seems_thin & (xp.abs(penalty * excess) < thinnest)
            unit = xp.maximum(-epsilon, MIN_MARGIN * kernel_size * limit)
            # A rough solution is enough to tell that a margin is below `thinnest`.
            unit = xp.where(seems_thin, xp.maximum(unit, thinnest * FIRST_GAP / tol), unit)

        # Stop if the multipliers, with their norm corrected, are a solution.
        is_out_of_sets = run.sets >= run.max_sets
        if is_out_of_sets or not is_first:
            goal = tol * unit + gradient_rounding(gram.exact, dual)
            allows_excess = round_number >= USUAL_ROUNDS
            solved, found_epsilon, is_met = _finished(
                gram, dual, constraint, excess, goal, allows_excess
            )
            is_solved = is_met & (solved.gap() <= goal)
            if is_classifier:
                is_solved &= ~seems_thin
            if is_out_of_sets or bool(xp.all(is_solved | is_thin)):
                break
        penalty = min(penalty * PENALTY_GROWTH, max_penalty)
    return ConstrainedSolution(solved, found_epsilon, is_met, is_thin)


def _finished(
    gram: Gram,
    dual: Dual,
    constraint: NormConstraint,
    excess: Array,
    goal: Array,
    allows_excess: bool,
) -> tuple[Dual, Array, Array]:
    """The solution that these multipliers suggest, its epsilon, and whether it has the norm."""
    xp = namespace(goal)
    l1_norm = constraint.l1_norm
    signs = constraint.signs
    corrected, epsilon = _with_best_epsilon(_without_excess(gram, dual, signs, excess), signs)
    is_met = xp.abs(ops.batch_dot(signs, corrected.coef) - l1_norm) <= NORM_TOLERANCE * l1_norm
    # The least move of an outlier's multiplier spoils the gap, so a tiny excess may stay.
    may_stay = allows_excess and bool(xp.all(xp.abs(excess) <= LOOSE_NORM_TOLERANCE * l1_norm))
    if may_stay and bool(xp.any(corrected.gap() > goal)):
        uncorrected, epsilon = _with_best_epsilon(dual, signs)
        return uncorrected, epsilon, xp.ones_like(is_met)
    return corrected, epsilon, is_met


def _restricted(dual: Dual, may_move: Array) -> Dual:
    """With all other multipliers held where they are."""
    xp = namespace(may_move)
    return dual._replace(
        low=xp.where(may_move, dual.low, dual.coef), high=xp.where(may_move, dual.high, dual.coef)
    )


def _without_excess(gram: Gram, dual: Dual, signs: Array, excess: Array) -> Dual:
    """The free multipliers of each side give up half the excess, as far as they can."""
    xp = namespace(signs)
    positions = ops.true_positions(dual.is_free())
    part = dual.entries(positions)
    signs = ops.take_along(signs, positions)
    zeros = xp.zeros_like(signs)
    move = zeros
    for sign in (1.0, -1.0):
        side = _restricted(part, part.is_free() & (signs == sign))
        # A further entry takes the amount, so that the projection's sum is zero.
        amount = sign * excess / 2
        low = xp.concat([side.low - side.coef, xp.minimum(amount, 0.0)], axis=1)
        high = xp.concat([side.high - side.coef, xp.maximum(amount, 0.0)], axis=1)
        move = move + ops.project(xp.concat([zeros, 4 * amount], axis=1), low, high)[:, :-1]
    moved = part.moved(move)
    coef = xp.asarray(dual.coef, copy=True)
    ops.put_along(coef, positions, moved)
    change = gram.times(dual.rows, part.rows, moved - part.coef)
    return dual._replace(coef=coef, gradient=dual.gradient + change)


def _with_best_epsilon(dual: Dual, signs: Array) -> tuple[Dual, Array]:
    """With the epsilon that gives both sides' gradients one midpoint; and that epsilon."""
    of_down = midpoint(_restricted(dual, signs < 0).extremes())
    of_up = midpoint(_restricted(dual, signs > 0).extremes())
    epsilon = (of_down - of_up) / 2
    return dual._replace(gradient=dual.gradient + epsilon * signs), epsilon
