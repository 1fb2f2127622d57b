"""The rows that a neighbours model searches, under its metric."""

import functools
from typing import Protocol

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Array,
    arange,
    as_float64,
    full,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.core.validation import float_type
from xpml.distance.duplicates import earlier_copies, has_many_equal
from xpml.distance.index import Index, in_unit, safe_unit
from xpml.distance.metrics import Metric, check_distances
from xpml.distance.pairwise import check_no_overflow
from xpml.distance.search import pairs_within
from xpml.ops import Points

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # query, reference row, distance
PAIR_BYTES = 64  # for joining and sorting the pairs


class Searcher(Protocol):
    """Rows that can be searched. Queries are floats on the job's backend."""

    def nearest(self, Q: Array, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""

    def within(self, Q: Array, radius: float) -> Pairs:
        """All pairs at a distance of at most `radius`, in no set order."""


class Reference:
    """Rows held whole on the backend."""

    def __init__(self, X: Array, metric: Metric, reused: bool = True) -> None:
        self.metric = metric
        rows = metric.prepare(X)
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
        rows = self.metric.prepare(ops.stored_like(Q, self.index.points.X))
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

    def within(self, Q: Array, radius: float) -> Pairs:
        """All pairs at a distance of at most `radius`, in no set order.

        So is a pair whose distance is at most `radius` as it is reported, in Q's precision.
        """
        queries = self._points(Q)
        screen = self.index.screen_for(queries, 1)
        dtype = float_type(Q, NUMPY)
        reach = self.metric.reach(radius) * self.unit * (1 + 1e-12 + 2 * float(np.finfo(dtype).eps))
        counted = 0

        def block(span: slice) -> list[Pairs]:
            nonlocal counted
            limits, found = full(Q, span.stop - span.start, reach), []
            for batch in pairs_within(screen, queries.take(span), limits):
                rows, columns, norms = map(to_numpy, batch)
                distances = self.metric.finish(norms / self.unit)
                near = np.minimum(distances, distances.astype(dtype)) <= radius
                found.append((rows[near] + span.start, columns[near], distances[near]))
                counted += int(np.count_nonzero(near))
                _require_pairs(counted, radius)
            return found

        blocks = ops.parallel_map(block, ops.spans(Q.shape[0], screen.block_rows(1)))
        return join_pairs([pairs for found in blocks for pairs in found])


class PrecomputedReference:
    """Each query is already a row of distances."""

    def nearest(self, Q: Array, k: int) -> ops.Ranked:
        """The k least entries of each row."""
        xp = namespace(Q)
        check_distances(Q, square=False)

        def tile(span: slice) -> Array:
            rows = xp.maximum(Q[span, :], 0.0)
            return ops.smallest(rows, xp.broadcast_to(arange(Q, Q.shape[1]), rows.shape), k)

        columns = ops.map_tiles(tile, Q.shape[0], ops.tile_rows(Q.shape[1]))
        return ops.Ranked(xp.maximum(as_float64(ops.take_along(Q, columns)), 0.0), columns)

    def within(self, Q: Array, radius: float) -> Pairs:
        """All entries of at most `radius`."""
        check_distances(Q, square=False)
        xp, distances = namespace(Q), namespace(Q).reshape(Q, (-1,))
        places = xp.nonzero(as_float64(distances) <= radius)[0]
        _require_pairs(places.shape[0], radius)
        rows, columns = np.divmod(to_numpy(places), Q.shape[1])
        return rows, columns, np.maximum(to_numpy(as_float64(xp.take(distances, places))), 0.0)


def _require_pairs(count: int, radius: float) -> None:
    """How many there are is known only afterwards, so a search stops when they outgrow memory."""
    what = f"listing {count:,} or more neighbours within radius={radius}"
    remedy = "use a smaller radius, or fewer queries at a time"
    require_memory(NUMPY, PAIR_BYTES * count, what, remedy)


def join_pairs(batches: list[Pairs]) -> Pairs:
    """One list of pairs from many."""
    none = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    rows, columns, distances = (np.concatenate(part) for part in zip(none, *batches, strict=True))
    return rows, columns, distances
