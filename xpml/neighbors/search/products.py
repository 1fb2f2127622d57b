"""The search for the largest inner products, in which the cost of a pair is -q.x.

Let z = (x - shift) scale, and let u be q over its length. Then the cost is

    (-u.z) |q| / scale - q.shift,

and a score is a lower bound on -u.z. Each point has its own margin, in proportion to |z|, so a
long row does not loosen the bounds of the short ones.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, DType, Matrix, as_float64, astype, full, namespace
from xpml.core.data.shift_scale import ShiftScale
from xpml.metrics.pairwise.distances import check_no_overflow
from xpml.neighbors.search.coded import CodedFilter, like_size
from xpml.neighbors.search.filters import BruteForceFilter, LowerBoundFilter
from xpml.neighbors.search.index import Index
from xpml.ops import Points, Ranked

MIN_MARGIN = 2.0**-100  # more than a score loses in terms that are too small for float32


class Directions(NamedTuple):
    """For each query, a pair's cost is at least score * gain + offset."""

    units: Array  # (m, d): the queries over their lengths
    gains: Array  # (m, 1)
    offsets: Array  # (m, 1)


class InnerProductFilter(BruteForceFilter):
    """Scores from one matrix product: [-u, -1] . [z, the margin of z]."""

    def __init__(
        self, points: Points, shift_scale: ShiftScale, dtype: DType, is_stored: bool = False
    ) -> None:
        self.points = points
        self.shift_scale = shift_scale
        self.dtype = dtype
        self.stored = ops.map_row_tiles(self._with_margins, points.X) if is_stored else None

    def costs(self, queries: Points, rows: Array, columns: Array) -> Array:
        products = ops.pair_products(queries.X, self.points.X, rows, columns)
        check_no_overflow(products)
        return 0.0 - products

    def rerank(self, queries: Points, candidates: Array, floors: Array, k: int) -> Ranked:
        return ops.rerank_in_rounds(functools.partial(self.costs, queries), candidates, floors, k)

    def scorer(self, Q: Matrix) -> ops.Scorer:
        ones = full(Q, (Q.shape[0], 1), 1.0)
        left = -astype(ops.join_columns(self.directions(Q).units, ones), self.dtype)

        def scores(span: slice) -> Array:
            if self.stored is None:
                return ops.inner_products(left, self._with_margins(self.points.X[span, :]))
            return ops.inner_products(left, self.stored[span, :])

        return scores

    def lowest_scores(self, queries: Points, count: int) -> Ranked:
        return ops.lowest_scores(self.scorer(queries.X), queries, self.points, count, self.dtype)

    def floors(self, queries: Points, scores: Array) -> Array:
        _, gains, offsets = self.directions(queries.X)
        return as_float64(scores) * gains + offsets

    def ceilings(self, queries: Points, limits: Array) -> Array:
        _, gains, offsets = self.directions(queries.X)
        scores = (limits - offsets[:, 0]) / gains[:, 0]
        # Raised by more than their rounding to float32.
        return astype(scores * (1 + 1e-6 * namespace(scores).sign(scores)), self.dtype)

    def is_loose(self, kth_costs: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return np.asarray(bounds <= kth_costs)

    def tighter(self) -> LowerBoundFilter | None:
        float64 = namespace(self.points.X).float64
        if self.dtype == float64:
            return None
        return InnerProductFilter(self.points, self.shift_scale, float64)

    def directions(self, Q: Matrix) -> Directions:
        """The offsets are lowered by more than the shift adds to the rounding of a cost."""
        xp = namespace(Q)
        shift, scale = self.shift_scale
        rows = as_float64(ops.as_dense(Q))
        largest = ops.largest_sizes(rows)[:, None]
        largest = xp.where(largest > 0, largest, 1.0)
        lengths = largest * xp.maximum(xp.sqrt(ops.squared_norms(rows / largest)), 1.0)[:, None]
        terms = rows * shift
        terms = terms + ops.margin(rows, xp.float64) * xp.abs(terms)
        underflow = ops.underflow(rows, xp.float64)
        offsets = -xp.sum(terms, axis=1, keepdims=True) - underflow
        gains = xp.maximum(lengths / scale, math.ulp(0))
        return Directions(rows / lengths, gains, offsets)

    def _with_margins(self, X: Array) -> Array:
        """A row that is too long for float32 gets an infinite margin, and so is never ruled out."""
        xp = namespace(X)
        augmented = ops.shifted_rows(X, *self.shift_scale, False)
        lengths = xp.sqrt(augmented[:, -2:-1])
        fits = lengths < ops.CLAMP
        margin = ops.margin(X, self.dtype) + ops.tf32_margin(X, self.dtype)
        margins = xp.where(fits, margin * lengths + MIN_MARGIN, math.inf)
        rows = xp.where(fits, augmented[:, :-2], 0.0)
        return xp.concat([astype(rows, self.dtype), astype(margins, self.dtype)], axis=1)


class CodedInnerProductFilter(CodedFilter, InnerProductFilter):
    """The same scores, from the codes of z."""

    def __init__(
        self, points: Points, shift_scale: ShiftScale, dtype: DType, code_bytes: int
    ) -> None:
        super().__init__(points, shift_scale, dtype)
        self.encode(False, code_bytes)

    def lowest_scores(self, queries: Points, count: int) -> Ranked:
        units = queries._replace(X=self.directions(queries.X).units)
        return self.lowest_by_codes(units, self.points.groups, count)

    def in_floats(self) -> LowerBoundFilter:
        return InnerProductFilter(self.points, self.shift_scale, self.dtype)


class InnerProductIndex(Index):
    """Of dense points that have no groups. No tree serves it."""

    def _may_have_tree(self) -> bool:
        return False

    def _filter_for(self, queries: Points, k: int) -> LowerBoundFilter:
        """Many queries among floats take int16, which doubles the products in an instruction."""
        n_queries = queries.X.shape[0]
        code_bytes = like_size(self.points.X)
        coded = self._coded_filter(n_queries) or self._codes(code_bytes, n_queries, on_trial=True)
        if coded is not None:
            return coded
        dtype = ops.bounds_dtype(self.points.X)
        build = functools.partial(InnerProductFilter, self.points, self.shift_scale, dtype)
        if self._stores_floats(n_queries):
            return self._build_once(("product", dtype), lambda: build(is_stored=True))
        return build()

    def _encode(self, code_bytes: int) -> CodedFilter:
        dtype = ops.bounds_dtype(self.points.X)
        return CodedInnerProductFilter(self.points, self.shift_scale, dtype, code_bytes)
