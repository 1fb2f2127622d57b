"""Twin of `ops.lowest_by_codes`. It scans the points' codes in one of three ways:

- for a few queries, row by row;
- for more, in tiles of int16;
- for many, in tiles of bytes, as long as those rule out most pairs (`coarse_codes.py`).
"""

from typing import Any

import numpy as np

from xpml import ops
from xpml.ops.cpu.coarse_codes import CoarsePoints, coarse_scan
from xpml.ops.cpu.codes import (
    Coded,
    CodedQueries,
    code_product,
    encode_points,
    encode_queries,
    may_pair,
    query_radius,
)
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.lower_bounds import CALL_WORK, STRIP_WORDS, padded
from xpml.ops.cpu.quantising import MAX_COLUMNS
from xpml.ops.cpu.reranking import NO_GROUPS
from xpml.ops.cpu.selection import replace_largest
from xpml.ops.cpu.tiles import BYTE_PRODUCTS_PAY, HEIGHT, aligned, multiply_tile, panels
from xpml.ops.cpu.vectors import LANES, bits, convert, copies, lane, load, lowest_bit, prefetch
from xpml.ops.lower_bounds import LowestByCodes
from xpml.ops.points import Points
from xpml.ops.runtime.registry import decline
from xpml.ops.selection import Ranked

MAX_ROW_BY_ROW = 8  # more queries are scored sooner in the lanes of a tile
TASK_ENTRIES = 2**22  # up to LANES queries share the points out to threads, in parts of this size
POINTS_PER_KEPT = 8  # in a part, at the least; each part has heaps of its own
AHEAD = 2048  # entries that are prefetched, since a CPU's own prefetching stops at each page
CALL_POINTS = 2048  # in one compiled call of many queries; the first only fills their heaps
COARSE_QUERIES = 64  # fewer do not repay narrowing the codes
COARSE_COLUMNS = 128  # in fewer, testing a tile costs as much as its products
MAX_RESCORED = 1 / 12  # of the pairs; with more, tiles of bytes are slower than those of int16


@ops.lowest_by_codes.twin("cpu")
def lowest_by_codes(
    X: Any, shift: Array, scale: float, squares: bool, code_bytes: int
) -> LowestByCodes:
    """Few queries wait for memory, so they gain by the ratio of a float's size to a code's."""
    if X.shape[1] > MAX_COLUMNS:
        decline()
    coded = encode_points(X, shift, scale, squares, code_bytes)
    radius = query_radius(X, shift)
    coarse = CoarsePoints(coded)
    n, width = coded.codes.shape

    def lowest(queries: Points, groups: Array | None, k: int) -> Ranked:
        count = len(queries.X)
        left = encode_queries(queries, width, radius)
        point_groups = NO_GROUPS if groups is None else frozen(groups)

        def search(span: slice) -> Ranked:
            heaps = Ranked(np.full((count, k), np.inf), np.zeros((count, k), np.int64))
            if count <= MAX_ROW_BY_ROW:
                _scan_rows(*left, *coded, point_groups, span.start, span.stop, *heaps)
            else:
                _scan_in_tiles(left, coded, coarse, point_groups, span, heaps)
            return heaps

        part_rows = max(TASK_ENTRIES // width, POINTS_PER_KEPT * k)
        if count > LANES or n <= part_rows:
            return search(slice(0, n))
        parts = ops.parallel_map(search, ops.spans(n, part_rows))
        values, columns = (np.concatenate(field, axis=1) for field in zip(*parts, strict=True))
        kept = np.argpartition(values, k - 1, axis=1)[:, :k]
        return Ranked(ops.take_along(values, kept), ops.take_along(columns, kept))

    return lowest


def _scan_in_tiles(
    queries: CodedQueries,
    points: Coded,
    coarse: CoarsePoints,
    groups: Array,
    span: slice,
    heaps: Ranked,
) -> None:
    count, width = queries.codes.shape
    in_lanes = panels(queries.codes.view(np.int32)), padded(queries.lengths, 1), queries.groups
    limits = padded(np.full(count, np.inf), -np.inf)  # no pair passes in a spare lane
    strip = aligned((HEIGHT * (1 + 2 * STRIP_WORDS // (HEIGHT * width)), width), np.int16)
    buffers = strip, strip.view(np.int32), aligned((HEIGHT, LANES), np.int32), limits
    call_points = max(HEIGHT, min(CALL_POINTS, CALL_WORK // (count * width)))
    may_be_coarse = BYTE_PRODUCTS_PAY and count >= COARSE_QUERIES and width >= COARSE_COLUMNS
    scan_coarsely = None
    for start in range(span.start, span.stop, call_points):
        ops.stop_if_cancelled()
        stop = min(start + call_points, span.stop)
        # Of the pairs so far, the heaps hold a fraction; several times as many would be rescored.
        are_limits_low = heaps.values.shape[1] < MAX_RESCORED / 4 * (start - span.start)
        if may_be_coarse and are_limits_low:
            scan_coarsely = scan_coarsely or coarse_scan(queries, coarse, groups, limits, heaps)
            may_be_coarse = scan_coarsely(start, stop) <= MAX_RESCORED * count * (stop - start)
        else:
            _scan_tiles(*in_lanes, *points, groups, start, stop, *buffers, *heaps)


@compiled("contract")
def _scan_rows(
    query_codes: Array, lengths: Array, query_groups: Array,
    codes: Array, steps: Array, errors: Array, offsets: Array, groups: Array,
    start: int, stop: int, values: Array, columns: Array,
) -> None:  # fmt: skip
    """Vectorised along the rows. Each row of `values` is a heap."""
    width = codes.shape[1]
    for point in range(start, stop):
        for j in range(0, width, 64 // codes.itemsize):
            prefetch(codes, point * width + j + AHEAD)
        for query in range(len(query_codes)):
            product = code_product(query_codes, query, codes, point)
            score = offsets[point] - lengths[query] * (steps[point] * product + errors[point])
            if score < values[query, 0] and may_pair(query_groups, query, groups, point):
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
                        if may_pair(query_groups, query, groups, point):
                            replace_largest(values, columns, query, lane(scores, place), point)
                            limits[query] = values[query, 0]
