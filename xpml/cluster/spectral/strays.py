"""Outliers in a graph. Cutting one off costs nothing, so each would take a cluster for itself.

They are set aside while the graph is cut, and then join the cluster that is nearest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import CSR, Matrix, full, to_numpy, upload
from xpml.core.folds import take_rows, take_square
from xpml.metrics.pairwise.metrics import EUCLIDEAN
from xpml.neighbors.search.scanning import searcher

# A group is stray if the mean cluster is TINY times as large; or SMALL times, if it has FEW nodes.
TINY, SMALL, FEW = 50, 10, 5
MAX_STRAYS = 0.1  # of the nodes; more are part of the structure
MAX_ROUNDS = 10
FAINT = 1e-8  # of the median degree; a node with less is as good as alone
# The least eigenvalue of a cut that is better than giving strays a cluster: if they are lone nodes,
# and if they form a group. Halving a round cluster gives about 0.8.
POOR, UNCLEAR = 0.5, 0.9
GROUP, TIED = 3, 0.01  # so many strays with this share of the median degree form a group


class Cut(NamedTuple):
    """Of one graph."""

    labels: np.ndarray  # -1 for a stray
    last_value: float  # the least eigenvalue that it took
    doubts: list[str]  # for warnings


def degrees_of(A: Matrix) -> np.ndarray:
    """Each node's sum of weights."""
    return to_numpy(ops.times(A, full(A, (A.shape[0], 1), 1.0)))[:, 0]


def cut_without_strays(A: Matrix, pieces: np.ndarray, k: int, cut: Callable[[Matrix], Cut]) -> Cut:
    """Strays do get clusters if the rest has too few to offer."""
    n, degrees = A.shape[0], degrees_of(A)
    largest_stray = max(n // (TINY * k), min(n // (SMALL * k), FEW))

    def are_stray(groups: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(groups)[groups] <= largest_stray)

    strays = are_stray(pieces) | (degrees < FAINT * np.median(degrees))
    strays &= largest_stray > 0 and strays.mean() <= MAX_STRAYS
    best = None
    for _ in range(MAX_ROUNDS):
        kept, labels = np.flatnonzero(~strays), np.full(n, -1)
        found = cut(_among(A, kept) if strays.any() else A)
        has_group = np.count_nonzero(degrees[strays] > TIED * np.median(degrees)) >= GROUP
        if strays.any() and found.last_value < (UNCLEAR if has_group else POOR):
            break
        labels[kept] = found.labels
        best, more = found._replace(labels=labels), kept[are_stray(found.labels)]
        strays[more] = True
        if not len(more) or strays.mean() > MAX_STRAYS:
            break
    return best or cut(A)


def _among(A: Matrix, nodes: np.ndarray) -> Matrix:
    if isinstance(A, CSR):
        return ops.take_columns(take_rows(A, nodes), upload(A, nodes.astype(np.int32)))
    graph: Matrix = take_square(A, nodes, nodes)
    return graph


def join_nearest(labels: np.ndarray, X: Matrix) -> np.ndarray:
    """Each stray gets the cluster of the nearest row that has one."""
    strays, kept = np.flatnonzero(labels < 0), np.flatnonzero(labels >= 0)
    if len(strays):
        found = searcher(take_rows(X, kept), EUCLIDEAN, False).nearest(take_rows(X, strays), 1)
        labels[strays] = labels[kept[to_numpy(found.columns)[:, 0]]]
    return labels


def join_heaviest(labels: np.ndarray, A: Matrix) -> np.ndarray:
    """Each stray gets the cluster to which it has most weight; without any, the largest."""
    if len(strays := np.flatnonzero(labels < 0)):
        by_size = np.argsort(-np.bincount(labels[labels >= 0]), kind="stable")
        members = upload(A, 1.0 * (labels[:, None] == by_size))
        labels[strays] = by_size[to_numpy(ops.times(take_rows(A, strays), members)).argmax(axis=1)]
    return labels
