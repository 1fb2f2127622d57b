"""Searches that look at every distance: given ones, and those of a metric that is no norm."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    Matrix,
    arange,
    as_float64,
    namespace,
    to_numpy,
    upload,
)
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.search.reference import (
    Pairs,
    Reference,
    Searcher,
    join_pairs,
    least,
    merge_nearest,
    require_pairs,
)

QUERY_ROWS = 256  # of a tile; enough for a product to run at full speed


class Scan:
    """A subclass gives the distances in tiles. An infinite one stands for no pair."""

    def tiles(self, Q: Matrix, k: int) -> Iterator[ops.Ranked]:
        """Distances in float64 with their columns, of which there are at least k in all."""
        raise NotImplementedError

    def height(self, Q: Matrix) -> int:
        """How many queries to take at once."""
        return QUERY_ROWS

    def nearest(self, Q: Matrix, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""

        def band(span: slice) -> ops.Ranked:
            lists = (least(tile, k) for tile in self.tiles(Q[span, :], k))
            return functools.reduce(functools.partial(merge_nearest, k), lists)

        bands = ops.parallel_map(band, ops.spans(Q.shape[0], self.height(Q)))
        return ops.Ranked(*map(namespace(Q).concat, zip(*bands, strict=True)))

    def within(self, Q: Matrix, radii: np.ndarray) -> Pairs:
        """All pairs at a distance of at most the query's radius, also as it is reported."""
        xp, counted = namespace(Q), 0

        def band(span: slice) -> Pairs:
            nonlocal counted
            limits, found = upload(Q, radii[span, None]), []
            for values, columns in self.tiles(Q[span, :], 1):
                shown = xp.minimum(values, as_float64(xp.astype(values, Q.dtype)))
                places = xp.nonzero(xp.reshape((shown <= limits) & (shown < math.inf), (-1,)))[0]
                require_pairs(counted := counted + places.shape[0])
                ids, distances = (
                    to_numpy(xp.take(xp.reshape(a, (-1,)), places)) for a in (columns, values)
                )
                found.append((to_numpy(places) // values.shape[1] + span.start, ids, distances))
            return join_pairs(found)

        return join_pairs([*ops.parallel_map(band, ops.spans(Q.shape[0], self.height(Q)))])


def _numbered(distances: Array, first: int) -> ops.Ranked:
    columns = arange(distances, distances.shape[1]) + first
    return ops.Ranked(distances, namespace(distances).broadcast_to(columns, distances.shape))


class GivenDistances(Scan):
    """Each query is already a row of distances. A sparse one lists only the near rows."""

    def height(self, Q: Matrix) -> int:
        return ops.tile_rows(_longest(Q) if isinstance(Q, CSR) else Q.shape[1])

    def tiles(self, Q: Matrix, k: int) -> Iterator[ops.Ranked]:
        xp = namespace(Q)
        if not isinstance(Q, CSR):
            yield _numbered(xp.maximum(as_float64(Q), 0.0), 0)
            return
        positions = Q.indptr[:-1, None] + arange(Q, max(k, _longest(Q)))
        positions = xp.where(positions < Q.indptr[1:, None], positions, Q.nnz)
        values = xp.concat([xp.maximum(as_float64(Q.data), 0.0), upload(Q, [math.inf])])
        columns = xp.concat([xp.astype(Q.indices, xp.int64), upload(Q, [0])])
        yield ops.Ranked(ops.look_up(values, positions), ops.look_up(columns, positions))


def _longest(Q: CSR) -> int:
    return int(namespace(Q).max(Q.lengths))


class MeasuredDistances(Scan):
    """Rows under a metric that gives only whole tiles."""

    def __init__(self, X: Matrix, metric: Metric) -> None:
        self.metric, self.rows = metric, metric.prepare(X)

    def tiles(self, Q: Matrix, k: int) -> Iterator[ops.Ranked]:
        queries = self.metric.prepare(ops.stored_like(Q, self.rows))
        for span in ops.spans(self.rows.shape[0], ops.tile_rows(Q.shape[0], at_least=256)):
            ops.stop_if_cancelled()
            yield _numbered(self.metric.between(queries, self.rows[span, :]), span.start)


def searcher(X: Array, metric: Metric, reused: bool = True) -> Searcher:
    """For rows that are on the backend."""
    return Reference(X, metric, reused) if metric.is_norm else MeasuredDistances(X, metric)
