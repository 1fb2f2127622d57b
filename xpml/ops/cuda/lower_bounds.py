"""Twins of `xpml.ops.lower_bounds` and `xpml.ops.selection`."""

import math
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array
from xpml.ops import Points, Ranked
from xpml.ops.cuda import launching
from xpml.ops.cuda.launching import FULL_CARD, MAX_LISTED, NARROW, THREADS, empty, twin
from xpml.ops.lower_bounds import LowestScores
from xpml.ops.runtime.registry import decline

MAX_KEPT = 128  # each of the k smallest costs two passes through the block; beyond, sorting wins
MIN_QUERIES = 32  # fewer leave most threads of a block idle
# A few long rows are cut into parts, to fill the card. Smaller parts would not repay merging.
MIN_PART_POINTS = 2**7
MIN_PART_SCORES = 2**13


@twin(ops.lowest_products)
def lowest_products(X: Any) -> LowestScores:
    """For narrow rows: no score is stored but the lowest few."""
    n, width = X.shape
    if width > NARROW:
        decline()
    row_size = launching.row_size_for(width)

    def lowest(queries: Points, groups: Array | None, ward_terms: Array | None, k: int) -> Ranked:
        k = int(k)
        count = queries.X.shape[0]
        if k > MAX_LISTED or count < MIN_QUERIES:
            decline()
        bands = math.ceil(count / THREADS)
        n_parts = max(1, min(FULL_CARD // bands, n // MIN_PART_POINTS))
        found = _empty_ranked(X, count, n_parts * k)
        arrays = queries.X, queries.groups, queries.ward_terms, X, groups, ward_terms, *found
        sizes = count, n, width, k, n_parts
        launching.start(
            "lowest_products", X.dtype, bands * n_parts, *arrays, *sizes, row_size=row_size
        )
        return found if n_parts == 1 else _select(None, found.values, found.columns, k)

    return lowest


@twin(ops.keep_smallest)
def keep_smallest(best: Ranked, scores: Array, start: int) -> Ranked:
    """One read of the tile, and no sort."""
    rows, width = scores.shape
    k = best.values.shape[1]
    if k > MAX_KEPT:
        decline()
    n_parts = min(FULL_CARD // max(rows, 1), width // MIN_PART_SCORES)
    if n_parts <= 1:
        return _select(best, scores, None, k, int(start))
    of_parts = _select(None, scores, None, k, int(start), n_parts)
    return _select(best, of_parts.values, of_parts.columns, k)


def _select(
    old: Ranked | None, scores: Array, ids: Array | None, k: int, first: int = 0, n_parts: int = 1
) -> Ranked:
    """The k smallest of `old` and of each part of each row, side by side.

    The scores' columns are `ids`, or else count from `first`.
    """
    rows, width = scores.shape
    new = _empty_ranked(scores, rows, n_parts * k)
    old_values, old_columns = (None, None) if old is None else old
    arguments = old_values, old_columns, scores, ids, *new, rows, width, n_parts, k, first
    launching.start("keep_smallest", scores.dtype, rows * n_parts, *arguments)
    return new


def _empty_ranked(scores: Array, rows: int, k: int) -> Ranked:
    return Ranked(empty(scores, rows, k), empty(scores, rows, k, dtype=np.int64))
