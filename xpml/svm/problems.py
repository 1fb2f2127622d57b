"""One machine's problem and its solution, as they are posed and read on the host."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Matrix
from xpml.core.data.medians import typical_size

TARGET_RANGE = (
    4  # typical deviations of the targets; a tolerance is a share of that, if it is below 1
)


class Problem(NamedTuple):
    """Multipliers in [0, limit] for the rows `up`, and in [-limit, 0] for the rows `down`.

    The linear term is epsilon - target for the first and -epsilon - target for the second.
    Classification is the case of targets 0 and epsilon = -1.

    In a nu-SVM the multipliers' sizes sum to a `share` of their limits. That decides epsilon, and
    a classifier's solution is then scaled so that it is -1.
    """

    up: np.ndarray
    down: np.ndarray
    limits: np.ndarray  # for every row of the kernel matrix; 0 holds a row out
    targets: np.ndarray  # likewise
    epsilon: float
    share: float | None = None

    @property
    def size(self) -> int:
        """The number of multipliers."""
        return len(self.up) + len(self.down)

    @property
    def is_one_class(self) -> bool:
        """Whether there is one side only. The multipliers then do not sum to zero."""
        return len(self.down) == 0

    @property
    def rows(self) -> np.ndarray:
        """The row of each multiplier."""
        return np.concatenate([self.up, self.down])

    @property
    def signs(self) -> np.ndarray:
        """The sign of each multiplier."""
        return np.repeat([1.0, -1.0], [len(self.up), len(self.down)])

    @property
    def unit(self) -> float:
        """Of the tolerance: 1, or less for targets that vary by less."""
        if self.epsilon < 0:
            return 1.0
        return min(1.0, TARGET_RANGE * typical_size(np.abs(self.targets[self.limits > 0]))) or 1.0

    @property
    def mass(self) -> float:
        """The sum of sizes that `share` asks for; or the most that two equal sides can have."""
        assert self.share is not None
        up, down = (float(self.limits[side].sum()) for side in (self.up, self.down))
        return min(self.share * (up + down), 2 * min(up, down) if len(self.down) else up)


class Solution(NamedTuple):
    """The decision function is K[x, rows] @ coef + intercept."""

    coef: np.ndarray
    values: np.ndarray  # its values at the problem's rows, those held out too
    intercept: float
    objective: float
    gap: float
    rounding: float  # how much of the gap float64 cannot vouch for
    sets: int
    normal: Matrix | None = None  # w as one row, if the multipliers cannot give it accurately
    raised_share: float | None = None  # the nu that was used, if the one asked for left no margin

    @property
    def doubt(self) -> float:
        """The gap, or its rounding if that is larger."""
        return max(self.gap, self.rounding)

    @property
    def mass(self) -> float:
        """The sum of the multipliers' sizes."""
        return float(np.abs(self.coef).sum())

    def in_units_of(self, margin: float) -> "Solution":
        """The same machine with all its values divided by the margin."""
        return self._replace(
            coef=self.coef / margin,
            values=self.values / margin,
            intercept=self.intercept / margin,
            objective=self.objective / margin**2,
            gap=self.gap / margin,
            rounding=self.rounding / margin,
            normal=None if self.normal is None else ops.scaled(self.normal, 1 / margin),
        )


class Merged(NamedTuple):
    """Problems one after another, in which equal rows with equal targets share one multiplier.

    Gradient steps would move all of them alike, and fill each working set with copies.
    """

    sizes: np.ndarray  # how many multipliers each problem has
    rows: np.ndarray
    signs: np.ndarray
    limits: np.ndarray
    linear: np.ndarray
    gather: Callable[[np.ndarray], np.ndarray]  # from the problems' own multipliers to these
    # From these multipliers and decision values to those of the problems' own.
    expand: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def merge_equal(problems: Sequence[Problem], first: np.ndarray | None, most: float) -> Merged:
    """`first` is each row's lowest equal, or None if all differ. No limit exceeds `most`."""
    sides = [side for problem in problems for side in (problem.up, problem.down)]
    rows, side = np.concatenate(sides), np.repeat(np.arange(len(sides)), [*map(len, sides)])
    owners, signs = side // 2, 1.0 - 2 * (side % 2)
    sizes = np.bincount(owners, minlength=len(problems))
    limits, targets, linear = np.empty((3, len(rows)))
    stop = 0
    # The pairs of classes in one fit share these arrays, and are read together.
    for _, run in itertools.groupby(problems, lambda p: (id(p.limits), id(p.targets), p.epsilon)):
        alike = list(run)
        own = slice(stop, stop := stop + sum(len(p.up) + len(p.down) for p in alike))
        limits[own], targets[own] = alike[0].limits[rows[own]], alike[0].targets[rows[own]]
        linear[own] = signs[own] * alike[0].epsilon * (alike[0].share is None) - targets[own]
    limits = np.minimum(limits, most)
    if first is None:
        return Merged(sizes, rows, signs, limits, linear, np.asarray, lambda b, f: (b, f))
    keys = np.stack([targets, first[rows], side])
    order = np.lexsort(keys)
    keys = keys[:, order]
    opens = np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0))
    heads, shared = order[opens], np.empty(len(rows), np.int64)
    shared[order] = np.cumsum(opens) - 1
    totals = np.bincount(shared, limits)

    def expand(coef: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Copies fill up in turn, so that as few as possible become support vectors.
        amounts, before = np.abs(coef)[shared], np.empty(len(rows))
        copied = np.where(totals[shared] > limits, limits, 0.0)  # others would only add rounding
        before[order] = np.cumsum(np.append(0, copied[order][:-1]))
        left = amounts - (before - before[heads][shared])
        filled = np.where(amounts < totals[shared], np.clip(left, 0, limits), limits)
        return signs * filled, values[shared]

    def gather(coef: np.ndarray) -> np.ndarray:
        return np.bincount(shared, coef)

    sizes = np.bincount(owners[heads], minlength=len(problems))
    return Merged(sizes, rows[heads], signs[heads], totals, linear[heads], gather, expand)
