"""Twins of `xpml.ops.lower_bounds`, which rule out nearly all points in small integers.

Only a pair that the integers leave ambiguous is scored in floats, so the result is the
definition's.
"""

import threading
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen, helper
from xpml.ops.cpu.quantising import MAX_COLUMNS, Ball, Box, Quantised
from xpml.ops.cpu.selection import replace_largest
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile, panels
from xpml.ops.cpu.vectors import LANES, bits, convert, load, lowest_bit
from xpml.ops.lower_bounds import TERM_MARGIN, LowestScores
from xpml.ops.points import NO_POINT_GROUP, NO_QUERY_GROUP, Points
from xpml.ops.runtime.registry import decline
from xpml.ops.selection import Ranked

MIN_QUERIES = 8  # fewer leave most lanes empty, and do not repay quantising the points
GROWTH = 2.0**-9  # (a + e)^2 <= (1 + GROWTH) a^2 + (1 + 1 / GROWTH) e^2 spares a square root
# Integers are compared as float32. These cover that rounding, for int16 and for bytes.
PRODUCT_ROUNDING = 512
DISTANCE_ROUNDING = 4
CALL_WORK = 2**31  # products in one compiled call, which Ctrl-C cannot interrupt
STRIP_WORDS = 2**13  # of points, which stay in the cache while all the queries pass

Grid = TypeVar("Grid", Ball, Box)


class QuantisedPoints(Generic[Grid]):
    """The bound rows as integers. They are made once, by the first call with enough queries."""

    def __init__(self, X: Array, grid_around: Callable[[Array], Grid]) -> None:
        self.X = X
        self.grid_around: Callable[[Array], Grid] = grid_around
        self.lock = threading.Lock()
        self.made: tuple[Grid, Quantised] | None = None

    def get(self) -> tuple[Grid, Quantised]:
        with self.lock:
            if self.made is None:
                grid = self.grid_around(self.X)
                self.made = grid, grid.quantise(self.X)
            return self.made


class Side(NamedTuple):
    """The queries or the points. A pair is ambiguous if

    tile entry + the point's offset < limit gain (the sum of both terms) + the query's offset.
    """

    X: Array
    words: Array
    offsets: Array
    groups: Array  # float64, which compares quickly on every CPU
    terms: Array  # float32


@ops.lowest_products.twin("cpu")
def lowest_products(X: Array) -> LowestScores:
    """In int16, which doubles the products for each instruction."""
    if X.dtype != np.float32 or X.shape[1] > MAX_COLUMNS:
        decline()
    quantised = QuantisedPoints(X, Ball.around)

    def lowest(queries: Points, groups: Array, ward_terms: Array, k: int) -> Ranked:
        Q = queries.X
        if len(Q) < MIN_QUERIES:
            decline()
        ball, of_points = quantised.get()
        of_queries = ball.quantise(Q)
        errors = of_queries.errors + of_points.errors.max()
        offsets = (1 + 1 / GROWTH) * errors**2 - of_queries.norms + PRODUCT_ROUNDING
        words = (of_queries.words.view(np.int16) * np.int16(-2)).view(np.int32)
        left = _side(queries._replace(X=ops.left_factor(Q)), words, offsets, NO_QUERY_GROUP)
        points = Points(X, groups, ward_terms)
        right = _side(points, of_points.words, of_points.norms, NO_POINT_GROUP)
        return _lowest(left, right, (1 + GROWTH) * ball.scale**2, k)

    return lowest


@ops.lowest_distances.twin("cpu")
def lowest_distances(X: Array, p: float) -> LowestScores:
    """Manhattan distances in bytes, of which one instruction compares a whole register."""
    if p != 1 or X.shape[1] > MAX_COLUMNS:
        decline()
    quantised = QuantisedPoints(X, Box.around)

    def lowest(queries: Points, groups: Array, ward_terms: Array, k: int) -> Ranked:
        Q = queries.X
        if Q.dtype != X.dtype or len(Q) < MIN_QUERIES:
            decline()
        box, of_points = quantised.get()
        of_queries = box.quantise(Q)
        offsets = of_queries.errors + DISTANCE_ROUNDING
        left = _side(queries, of_queries.words, offsets, NO_QUERY_GROUP)
        point_offsets = -np.ceil(of_points.errors).astype(np.int32)
        right = _side(Points(X, groups, ward_terms), of_points.words, point_offsets, NO_POINT_GROUP)
        return _lowest(left, right, box.scale, k)

    return lowest


def _side(points: Points, words: Array, offsets: Array, no_group: int) -> Side:
    """Missing Ward's terms are 1/2, so that two of them sum to 1."""
    n = len(words)
    if points.groups is None:
        groups = np.full(n, no_group, np.float64)
    else:
        groups = np.asarray(points.groups, np.float64)
    if points.ward_terms is None:
        terms = np.full(n, 0.5, np.float32)
    else:
        terms = np.asarray(points.ward_terms * TERM_MARGIN, np.float32)
    return Side(frozen(points.X), words, offsets, groups, terms)


def _lowest(queries: Side, points: Side, gain: float, k: int) -> Ranked:
    """`gain` takes a score to the units of the integers."""
    count = len(queries.X)
    n, depth = points.words.shape
    in_lanes = Side(
        queries.X,
        panels(queries.words),
        _padded(queries.offsets.astype(np.float32), 0),
        _padded(queries.groups, 0),
        _padded(queries.terms, 0),
    )
    limits = _padded(np.full(count, np.inf, np.float32), -np.inf)  # no pair passes in a spare lane
    values = np.full((count, k), np.inf, points.X.dtype)
    columns = np.zeros((count, k), np.int64)
    tile = aligned((HEIGHT, LANES), np.int32)
    gain *= 1 + 1e-6  # more than the rounding of the limits to float32
    for span in ops.spans(n, max(HEIGHT, CALL_WORK // (count * depth + 2**12))):
        ops.stop_if_cancelled()
        _filter(*in_lanes, *points, span.start, span.stop, gain, limits, tile, values, columns)
    return Ranked(values, columns)


def _padded(vector: Array, filler: float) -> Array:
    """Filled up to a multiple of LANES."""
    return np.concatenate([vector, np.full(-len(vector) % LANES, filler, vector.dtype)])


@compiled(*FAST)
def _filter(
    Q: Array, query_words: Array, query_offsets: Array, query_groups: Array, query_terms: Array,
    X: Array, words: Array, offsets: Array, groups: Array, terms: Array,
    start: int, stop: int, gain: float, limits: Array, tile: Array, values: Array, columns: Array,
) -> None:  # fmt: skip
    """Each row of `values` is a heap, and `limits` holds its largest entry times the gain."""
    is_manhattan = words.itemsize == 8
    strip = HEIGHT * (1 + STRIP_WORDS // (HEIGHT * words.shape[1]))
    for strip_start in range(start, stop, strip):
        strip_stop = min(strip_start + strip, stop)
        largest_term = np.float32(0)
        for point in range(strip_start, strip_stop):
            largest_term = terms[point] if terms[point] > largest_term else largest_term
        for panel in range(len(query_words)):
            at = panel * LANES
            own_terms = load(query_terms, at, LANES)
            own_offsets = load(query_offsets, at, LANES)
            for first in range(strip_start, strip_stop, HEIGHT):
                multiply_tile(words[first : first + HEIGHT], query_words[panel], tile, None)
                # One test of each query's least entry rules out most tiles.
                least = load(tile, 0, LANES) + offsets[first]
                for row in range(1, HEIGHT):
                    offset = offsets[np.uint64(min(first + row, stop - 1))]
                    least = min(least, load(tile, row * LANES, LANES) + offset)
                ceiling = load(limits, at, LANES) * (own_terms + largest_term) + own_offsets
                if not bits(convert(least, np.float32) < ceiling):
                    continue
                for point in range(first, min(first + HEIGHT, stop)):
                    entries = load(tile, (point - first) * LANES, LANES) + offsets[point]
                    ceiling = load(limits, at, LANES) * (own_terms + terms[point]) + own_offsets
                    ambiguous = bits(convert(entries, np.float32) < ceiling)
                    if ambiguous:
                        ambiguous &= bits(load(query_groups, at, LANES) != groups[point])
                    while ambiguous:
                        query = at + lowest_bit(ambiguous)
                        ambiguous &= ambiguous - 1
                        score = _score(Q[query], X[point], is_manhattan)
                        score /= query_terms[query] + terms[point]
                        if score < values[query, 0]:
                            replace_largest(values, columns, query, score, point)
                            limits[query] = values[query, 0] * gain


@helper(*FAST)
def _score(query: Array, point: Array, is_manhattan: bool) -> Array:
    total = query.dtype.type(0)
    for j in range(len(query)):
        total += abs(query[j] - point[j]) if is_manhattan else query[j] * point[j]
    return total if total < np.finfo(query.dtype).max else np.finfo(query.dtype).max
