"""Twin of `xpml.ops.reranking`."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.distances import MAX_SPLITS, exact_distance
from xpml.ops.cpu.selection import MAX_BY_INSERTION, insert_in_order
from xpml.ops.points import Points
from xpml.ops.runtime.registry import decline
from xpml.ops.selection import Ranked

AFTER_ALL = np.iinfo(np.int64).max  # an index that loses every tie
NO_GROUPS = frozen(np.empty(0, np.int64))
NO_TERMS = frozen(np.empty(0))


@ops.rerank.twin("cpu")
def rerank(
    queries: Points, points: Points, candidates: Array, floors: Array | None, k: int, p: float
) -> Ranked:
    """By insertion. Declines other powers, which NumPy rounds in its own way."""
    if p not in (1, 2) or k > MAX_BY_INSERTION:
        decline()
    shape = len(candidates), min(k, candidates.shape[1])
    best = Ranked(np.full(shape, np.inf), np.full(shape, AFTER_ALL))
    floors = np.zeros(candidates.shape) if floors is None else floors
    pairs = *_arrays(queries), *_arrays(points), frozen(candidates), frozen(floors)
    _rerank(*pairs, p == 2, np.empty(MAX_SPLITS), np.empty(MAX_SPLITS, np.int64), *best)
    return best


def _arrays(points: Points) -> tuple[Array, Array, Array]:
    groups = NO_GROUPS if points.groups is None else frozen(points.groups)
    terms = NO_TERMS if points.ward_terms is None else frozen(points.ward_terms)
    return frozen(points.X), groups, terms


@compiled()
def _rerank(
    Q: Array, query_groups: Array, query_terms: Array, X: Array, groups: Array, terms: Array,
    candidates: Array, floors: Array, squares: bool, left: Array, right: Array,
    costs: Array, ids: Array,
) -> None:  # fmt: skip
    """A filter's heap lists its largest scores first, so the candidates are taken from the last."""
    for query in range(len(candidates)):
        for place in range(candidates.shape[1] - 1, -1, -1):
            if floors[query, place] > costs[query, -1]:
                continue
            point = candidates[query, place]
            cost = math.inf
            if point >= 0 and not (len(query_groups) and query_groups[query] == groups[point]):
                cost = exact_distance(Q[query], X[point], squares, left, right)
                if len(query_terms):
                    cost /= math.sqrt(query_terms[query] + terms[point])
            insert_in_order(costs[query], ids[query], cost, point)
