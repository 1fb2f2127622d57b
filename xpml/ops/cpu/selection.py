"""Twins of `xpml.ops.selection`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.vectors import bits, copies, lane, largest, load, lowest_bit, select
from xpml.ops.runtime.registry import decline
from xpml.ops.selection import Ranked

BATCH = 32  # entries tested at once; few batches hold anything to keep
MAX_BY_INSERTION = 256  # beyond this many, sorting beats inserting one at a time


@ops.keep_smallest.twin("cpu")
def keep_smallest(best: Ranked, scores: Array, start: int) -> Ranked:
    """Each row of `best` is kept as a heap with its largest value first."""
    if scores.shape[1] < BATCH:
        filler = np.full((len(scores), BATCH), np.inf, scores.dtype)
        scores = np.concatenate([scores, filler], axis=1)
    _merge_into_heaps(best.values, best.columns, frozen(scores), start)
    return best


@compiled()
def _merge_into_heaps(values: Array, columns: Array, scores: Array, start: int) -> None:
    k = values.shape[1]
    width = scores.shape[1]
    for i in range(len(scores)):
        row = scores[i]
        worst = values[i, 0]
        # A heap that is not yet full would take many entries, only to drop them again.
        limit = _bound_on_kth(row, k) if worst == np.inf and k <= BATCH else worst
        for first in range(0, width, BATCH):
            skipped = max(first + BATCH - width, 0)  # the last batch overlaps the one before
            batch = load(row, first - skipped, BATCH)
            found = (bits(batch <= limit) & bits(batch < worst)) >> skipped
            while found:
                j = first + lowest_bit(found)
                found &= found - 1
                if row[j] < worst:
                    replace_largest(values, columns, i, row[j], start + j)
                    worst = values[i, 0]


@helper()
def _bound_on_kth(row: Array, k: int) -> Array:
    """No less than the row's k-th smallest: the k-th smallest of the minima of BATCH groups."""
    minima = load(row, 0, BATCH)
    for first in range(BATCH, len(row) - BATCH + 1, BATCH):
        minima = min(load(row, first, BATCH), minima)
    zeros = copies(row.dtype.type(0), BATCH)
    n_below = zeros
    for group in range(BATCH):
        n_below = n_below + select(copies(lane(minima, group), BATCH) < minima, 1, zeros)
    return largest(select(n_below < k, minima, zeros - np.inf))


@helper()
def replace_largest(values: Array, columns: Array, i: int, value: float, column: int) -> None:
    """In the heap that is row i."""
    k = values.shape[1]
    hole = 0
    while 2 * hole + 1 < k:
        child = 2 * hole + 1
        if child + 1 < k:
            child += int(values[i, child + 1] > values[i, child])  # the larger, with no branch
        if values[i, child] <= value:
            break
        values[i, hole] = values[i, child]
        columns[i, hole] = columns[i, child]
        hole = child
    values[i, hole] = value
    columns[i, hole] = column


@helper()
def insert_in_order(costs: Array, ids: Array, cost: float, new: int) -> None:
    """Keep the least costs in order; among equals the lowest id wins."""
    place = np.uint64(len(costs))
    one = np.uint64(1)
    while place and (
        cost < costs[place - one] or (cost == costs[place - one] and new < ids[place - one])
    ):
        if place < len(costs):
            costs[place] = costs[place - one]
            ids[place] = ids[place - one]
        place -= one
    if place < len(costs):
        costs[place] = cost
        ids[place] = new


@ops.smallest.twin("cpu")
def smallest(values: Array, keys: Array, k: int) -> Array:
    """By insertion into a sorted list."""
    if k > MAX_BY_INSERTION:
        decline()
    positions = np.empty((len(values), min(k, values.shape[1])), np.int64)
    size = positions.shape[1] + 1  # the last entry takes what is pushed out
    kept = np.empty(size, values.dtype)
    places = np.empty(size, np.int64)
    _insert_sorted(frozen(values), frozen(keys), kept, places, positions)
    return positions


@compiled()
def _insert_sorted(
    values: Array, keys: Array, kept: Array, places: Array, positions: Array
) -> None:
    k = np.uint64(positions.shape[1])  # an unsigned index needs no test for wrapping around
    one = np.uint64(1)
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            value = values[i, j]
            place = min(np.uint64(j), k)
            while place:
                rival = kept[place - one]
                if rival < value or (rival == value and keys[i, places[place - one]] <= keys[i, j]):
                    break
                kept[place] = rival
                places[place] = places[place - one]
                place -= one
            kept[place] = value
            places[place] = j
        for rank in range(k):
            positions[i, rank] = places[rank]


@ops.lowest.twin("cpu")
def lowest(values: Array, k: int) -> Array:
    """Sorts only what a partition has kept."""
    if values.shape[1] <= 2 * k:
        decline()
    kept = np.argpartition(values, k, axis=1)[:, :k]
    ranks = np.asarray(ops.take_along(values, kept)).argsort(axis=1)
    return ops.take_along(kept, ranks)
