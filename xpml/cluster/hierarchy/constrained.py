"""Linkage in which only clusters that a graph joins may merge, in memory that follows its edges.

A merge can bring a cluster within reach of a nearer one, so merges must go one at a time, and
their heights need not ascend.
"""

from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Matrix,
    as_float64,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.cluster.graphs import host_graph, pieces_of
from xpml.cluster.hierarchy.tree import Merges
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.shift_scale import central_row, in_unit, safe_unit
from xpml.core.folds import take_rows
from xpml.exceptions import warn
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.precomputed import check_distances
from xpml.neighbors.search.scanning import GivenDistances, searcher

ON_CENTRES = ("ward", "centroid", "median")
EDGE_BYTES = 200
TILE_PAIRS = 32  # under a metric that gives only tiles, whose diagonals are then read


def link_along(X: Matrix, connectivity: Any, method: str, metric: Metric) -> tuple[Merges, int]:
    """The merges in their order, and how many pieces the graph had."""
    n, graph = X.shape[0], host_graph(connectivity, "connectivity")
    if graph.shape[0] != n:
        raise ValueError(f"connectivity has shape {graph.shape}, but X has {n} rows")
    if metric.name == "precomputed":
        check_distances(X, square=True)
        if method in ON_CENTRES:
            raise ValueError(
                f"with connectivity, {method} linkage needs rows and not their distances"
            )
    graph = graph != 0
    ends = np.column_stack((graph + graph.T).nonzero()).astype(np.int64)
    edges, pieces = ends[ends[:, 0] < ends[:, 1]], pieces_of(graph)
    first_bridge = len(edges)
    if (count := int(pieces.max()) + 1) > 1:
        what, remedy = (
            f"joining the {count:,} pieces of connectivity",
            "give a graph with more edges",
        )
        require_memory(NUMPY, EDGE_BYTES * count * count // 2, what, remedy)
        warn(
            f"the number of connected components of the connectivity matrix is {count} > 1, "
            "so they are joined last, at their nearest rows"
        )
        edges = np.concatenate([edges, *_bridges(X, pieces, metric)])
    heights, centres, unit = _lengths(X, edges, metric), np.empty((n, 0)), 1.0
    if not np.isfinite(heights).all():
        raise ValueError(OVERFLOW)
    if method in ON_CENTRES:
        X = in_unit(X, unit := safe_unit(X))
        centres = to_numpy(ops.as_dense(ColumnCompaction.of(X)(ops.minus(X, central_row(X)))))
    with ops.host_job():
        pairs, levels = ops.merge_along_edges(
            edges, heights * unit, centres, np.ones(n), method, first_bridge
        )
    return Merges(pairs[:, 0], pairs[:, 1], levels / unit), count


def _lengths(X: Any, edges: np.ndarray, metric: Metric) -> np.ndarray:
    xp, (first, second) = namespace(X), (upload(X, np.ascontiguousarray(side)) for side in edges.T)
    if metric.name == "precomputed":
        given = xp.take(xp.reshape(X, (-1,)), first * X.shape[0] + second)
        return np.asarray(np.maximum(to_numpy(as_float64(given)), 0))
    rows = (metric := metric.on(X)).prepare(X)
    if metric.is_norm:
        rows = in_unit(rows, unit := safe_unit(rows))
        return to_numpy(
            metric.finish(ops.pair_distances(rows, rows, first, second, metric.p) / unit)
        )

    def tile(span: slice) -> Any:
        sides = (ops.take_rows(rows, side[span]) for side in (first, second))
        return xp.linalg.diagonal(metric.between(*sides))

    return to_numpy(ops.map_tiles(tile, len(edges), TILE_PAIRS))


def _bridges(X: Any, pieces: np.ndarray, metric: Metric) -> list[np.ndarray]:
    """For each two pieces, the edge between their nearest rows."""
    order, bridges = np.argsort(pieces, kind="stable"), []
    starts = np.searchsorted(pieces[order], np.arange(pieces.max() + 2))
    for piece in range(1, len(starts) - 1):
        earlier, own = order[: starts[piece]], order[starts[piece] : starts[piece + 1]]
        queries = take_rows(X, earlier)
        if metric.name == "precomputed":
            found = GivenDistances().nearest(take_rows(queries, own, axis=1), 1)
        else:
            found = searcher(take_rows(X, own), metric, reused=False).nearest(queries, 1)
        distances, nearest = (to_numpy(field)[:, 0] for field in found)
        best = np.lexsort((distances, pieces[earlier]))[starts[:piece]]
        bridges.append(np.column_stack([earlier[best], own[nearest[best]]]))
    return bridges
