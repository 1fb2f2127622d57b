"""Twins of `xpml.ops.screening`, which rule out nearly all points in small integers.

Rows are moved into a ball or a box, which never lengthens a distance, and then rounded, which
changes it by at most the two rounding errors. Only a pair that this leaves in doubt is scored in
floats, so the result is the definition's.
"""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.ops import Forms, Points, Ranked
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen, helper
from xpml.ops.cpu.selection import replace_largest
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile, panels
from xpml.ops.cpu.vectors import LANES, bits, convert, load, lowest_bit
from xpml.ops.runtime.registry import decline

MIN_QUERIES = 8  # fewer leave most lanes empty, and do not repay rounding the points
RADIUS = 16_000  # of the ball; twice a coordinate fits an int16, and a squared distance an int32
MAX_COLUMNS = 2**16  # rounding then lengthens a row by at most 128
GROWTH = 2.0**-9  # (a + e)^2 <= (1 + GROWTH) a^2 + (1 + 1 / GROWTH) e^2 spares a square root
SAMPLE_ROWS = 1024  # that set the scale
CALL_WORK = 2**31  # products in one compiled call, which Ctrl-C cannot interrupt
STRIP_WORDS = 2**13  # of points, which stay in the cache while all the queries pass


class Rounded(NamedTuple):
    """Rows as small integers."""

    words: Array  # (n, depth): pairs of int16 in an int32, or eight uint8 in an int64
    norms: Array  # (n,) int32: their squared lengths; 0 for bytes
    errors: Array  # (n,) float64: at least the distance by which rounding moved each


class Side(NamedTuple):
    """The queries or the points. A pair is in doubt if

    tile entry + the point's offset < limit gain (the sum of both terms) + the query's offset.
    """

    X: Array
    words: Array
    offsets: Array
    groups: Array  # float64, which compares quickly on every CPU
    terms: Array  # float32


@ops.lowest_products.twin("cpu")
def lowest_products(queries: Points, points: Points, forms: Forms, k: int) -> Ranked:
    """In int16, which doubles the products for each instruction."""
    X, Q = np.asarray(points.X), np.asarray(queries.X)
    if X.dtype != np.float32 or len(Q) < MIN_QUERIES or X.shape[1] > MAX_COLUMNS:
        decline()
    scale = forms.get("scale", lambda: _scale_into_ball(X))
    theirs, mine = forms.get("int16", lambda: _in_ball(X, scale)), _in_ball(Q, scale)
    error = mine.errors + theirs.errors.max()
    # 512 covers the rounding of these int32 in float32.
    offsets = (1 + 1 / GROWTH) * error**2 - mine.norms + 512
    doubled = (mine.words.view(np.int16) * np.int16(-2)).view(np.int32)
    left = _side(queries._replace(X=ops.left_factor(Q)), doubled, offsets, -1)
    right = _side(points, theirs.words, theirs.norms, -2)
    return _lowest(left, right, (1 + GROWTH) * scale**2, k)


@ops.lowest_distances.twin("cpu")
def lowest_distances(queries: Points, points: Points, forms: Forms, k: int, p: float) -> Ranked:
    """Manhattan distances in bytes, of which one instruction compares a whole register."""
    X, Q = np.asarray(points.X), np.asarray(queries.X)
    if p != 1 or X.dtype != Q.dtype or len(Q) < MIN_QUERIES or X.shape[1] > MAX_COLUMNS:
        decline()
    low, scale = forms.get("scale", lambda: _scale_into_box(X))
    theirs, mine = forms.get("uint8", lambda: _in_box(X, low, scale)), _in_box(Q, low, scale)
    left = _side(queries, mine.words, mine.errors + 4, -1)
    right = _side(points, theirs.words, -np.ceil(theirs.errors).astype(np.int32), -2)
    return _lowest(left, right, scale, k)


def _sample(X: Array) -> Array:
    return X[:: -(-len(X) // SAMPLE_ROWS)].astype(np.float64)


def _reach(sizes: Array) -> float:
    """The largest size, unless that belongs to an outlier. Declines one that float32 would lose."""
    sizes = np.sort(sizes)
    reach = float(min(sizes[-1], 3 * sizes[-1 - len(sizes) // 100]))
    return reach if 1e-12 < reach < 1e12 else decline()


def _scale_into_ball(X: Array) -> float:
    return RADIUS / (1.25 * _reach(np.linalg.norm(_sample(X)[:, :-2], axis=1)))


def _scale_into_box(X: Array) -> tuple[Array, float]:
    sample = _sample(X)
    centre = np.median(sample, axis=0)
    reach = _reach(np.abs(sample - centre).max(axis=1))
    low, high = np.clip([sample.min(axis=0), sample.max(axis=0)], centre - reach, centre + reach)
    return low, 255 / float((high - low).max() or decline())


def _in_ball(X: Array, scale: float) -> Rounded:
    n, d = len(X), X.shape[1] - 2
    whole, norms, errors = np.zeros((n, d + d % 2), np.int16), np.empty(n, np.int32), np.empty(n)
    _round_in_ball(frozen(X), scale, whole, norms, errors)
    return Rounded(whole.view(np.int32), norms, errors)


@compiled(*FAST)
def _round_in_ball(X: Array, scale: float, whole: Array, norms: Array, errors: Array) -> None:
    for i in range(len(X)):
        length = norm = error = 0.0
        for j in range(X.shape[1] - 2):
            length += np.float64(X[i, j]) * X[i, j]
        factor = RADIUS / math.sqrt(length) if length * scale * scale > RADIUS**2 else scale
        for j in range(X.shape[1] - 2):
            rounded = np.rint(X[i, j] * factor)
            whole[i, j] = np.int32(rounded)
            norm += rounded * rounded
            error += (X[i, j] * factor - rounded) * (X[i, j] * factor - rounded)
        norms[i], errors[i] = norm, math.sqrt(error) + 0.01  # with X's own rounding to float32


def _in_box(X: Array, low: Array, scale: float) -> Rounded:
    n, d = X.shape
    whole, errors = np.zeros((n, d + -d % 8), np.uint8), np.empty(n)
    _round_in_box(frozen(X), low, scale, whole, errors)
    return Rounded(whole.view(np.int64), np.zeros(n, np.int32), errors)


@compiled(*FAST)
def _round_in_box(X: Array, low: Array, scale: float, whole: Array, errors: Array) -> None:
    for i in range(len(X)):
        error = 0.0
        for j in range(X.shape[1]):
            place = (X[i, j] - low[j]) * scale
            place = 0.0 if place < 0 else 255.0 if place > 255 else place
            whole[i, j] = np.int32(np.rint(place))
            error += abs(place - np.rint(place))
        errors[i] = error


def _side(points: Points, words: Array, offsets: Array, no_group: float) -> Side:
    """Without groups or Ward's terms, the sides get groups that differ and terms that sum to 1."""
    X, groups, terms = points.X, points.groups, points.ward_terms
    groups = np.full(len(words), no_group) if groups is None else groups
    terms = np.full(len(words), 0.5) if terms is None else terms * (1 + 1e-6)
    return Side(
        frozen(X), words, offsets, np.asarray(groups, np.float64), np.asarray(terms, np.float32)
    )


def _lowest(queries: Side, points: Side, gain: float, k: int) -> Ranked:
    count, (n, depth) = len(queries.X), points.words.shape
    spare = 0, -count % LANES
    per_query = (np.pad(a, spare) for a in (np.float32(queries.offsets), *queries[3:]))
    queries = Side(queries.X, panels(queries.words), *per_query)
    values, columns = np.full((count, k), np.inf, points.X.dtype), np.zeros((count, k), np.int64)
    limits = np.pad(np.full(count, np.inf, np.float32), spare, constant_values=-np.inf)
    tile, gain = aligned((HEIGHT, LANES), np.int32), gain * (1 + 1e-6)
    for span in ops.spans(n, max(HEIGHT, CALL_WORK // (count * depth + 2**12))):
        ops.stop_if_cancelled()
        _screen(*queries, *points, span.start, span.stop, gain, limits, tile, values, columns)
    return Ranked(values, columns)


@compiled(*FAST)
def _screen(
    Q: Array, query_words: Array, query_offsets: Array, query_groups: Array, query_terms: Array,
    X: Array, words: Array, offsets: Array, groups: Array, terms: Array,
    start: int, stop: int, gain: float, limits: Array, tile: Array, values: Array, columns: Array,
) -> None:  # fmt: skip
    """Each row of `values` is a heap, and `limits` holds its largest entry times the gain."""
    strip, manhattan = HEIGHT * (1 + STRIP_WORDS // (HEIGHT * words.shape[1])), words.itemsize == 8
    for strip_start in range(start, stop, strip):
        strip_stop, largest_term = min(strip_start + strip, stop), np.float32(0)
        for point in range(strip_start, strip_stop):
            largest_term = terms[point] if terms[point] > largest_term else largest_term
        for panel in range(len(query_words)):
            at = panel * LANES
            own_terms, own_offsets = load(query_terms, at, LANES), load(query_offsets, at, LANES)
            for first in range(strip_start, strip_stop, HEIGHT):
                multiply_tile(words[first : first + HEIGHT], query_words[panel], tile, None)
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
                    doubtful = bits(convert(entries, np.float32) < ceiling)
                    if doubtful:
                        doubtful &= bits(load(query_groups, at, LANES) != groups[point])
                    while doubtful:
                        query, doubtful = at + lowest_bit(doubtful), doubtful & (doubtful - 1)
                        score = _score(Q[query], X[point], manhattan)
                        score /= query_terms[query] + terms[point]
                        if score < values[query, 0]:
                            replace_largest(values, columns, query, score, point)
                            limits[query] = values[query, 0] * gain


@helper(*FAST)
def _score(query: Array, point: Array, manhattan: bool) -> Array:
    total = query.dtype.type(0)
    for j in range(len(query)):
        total += abs(query[j] - point[j]) if manhattan else query[j] * point[j]
    return total if total < np.finfo(query.dtype).max else np.finfo(query.dtype).max
