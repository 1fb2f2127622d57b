"""Linkage in which only clusters that a graph joins may merge, in memory that follows its edges.

A merge can bring a cluster within reach of a nearer one, so merges must go one at a time, and
their heights need not ascend.
"""

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Array,
    ArrayLike,
    Matrix,
    as_float64,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.cluster.graphs import connected_components, host_graph
from xpml.cluster.hierarchy.leaves import count_leaves
from xpml.cluster.hierarchy.merges import Merges, linkage_matrix
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.shift_scale import central_row, in_unit, safe_unit
from xpml.core.folds import take_rows
from xpml.core.validation import Table
from xpml.exceptions import warn
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.precomputed import check_distances
from xpml.neighbors.search.scanning import GivenDistances, searcher
from xpml.ops import LinkageMethod

BYTES_PER_EDGE = 200  # in all the arrays that are alive while merging
# A metric that is no norm gives only whole tiles. Those of so many edges' ends are computed at
# once, and their diagonals are read.
EDGES_PER_TILE = 32


def link_along_graph(
    table: Table, connectivity: ArrayLike, method: LinkageMethod, metric: Metric
) -> tuple[np.ndarray, int]:
    """The linkage matrix, and the number of the graph's connected components."""
    n = count_leaves(table)
    X = table.load(ops.current_job().backend)
    metric = metric.fitted(table)
    edges, components = _read_edges(connectivity, n)
    if metric.name == "precomputed":
        check_distances(X, square=True)
        if method in ops.ON_CENTROIDS:
            raise ValueError(
                f"with connectivity, {method!s} linkage needs rows and not their distances"
            )
    first_bridge = len(edges)
    n_components = int(components.max()) + 1
    if n_components > 1:
        _warn_of_components(n_components)
        edges = np.concatenate([edges, *_bridges(X, components, metric)])
    lengths = _edge_lengths(X, edges, metric)
    if not np.isfinite(lengths).all():
        raise ValueError(OVERFLOW)
    if method in ops.ON_CENTROIDS:
        centres, unit = _centres_on_host(X)
    else:
        centres = np.empty((n, 0))
        unit = 1.0
    with ops.host_job():
        pairs, heights = ops.merge_along_edges(method, edges, lengths * unit, centres, first_bridge)
    return linkage_matrix(Merges(pairs[:, 0], pairs[:, 1], heights / unit)), n_components


def _read_edges(connectivity: ArrayLike, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each undirected edge once, as (m, 2), and each row's connected component."""
    graph = host_graph(connectivity, "connectivity")
    if graph.shape[0] != n:
        raise ValueError(f"connectivity has shape {graph.shape}, but X has {n} rows")
    graph = graph != 0
    ends = np.column_stack((graph + graph.T).nonzero()).astype(np.int64)
    return ends[ends[:, 0] < ends[:, 1]], connected_components(graph)


def _warn_of_components(count: int) -> None:
    """Or refuse, if an edge between each two of them will not fit in memory."""
    what = f"joining the {count:,} pieces of connectivity"
    require_memory(NUMPY, BYTES_PER_EDGE * count * count // 2, what, "give a graph with more edges")
    warn(
        f"the number of connected components of the connectivity matrix is {count} > 1, "
        "so they are joined last, at their nearest rows"
    )


def _bridges(X: Matrix, components: np.ndarray, metric: Metric) -> list[np.ndarray]:
    """For each two connected components, the edge between their nearest rows."""
    order = np.argsort(components, kind="stable")
    starts = np.searchsorted(components[order], np.arange(components.max() + 2))
    bridges = []
    for component in range(1, len(starts) - 1):
        own = order[starts[component] : starts[component + 1]]
        earlier = order[: starts[component]]
        queries = take_rows(X, earlier)
        if metric.name == "precomputed":
            found = GivenDistances().nearest(take_rows(queries, own, axis=1), 1)
        else:
            found = searcher(take_rows(X, own), metric, reused=False).nearest(queries, 1)
        distances = to_numpy(found.values)[:, 0]
        nearest = to_numpy(found.columns)[:, 0]
        # Sorted by component and then by distance, each component's nearest row comes first.
        best = np.lexsort((distances, components[earlier]))[starts[:component]]
        bridges.append(np.column_stack([earlier[best], own[nearest[best]]]))
    return bridges


def _edge_lengths(X: Matrix, edges: np.ndarray, metric: Metric) -> np.ndarray:
    xp = namespace(X)
    first = upload(X, np.ascontiguousarray(edges[:, 0]))
    second = upload(X, np.ascontiguousarray(edges[:, 1]))
    if metric.name == "precomputed":
        given = xp.take(xp.reshape(ops.as_dense(X), (-1,)), first * X.shape[0] + second)
        return np.asarray(np.maximum(to_numpy(as_float64(given)), 0))
    metric = metric.on(X)
    rows = metric.prepare(X)
    if metric.is_norm:
        unit = safe_unit(rows)
        rows = in_unit(rows, unit)
        norms = ops.pair_distances(rows, rows, first, second, metric.p)
        return to_numpy(metric.finish(norms / unit))

    def lengths_in(span: slice) -> Array:
        tile = metric.between(ops.take_rows(rows, first[span]), ops.take_rows(rows, second[span]))
        lengths: Array = xp.linalg.diagonal(tile)
        return lengths

    return to_numpy(ops.map_tiles(lengths_in, len(edges), EDGES_PER_TILE))


def _centres_on_host(X: Matrix) -> tuple[np.ndarray, float]:
    """The rows about their centre, dense and without unused columns, times a unit; and that."""
    unit = safe_unit(X)
    X = in_unit(X, unit)
    centred = ColumnCompaction.of(X)(ops.minus(X, central_row(X)))
    return to_numpy(ops.as_dense(centred)), unit
