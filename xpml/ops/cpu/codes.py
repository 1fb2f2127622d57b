"""Twin of `ops.lowest_by_codes`: each row as small integers, its codes, times a step of its own.

Let z = s (c + e) for a step s and codes c, and q = |q| (g + f) / RADIUS for integers g. Then

    q.z  <=  |q| s (g.c / RADIUS + |f| |c| / RADIUS + |e|),    where |f| <= sqrt(d) / 2.

Only g.c depends on the pair, and it is exact in int32.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import MappedRows
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen, helper
from xpml.ops.cpu.lower_bounds import CALL_WORK, STRIP_WORDS, padded
from xpml.ops.cpu.quantising import MAX_COLUMNS
from xpml.ops.cpu.reranking import NO_GROUPS
from xpml.ops.cpu.selection import replace_largest
from xpml.ops.cpu.tiles import HEIGHT, add_products, aligned, multiply_tile, panels
from xpml.ops.cpu.vectors import (
    LANES,
    bits,
    convert,
    copies,
    lane,
    load,
    lowest_bit,
    prefetch,
    total,
)
from xpml.ops.lower_bounds import LowestByCodes, shifted_rows
from xpml.ops.points import SLACK, Points
from xpml.ops.runtime.registry import decline
from xpml.ops.selection import Ranked

RADIUS = 32_000  # the longest row of integers; its entries fit an int16, and its square an int32
MIN_STEP = 1e-140  # the squares of rows that are far smaller vanish, so their codes must be 0
MAX_LENGTH = 1e150  # a longer row has no codes, and is a candidate for every query
ROUNDING = 0.01  # of a step; far more than float64 loses
SUMS = LANES // 2  # int32 in one register
MAX_ROW_BY_ROW = 6  # more queries are scored sooner in the lanes of a tile
TASK_ENTRIES = 2**22  # up to LANES queries share the points out to threads, in parts of this size
AHEAD = 2048  # entries that are prefetched, since a CPU's own prefetching stops at each page


class Coded(NamedTuple):
    """A score is offsets[i] - |q| (steps[i] g.codes[i] + errors[i])."""

    codes: Array  # (n, d), filled up with zeros to a multiple of LANES
    steps: Array
    errors: Array
    offsets: Array


class CodedQueries(NamedTuple):
    """Each query's g in int16, its length |q|, and its group."""

    codes: Array
    lengths: Array
    groups: Array


@ops.lowest_by_codes.twin("cpu")
def lowest_by_codes(
    X: Any, shift: Array, scale: float, squares: bool, code_bytes: int
) -> LowestByCodes:
    """Few queries wait for memory, so they gain by the ratio of a float's size to a code's."""
    if X.shape[1] > MAX_COLUMNS:
        decline()
    coded = _encode_points(X, shift, scale, squares, code_bytes)
    n, width = coded.codes.shape

    def lowest(queries: Points, groups: Array | None, k: int) -> Ranked:
        left = _encode_queries(queries, width)
        point_groups = NO_GROUPS if groups is None else frozen(groups)

        def search(span: slice) -> Ranked:
            return _lowest_in_span(left, coded, point_groups, span, k)

        if len(queries.X) > LANES or n * width <= TASK_ENTRIES:
            return search(slice(0, n))
        parts = ops.parallel_map(search, ops.spans(n, TASK_ENTRIES // width))
        values, columns = (np.concatenate(field, axis=1) for field in zip(*parts, strict=True))
        kept = np.argpartition(values, k - 1, axis=1)[:, :k]
        return Ranked(ops.take_along(values, kept), ops.take_along(columns, kept))

    return lowest


def _encode_points(X: Any, shift: Array, scale: float, squares: bool, code_bytes: int) -> Coded:
    """Rows that are multiples of stored bytes get those bytes as their codes, with no error."""
    n, d = X.shape
    are_bytes = ops.has_exact_codes(X) and not shift.any()
    dtype = np.dtype(f"i{code_bytes}")
    if are_bytes and X.data.dtype != np.int8:
        dtype = np.dtype(np.uint8)
    coded = Coded(aligned((n, d + -d % LANES), dtype), np.empty(n), np.empty(n), np.zeros(n))

    def encode(span: slice) -> None:
        augmented = frozen(shifted_rows(X[span, :], shift, scale, squares))
        if are_bytes:
            largest_codes = _largest_bytes(X, span)
        else:
            largest_codes = np.full(len(augmented), float(np.iinfo(dtype).max))
        _round(augmented, largest_codes, coded.codes[span], coded.steps[span], coded.errors[span])
        if squares:
            coded.offsets[span] = augmented[:, -2] * (1 - SLACK)

    list(ops.parallel_map(encode, ops.spans(n, ops.tile_rows(2 * d))))
    return coded


def _largest_bytes(X: MappedRows, span: slice) -> Array:
    rows = np.asarray(X.data[span, :])
    return np.maximum(rows.max(axis=1, initial=1), -rows.min(axis=1).astype(np.float64))


@compiled(*FAST)
def _round(
    augmented: Array, largest_codes: Array, codes: Array, steps: Array, errors: Array
) -> None:
    d = augmented.shape[1] - 2
    query_error = (math.sqrt(d) / 2 + ROUNDING) / RADIUS
    for i in range(len(augmented)):
        length = math.sqrt(augmented[i, d])
        if length > MAX_LENGTH:
            steps[i] = 0
            errors[i] = np.inf
            continue
        largest = 0.0
        for j in range(d):
            size = abs(augmented[i, j])
            largest = size if size > largest else largest
        step = max(largest / largest_codes[i], length / RADIUS, MIN_STEP)
        norm = 0.0
        error = 0.0
        for j in range(d):
            scaled = augmented[i, j] / step
            rounded = np.rint(scaled)
            codes[i, j] = np.int32(rounded)
            norm += rounded * rounded
            error += (scaled - rounded) * (scaled - rounded)
        steps[i] = step / RADIUS
        errors[i] = step * (math.sqrt(error) + ROUNDING + query_error * math.sqrt(norm))


def _encode_queries(queries: Points, width: int) -> CodedQueries:
    Q = queries.X
    lengths = np.maximum(np.sqrt(np.vecdot(Q, Q)), MIN_STEP)
    codes = aligned((len(Q), width), np.int16)
    codes[:, : Q.shape[1]] = np.rint(Q * (RADIUS / lengths)[:, None])
    groups = NO_GROUPS if queries.groups is None else frozen(queries.groups)
    return CodedQueries(codes, lengths, groups)


def _lowest_in_span(
    queries: CodedQueries, points: Coded, groups: Array, span: slice, k: int
) -> Ranked:
    count, width = queries.codes.shape
    heaps = Ranked(np.full((count, k), np.inf), np.zeros((count, k), np.int64))
    if count <= MAX_ROW_BY_ROW:
        _scan_rows(*queries, *points, groups, span.start, span.stop, *heaps)
        return heaps
    words = panels(queries.codes.view(np.int32))
    in_lanes = words, padded(queries.lengths, 1), queries.groups
    limits = padded(np.full(count, np.inf), -np.inf)  # no pair passes in a spare lane
    strip = aligned((HEIGHT * (1 + 2 * STRIP_WORDS // (HEIGHT * width)), width), np.int16)
    buffers = strip, strip.view(np.int32), aligned((HEIGHT, LANES), np.int32), limits
    call_rows = max(HEIGHT, CALL_WORK // (count * width))
    for start in range(span.start, span.stop, call_rows):
        ops.stop_if_cancelled()
        stop = min(start + call_rows, span.stop)
        _scan_tiles(*in_lanes, *points, groups, start, stop, *buffers, *heaps)
    return heaps


@compiled("contract")
def _scan_rows(
    query_codes: Array, lengths: Array, query_groups: Array,
    codes: Array, steps: Array, errors: Array, offsets: Array, groups: Array,
    start: int, stop: int, values: Array, columns: Array,
) -> None:  # fmt: skip
    """Vectorised along the rows. Each row of `values` is a heap."""
    width = codes.shape[1]
    for point in range(start, stop):
        first = point * width
        for j in range(0, width, 64 // codes.itemsize):
            prefetch(codes, first + j + AHEAD)
        for query in range(len(query_codes)):
            sums = copies(np.int32(0), SUMS)
            for j in range(0, width, LANES):
                own = load(query_codes, query * width + j, LANES)
                sums = add_products(sums, load(codes, first + j, LANES), own)
            score = offsets[point] - lengths[query] * (steps[point] * total(sums) + errors[point])
            if score < values[query, 0] and _may_pair(query_groups, query, groups, point):
                replace_largest(values, columns, query, score, point)


@compiled("contract")
def _scan_tiles(
    query_words: Array, lengths: Array, query_groups: Array,
    codes: Array, steps: Array, errors: Array, offsets: Array, groups: Array,
    start: int, stop: int, strip: Array, strip_words: Array, tile: Array, limits: Array,
    values: Array, columns: Array,
) -> None:  # fmt: skip
    """Vectorised across the queries. A strip of points is widened to int16 once for all of them."""
    for strip_start in range(start, stop, len(strip)):
        n_rows = min(len(strip), stop - strip_start)
        for i in range(n_rows):
            source = codes[strip_start + i]
            for j in range(len(source)):
                strip[i, j] = source[j]
        for panel in range(len(query_words)):
            at = panel * LANES
            for first in range(0, n_rows, HEIGHT):
                multiply_tile(strip_words[first : first + HEIGHT], query_words[panel], tile, None)
                for row in range(min(HEIGHT, n_rows - first)):
                    point = np.uint64(strip_start + first + row)
                    products = convert(load(tile, row * LANES, LANES), np.float64)
                    gains = (products * steps[point] + errors[point]) * load(lengths, at, LANES)
                    scores = copies(offsets[point], LANES) - gains
                    passing = bits(scores < load(limits, at, LANES))
                    while passing:
                        place = lowest_bit(passing)
                        passing &= passing - 1
                        query = at + place
                        if _may_pair(query_groups, query, groups, point):
                            replace_largest(values, columns, query, lane(scores, place), point)
                            limits[query] = values[query, 0]


@helper()
def _may_pair(query_groups: Array, query: int, groups: Array, point: int) -> bool:
    return len(query_groups) == 0 or len(groups) == 0 or query_groups[query] != groups[point]
