"""Building the k-d tree that `xpml.ops.cpu.tree` walks.

Cuts are at a sample's median, so skewed columns and equal rows give a balanced tree too.
"""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, helper

LEAF, MIN_LEAF = 32, 8  # points
RUN = 8  # points that a walk reads at once
SIDES = 4  # of a box, that a walk reads at once
SAMPLE = 63  # rows, at most, that choose a cut
TASK_ROWS = 2**15  # smaller subtrees are not worth a thread
UNEVEN = 16  # a cut leaves at least one in so many points on each side
DEEPEST = 512  # which limits the depth to this, for up to 10^15 points


class KdTree(NamedTuple):
    """Nodes come in preorder, so node i's first child is i + 1."""

    columns: Array  # (d, n + RUN) float64, with the points in the order of the leaves
    ids: Array  # (n,) their row numbers
    nodes: Array  # (nodes, 3): the run of points from and to, and the second child or 0 in a leaf
    boxes: Array  # (nodes, 2, d and zeros up to a multiple of SIDES): the low and high corners


def build(X: Array) -> KdTree:
    """Large nodes are cut a level at a time, and then the subtrees below them, in parallel."""
    n, d = X.shape
    columns, ids = np.zeros((d, n + RUN)), np.arange(n)

    def transpose(span: slice) -> None:
        columns[:, span] = X[span].T

    def cut(run: tuple[int, int]) -> Array:
        size = run[1] - run[0]
        below = np.empty((2 * (size // MIN_LEAF) + 3, 2), np.int64)
        below[0] = run
        largest_left = size - 1 if size > TASK_ROWS else LEAF
        room = np.empty(size, np.uint64), np.empty(size + SAMPLE, np.int64)
        return below[1 : _cut(columns, ids, largest_left, *room, below)]

    list(ops.parallel_map(transpose, ops.spans(n, ops.tile_rows(d))))
    runs, pending = [np.array([[0, n]])], [(0, n)]
    while pending:
        runs += (below := list(ops.parallel_map(cut, pending)))
        large = (new for (a, b), new in zip(pending, below, strict=True) if b - a > TASK_ROWS)
        pending = [(a, b) for halves in large for a, b in halves.tolist()]
    starts, stops = np.concatenate(runs).T
    order = np.argsort(starts, kind="stable")  # a node was listed before its children
    starts, stops = starts[order], stops[order]
    second = np.where(stops - starts > LEAF, np.searchsorted(starts, np.roll(stops, -1)), 0)
    nodes = np.column_stack([starts, stops, second])
    return KdTree(columns, ids, nodes, enclose(columns, nodes))


@compiled()
def _cut(
    columns: Array, ids: Array, largest_left: int, places: Array, spare: Array, runs: Array
) -> int:
    """Cut runs[0] until no run exceeds `largest_left`. Lists each run, and returns their number."""
    done, count = 0, 1
    while done < count:
        start, stop = runs[done, 0], runs[done, 1]
        size, done = stop - start, done + 1
        if size <= largest_left:
            continue
        axis, median = _widest_median(columns, start, size, spare.view(np.float64))
        key, below, up_to = columns[axis, start:stop], 0, 0
        for i in range(size):
            below, up_to = below + (key[i] < median), up_to + (key[i] <= median)
        # Points that equal the median go to the side that needs them more.
        ties_low = size - 2 * below > 2 * up_to - size
        middle = up_to if ties_low else below
        low, high = 0, middle
        for i in range(size):
            is_low = (key[i] < median) | (ties_low & (key[i] == median))
            places[i] = low if is_low else high
            low, high = low + is_low, high + 1 - is_low
        _move(ids[start:stop], places, spare)
        for j in range(len(columns)):
            _move(columns[j, start:stop].view(np.int64), places, spare)
        least = max(MIN_LEAF, size // UNEVEN)
        middle = start + (min(max(middle, least), size - least) if 0 < middle < size else size // 2)
        runs[count, 0], runs[count, 1] = start, middle
        runs[count + 1, 0], runs[count + 1, 1] = middle, stop
        count += 2
    return count


@helper()
def _widest_median(columns: Array, start: int, size: int, sample: Array) -> tuple[int, float]:
    """The column in which evenly spaced points spread most, and their median in it."""
    count = min(SAMPLE, (7 + size // 128) | 1)
    step, axis, widest = size // count, 0, -1.0
    for j in range(len(columns)):
        low, high = math.inf, -math.inf
        for i in range(count):
            value = columns[j, np.uint64(start + i * step)]
            low, high = value if value < low else low, value if value > high else high
        if high - low > widest:
            axis, widest = j, high - low
    for i in range(count):
        sample[i] = columns[axis, start + i * step]
    median = math.inf
    for i in range(count):  # the least that has half at or below it; counting needs no branch
        rank = 0
        for other in range(count):
            rank += sample[other] <= sample[i]
        median = sample[i] if (2 * rank > count) & (sample[i] < median) else median
    return axis, median


@helper()
def _move(values: Array, places: Array, spare: Array) -> None:
    for i in range(len(values)):
        spare[places[i]] = values[i]
    for i in range(len(values)):
        values[i] = spare[i]


def enclose(columns: Array, nodes: Array) -> Array:
    """The least and the largest of each column in each node."""
    boxes = np.zeros((len(nodes), 2, len(columns) + -len(columns) % SIDES))
    _enclose(columns, nodes, boxes)
    return boxes


@compiled("nnan", "nsz")
def _enclose(columns: Array, nodes: Array, boxes: Array) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        second = nodes[node, 2]
        for j in range(len(columns)):
            if second:
                low = min(boxes[node + 1, 0, j], boxes[second, 0, j])
                high = max(boxes[node + 1, 1, j], boxes[second, 1, j])
            else:
                low, high = math.inf, -math.inf
                for value in columns[j, nodes[node, 0] : nodes[node, 1]]:
                    low, high = value if value < low else low, value if value > high else high
            boxes[node, 0, j], boxes[node, 1, j] = low, high
