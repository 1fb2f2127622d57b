"""Exact nearest search: filter by lower bounds, then re-rank from plain float64 differences."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, namespace, to_numpy, upload
from xpml.neighbors.search.filters import LowerBoundFilter
from xpml.ops import Points, Ranked


def nearest(lower_bounds: LowerBoundFilter, queries: Points, k: int) -> Ranked:
    """The k points of least cost for each query, ascending; among equals the lowest index wins.

    A query is done if the k-th cost among its candidates lies below the bound on all other points.
    If not it is ambiguous, and is checked against every point that the filter does not rule out.
    """
    xp = namespace(queries.X)
    best, bounds = lower_bounds.candidates(queries, k)
    kth_cost, bound = to_numpy(xp.stack([best.values[:, -1], bounds]))
    is_ambiguous = (kth_cost >= bound) & (bound < math.inf)
    is_loose = is_ambiguous & lower_bounds.is_loose(kth_cost, bound)

    tighter = lower_bounds.tighter() if is_loose.any() else None
    if tighter is not None:
        rows = upload(queries.X, np.flatnonzero(is_loose))
        _replace_rows(best, rows, nearest(tighter, queries.take(rows), k))
        is_ambiguous &= ~is_loose
    if is_ambiguous.any():
        _resolve(lower_bounds, queries, upload(queries.X, np.flatnonzero(is_ambiguous)), best)
    return best


class PairFinder(Protocol):
    """A filter or a k-d tree: it lists the pairs that may lie within a limit."""

    def costs(self, queries: Points, rows: Array, columns: Array) -> Array:
        """Those of pairing query rows[i] with point columns[i], in float64."""

    def block_rows(self, k: int) -> int:
        """How many queries to pass to `within` at once."""

    def within(self, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        """Batches of (query, point) pairs, by query, that include all whose cost is <= limit."""


class CostedPairs(NamedTuple):
    """Three vectors, with an entry for each pair."""

    queries: Array
    points: Array
    costs: Array

    def take(self, pairs: Array) -> "CostedPairs":
        return CostedPairs._make(namespace(pairs).take(field, pairs) for field in self)


def pairs_within(finder: PairFinder, queries: Points, limits: Array) -> Iterator[CostedPairs]:
    """Batches of pairs, by query, that include all with a cost <= the query's limit."""
    for rows, columns in finder.within(queries, limits):
        ops.stop_if_cancelled()
        if rows.shape[0]:
            yield CostedPairs(rows, columns, finder.costs(queries, rows, columns))


def without_self(found: Ranked, own: Array) -> Ranked:
    """Drop each row's own index, or its last entry if duplicates have crowded that out."""
    xp = namespace(own)
    is_self = xp.astype(found.columns == own[:, None], xp.int64)
    is_past_self = xp.cumulative_sum(is_self, axis=1)[:, :-1] > 0
    values = xp.where(is_past_self, found.values[:, 1:], found.values[:, :-1])
    columns = xp.where(is_past_self, found.columns[:, 1:], found.columns[:, :-1])
    return Ranked(values, columns)


def _replace_rows(best: Ranked, rows: Array, found: Ranked) -> None:
    ops.put(best.values, rows, found.values)
    ops.put(best.columns, rows, found.columns)


def _resolve(finder: PairFinder, queries: Points, ambiguous: Array, best: Ranked) -> None:
    """Correct the rows of `best` for the ambiguous queries."""
    xp = namespace(ambiguous)
    k = best.values.shape[1]
    kth_costs = xp.take(best.values[:, -1], ambiguous)
    kth_ids = xp.take(best.columns[:, -1], ambiguous)

    def resolve(span: slice) -> None:
        rows = ambiguous[span]
        found = _nearest_up_to(finder, queries.take(rows), kth_costs[span], kth_ids[span], k)
        _replace_rows(best, rows, found)

    list(ops.parallel_map(resolve, ops.spans(ambiguous.shape[0], finder.block_rows(k))))


def _nearest_up_to(finder: PairFinder, queries: Points, costs: Array, ids: Array, k: int) -> Ranked:
    """The k nearest points, given for each query the cost and id of one that is k-th or later."""
    xp = namespace(costs)
    # Placeholders rank just after that point, so that k real points displace them.
    best = Ranked(xp.repeat(costs[:, None], k, axis=1), xp.repeat(ids[:, None] + 1, k, axis=1))
    for pairs in pairs_within(finder, queries, costs):
        worst_cost = xp.take(best.values[:, -1], pairs.queries)
        worst_id = xp.take(best.columns[:, -1], pairs.queries)
        wins_tie = (pairs.costs == worst_cost) & (pairs.points < worst_id)
        better = xp.nonzero((pairs.costs < worst_cost) | wins_tie)[0]
        if better.shape[0]:
            best = _merge_pairs(best, pairs.take(better))
    return best


def _merge_pairs(best: Ranked, pairs: CostedPairs) -> Ranked:
    """Sort the old and the new pairs by (query, cost, index), and keep each query's first k."""
    xp = namespace(best.values)
    count, k = best.values.shape
    every_query = arange(best.values, count)
    queries = xp.concat([xp.repeat(every_query, k), pairs.queries])
    costs = xp.concat([xp.reshape(best.values, (-1,)), pairs.costs])
    ids = xp.concat([xp.reshape(best.columns, (-1,)), pairs.points])
    order = xp.argsort(ids, stable=True)
    for key in (costs, queries):
        order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
    starts = xp.searchsorted(xp.take(queries, order), every_query)
    first_k = ops.gather(order, starts[:, None] + arange(ids, k))
    return Ranked(ops.gather(costs, first_k), ops.gather(ids, first_k))
