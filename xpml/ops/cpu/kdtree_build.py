"""Twins of `xpml.ops.kdtree` that build the tree.

Splits are at a sample's median, so skewed columns and equal rows give a balanced tree too.
"""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, helper
from xpml.ops.kdtree import LEAF_POINTS, POINT_LANES, SIDE_LANES, KdNodes

MIN_LEAF_POINTS = 8
MAX_SAMPLE = 63  # rows that choose a split
TASK_ROWS = 2**15  # smaller subtrees are not worth a thread
MAX_IMBALANCE = 16  # a split leaves at least one in so many points on each side
MAX_DEPTH = 512  # which limits the depth to this, for up to 10^15 points

Segment = tuple[int, int]  # start and stop of a node's points


@ops.build_kdtree.twin("cpu")
def build_kdtree(X: Array) -> KdNodes:
    """Large nodes are split a level at a time, and then the subtrees below them, in parallel."""
    n, d = X.shape
    columns = np.zeros((d, n + POINT_LANES))
    ids = np.arange(n)

    def transpose(span: slice) -> None:
        columns[:, span] = X[span].T

    def split(segment: Segment) -> Array:
        """A large node and its two children, or a small node's subtree: start, stop and axis."""
        size = segment[1] - segment[0]
        max_unsplit = size - 1 if _is_large(segment) else LEAF_POINTS
        segments = np.zeros((2 * (size // MIN_LEAF_POINTS) + 3, 3), np.int64)
        segments[0, :2] = segment
        places = np.empty(size, np.uint64)
        scratch = np.empty(size + MAX_SAMPLE, np.int64)
        count = _split(columns, ids, max_unsplit, places, scratch, segments)
        return segments[:count]

    list(ops.parallel_map(transpose, ops.spans(n, ops.tile_rows(d))))
    segments = []
    pending = [(0, n)]
    while pending:
        level = list(zip(pending, ops.parallel_map(split, pending), strict=True))
        pending = []
        for root, subtree in level:
            if _is_large(root):
                segments.append(subtree[:1])
                pending += [(start, stop) for start, stop, _ in subtree[1:].tolist()]
            else:
                segments.append(subtree)
    nodes, axes = _in_preorder(np.concatenate(segments))
    return KdNodes(columns, ids, nodes, axes, node_boxes(columns, nodes))


def _is_large(segment: Segment) -> bool:
    return segment[1] - segment[0] > TASK_ROWS


def _in_preorder(segments: Array) -> tuple[Array, Array]:
    """The nodes and their axes, from segments among which each node precedes its children."""
    order = np.argsort(segments[:, 0], kind="stable")
    starts = segments[:, 0][order]
    stops = segments[:, 1][order]
    first_child_stops = np.roll(stops, -1)
    second_children = np.searchsorted(starts, first_child_stops)
    is_split = stops - starts > LEAF_POINTS
    nodes = np.column_stack([starts, stops, np.where(is_split, second_children, 0)])
    return nodes, segments[:, 2][order]


@compiled()
def _split(
    columns: Array, ids: Array, max_unsplit: int, places: Array, scratch: Array, segments: Array
) -> int:
    """Split segments[0] until none exceeds `max_unsplit`. Lists each, and returns their number."""
    done = 0
    count = 1
    while done < count:
        start = segments[done, 0]
        stop = segments[done, 1]
        size = stop - start
        done += 1
        if size <= max_unsplit:
            continue
        axis, median = _widest_median(columns, start, size, scratch.view(np.float64))
        segments[done - 1, 2] = axis
        n_low = _partition(columns[axis, start:stop], median, places)
        _move(ids[start:stop], places, scratch)
        for j in range(len(columns)):
            _move(columns[j, start:stop].view(np.int64), places, scratch)
        if 0 < n_low < size:
            fewest = max(MIN_LEAF_POINTS, size // MAX_IMBALANCE)
            middle = start + min(max(n_low, fewest), size - fewest)
        else:  # all are equal in that column
            middle = start + size // 2
        segments[count, 0] = start
        segments[count, 1] = middle
        segments[count + 1, 0] = middle
        segments[count + 1, 1] = stop
        count += 2
    return count


@helper()
def _widest_median(columns: Array, start: int, size: int, sample: Array) -> tuple[int, float]:
    """The column in which evenly spaced points spread most, and their median in it."""
    count = min(MAX_SAMPLE, (7 + size // 128) | 1)  # odd
    step = size // count
    axis = 0
    widest = -1.0
    for j in range(len(columns)):
        low = math.inf
        high = -math.inf
        for i in range(count):
            value = columns[j, np.uint64(start + i * step)]
            low = value if value < low else low
            high = value if value > high else high
        if high - low > widest:
            axis = j
            widest = high - low
    for i in range(count):
        sample[i] = columns[axis, start + i * step]
    # The least value that has half the sample at or below it. Unlike a sort, this has no branch.
    median = math.inf
    for i in range(count):
        rank = 0
        for other in range(count):
            rank += int(sample[other] <= sample[i])
        median = sample[i] if (2 * rank > count) & (sample[i] < median) else median
    return axis, median


@helper()
def _partition(keys: Array, median: float, places: Array) -> int:
    """Give each key its place in a stable partition, and return the size of the low side.

    Comparisons are added up, since a branch on them would be mispredicted half of the time.
    """
    size = len(keys)
    n_below = 0
    n_up_to = 0
    for i in range(size):
        n_below += int(keys[i] < median)
        n_up_to += int(keys[i] <= median)
    # Keys that equal the median go to the side that needs them more.
    ties_go_low = size - 2 * n_below > 2 * n_up_to - size
    n_low = n_up_to if ties_go_low else n_below
    low = 0
    high = n_low
    for i in range(size):
        is_low = (keys[i] < median) | (ties_go_low & (keys[i] == median))
        places[i] = low if is_low else high
        low += int(is_low)
        high += 1 - int(is_low)
    return n_low


@helper()
def _move(values: Array, places: Array, scratch: Array) -> None:
    for i in range(len(values)):
        scratch[places[i]] = values[i]
    for i in range(len(values)):
        values[i] = scratch[i]


@ops.node_boxes.twin("cpu")
def node_boxes(columns: Array, nodes: Array) -> Array:
    """From the leaves up, so that each point is read once."""
    d = len(columns)
    boxes = np.zeros((len(nodes), 2, d + -d % SIDE_LANES))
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
                low = math.inf
                high = -math.inf
                for value in columns[j, nodes[node, 0] : nodes[node, 1]]:
                    low = value if value < low else low
                    high = value if value > high else high
            boxes[node, 0, j] = low
            boxes[node, 1, j] = high
