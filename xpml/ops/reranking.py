"""Re-ranking: the float64 costs of the candidates that a lower-bound filter has left."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xpml.backend import Array, arange, full, namespace
from xpml.ops.indexing import put, take_along
from xpml.ops.points import Points, pair_costs
from xpml.ops.runtime.registry import primitive
from xpml.ops.selection import Ranked, lowest, smallest


class Candidates(NamedTuple):
    """For each query the k best of its candidates, and a bound on all other points."""

    nearest: Ranked  # by their exact cost, then their index; an infinite cost has no point
    bound: Array  # (queries,): no point that was not a candidate costs less


@primitive
def rerank(
    queries: Points, points: Points, candidates: Array, floors: Array | None, k: int, p: float
) -> Ranked:
    """The k of least cost in each query's row of `candidates`, where -1 stands for none.

    No candidate costs less than its entry in the float64 `floors`, so a twin may skip some.
    """
    xp = namespace(candidates)
    count, width = candidates.shape
    rows = xp.repeat(arange(candidates, count), width)
    columns = xp.reshape(xp.maximum(candidates, 0), (-1,))
    costs = xp.reshape(pair_costs(queries, points, rows, columns, p), (count, width))
    costs = xp.where(candidates < 0, math.inf, costs)
    order = smallest(costs, candidates, k)
    return Ranked(take_along(costs, order), take_along(candidates, order))


def rerank_in_rounds(
    costs_of: Callable[[Array, Array], Array], candidates: Array, floors: Array, k: int
) -> Ranked:
    """`rerank` for costs that are dear, given as a function of (queries, points).

    The k candidates with the lowest floors come first. Their costs rule out most of the others.
    """
    xp = namespace(candidates)
    count, width = candidates.shape
    order = lowest(floors, width)
    candidates = take_along(candidates, order)
    floors = take_along(floors, order)
    costs = full(floors, count * width, math.inf)

    def fill(is_wanted: Array) -> Array:
        places = xp.nonzero(xp.reshape(is_wanted & (candidates >= 0), (-1,)))[0]
        if places.shape[0]:
            points = xp.take(xp.reshape(candidates, (-1,)), places)
            put(costs, places, costs_of(places // width, points))
        return xp.reshape(costs, (count, width))

    is_first = arange(floors, width) < k
    limits = xp.max(fill(is_first)[:, :k], axis=1, keepdims=True)
    known = fill(~is_first & (floors <= limits))
    order = smallest(known, candidates, k)
    return Ranked(take_along(known, order), take_along(candidates, order))
