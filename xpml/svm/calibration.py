"""Platt scaling: a sigmoid for each machine, fitted to its cross-validated decision values."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, namespace, to_numpy
from xpml.core.data.medians import typical_size
from xpml.svm.dual.padding import pad, used_places
from xpml.svm.probability import sigmoid
from xpml.svm.problems import Problem, Solution

FOLDS = 5  # as in LIBSVM
MAX_NEWTON_STEPS = 100
MAX_HALVINGS = 30  # of one step
MIN_DECREMENT = 1e-12  # a Newton step that promises less than this per unit of weight is not taken
HESSIAN_RIDGE = 1e-12  # keeps the Hessian regular if all values are equal
MAX_STANDARD_VALUE = 4  # typical distances from the centre; a value beyond counts as if there
ROUNDING = 1e-12  # relative; decision values that differ by less are equal
MIN_SLOPE = 1e-3  # for a typical change of the decision value


class Scores(NamedTuple):
    """Decision values of one machine, with the truth."""

    values: np.ndarray
    is_positive: np.ndarray
    weights: np.ndarray


class Calibration:
    """The folds of a classifier's machines, and the sigmoids that their solutions give."""

    def __init__(
        self,
        machines: list[Problem],
        members: list[np.ndarray],
        weights: np.ndarray,
        random: np.random.Generator,
    ) -> None:
        """`members` are the rows of each class. Every class is spread evenly over the folds."""
        self.machines = machines
        self.weights = weights
        shuffled = np.concatenate([random.permutation(rows) for rows in members])
        self.fold_of_row = np.full(len(weights), -1)  # -1 for a row in no class
        self.fold_of_row[shuffled] = np.arange(len(shuffled)) % FOLDS
        # For each fold in turn, all the machines with that fold's rows held out.
        self.problems = [
            machine._replace(limits=limits)
            for limits in _fold_limits(machines[0].limits, members, self.fold_of_row)
            for machine in machines
        ]

    def sigmoids(self, of_machines: Sequence[Solution], of_folds: Sequence[Solution]) -> np.ndarray:
        """A and B for each machine, from the solutions on all rows and those of `problems`."""
        count = len(self.machines)
        scores = [
            self._scores(machine, of_machines[i], of_folds[i::count])
            for i, machine in enumerate(self.machines)
        ]
        return fit_sigmoids(scores)

    def _scores(self, machine: Problem, whole: Solution, folds: Sequence[Solution]) -> Scores:
        """Each row's decision value in the fold that holds it out.

        If a side has fewer rows than there are folds, leaving one out changes the machine too much,
        and often reverses it. The values are then those of the fit on all rows.
        """
        rows = machine.rows
        values = whole.values
        if min(len(machine.up), len(machine.down)) >= FOLDS:
            # Where the values vary little, the differences of the intercepts would drown them.
            aligned = [fold.values - np.median(fold.values - whole.values) for fold in folds]
            values = np.choose(self.fold_of_row[rows], aligned)
        return Scores(values, machine.signs > 0, self.weights[rows])


def _fold_limits(
    limits: np.ndarray, members: list[np.ndarray], fold_of_row: np.ndarray
) -> list[np.ndarray]:
    """For each fold, the limits with 0 for its own rows. A class's only row stays in.

    Each class keeps its fraction of the limits, or the intercept would turn against the class that
    lost more rows.
    """
    held_out_in = fold_of_row.copy()
    held_out_in[[rows[0] for rows in members if len(rows) == 1]] = -1
    by_fold = [np.where(held_out_in == fold, 0.0, limits) for fold in range(FOLDS)]
    for fold_limits, rows in itertools.product(by_fold, members):
        total = limits[rows].sum()
        if np.isfinite(total):
            fold_limits[rows] *= (1 - 1 / FOLDS) * total / fold_limits[rows].sum()
    return by_fold


def fit_sigmoids(samples: Sequence[Scores]) -> np.ndarray:
    """For each sample, the A < 0 and B for which 1 / (1 + exp(A f + B)) has the least log loss."""
    standardised, centres, units = zip(*map(_standardised, samples), strict=True)
    longest = max(len(sample.values) for sample in samples)
    batches = ops.spans(len(samples), ops.tile_rows(8 * longest))
    fitted = ops.parallel_map(lambda span: _newton(standardised[span]), batches)
    A, B = np.concatenate(list(fitted)).T
    # Values that tell nothing give the classes' proportions, and the probability still rises.
    is_flat = A > -MIN_SLOPE
    A = np.where(is_flat, -MIN_SLOPE, A) / np.array(units)
    prior_odds = [
        (weights @ ~is_positive + 1) / (weights @ is_positive + 1)
        for _, is_positive, weights in samples
    ]
    B = np.where(is_flat, np.log(prior_odds), B - A * np.array(centres))
    return np.column_stack([A, B])


def _standardised(sample: Scores) -> tuple[Scores, float, float]:
    """The values about a centre and in a unit, and those two. Outliers would flatten the curve."""
    values, is_positive, _ = sample
    centre = float(np.median(values[is_positive]) + np.median(values[~is_positive])) / 2
    deviations = np.where(np.abs(values - centre) > ROUNDING * abs(centre), values - centre, 0.0)
    unit = typical_size(np.abs(deviations)) or 1.0
    standard = np.clip(deviations / unit, -MAX_STANDARD_VALUE, MAX_STANDARD_VALUE)
    return sample._replace(values=standard), centre, unit


def _newton(samples: Sequence[Scores]) -> np.ndarray:
    """(samples, 2): A and B by Newton's method with backtracking, for all samples at once."""
    sizes = np.array([len(sample.values) for sample in samples])
    f, is_positive, weights = (
        pad(np.concatenate(field), used_places(sizes)) for field in zip(*samples, strict=True)
    )
    xp = namespace(f)

    def total(terms: Array) -> Array:
        return xp.sum(weights * terms, axis=1, keepdims=True)

    positives = total(as_float64(is_positive))
    negatives = total(as_float64(~is_positive))
    # Platt's targets stop just short of 0 and 1, so that separable scores give a finite slope.
    targets = xp.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss(A: Array, B: Array) -> Array:
        z = A * f + B
        return total(xp.logaddexp(z, xp.zeros_like(z)) - (1 - targets) * z)

    A = xp.zeros_like(positives)
    B = xp.log((negatives + 1) / (positives + 1))
    for _ in range(MAX_NEWTON_STEPS):
        p = sigmoid(f, A, B)
        residual = targets - p
        gradient_a = total(residual * f)
        gradient_b = total(residual)
        variance = p * (1 - p)
        hessian_aa = total(variance * f * f) + HESSIAN_RIDGE
        hessian_ab = total(variance * f)
        hessian_bb = total(variance) + HESSIAN_RIDGE
        determinant = hessian_aa * hessian_bb - hessian_ab * hessian_ab
        step_a = (gradient_a * hessian_bb - gradient_b * hessian_ab) / determinant
        step_b = (gradient_b * hessian_aa - gradient_a * hessian_ab) / determinant

        decrement = gradient_a * step_a + gradient_b * step_b
        is_unsolved = decrement > MIN_DECREMENT * (positives + negatives)
        if not bool(xp.any(is_unsolved)):
            break
        step_a = xp.where(is_unsolved, step_a, 0.0)
        step_b = xp.where(is_unsolved, step_b, 0.0)

        before = loss(A, B)
        for _ in range(MAX_HALVINGS):
            is_worse = loss(A - step_a, B - step_b) > before
            if not bool(xp.any(is_worse)):
                break
            step_a = xp.where(is_worse, step_a / 2, step_a)
            step_b = xp.where(is_worse, step_b / 2, step_b)
        A = A - step_a
        B = B - step_b
    return to_numpy(xp.concat([A, B], axis=1))
