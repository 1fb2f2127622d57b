"""Re-ranking: the float64 costs of the candidates that a lower-bound filter has left."""

import math
from typing import NamedTuple

from xpml.backend import Array, arange, namespace
from xpml.ops.indexing import take_along
from xpml.ops.points import Points, pair_costs
from xpml.ops.runtime.registry import primitive
from xpml.ops.selection import Ranked, smallest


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
