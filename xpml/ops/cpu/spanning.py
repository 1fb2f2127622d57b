"""The twin of `xpml.ops.spanning`. The points of a leaf walk the tree together, one in each lane.

A "sum" is a distance before its root is taken, which is what the walk compares.
"""

import math
from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, helper
from xpml.ops.cpu.kdtree_build import MAX_DEPTH
from xpml.ops.cpu.kdtree_search import add_gaps
from xpml.ops.cpu.vectors import LANES, bits, copies, lane, largest, load, lowest_bit, select
from xpml.ops.kdtree import KdNodes
from xpml.ops.runtime.registry import decline
from xpml.ops.spanning import ShortestEdges

MIXED = -1  # the component of a node whose points are in several
# The nodes are cut into at most TASKS tasks, since each has its own bound for every component.
TASKS = 16
MIN_TASK_NODES = 1024
CALL_POINTS = 2**22  # looked at in one compiled call, which Ctrl-C cannot interrupt


@ops.shortest_edges_in_kdtree.twin("cpu")
def shortest_edges_in_kdtree(tree: KdNodes, p: float) -> Callable[[Array, int], ShortestEdges]:
    """A point searches again only if it may be nearer to the outside than its component's best.

    For each point, `sums` has a lower bound on the sum to the outside. That is the sum to its
    `nearest`, as long as that point is in another component.
    """
    if p not in (1, 2, math.inf):
        decline()
    n = len(tree.ids)
    columns = _padded(tree.columns[:, :n])
    nearest = np.arange(n)
    sums = np.zeros(n)
    node_components = np.empty(len(tree.nodes), np.int64)
    tasks = ops.spans(len(tree.nodes), max(MIN_TASK_NODES, math.ceil(len(tree.nodes) / TASKS)))

    def shortest_edges(components: Array, n_components: int) -> ShortestEdges:
        components = _padded(components)
        best = np.full(n_components, math.inf)
        inside = np.zeros(n_components, np.int64)
        _shortest_known(components, nearest, sums, best, inside)
        _label_nodes(tree.nodes, components, node_components)

        def search(span: slice) -> None:
            own_best = best.copy()  # if it were shared, ties would depend on the threads' pace
            stack = np.empty(MAX_DEPTH, np.int64)
            limits = np.empty(LANES)
            node = span.start
            while node < span.stop:
                ops.stop_if_cancelled()
                node = _search_from_leaves(
                    columns, tree.nodes, tree.axes, tree.boxes, components, node_components,
                    float(p), node, span.stop, stack, limits, own_best, nearest, sums,
                )  # fmt: skip

        list(ops.parallel_map(search, tasks))
        _shortest_known(components, nearest, sums, best, inside)
        return ShortestEdges(inside, nearest[inside], np.sqrt(best) if p == 2 else best)

    return shortest_edges


def _padded(values: Array) -> Array:
    """A copy from which a whole vector can be loaded at any point."""
    *others, n = values.shape
    padded = np.zeros((*others, n + LANES), values.dtype)
    padded[..., :n] = values
    return padded


@compiled()
def _shortest_known(
    components: Array, nearest: Array, sums: Array, best: Array, inside: Array
) -> None:
    """Lower each component's `best` to the sums of its points whose nearest is outside."""
    for point in range(len(nearest)):
        own = components[point]
        if (components[nearest[point]] != own) & (sums[point] < best[own]):
            best[own] = sums[point]
            inside[own] = point


@compiled()
def _label_nodes(nodes: Array, components: Array, node_components: Array) -> None:
    """From the leaves up."""
    for node in range(len(nodes) - 1, -1, -1):
        start = nodes[node, 0]
        second = nodes[node, 2]
        own = components[start]
        if second:
            is_mixed = node_components[node + 1] != own or node_components[second] != own
        else:
            is_mixed = False
            for point in range(start, nodes[node, 1]):
                if components[point] != own:
                    is_mixed = True
                    break
        node_components[node] = MIXED if is_mixed else own


@compiled("nnan", "nsz")
def _search_from_leaves(
    columns: Array, nodes: Array, axes: Array, boxes: Array,
    components: Array, node_components: Array, p: float, leaf: int, stop: int,
    stack: Array, limits: Array, best: Array, nearest: Array, sums: Array,
) -> int:  # fmt: skip
    """Search for the points of the leaves among the nodes from `leaf` to `stop`.

    Returns the node at which the next call goes on.
    """
    never = copies(math.inf, LANES)
    n_visited = 0
    while leaf < stop and n_visited < CALL_POINTS:
        end = 0 if nodes[leaf, 2] else nodes[leaf, 1]
        for first in range(nodes[leaf, 0], end, LANES):
            # No sum is below a limit of 0, which the lanes get that need no search.
            for at in range(LANES):
                limits[at] = 0.0
            for point in range(first, end if end < first + LANES else first + LANES):
                limit = best[components[point]]
                limits[point - first] = limit if sums[point] < limit else 0.0
            least = load(limits, 0, LANES)
            searching = bits(least != 0.0)
            own = load(components, first, LANES)
            found = copies(first, LANES)
            stack[0] = 0
            depth = 1 if searching else 0
            while depth:
                depth -= 1
                node = stack[depth]
                is_near = bits(_sums_to_box(columns, first, boxes, node, p) < least)
                if not is_near & bits(own != node_components[node]):
                    continue
                second = nodes[node, 2]
                if second:
                    axis = axes[node]
                    middle = boxes[node + 1, 1, axis] + boxes[second, 0, axis]
                    is_first_nearer = boxes[leaf, 0, axis] + boxes[leaf, 1, axis] < middle
                    stack[depth] = second if is_first_nearer else node + 1
                    stack[depth + 1] = node + 1 if is_first_nearer else second
                    depth += 2
                    continue
                n_visited += nodes[node, 1] - nodes[node, 0]
                for start in range(nodes[node, 0], nodes[node, 1], LANES):
                    # Only points that are near the leaf's box can be near one of its points.
                    others = bits(_sums_to_box(columns, start, boxes, leaf, p) < largest(least))
                    others &= bits(load(components, start, LANES) != node_components[leaf])
                    others &= (1 << (nodes[node, 1] - start)) - 1
                    while others:
                        other = start + lowest_bit(others)
                        others &= others - 1
                        to_other = _sums_to_point(columns, first, other, p)
                        to_other = select(own != components[other], to_other, never)
                        found = select(to_other < least, other, found)
                        least = min(to_other, least)
            while searching:
                at = lowest_bit(searching)
                searching &= searching - 1
                point = first + at
                sums[point] = lane(least, at)
                nearest[point] = lane(found, at) if sums[point] < limits[at] else point
                if sums[point] < best[components[point]]:
                    best[components[point]] = sums[point]
        leaf += 1
    return leaf


@helper("nsz")
def _sums_to_point(columns: Array, first: int, point: int, p: float) -> Array:
    """For LANES points from `first` on."""
    sums = copies(0.0, LANES)
    for j in range(len(columns)):
        sums = add_gaps(sums, load(columns[j], first, LANES) - columns[j, np.uint64(point)], p)
    return sums


@helper("nsz")
def _sums_to_box(columns: Array, first: int, boxes: Array, node: int, p: float) -> Array:
    """These round as `_sums_to_point` does, so no point in the box has a lower sum."""
    sums = copies(0.0, LANES)
    at = np.uint64(node)  # an unsigned index needs no test for wrapping around
    for j in range(len(columns)):
        place = load(columns[j], first, LANES)
        sums = add_gaps(sums, place - min(max(place, boxes[at, 0, j]), boxes[at, 1, j]), p)
    return sums
