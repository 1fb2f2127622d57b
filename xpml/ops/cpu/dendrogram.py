"""Twins of `xpml.ops.dendrogram` and `xpml.ops.edges`."""

import math

import numpy as np

from xpml import ops
from xpml.ops import dendrogram
from xpml.ops.cpu.compiling import Array, compiled, helper
from xpml.ops.edges import AVERAGE, COMPLETE, NAMES, SINGLE, WARD, merge_lowest, run_merges
from xpml.ops.runtime.registry import decline

_union_find = compiled()(dendrogram.union_find)
_merge_lowest = compiled()(merge_lowest)


@ops.merge_along_edges.twin("cpu")
def merge_along_edges(
    edges: Array, heights: Array, centres: Array, sizes: Array, method: str, first_bridge: int
) -> tuple[Array, Array]:
    """The same loop, compiled."""
    return run_merges(_merge_lowest, edges, heights, centres, sizes, method, first_bridge)


@dendrogram.number_merges.twin("cpu")
def number_merges(rows: Array, n: int) -> tuple[Array, Array]:
    """The same loop, compiled."""
    nodes, every = rows.astype(np.int64, order="C"), np.arange(n + len(rows))
    sizes = (every < n).astype(np.int64)
    _union_find(nodes.reshape(-1), every, sizes, n)
    return nodes, sizes[n:]


@dendrogram.merge_closest.twin("cpu")
def merge_closest(D: Array, sizes: Array, method: str, ceiling: float) -> tuple[Array, Array]:
    """Each row remembers its nearest, so that a merge reads two rows and not the matrix."""
    if NAMES.index(method) > WARD:  # whole trees, too long for a loop that cannot be interrupted
        decline()
    D, n = np.ascontiguousarray(D), len(D)
    np.fill_diagonal(D, math.inf)
    nearest, pairs, heights = D.argmin(axis=1), np.empty((n, 2), np.int64), np.empty(n)
    state = D, sizes.astype(np.float64), nearest, D.min(axis=1)
    count = _merge(*state, NAMES.index(method), float(ceiling), pairs, heights)
    return pairs[:count], heights[:count]


@compiled()
def _merge(
    D: Array, sizes: Array, nearest: Array, least: Array, method: int, ceiling: float,
    pairs: Array, heights: Array,
) -> int:  # fmt: skip
    for count in range(len(D)):
        a = _first_least(least)
        b, height = nearest[a], least[a]
        if not height <= ceiling or height == math.inf:
            break
        pairs[count, 0], pairs[count, 1], heights[count] = a, b, height
        na, nb = sizes[a], sizes[b]
        sizes[a], sizes[b], least[b] = na + nb, 0, math.inf
        for c in range(len(D)):
            if not sizes[c]:
                D[a, c] = math.inf
                continue
            u, v, nc = D[a, c], D[b, c], sizes[c]
            if method == WARD:
                squares = (na + nc) * u * u + (nb + nc) * v * v - nc * height * height
                new = math.sqrt((0.0 if squares < 0 else squares) / (na + nb + nc))
            elif method in (SINGLE, COMPLETE):
                new = u if (u < v) == (method == SINGLE) else v
            else:
                new = (
                    u * (na / (na + nb)) + v * (nb / (na + nb))
                    if method == AVERAGE
                    else u / 2 + v / 2
                )
            D[a, c] = D[c, a] = math.inf if c == a else new
            D[c, b] = math.inf
        for c in range(len(D)):
            lost = c == a or nearest[c] == a or nearest[c] == b
            if sizes[c] and (lost or D[a, c] <= least[c]):
                nearest[c] = _first_least(D[c])
                least[c] = D[c, nearest[c]]
    return count


@helper()
def _first_least(values: Array) -> int:
    first, least = 0, math.inf
    for i in range(len(values)):
        if values[i] < least:
            first, least = i, values[i]
    return first
