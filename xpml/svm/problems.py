"""One machine's problem and its solution, as they are posed and read on the host."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml.core.layout import State


class Problem(NamedTuple):
    """Multipliers in [0, limit] for the rows `up`, and in [-limit, 0] for the rows `down`.

    The linear term is epsilon - target for the first and -epsilon - target for the second.
    Classification is the case of targets 0 and epsilon = -1.
    """

    up: np.ndarray
    down: np.ndarray
    limits: np.ndarray  # for every row of the kernel matrix; 0 holds a row out
    targets: np.ndarray  # likewise
    epsilon: float

    @property
    def rows(self) -> np.ndarray:
        """The row of each multiplier."""
        return np.concatenate([self.up, self.down])

    @property
    def signs(self) -> np.ndarray:
        """The sign of each multiplier."""
        return np.repeat([1.0, -1.0], [len(self.up), len(self.down)])


class Solution(NamedTuple):
    """The decision function is K[x, rows] @ coef + intercept."""

    coef: np.ndarray
    values: np.ndarray  # its values at the problem's rows, those held out too
    intercept: float
    objective: float
    gap: float
    rounding: float  # how much of the gap float64 cannot vouch for
    sets: int


class Plan(NamedTuple):
    """The problems of one fit, and how their solutions become the model."""

    problems: list[Problem]
    # Gives support_, _coef, _intercept and whatever else is particular to the estimator.
    finish: Callable[[list[Solution]], State]


class Merged(NamedTuple):
    """A problem in which equal rows with equal targets share one multiplier.

    Gradient steps would move all of them alike, and fill each working set with copies.
    """

    rows: np.ndarray
    bounds: np.ndarray  # the signed limit
    linear: np.ndarray
    gather: Callable[[np.ndarray], np.ndarray]  # from the problem's multipliers to these
    # From these multipliers and decision values to a solution's first two fields.
    expand: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def merge_equal(problem: Problem, first: np.ndarray | None, most: float) -> Merged:
    """`first` is each row's lowest equal, or None if all differ. No limit exceeds `most`."""
    rows, signs = problem.rows, problem.signs
    limits, targets = np.minimum(problem.limits[rows], most), problem.targets[rows]
    linear = signs * problem.epsilon - targets
    if first is None:
        return Merged(rows, signs * limits, linear, np.asarray, lambda b, f: (b.copy(), f.copy()))
    order = np.lexsort((targets, first[rows], signs))
    keys = np.stack([targets, first[rows], signs])[:, order]
    opens = np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0))
    heads, shared = order[opens], np.empty(len(rows), np.int64)
    shared[order] = np.cumsum(opens) - 1
    totals = np.bincount(shared, limits)

    def expand(coef: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Copies fill up in turn, so that as few as possible become support vectors.
        sizes, before = np.abs(coef)[shared], np.empty(len(rows))
        before[order] = np.cumsum(np.append(0, limits[order][:-1]))
        left = np.where(sizes < totals[shared], sizes - (before - before[heads][shared]), np.inf)
        return signs * np.clip(left, 0, limits), values[shared]

    def gather(coef: np.ndarray) -> np.ndarray:
        return np.bincount(shared, coef)

    return Merged(rows[heads], signs[heads] * totals, linear[heads], gather, expand)
