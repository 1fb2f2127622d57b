"""Complete, average and weighted linkage without the matrix of all distances.

A pass over all pairs of rows lists each cluster's nearest others. These methods are reducible, so
any two clusters that are each other's nearest may merge, and the lists prove that for many. Passes
repeat until the clusters that are left are few enough for their matrix.
"""

from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import NUMPY, Array, Matrix, fits_in_memory, require_memory, to_numpy, upload
from xpml.cluster.hierarchy.cached_chain import merge_along_cached_chain
from xpml.cluster.hierarchy.heights import HeightRows, Pass
from xpml.cluster.hierarchy.leaves import Leaves
from xpml.cluster.hierarchy.matrix import DistanceMatrix, merge_on_host
from xpml.cluster.hierarchy.means import SQUARED, means_suffice, pass_over_means, rows_for_means
from xpml.cluster.hierarchy.merges import Merges
from xpml.cluster.hierarchy.partition import Partition
from xpml.cluster.hierarchy.reciprocal import merge_reciprocal_neighbours
from xpml.core.data.shift_scale import in_unit, safe_unit
from xpml.core.progress import Report, progress
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.search.exact import without_self
from xpml.neighbors.search.index import Index
from xpml.ops import LinkageMethod, Points
from xpml.ops.runtime.threads import interruptibly

LISTED = 64  # neighbours of each cluster
LISTED_BYTES = 80  # for each, while the lists are made symmetric
ENTRY_BYTES = 32  # for each entry of X: up to four copies in float64
MATRIX_CLUSTERS = 2**14  # the most whose matrix ends the passes; it takes 2 GB
MATRIX_MEANS = 2**12  # the same for passes over means, which get cheaper as clusters merge
MIN_GAIN = 0.2  # a pass that merges a smaller fraction of the clusters is the last with lists
CACHED_ROWS = 2**10  # of the matrix, for the chain that then takes over
SEARCH_ROWS = 2**13  # between two reports of progress


def passes_pay(leaves: Leaves, method: LinkageMethod) -> bool:
    """The matrix takes one pass, so it is quicker, unless means make the later passes cheap."""
    n = len(leaves.rows)
    are_quicker = n > 2 * MATRIX_MEANS and means_suffice(method, leaves.metric, leaves.is_sparse)
    if not are_quicker and _leaves_room(8 * n * n):
        return False
    # The copies of very wide rows may not fit where their matrix does.
    backend = ops.current_job().backend
    return fits_in_memory(backend, _copied_bytes(leaves)) or not fits_in_memory(backend, 8 * n * n)


def _copied_bytes(leaves: Leaves) -> int:
    return ENTRY_BYTES * len(leaves.rows) * ops.row_size(leaves.X)


def _leaves_room(size: int) -> bool:
    """Whether so many bytes are at most half of what is free."""
    return fits_in_memory(ops.current_job().backend, 2 * size)


def merge_in_passes(leaves: Leaves, method: LinkageMethod, report: Report, verbose: int) -> Merges:
    """All merges of the leaves, in no order of height."""
    _require_memory(leaves, method)
    rows = Geometry.of(leaves, method)
    partition = Partition(method, leaves.sizes)
    n = len(leaves.rows)
    fitting = _fitting_clusters()
    few = min(fitting, MATRIX_MEANS) if rows.by_means else fitting

    while (m := len(partition.clusters)) > few:
        k = min(LISTED, m - 1)
        if m == n and rows.metric.is_norm:
            n_merges = _merge_listed(partition, *rows.nearest_rows(k, verbose))
        else:
            n_merges = _merge_listed(partition, *rows.next_pass(partition).nearest(k, verbose))
        report(f"{m - n_merges - 1:,} merges left", n_merges)
        # Beside the chain, which reads all rows, a pass over few means is cheap.
        pass_cost = (m / n) ** 2 if rows.by_means and m > fitting else 1
        if n_merges < MIN_GAIN * pass_cost * m:
            break

    if len(partition.clusters) > fitting:
        capacity = _cached_rows(n)
        merge_along_cached_chain(
            partition, HeightRows(rows.X, rows.metric, method), capacity, fitting, report
        )
    if len(partition.clusters) > 1:
        _merge_on_matrix(partition, rows.next_pass(partition).matrix(verbose), report)
    a, b, heights = Merges.join(partition.merges)
    return Merges(a, b, heights * rows.factor)


class Geometry(NamedTuple):
    """The leaves' rows. Their distances under `metric`, times `factor`, are the user's."""

    X: Matrix
    metric: Metric
    factor: float = 1.0
    by_means: bool = False

    @classmethod
    def of(cls, leaves: Leaves, method: LinkageMethod) -> "Geometry":
        if not means_suffice(method, leaves.metric, leaves.is_sparse):
            return cls(leaves.own_rows(), leaves.metric)
        X, factor = rows_for_means(leaves.own_rows(), leaves.metric)
        return cls(X, SQUARED, factor, by_means=True)

    def next_pass(self, partition: Partition) -> Pass:
        members = partition.members(partition.clusters)
        if self.by_means:
            return pass_over_means(ops.as_dense(self.X), members, partition.method)
        X = ops.take_rows(self.X, upload(self.X, members.rows))
        return Pass(X, members, self.metric, partition.method)

    def nearest_rows(self, k: int, verbose: int) -> tuple[np.ndarray, np.ndarray]:
        """`Pass.nearest` while each cluster is one row, by the neighbour search."""
        n = self.X.shape[0]
        metric = self.metric.on(self.X)
        X = metric.prepare(self.X)
        unit = safe_unit(X)
        points = Points(in_unit(X, unit))
        index = Index(points, metric.p, reused=True)
        norms = np.empty((n, k))
        others = np.empty((n, k), np.int64)
        with progress(verbose, "Neighbours", "rows", n) as report:
            for span in ops.spans(n, SEARCH_ROWS):
                found = ops.Ranked(*map(NUMPY.asarray, index.search(points.take(span), k + 1)))
                own = NUMPY.asarray(np.arange(span.start, span.stop))
                norms[span], others[span] = map(to_numpy, without_self(found, own))
                report("", span.stop - span.start)
        return metric.finish(norms / unit), others


def _merge_on_matrix(partition: Partition, D: Array, report: Report) -> None:
    """Finish the tree, from the heights between the clusters that are left."""
    clusters = partition.clusters
    method = partition.method
    sizes = partition.sizes[clusters]
    if len(clusters) <= ops.tuning().chain_leaves:
        a, b, heights = merge_on_host(D, method, sizes, report)
    else:
        a, b, heights = merge_reciprocal_neighbours(DistanceMatrix(D, method), sizes, report)
    partition.merge(Merges(clusters[a], clusters[b], heights))


def _fitting_clusters() -> int:
    """So many may end on their matrix. A power of two, so that it seldom follows free memory."""
    count = MATRIX_CLUSTERS
    while not _leaves_room(8 * count * count):
        count //= 2
    return count


def _require_memory(leaves: Leaves, method: LinkageMethod) -> None:
    n = len(leaves.rows)
    what = f"{method!s} linkage of {n:,} rows"
    remedy = "use AgglomerativeClustering(n_micro_clusters=1000)"
    require_memory(ops.current_job().backend, _copied_bytes(leaves), what, remedy)
    require_memory(NUMPY, LISTED_BYTES * LISTED * n, what, remedy)


def _cached_rows(n: int) -> int:
    """As many as leave room. Computing a batch of them takes about as much again."""
    count = CACHED_ROWS
    places = NUMPY, ops.current_job().backend
    while count > 4 and not all(fits_in_memory(place, 4 * 8 * count * n) for place in places):
        count //= 2
    return count


def _merge_listed(partition: Partition, heights: np.ndarray, others: np.ndarray) -> int:
    """Make the merges that these lists prove, and return their number."""
    if not np.isfinite(heights).all():
        raise ValueError(OVERFLOW)
    clusters = partition.clusters
    with ops.host_job():
        graph = interruptibly(lambda: _symmetric_graph(heights, others))
        pairs, merge_heights = ops.merge_listed(partition.method, graph, partition.sizes[clusters])
    partition.merge(Merges(clusters[pairs[:, 0]], clusters[pairs[:, 1]], merge_heights))
    return len(pairs)


def _symmetric_graph(heights: np.ndarray, others: np.ndarray) -> ops.NeighbourGraph:
    """Two clusters are joined if either lists the other."""
    from scipy.sparse import csr_array

    m, k = heights.shape
    # Each entry is its height's position, counted from 1, since a sparse matrix drops zeros.
    entries = np.arange(1, m * k + 1)
    lists = csr_array((entries, others.ravel(), k * np.arange(m + 1)), shape=(m, m))
    both = lists.maximum(lists.T)
    return ops.NeighbourGraph(
        both.indptr.astype(np.int64),
        both.indices.astype(np.int64, copy=False),
        heights.ravel()[both.data - 1],
        bounds=heights.max(axis=1),
    )
