"""Twins of `xpml.ops.screening` and `xpml.ops.selection`."""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array
from xpml.ops import Forms, Points, Ranked
from xpml.ops.cuda import launching
from xpml.ops.cuda.launching import FULL_CARD, MAX_LISTED, NARROW, THREADS, room, twin
from xpml.ops.runtime.registry import decline

MAX_KEPT = 128  # each of the k smallest costs two passes through the block; beyond, sorting wins
MIN_QUERIES = 32  # fewer leave most threads of a block idle
SHARE_POINTS, SHARE_SCORES = 2**7, 2**13  # a smaller share would not repay merging its results


@twin(ops.lowest_products)
def lowest_products(queries: Points, points: Points, forms: Forms, k: int) -> Ranked:
    """For narrow rows: no score is stored but the lowest few."""
    Q, X, k = queries.X, points.X, int(k)
    (count, width), n = Q.shape, X.shape[0]
    if width > NARROW or k > MAX_LISTED or count < MIN_QUERIES:
        decline()
    bands = math.ceil(count / THREADS)
    shares = max(1, min(FULL_CARD // bands, n // SHARE_POINTS))
    found = _room_for(X, count, shares * k)
    sides = (
        array for side in (queries, points) for array in (side.X, side.groups, side.ward_terms)
    )
    sizes = count, n, width, k, shares
    launching.start("lowest_products", X.dtype, bands * shares, *sides, *found, *sizes)
    return found if shares == 1 else _select(None, *found, k)


@twin(ops.keep_smallest)
def keep_smallest(best: Ranked, scores: Array, start: int) -> Ranked:
    """One read of the tile, and no sort. A few long rows are first cut into shares."""
    (rows, width), k = scores.shape, best.values.shape[1]
    if k > MAX_KEPT:
        decline()
    if (shares := min(FULL_CARD // max(rows, 1), width // SHARE_SCORES)) > 1:
        return _select(best, *_select(None, scores, None, k, int(start), shares), k)
    return _select(best, scores, None, k, int(start))


def _select(
    old: Ranked | None, scores: Array, ids: Array | None, k: int, first: int = 0, shares: int = 1
) -> Ranked:
    """The k smallest of each share of each row, side by side."""
    rows, width = scores.shape
    new = _room_for(scores, rows, shares * k)
    arguments = *(old or (None, None)), scores, ids, *new, rows, width, shares, k, first
    launching.start("keep_smallest", scores.dtype, rows * shares, *arguments)
    return new


def _room_for(scores: Array, rows: int, k: int) -> Ranked:
    return Ranked(room(scores, rows, k), room(scores, rows, k, dtype=np.int64))
