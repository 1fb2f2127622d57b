"""The multipliers of several problems, one problem after another, on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpml.svm.problems import Problem


class Multipliers(NamedTuple):
    """Each field has an entry for each multiplier."""

    sides: np.ndarray  # 2i for the `up` side of problem i, and 2i + 1 for its `down` side
    rows: np.ndarray
    signs: np.ndarray
    limits: np.ndarray
    targets: np.ndarray
    linear: np.ndarray  # the objective's linear term


def list_multipliers(problems: Sequence[Problem], max_limit: float) -> Multipliers:
    """Those of these problems. A limit above `max_limit` is lowered to it."""
    by_side = [side for problem in problems for side in (problem.up, problem.down)]
    rows = np.concatenate(by_side)
    sides = np.arange(len(by_side)).repeat([len(side) for side in by_side])
    signs = 1.0 - 2 * (sides % 2)
    limits, targets, linear = np.empty((3, len(rows)))
    start = 0
    for problem, count in _runs_of_alike(problems):
        own = slice(start, start + count)
        limits[own] = problem.limits[rows[own]]
        targets[own] = problem.targets[rows[own]]
        epsilon = problem.epsilon if problem.fraction is None else 0.0  # a nu-SVM finds its own
        linear[own] = signs[own] * epsilon - targets[own]
        start += count
    return Multipliers(sides, rows, signs, np.minimum(limits, max_limit), targets, linear)


def _runs_of_alike(problems: Sequence[Problem]) -> list[tuple[Problem, int]]:
    """For each run that differs only in its rows: its first problem, and its multipliers' number.

    The pairs of classes in one fit are such a run, and so are read together.
    """
    runs = []
    first = problems[0]
    count = 0
    for problem in problems:
        shares_arrays = problem.limits is first.limits and problem.targets is first.targets
        if not (shares_arrays and problem.epsilon == first.epsilon):
            runs.append((first, count))
            first = problem
            count = 0
        count += len(problem.up) + len(problem.down)
    return [*runs, (first, count)]


class Duplicates:
    """Equal rows with equal targets on one side of a problem share one multiplier.

    Gradient steps would move all of them alike, and fill each working set with copies.
    """

    def __init__(self, multipliers: Multipliers, first_equal: np.ndarray) -> None:
        """`first_equal` is each row's lowest equal."""
        keys = np.array([multipliers.targets, first_equal[multipliers.rows], multipliers.sides])
        self.original = multipliers
        self.order = np.lexsort(keys)
        keys = keys[:, self.order]
        starts_group = np.concatenate([[True], (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
        self.firsts = self.order[starts_group]  # of each group
        self.groups = np.empty(len(self.order), np.int64)  # of each multiplier
        self.groups[self.order] = starts_group.cumsum() - 1
        merged = Multipliers(*[field[self.firsts] for field in multipliers])
        self.merged = merged._replace(limits=self.merge(multipliers.limits))

    def merge(self, coef: np.ndarray) -> np.ndarray:
        """The sum over each group."""
        return np.bincount(self.groups, coef)

    def split(self, merged_coef: np.ndarray) -> np.ndarray:
        """The copies fill up in turn, so that as few as possible become support vectors."""
        limits = self.original.limits
        group_limits = self.merged.limits[self.groups]
        group_sizes = np.abs(merged_coef)[self.groups]
        # Rows without a copy are left out of the running sum, where they would only add rounding.
        capacities = np.where(group_limits > limits, limits, 0.0)
        running_sum = np.empty(len(limits))
        running_sum[self.order] = np.concatenate([[0.0], capacities[self.order][:-1]]).cumsum()
        earlier_copies = running_sum - running_sum[self.firsts][self.groups]
        partly_filled = np.minimum(np.maximum(group_sizes - earlier_copies, 0.0), limits)
        sizes = np.where(group_sizes < group_limits, partly_filled, limits)
        coef: np.ndarray = self.original.signs * sizes
        return coef
