"""The steps of a dendrogram that go one merge at a time, on the host for every backend."""

import math
from typing import Any

import numpy as np

from xpml.backend import Array, namespace
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import stop_if_cancelled


def lance_williams(
    method: str, u: Array, v: Array, na: Array, nb: Array, apart: Array, nc: Array
) -> Array:
    """From the distances u and v of two parts to a third cluster, that of their union.

    The three have the sizes na, nb and nc, and the parts are `apart`. u and v may be overwritten.
    """
    xp = namespace(u)
    if method in ("single", "complete"):
        return xp.minimum(u, v) if method == "single" else xp.maximum(u, v)
    if method == "ward":
        squares = ((na + nc) * u * u + (nb + nc) * v * v - nc * apart * apart) / (na + nb + nc)
        return xp.sqrt(xp.maximum(squares, 0.0))
    if method in ("centroid", "median"):
        share = 0.5 if method == "median" else nb / (na + nb)
        squares = (1 - share) * u * u + share * v * v - share * (1 - share) * apart * apart
        return xp.sqrt(xp.maximum(squares, 0.0))
    u *= 0.5 if method == "weighted" else na / (na + nb)
    v *= 0.5 if method == "weighted" else nb / (na + nb)
    u += v
    return u


@primitive
def merge_closest(
    D: np.ndarray, sizes: np.ndarray, method: str, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the closest pair of a symmetric matrix again and again, up to a height.

    Returns the pairs (a, b), whose union is then in a, and their heights. D is overwritten.
    Each row keeps a lower bound of its least entry, and is searched only when that is the lowest
    (Müllner, 2011).
    """
    pairs: list[tuple[int, int]] = []
    heights: list[float] = []
    sizes = sizes.copy()
    np.fill_diagonal(D, math.inf)
    least, gone = D.min(axis=1), np.zeros(len(D))
    while True:
        stop_if_cancelled()
        a = int(least.argmin())
        b = int((row := D[a] + gone).argmin())
        if (height := row[b]) > least[a]:
            least[a] = height
            continue
        if not height <= ceiling or least[a] == math.inf:
            return np.array(pairs, np.int64).reshape(-1, 2), np.array(heights)
        merged: Any = lance_williams(method, row, D[b] + gone, sizes[a], sizes[b], height, sizes)
        gone[b] = least[b] = merged[a] = merged[b] = math.inf
        D[a] = D[:, a] = merged
        np.minimum(least, merged, out=least)
        least[a] = merged.min()
        sizes[a] += sizes[b]
        pairs.append((a, b))
        heights.append(height)


@primitive
def number_merges(rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge i joins the clusters of the two rows[i] into node n + i.

    Returns the two nodes that each merge joins, and the size of its own.
    """
    nodes, sizes = rows.ravel().tolist(), [1] * n + [0] * len(rows)
    union_find(nodes, list(range(len(sizes))), sizes, n)
    return np.array(nodes, np.int64).reshape(-1, 2), np.array(sizes[n:], np.int64)


def union_find(nodes: Any, parents: Any, sizes: Any, n: int) -> None:
    """Replace each row in `nodes` by its cluster's latest node, and link that to the new one."""
    for place in range(len(nodes)):
        node, new = nodes[place], n + place // 2
        while parents[node] != node:
            above = parents[node]
            parents[node] = new
            node = above
        nodes[place], parents[node] = node, new
        sizes[new] += sizes[node]
