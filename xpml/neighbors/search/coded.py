"""Filters that read a copy of the points in bytes or int16, their codes.

A few queries wait for memory, so they gain from codes that are smaller than the points. Compact
points gain with any number of queries, since they need no copy in floats.
"""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, DType, namespace, to_numpy
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search.filters import BruteForceFilter, LowerBoundFilter, StreamedProductFilter
from xpml.ops import SLACK, Points, Ranked

# For k neighbours, a query keeps so many times k + SPARE candidates. On text embeddings, bytes
# leave about 2 k points ambiguous, and rarely 5 k.
CANDIDATES_OF_BYTES = 5
CANDIDATES = 2
SPARE = 5
WIDENING = 8  # a query that is still ambiguous tries once more, with so many times as many
RADIUS_NEIGHBOURS = 32  # that a search within a radius expects
QUERY_ROWS = 512  # a block converts all the codes once, so it is larger than one for floats
TRIAL_QUERIES = 8
TRIAL_NEIGHBOURS = 10
MAX_AMBIGUOUS = 2  # of the trial's queries


class CodedFilter(BruteForceFilter):
    """Takes its candidates from `ops.lowest_by_codes`, and leaves hard queries to floats."""

    shift_scale: ShiftScale
    is_widened = False

    def encode(self, squares: bool, code_bytes: int) -> None:
        """Make the codes. Points that are bytes already are their own, about the origin."""
        X = self.points.X
        is_exact = ops.has_exact_codes(X)
        if is_exact:
            self.shift_scale = self.shift_scale._replace(shift=ops.zero_row(X))
        self.multiple = CANDIDATES if is_exact or code_bytes > 1 else CANDIDATES_OF_BYTES
        self.lowest_by_codes = ops.lowest_by_codes.bind(X, *self.shift_scale, squares, code_bytes)

    @abstractmethod
    def in_floats(self) -> LowerBoundFilter:
        """A filter of the same points that keeps no copy of them."""

    def n_candidates(self, k: int) -> int:
        return self.multiple * (k + SPARE) * (WIDENING if self.is_widened else 1)

    def block_rows(self, k: int) -> int:
        return max(super().block_rows(k), min(QUERY_ROWS, ops.tile_rows(self.n_candidates(k))))

    def is_loose(self, kth_costs: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return np.asarray(bounds <= kth_costs)

    def tighter(self) -> LowerBoundFilter:
        if self.is_widened:
            return self.in_floats()
        wider = copy.copy(self)
        wider.is_widened = True
        return wider

    def within(self, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        """The candidates are all that a query needs, if the last of them is beyond its limit."""
        xp = namespace(limits)
        scores, columns = self.lowest_scores(queries, self.n_candidates(RADIUS_NEIGHBOURS))
        is_near = (self.floors(queries, scores) <= limits[:, None]) & (scores < math.inf)
        has_more = xp.all(is_near, axis=1)
        is_listed = is_near & ~has_more[:, None]
        yield xp.nonzero(is_listed)[0], columns[is_listed]
        others = xp.nonzero(has_more)[0]
        if others.shape[0]:
            batches = self.in_floats().within(queries.take(others), xp.take(limits, others))
            for rows, found in batches:
                yield xp.take(others, rows), found

    def passes_trial(self) -> bool:
        """Whether the codes are fine enough to settle most of a few points, taken as queries."""
        n = self.points.X.shape[0]
        step = math.ceil(n / TRIAL_QUERIES)
        probes = Points(self.points.X[::step, :])
        best, bounds = self.candidates(probes, min(n, TRIAL_NEIGHBOURS))
        is_ambiguous = self.is_loose(to_numpy(best.values[:, -1]), to_numpy(bounds))
        return bool(is_ambiguous.sum() <= MAX_AMBIGUOUS)


class CodedEuclideanFilter(CodedFilter, StreamedProductFilter):
    """|q - z|^2 = |q|^2 + (|z|^2 - 2 q.z), of which the codes bound the second part."""

    def __init__(
        self, points: Points, shift_scale: ShiftScale, dtype: DType, code_bytes: int
    ) -> None:
        super().__init__(points, shift_scale, dtype)
        self.encode(True, code_bytes)

    def lowest_scores(self, queries: Points, count: int) -> Ranked:
        augmented = ops.shifted_rows(queries.X, *self.shift_scale, True)
        doubled = queries._replace(X=2 * augmented[:, :-2])
        values, columns = self.lowest_by_codes(doubled, self.points.groups, count)
        norms = augmented[:, -2:-1] * (1 - SLACK) - ops.underflow(augmented, augmented.dtype)
        return Ranked(values + norms, columns)

    def in_floats(self) -> LowerBoundFilter:
        return StreamedProductFilter(self.points, self.shift_scale, self.dtype)


def codes_are_possible(points: Points, code_bytes: int) -> bool:
    """Whether this job has compiled code for these dense points, and their codes fit."""
    n, d = points.X.shape
    tuning = ops.tuning()
    fits = n * d * code_bytes <= 4 * tuning.stored
    is_supported = points.ward_terms is None and ops.lowest_by_codes.current_twin() is not None
    return bool(fits and is_supported and n >= tuning.fused_points)


def like_size(X: Any) -> int:
    """The bytes in a code that is no larger than an entry of these compact rows."""
    return 1 if ops.are_bytes(X) else 2
