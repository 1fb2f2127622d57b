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
from xpml.ops.runtime.tiling import map_tiles, tile_rows

Values: TypeAlias = Any  # one number, or an array of any library
Loop: TypeAlias = Callable[..., tuple[int, bool]]
ENTRIES_PER_CALL = 2**22  # rows with so many entries are searched between two checks for Ctrl-C
FORMED_LANES = 64  # `Agglomeration.formed` is padded, so that compiled code reads so many at once
NO_CLUSTER = -1
OFF_CHAIN = -2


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
# Under these, a merge may be lower than the one before it. The others are called reducible.
WITH_INVERSIONS = (CENTROID, MEDIAN)


def lance_williams(
    xp: Namespace | ModuleType,
    method: int,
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
    if method in WITH_INVERSIONS:
        t = part_of_union(method, nb, na)
        squares = (1 - t) * ac * ac + t * bc * bc - t * (1 - t) * ab * ab
        return xp.sqrt(xp.maximum(squares, 0.0))
    ac *= part_of_union(method, na, nb)
    bc *= part_of_union(method, nb, na)
    ac += bc
    return ac


def part_of_union(method: int, size: Values, other_size: Values) -> Values:
    """The weight of a cluster in its union with another."""
    return 0.5 if method in (WEIGHTED, MEDIAN) else size / (size + other_size)


class Agglomeration(NamedTuple):
    """Clusters that merge on their matrix of heights. Each array has a row for each leaf.

    A merge writes the union's row, but not its column, which would touch a cache line for each
    entry. So a height is found in the row of the younger cluster, until `refresh_row` copies it.
    """

    D: np.ndarray  # (n, n), infinite on the diagonal
    sizes: np.ndarray
    mask: np.ndarray  # 0; or infinite for a cluster that is gone, whose entries in D are stale
    formed: np.ndarray  # the count of merges when the union was made; 0 if it is a leaf, or gone
    refreshed: np.ndarray  # the count of merges when its row was last up to date
    pairs: np.ndarray  # (n, 2): the merges so far
    heights: np.ndarray


def _agglomeration(D: np.ndarray, sizes: np.ndarray) -> Agglomeration:
    n = len(D)
    D = np.require(D, np.float64, ["C", "W"])
    np.fill_diagonal(D, math.inf)
    return Agglomeration(
        D,
        sizes.astype(np.float64),
        mask=np.zeros(n),
        formed=np.zeros(n + -n % FORMED_LANES, np.int32),
        refreshed=np.zeros(n, np.int32),
        pairs=np.empty((n, 2), np.int64),
        heights=np.empty(n),
    )


def _run(
    loop: Loop, state: Agglomeration, method: LinkageMethod, *more: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Call a loop that merges until it is done."""
    max_searches = 1 + ENTRIES_PER_CALL // len(state.D)
    count = 0
    is_done = False
    while not is_done:
        stop_if_cancelled()
        count, is_done = loop(state, int(method), count, max_searches, *more)
    return state.pairs[:count], state.heights[:count]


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
    loop: Loop, method: LinkageMethod, D: np.ndarray, sizes: np.ndarray, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    """Allocate for `closest_pairs`, and run it or its compiled form."""
    state = _agglomeration(D, sizes)
    bounds = map_tiles(lambda rows: state.D[rows].min(axis=1), len(D), tile_rows(len(D)))
    return _run(loop, state, method, bounds, float(ceiling))


def closest_pairs(
    state: Agglomeration,
    method: int,
    count: int,
    max_searches: int,
    bounds: np.ndarray,
    ceiling: float,
) -> tuple[int, bool]:
    """Go on after `count` merges. Returns their new count, and whether no more are to be made.

    `bounds` are at most the least height in each row. A row is searched only when its bound is
    the lowest of all (Müllner, 2011).
    """
    D = state.D
    for _ in range(max_searches):
        a, bound = first_least(bounds, state.mask)
        if bound == math.inf:
            return count, True
        refresh_row(state, a, count)
        b, height = first_least(D[a], state.mask)
        if height > bound:
            bounds[a] = height
            continue
        if not height <= ceiling:
            return count, True
        refresh_row(state, b, count)
        merge_rows(state, method, a, b, count)
        count += 1
        lower_to(bounds, D[a])
        bounds[a] = first_least(D[a], state.mask)[1]
    return count, False


@primitive
def merge_along_chain(
    method: LinkageMethod, D: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All merges of a symmetric matrix by the nearest-neighbour chain, in O(n^2) time.

    The method must be reducible. Returns what `merge_closest` does, but in no order of height;
    no merge is lower than those that formed its clusters.
    """
    return run_neighbour_chain(neighbour_chain, method, D, sizes)


def run_neighbour_chain(
    loop: Loop, method: LinkageMethod, D: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Allocate for `neighbour_chain`, and run it or its compiled form."""
    before = np.full(len(D), OFF_CHAIN)
    tip = np.array([NO_CLUSTER])
    tops = np.full(len(D), -math.inf)
    return _run(loop, _agglomeration(D, sizes), method, before, tip, tops)


def neighbour_chain(
    state: Agglomeration,
    method: int,
    count: int,
    max_searches: int,
    before: np.ndarray,
    tip: np.ndarray,
    tops: np.ndarray,
) -> tuple[int, bool]:
    """Go on after `count` merges. Returns their new count, and whether no more are to be made.

    Each cluster of the chain is nearest to the one `before` it, and tip[0] is the last. The chain
    grows until its last two are each other's nearest, which merge. `tops` has the height at which
    each cluster was formed. Ties go as in SciPy.
    """
    D = state.D
    for _ in range(max_searches):
        if tip[0] == NO_CLUSTER:
            tip[0] = first_least(state.mask, state.mask)[0]
            before[tip[0]] = NO_CLUSTER
        last = tip[0]
        previous = before[last]
        refresh_row(state, last, count)
        nearest, height = first_least(D[last], state.mask)
        if not height < math.inf:
            return count, True
        # Rounding can make an earlier cluster of the chain seem nearer than the previous one.
        is_new = before[nearest] == OFF_CHAIN
        if previous == NO_CLUSTER or (is_new and height < D[last, previous]):
            before[nearest] = last
            tip[0] = nearest
            continue

        tip[0] = before[previous]
        b, a = (last, previous) if last < previous else (previous, last)
        before[a] = OFF_CHAIN
        refresh_row(state, previous, count)
        merge_rows(state, method, a, b, count)
        # Rounding must not leave a parent lower than its children.
        tops[a] = state.heights[count] = max(state.heights[count], tops[a], tops[b])
        count += 1
    return count, False


def merge_rows(state: Agglomeration, method: int, a: int, b: int, count: int) -> None:
    """After `count` merges, put in a the union of a and b, whose rows are up to date."""
    D, sizes, mask, formed, refreshed, pairs, heights = state
    pairs[count, 0] = a
    pairs[count, 1] = b
    heights[count] = D[a, b]
    update_row(method, D[a], D[b], D[a, b], sizes[a], sizes[b], sizes)
    D[a, a] = mask[b] = math.inf
    sizes[a] += sizes[b]
    formed[a] = refreshed[a] = count + 1
    formed[b] = 0


# The loops' passes over a row. Compiled code has its own way to make each of them.


def first_least(values: np.ndarray, mask: np.ndarray) -> tuple[int, float]:
    """The lowest index of the least of values + mask, and that sum."""
    sums = values + mask
    index = int(sums.argmin())
    return index, sums[index]


def refresh_row(state: Agglomeration, a: int, count: int) -> None:
    """Copy into row a its heights to the unions that have been formed since it was up to date."""
    younger = (state.formed > state.refreshed[a]).nonzero()[0]
    state.D[a, younger] = state.D[younger, a]
    state.refreshed[a] = count


def lower_to(bounds: np.ndarray, row: np.ndarray) -> None:
    """Each bound becomes the lesser of itself and the row's entry."""
    np.fmin(bounds, row, out=bounds)


def update_row(
    method: int,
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
