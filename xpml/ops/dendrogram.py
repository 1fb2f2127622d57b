"""The steps of a dendrogram that go one merge at a time, on the host for every backend.

Each loop here is plain Python over arrays it is given, and its twin is the same loop, compiled.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpml.backend.protocols import Namespace
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import stop_if_cancelled

Values: TypeAlias = Any  # one number, or an array of any library
ENTRIES_PER_CALL = 2**22  # rows with so many entries are searched between two checks for Ctrl-C


class LinkageMethod(IntEnum):
    """How the height between two clusters is defined. Compiled loops take these as integers."""

    SINGLE = 0
    COMPLETE = 1
    AVERAGE = 2
    WEIGHTED = 3
    WARD = 4
    CENTROID = 5
    MEDIAN = 6

    def __str__(self) -> str:
        return self.name.lower()


SINGLE, COMPLETE, AVERAGE, WEIGHTED, WARD, CENTROID, MEDIAN = LinkageMethod
# These measure heights as Euclidean distances between the clusters' centres.
ON_CENTROIDS = (WARD, CENTROID, MEDIAN)


def lance_williams(
    xp: Namespace | ModuleType,
    method: LinkageMethod,
    ac: Values,
    bc: Values,
    ab: Values,
    na: Values,
    nb: Values,
    nc: Values,
) -> Values:
    """The height between the union of the clusters a and b, and a third cluster c.

    `ac`, `bc` and `ab` are the heights between the three, and `na`, `nb` and `nc` their sizes.
    All are numbers, or arrays of the namespace `xp`. `ac` and `bc` may be overwritten.
    """
    if method == SINGLE:
        return xp.minimum(ac, bc)
    if method == COMPLETE:
        return xp.maximum(ac, bc)
    if method == WARD:
        squares = ((na + nc) * ac * ac + (nb + nc) * bc * bc - nc * ab * ab) / (na + nb + nc)
        return xp.sqrt(xp.maximum(squares, 0.0))
    if method in (CENTROID, MEDIAN):
        t = part_of_union(method, nb, na)
        squares = (1 - t) * ac * ac + t * bc * bc - t * (1 - t) * ab * ab
        return xp.sqrt(xp.maximum(squares, 0.0))
    ac *= part_of_union(method, na, nb)
    bc *= part_of_union(method, nb, na)
    ac += bc
    return ac


def part_of_union(method: LinkageMethod, size: Values, other_size: Values) -> Values:
    """The weight of a cluster in its union with another."""
    return 0.5 if method in (WEIGHTED, MEDIAN) else size / (size + other_size)


class Agglomeration(NamedTuple):
    """The state of `merge_closest`, with a row for each of the n clusters that it began with."""

    D: np.ndarray  # (n, n), infinite on the diagonal
    sizes: np.ndarray
    bounds: np.ndarray  # at most the least height in each row
    mask: np.ndarray  # 0; or infinite for a cluster that is gone, whose entries in D are stale
    row: np.ndarray  # scratch
    pairs: np.ndarray  # (n, 2): the merges so far
    heights: np.ndarray


@primitive
def merge_closest(
    method: LinkageMethod, D: np.ndarray, sizes: np.ndarray, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the closest pair of a symmetric matrix again and again, up to a height.

    Returns the pairs (a, b), whose union is then in a, and their heights. D is overwritten.
    Among equal heights, the pair with the lowest index merges first.
    """
    return run_closest_pairs(closest_pairs, method, D, sizes, ceiling)


def run_closest_pairs(
    loop: Callable[..., tuple[int, bool]],
    method: LinkageMethod,
    D: np.ndarray,
    sizes: np.ndarray,
    ceiling: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Allocate for `closest_pairs`, and call it or its compiled form until it is done."""
    n = len(D)
    D = np.require(D, np.float64, ["C", "W"])
    np.fill_diagonal(D, math.inf)
    state = Agglomeration(
        D,
        sizes.astype(np.float64),
        bounds=D.min(axis=1),
        mask=np.zeros(n),
        row=np.empty(n),
        pairs=np.empty((n, 2), np.int64),
        heights=np.empty(n),
    )
    count = 0
    is_done = False
    while not is_done:
        stop_if_cancelled()
        count, is_done = loop(state, method, float(ceiling), count, 1 + ENTRIES_PER_CALL // n)
    return state.pairs[:count], state.heights[:count]


def closest_pairs(
    state: Agglomeration, method: LinkageMethod, ceiling: float, count: int, max_searches: int
) -> tuple[int, bool]:
    """Go on after `count` merges. Returns their new count, and whether no more are to be made.

    A row is searched only when its lower bound is the lowest of all (Müllner, 2011).
    The last argument of each NumPy call is its output, which Numba takes only by position.
    """
    D, sizes, bounds, mask, row, pairs, heights = state
    for _ in range(max_searches):
        a = first_least(bounds)
        if bounds[a] == math.inf:
            return count, True
        np.add(D[a], mask, row)
        b = first_least(row)
        height = row[b]
        if height > bounds[a]:
            bounds[a] = height
            continue
        if not height <= ceiling:
            return count, True

        pairs[count, 0] = a
        pairs[count, 1] = b
        heights[count] = height
        count += 1
        update_row(method, row, D[b], height, sizes[a], sizes[b], sizes)
        sizes[a] += sizes[b]
        row[a] = mask[b] = bounds[b] = math.inf
        np.add(row, mask, D[a])
        copy_row_to_column(D, a, mask)
        np.fmin(bounds, D[a], bounds)
        bounds[a] = D[a, first_least(D[a])]
    return count, False


# The loop's three passes over a row. Compiled code has its own way to make each of them.


def first_least(values: np.ndarray) -> int:
    """The lowest index of the least value."""
    return int(values.argmin())


def copy_row_to_column(D: np.ndarray, a: int, mask: np.ndarray) -> None:
    """The rows whose `mask` is infinite need not be written."""
    D[:, a] = D[a]


def update_row(
    method: LinkageMethod,
    ac: np.ndarray,
    bc: np.ndarray,
    ab: float,
    na: float,
    nb: float,
    nc: np.ndarray,
) -> None:
    """`lance_williams` for all clusters c, into `ac`."""
    ac[:] = lance_williams(np, method, ac, bc, ab, na, nb, nc)


@primitive
def number_merges(rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge i joins the clusters of the two rows[i] into node n + i.

    Returns the two nodes that each merge joins, and the size of its own.
    """
    nodes = rows.ravel().tolist()  # Python indexes lists faster than arrays
    sizes = [1] * n + [0] * len(rows)
    parents = list(range(len(sizes)))
    union_find(nodes, parents, sizes, n)
    return np.array(nodes, np.int64).reshape(-1, 2), np.array(sizes[n:], np.int64)


def union_find(
    nodes: list[int] | np.ndarray,
    parents: list[int] | np.ndarray,
    sizes: list[int] | np.ndarray,
    n: int,
) -> None:
    """Replace each row in `nodes` by the root of its tree, and hang that under the new node."""
    for position in range(len(nodes)):
        node = nodes[position]
        new = n + position // 2
        while parents[node] != node:
            above = parents[node]
            parents[node] = new  # path compression
            node = above
        nodes[position] = node
        parents[node] = new
        sizes[new] += sizes[node]
