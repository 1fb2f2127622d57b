"""Searches that look at every distance: given ones, and those of a metric that is no norm."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, arange, as_float64, namespace, to_numpy, upload
from xpml.core.validation import is_compact
from xpml.metrics.pairwise.compact import prepared
from xpml.metrics.pairwise.metrics import InnerProduct, Metric
from xpml.neighbors.search.reference import Reference
from xpml.neighbors.search.results import (
    Pairs,
    Searcher,
    join_pairs,
    merge_nearest,
    require_pairs,
    top_k,
)

TILE_SIDE = 256  # enough queries, and enough rows, for a product to run at full speed


class Scan(ABC):
    """A `Searcher` whose subclass gives the distances. An infinite one stands for no pair."""

    @abstractmethod
    def tiles(self, Q: Matrix, k: int) -> Iterator[ops.Ranked]:
        """Distances in float64 with their columns, of which there are at least k in all."""

    @abstractmethod
    def block_rows(self, Q: Matrix) -> int:
        """How many queries to take at once."""

    def nearest(self, Q: Matrix, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""
        xp = namespace(Q)

        def search(span: slice) -> ops.Ranked:
            lists = (top_k(tile, k) for tile in self.tiles(Q[span, :], k))
            return functools.reduce(functools.partial(merge_nearest, k), lists)

        blocks = list(ops.parallel_map(search, ops.spans(Q.shape[0], self.block_rows(Q))))
        distances = xp.concat([block.values for block in blocks])
        columns = xp.concat([block.columns for block in blocks])
        return ops.Ranked(distances, columns)

    def within(self, Q: Matrix, radii: np.ndarray) -> Pairs:
        """All pairs at a distance of at most the query's radius, also as it is reported."""
        xp = namespace(Q)
        n_found = 0

        def search(span: slice) -> Pairs:
            nonlocal n_found
            batches = []
            limits = upload(Q, radii[span, None])
            for distances, columns in self.tiles(Q[span, :], 1):
                reported = as_float64(xp.astype(distances, Q.dtype))
                lower = xp.minimum(distances, reported)
                is_near = (lower <= limits) & (lower < math.inf)
                places = xp.nonzero(xp.reshape(is_near, (-1,)))[0]
                n_found += places.shape[0]
                require_pairs(n_found)
                queries = to_numpy(places) // distances.shape[1] + span.start
                batches.append(Pairs(queries, _pick(columns, places), _pick(distances, places)))
            return join_pairs(batches)

        return join_pairs(ops.parallel_map(search, ops.spans(Q.shape[0], self.block_rows(Q))))


def _pick(tile: Array, places: Array) -> np.ndarray:
    """The entries at these places of the flattened tile, on the host."""
    xp = namespace(tile)
    return to_numpy(xp.take(xp.reshape(tile, (-1,)), places))


def _with_columns(distances: Array, first: int) -> ops.Ranked:
    columns = arange(distances, distances.shape[1]) + first
    return ops.Ranked(distances, namespace(distances).broadcast_to(columns, distances.shape))


class GivenDistances(Scan):
    """Each query is already a row of distances. A sparse one lists only the near rows."""

    def block_rows(self, Q: Matrix) -> int:
        return ops.tile_rows(_longest_row(Q) if isinstance(Q, CSR) else Q.shape[1])

    def tiles(self, Q: Matrix, k: int) -> Iterator[ops.Ranked]:
        if isinstance(Q, CSR):
            yield _padded_rows(Q, max(k, _longest_row(Q)))
        else:
            yield _with_columns(namespace(Q).maximum(as_float64(Q), 0.0), 0)


def _longest_row(graph: CSR) -> int:
    return int(namespace(graph).max(graph.lengths))


def _padded_rows(graph: CSR, width: int) -> ops.Ranked:
    """Each row's stored distances, filled up to `width` with infinite ones."""
    xp = namespace(graph)
    distances = xp.concat([xp.maximum(as_float64(graph.data), 0.0), upload(graph, [math.inf])])
    columns = xp.concat([xp.astype(graph.indices, xp.int64), upload(graph, [0])])
    positions = graph.indptr[:-1, None] + arange(graph, width)
    positions = xp.where(positions < graph.indptr[1:, None], positions, graph.nnz)
    return ops.Ranked(ops.gather(distances, positions), ops.gather(columns, positions))


class ComputedDistances(Scan):
    """Rows under a metric that gives only whole tiles of distances."""

    def __init__(self, X: Matrix, metric: Metric) -> None:
        self.metric = metric
        self.rows = prepared(X, metric)

    def block_rows(self, Q: Matrix) -> int:
        return TILE_SIDE

    def tiles(self, Q: Matrix, k: int) -> Iterator[ops.Ranked]:
        queries = self.metric.prepare(ops.stored_like(Q, self.rows))
        width = ops.tile_rows(Q.shape[0], at_least=TILE_SIDE)
        for span in ops.spans(self.rows.shape[0], width):
            ops.stop_if_cancelled()
            yield _with_columns(self.metric.between(queries, self.rows[span, :]), span.start)


def searcher(X: Matrix, metric: Metric, reused: bool = True) -> Searcher:
    """For rows that are on the backend. Compact ones, such as int8, stay in their own type."""
    if not isinstance(X, CSR) and is_compact(X):
        metric = metric.on_compact(X)
    is_dense_product = isinstance(metric, InnerProduct) and not isinstance(X, CSR)
    if metric.is_norm or is_dense_product:
        return Reference(X, metric, reused)
    return ComputedDistances(X, metric)
