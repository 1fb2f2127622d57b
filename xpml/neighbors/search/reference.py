"""The rows that a neighbours model searches, under a metric that is a norm of mapped rows."""

import functools
from typing import Protocol

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Array,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.core.data.duplicates import earlier_copies, has_many_equal
from xpml.core.data.shift_scale import in_unit, safe_unit
from xpml.core.validation import float_type
from xpml.metrics.pairwise.distances import check_no_overflow
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.search.exact import pairs_within
from xpml.neighbors.search.index import Index
from xpml.ops import Points

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # query, reference row, distance
PAIR_BYTES = 64  # for joining and sorting the pairs


class Searcher(Protocol):
    """Rows that can be searched. Queries are floats on the job's backend."""

    def nearest(self, Q: Array, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""

    def within(self, Q: Array, radii: np.ndarray) -> Pairs:
        """All pairs at a distance of at most the query's radius, in no set order."""


class Reference:
    """Rows held whole on the backend."""

    def __init__(self, X: Array, metric: Metric, reused: bool = True) -> None:
        self.metric, self.like = metric.on(X), X[:1, :]
        rows = self.metric.prepare(X)
        self.unit = safe_unit(rows)
        self.index = Index(Points(in_unit(rows, self.unit)), metric.p, reused)
        self._thinned: dict[int, tuple[Index, Array]] = {}

    @functools.cached_property
    def _copies(self) -> tuple[np.ndarray, int]:
        """How many equal rows come before each row, and the most; or nothing, if that is rare."""
        X = self.index.points.X
        copies = earlier_copies(X) if has_many_equal(X) else np.zeros(1, np.int64)
        return copies, int(copies.max())

    def _search(self, queries: Points, k: int) -> ops.Ranked:
        """The lowest index wins ties, so a row with k earlier copies is nobody's neighbour."""
        copies, most_copies = self._copies
        if most_copies < k:
            return self.index.search(queries, k)
        if (thinned := self._thinned.get(k)) is None:
            kept = upload(queries.X, np.flatnonzero(copies < k))
            thinned = Index(self.index.points.take(kept), self.metric.p, self.index.reused), kept
            self._thinned = {k: thinned}
        index, kept = thinned
        xp, (norms, columns) = namespace(kept), index.search(queries, k)
        rows = xp.take(kept, xp.reshape(xp.maximum(columns, 0), (-1,)))
        return ops.Ranked(norms, xp.reshape(rows, columns.shape))

    def _points(self, Q: Array) -> Points:
        rows = self.metric.prepare(ops.stored_like(Q, self.like))
        return Points(in_unit(rows, self.unit))

    def nearest(self, Q: Array, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""
        queries = self._points(Q)
        norms, columns = self._search(queries, k)
        distances = self.metric.finish(in_unit(norms, 1 / self.unit))
        narrow = queries.X.dtype == self.index.points.X.dtype == namespace(Q).float32
        if not narrow or self.metric.p < 1:  # otherwise float64 holds any distance
            check_no_overflow(distances[:, -1])
        return ops.Ranked(distances, columns)

    def within(self, Q: Array, radii: np.ndarray) -> Pairs:
        """All pairs at a distance of at most the query's radius, in no set order.

        So is a pair whose distance is within it as it is reported, in Q's precision.
        """
        queries = self._points(Q)
        screen = self.index.screen_for(queries, 1)
        dtype = float_type(Q, NUMPY)
        reach = self.metric.reach(radii) * self.unit * (1 + 1e-12 + 2 * float(np.finfo(dtype).eps))
        counted = 0

        def block(span: slice) -> list[Pairs]:
            nonlocal counted
            limits, found = upload(Q, reach[span]), []
            for *pairs, norms in pairs_within(screen, queries.take(span), limits):
                rows, columns = map(to_numpy, pairs)
                distances = to_numpy(self.metric.finish(norms / self.unit))
                near = np.minimum(distances, distances.astype(dtype)) <= radii[span][rows]
                found.append((rows[near] + span.start, columns[near], distances[near]))
                counted += int(np.count_nonzero(near))
                require_pairs(counted)
            return found

        blocks = ops.parallel_map(block, ops.spans(Q.shape[0], screen.block_rows(1)))
        return join_pairs([pairs for found in blocks for pairs in found])


def require_pairs(count: int) -> None:
    """How many there are is known only afterwards, so a search stops when they outgrow memory."""
    what = f"listing {count:,} or more neighbours within the radius"
    remedy = "use a smaller radius, or fewer queries at a time"
    require_memory(NUMPY, PAIR_BYTES * count, what, remedy)


def join_pairs(batches: list[Pairs]) -> Pairs:
    """One list of pairs from many."""
    none = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    rows, columns, distances = (np.concatenate(part) for part in zip(none, *batches, strict=True))
    return rows, columns, distances


def merge_nearest(k: int, a: ops.Ranked, b: ops.Ranked) -> ops.Ranked:
    """The k nearest of two lists for the same queries."""
    xp = namespace(a.values)
    values, columns = (xp.concat(pair, axis=1) for pair in zip(a, b, strict=True))
    return least(ops.Ranked(values, columns), k)


def least(found: ops.Ranked, k: int) -> ops.Ranked:
    """Up to k of each row, ascending; among equals the lowest column comes first."""
    order = ops.smallest(*found, min(k, found.values.shape[1]))
    return ops.Ranked(*(ops.take_along(field, order) for field in found))
