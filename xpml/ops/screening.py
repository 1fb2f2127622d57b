"""The first step of a neighbour search: each query's lowest scores against all the points."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from xpml.backend import Array, DType, Matrix, astype, full, namespace
from xpml.ops.augmented import left_factor
from xpml.ops.distances import minkowski_tile
from xpml.ops.runtime.registry import Forms, primitive
from xpml.ops.runtime.threads import stop_if_cancelled
from xpml.ops.runtime.tiling import spans, tile_rows
from xpml.ops.selection import Ranked, keep_smallest
from xpml.ops.sparse.matrices import take_rows
from xpml.ops.sparse.products import inner_products

SORTED_WIDTH = 2**13  # the portable `keep_smallest` sorts for each tile, so it wants wide ones

Scorer = Callable[[slice], Array]  # from a span of the points to the queries' scores against them


class Points(NamedTuple):
    """Rows, and what else decides the cost of pairing two of them."""

    X: Any  # dense or sparse
    groups: Array | None = None  # numbered from 0; two points of one group are infinitely far apart
    # 1 / 2n for a cluster of n rows. Ward's cost is distance / sqrt(the sum of both terms).
    ward_terms: Array | None = None
    reach: Array | None = None  # of a query: a search need not find points that cost more

    def take(self, rows: Array | slice) -> "Points":
        """Some of the points."""

        def part(a: Array) -> Array:
            return a[rows, ...] if isinstance(rows, slice) else take_rows(a, rows)

        return Points(part(self.X), *(None if a is None else part(a) for a in self[1:]))


@primitive
def lowest_products(queries: Points, points: Points, forms: Forms, k: int) -> Ranked:
    """For each query, k points whose scores no other point's is below, in no set order.

    Both hold rows from `augment_for_bounds`, and a score is at most the squared cost. A twin may
    use lower scores than the products, as long as they stay such bounds.
    """
    return lowest_scores(product_scorer(queries.X, points.X), queries, points, k, points.X.dtype)


@primitive
def lowest_distances(queries: Points, points: Points, forms: Forms, k: int, p: float) -> Ranked:
    """The same for plain rows, where a score is at most the Minkowski distance, to rounding."""
    scorer = distance_scorer(queries.X, points.X, p)
    return lowest_scores(scorer, queries, points, k, points.X.dtype)


def product_scorer(queries: Matrix, points: Matrix) -> Scorer:
    """For augmented rows."""
    left = left_factor(queries)
    return lambda span: inner_products(left, points[span, :])


def distance_scorer(queries: Matrix, points: Matrix, p: float) -> Scorer:
    """Minkowski distances, in the points' precision."""
    xp = namespace(queries)
    dtype = xp.result_type(queries.dtype, points.dtype)
    rows = astype(queries, dtype)

    def scores(span: slice) -> Array:
        tile = minkowski_tile(rows, astype(points[span, :], dtype), p)
        return xp.minimum(astype(tile, points.dtype), float(xp.finfo(points.dtype).max))

    return scores


def lowest_scores(scorer: Scorer, queries: Points, points: Points, k: int, dtype: DType) -> Ranked:
    """The k lowest of any scores, a tile at a time. An infinite one has no meaningful column."""
    X, shape = queries.X, (queries.X.shape[0], k)
    best = Ranked(full(X, shape, math.inf, dtype), full(X, shape, 0, namespace(X).int64))
    least_width = 1 if keep_smallest.current_twin() else SORTED_WIDTH
    for span, scores in score_tiles(scorer, queries, points, least_width):
        best = keep_smallest(best, scores, span.start)
    return best


def score_tiles(
    scorer: Scorer, queries: Points, points: Points, least_width: int
) -> Iterator[tuple[slice, Array]]:
    """Spans of the points with their scores, to which groups and Ward's terms are applied."""
    xp = namespace(queries.X)
    width = tile_rows(max(queries.X.shape[0], 64), at_least=least_width)
    for span in spans(points.X.shape[0], width):
        stop_if_cancelled()
        scores = scorer(span)
        if queries.ward_terms is not None and points.ward_terms is not None:
            # Enlarged by more than float32's rounding, so that scores stay lower bounds.
            both = queries.ward_terms, points.ward_terms[span]
            mine, theirs = (astype(terms * (1 + 1e-6), scores.dtype) for terms in both)
            scores /= mine[:, None] + theirs
        if queries.groups is not None and points.groups is not None:
            scores = xp.where(queries.groups[:, None] == points.groups[span], math.inf, scores)
        yield span, scores
