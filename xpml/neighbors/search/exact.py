"""Exact nearest search: screen by lower bounds, then settle from plain float64 differences.

The cost of a pair is its distance, or in Ward's linkage the height at which it would merge.
"""

import math
from collections.abc import Iterator

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, namespace, to_numpy, upload
from xpml.neighbors.search.screens import Screen
from xpml.ops import Points

# If a screen's bound is below this share of the k-th cost, its rounding is to blame and not a near
# tie, so the query is screened again more sharply.
COARSE = 0.6


def nearest(screen: Screen, queries: Points, k: int) -> ops.Ranked:
    """The k points of least cost for each query, ascending; among equals the lowest index wins.

    A query is settled when the k-th cost on its shortlist lies below the bound on all the rest.
    The others are checked against every point whose bound does not rule it out.
    """
    xp = namespace(queries.X)
    best, bound = screen.shortlist(queries, k)
    kth, least_unseen = to_numpy(xp.stack([best.values[:, -1], bound]))
    unsettled = (kth >= least_unseen) & (least_unseen < math.inf)
    too_coarse = least_unseen < COARSE * kth

    def replace(rows: Array, found: ops.Ranked) -> None:
        ops.put(best.values, rows, found.values)
        ops.put(best.columns, rows, found.columns)

    if too_coarse.any() and (sharper := screen.sharper()) is not None:
        rows = upload(queries.X, np.flatnonzero(too_coarse))
        replace(rows, nearest(sharper, queries.take(rows), k))
        unsettled = unsettled & ~too_coarse
    if unsettled.any():
        rest = upload(queries.X, np.flatnonzero(unsettled))
        last = ops.Ranked(*(xp.take(field[:, -1], rest)[:, None] for field in best))

        def settle(span: slice) -> None:
            limit = ops.Ranked(*(field[span, :] for field in last))
            replace(rest[span], _check_all(screen, queries.take(rest[span]), limit, k))

        list(ops.parallel_map(settle, ops.spans(rest.shape[0], screen.block_rows(k))))
    return best


def pairs_within(
    screen: Screen, queries: Points, limits: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of (query, point, cost), by query, that include all with a cost <= the limit."""
    for rows, columns in screen.within(queries, limits):
        ops.stop_if_cancelled()
        if rows.shape[0]:
            yield rows, columns, ops.pair_costs(queries, screen.points, rows, columns, screen.p)


def _check_all(screen: Screen, queries: Points, ceiling: ops.Ranked, k: int) -> ops.Ranked:
    """The k nearest points, given for each query a point that ranks k-th or later."""
    xp = namespace(ceiling.values)
    # Placeholders rank just after that point, so that k real points displace them.
    best = ops.Ranked(*(xp.repeat(a, k, axis=1) for a in (ceiling.values, ceiling.columns + 1)))
    for query_of, ids, costs in pairs_within(screen, queries, ceiling.values[:, 0]):
        worst_cost, worst_id = (xp.take(field[:, -1], query_of) for field in best)
        better = xp.nonzero((costs < worst_cost) | ((costs == worst_cost) & (ids < worst_id)))[0]
        if better.shape[0]:
            best = _with_pairs(best, *(xp.take(a, better) for a in (query_of, ids, costs)))
    return best


def _with_pairs(best: ops.Ranked, query_of: Array, ids: Array, costs: Array) -> ops.Ranked:
    """Sort the old and the new pairs by (query, cost, index), and keep each query's first k."""
    xp, (count, k) = namespace(ids), best.values.shape
    costs = xp.concat([xp.reshape(best.values, (-1,)), costs])
    ids = xp.concat([xp.reshape(best.columns, (-1,)), ids])
    query_of = xp.concat([xp.repeat(arange(ids, count), k), query_of])
    order = xp.argsort(ids, stable=True)
    for key in (costs, query_of):
        order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
    starts = xp.searchsorted(xp.take(query_of, order), arange(ids, count))
    first = xp.take(order, xp.reshape(starts[:, None] + arange(ids, k), (-1,)))
    return ops.Ranked(*(xp.reshape(xp.take(a, first), (count, k)) for a in (costs, ids)))


def without_self(found: ops.Ranked, own: Array) -> ops.Ranked:
    """Drop each row's own index, or its last entry if duplicates have crowded that out."""
    xp = namespace(own)
    self_seen = xp.cumulative_sum(xp.astype(found.columns == own[:, None], xp.int64), axis=1)[
        :, :-1
    ]
    values, columns = (xp.where(self_seen > 0, a[:, 1:], a[:, :-1]) for a in found)
    return ops.Ranked(values, columns)
