"""Twins of `xpml.ops.selection`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen, helper
from xpml.ops.runtime.registry import decline
from xpml.ops.selection import Ranked

BATCH = 64  # entries tested at once; after the first tiles, few batches hold anything to keep
MAX_BY_INSERTION = 256  # beyond this many, sorting beats inserting one at a time


@ops.keep_smallest.twin("cpu")
def keep_smallest(best: Ranked, scores: Array, start: int) -> Ranked:
    """Each row of `best` is kept as a heap with its largest value first."""
    _merge_into_heaps(best.values, best.columns, frozen(scores), start)
    return best


@compiled(*FAST)
def _merge_into_heaps(values: Array, columns: Array, scores: Array, start: int) -> None:
    width = scores.shape[1]
    for i in range(scores.shape[0]):
        worst = values[i, 0]
        for first in range(0, width, BATCH):
            # A loop of constant length would be unrolled, and not vectorised.
            count = min(BATCH, width - first)
            found = False
            for j in range(count):
                found |= scores[i, np.uint64(first + j)] < worst
            if not found:
                continue
            for j in range(first, first + count):
                value = scores[i, np.uint64(j)]
                if value < worst:
                    replace_largest(values, columns, i, value, start + j)
                    worst = values[i, 0]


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
