"""The second step of a neighbour search: the float64 costs of the points that a screen has left."""

import math
from typing import NamedTuple

from xpml.backend import Array, arange, namespace
from xpml.ops.distances import pair_distances
from xpml.ops.indexing import take_along
from xpml.ops.runtime.registry import primitive
from xpml.ops.screening import Points
from xpml.ops.selection import Ranked, smallest

SLACK = 1e-9  # covers the float64 rounding of a bound and of the distance that it is held against


class Shortlist(NamedTuple):
    """For each query, the k points that are likely to be its nearest."""

    nearest: Ranked  # by their exact cost, then their index; an infinite cost has no point
    bound: Array  # (queries,): no point that was never looked at costs less


def pair_costs(queries: Points, points: Points, rows: Array, columns: Array, p: float) -> Array:
    """The cost of pairing query rows[i] with point columns[i]."""
    xp, costs = namespace(rows), pair_distances(queries.X, points.X, rows, columns, p)
    if queries.ward_terms is not None:
        costs = costs / xp.sqrt(
            xp.take(queries.ward_terms, rows) + xp.take(points.ward_terms, columns)
        )
    if queries.groups is not None:
        same = xp.take(queries.groups, rows) == xp.take(points.groups, columns)
        costs = xp.where(same, math.inf, costs)
    return costs


@primitive
def rank_candidates(queries: Points, points: Points, candidates: Array, k: int, p: float) -> Ranked:
    """The k of least cost among each query's candidates, where -1 stands for none."""
    xp = namespace(candidates)
    rows = xp.repeat(arange(candidates, candidates.shape[0]), candidates.shape[1])
    costs = pair_costs(queries, points, rows, xp.reshape(xp.maximum(candidates, 0), (-1,)), p)
    costs = xp.where(candidates < 0, math.inf, xp.reshape(costs, candidates.shape))
    order = smallest(costs, candidates, k)
    return Ranked(take_along(costs, order), take_along(candidates, order))
