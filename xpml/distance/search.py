"""Exact nearest search: screen by lower bounds, then settle from plain float64 differences."""

import math
from collections.abc import Iterator

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, namespace, to_numpy, upload
from xpml.distance.screens import Screen
from xpml.ops import Points

# A bound below this share of the k-th cost is no near tie: the screen is too coarse for the query.
COARSE = 0.6


def nearest(screen: Screen, queries: Points, k: int) -> ops.Ranked:
    """The k points of least cost for each query, ascending; among equals the lowest index wins.

    A query is settled when the k-th cost on its shortlist lies below the bound on all the rest.
    The others are checked against every point whose bound does not rule it out.
    """
    xp = namespace(queries.X)
    best, bound = screen.shortlist(queries, k)
    kth = best.values[:, -1]
    doubts = xp.stack([(kth >= bound) & (bound < math.inf), bound < COARSE * kth])
    unsettled, too_coarse = to_numpy(doubts)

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


def _check_all(screen: Screen, queries: Points, last: ops.Ranked, k: int) -> ops.Ranked:
    """The k nearest points, given for each query a point that ranks k-th or later."""
    xp, count = namespace(last.values), last.values.shape[0]
    # Placeholders rank just after that point, so that k real points displace them.
    values, points = (xp.repeat(a, k, axis=1) for a in (last.values, last.columns + 1))
    owners = xp.repeat(arange(values, count), k)
    for rows, columns, costs in pairs_within(screen, queries, last.values[:, 0]):
        worst, worst_point = xp.take(values[:, -1], rows), xp.take(points[:, -1], rows)
        better = xp.nonzero((costs < worst) | ((costs == worst) & (columns < worst_point)))[0]
        if not better.shape[0]:
            continue
        points, values, rows = (
            xp.concat([xp.reshape(kept, (-1,)), xp.take(new, better)])
            for kept, new in ((points, columns), (values, costs), (owners, rows))
        )
        order = xp.argsort(points, stable=True)
        for key in (values, rows):
            order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
        starts = xp.searchsorted(xp.take(rows, order), arange(rows, count))
        first = xp.take(order, xp.reshape(starts[:, None] + arange(rows, k), (-1,)))
        values, points = (xp.reshape(xp.take(a, first), (count, k)) for a in (values, points))
    return ops.Ranked(values, points)


def without_self(found: ops.Ranked, own: Array) -> ops.Ranked:
    """Drop each row's own index, or its last entry if duplicates have crowded that out."""
    xp = namespace(own)
    passed = xp.cumulative_sum(xp.astype(found.columns == own[:, None], xp.int64), axis=1)[:, :-1]
    values, columns = (xp.where(passed > 0, a[:, 1:], a[:, :-1]) for a in found)
    return ops.Ranked(values, columns)
