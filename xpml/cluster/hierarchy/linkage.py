"""Agglomerative linkage: choosing the method's route, and what all routes share."""

import math
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    ArrayLike,
    Backend,
    Matrix,
    as_float64,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.cluster.hierarchy.constrained import ON_CENTRES
from xpml.cluster.hierarchy.matrix import DistanceMatrix
from xpml.cluster.hierarchy.reciprocal import merge_in_rounds
from xpml.cluster.hierarchy.spanning import spanning_tree
from xpml.cluster.hierarchy.tree import Merges, linkage_matrix
from xpml.cluster.hierarchy.ward import Centroids
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.duplicates import first_equal
from xpml.core.data.frames import is_frame
from xpml.core.data.shift_scale import in_unit, safe_unit
from xpml.core.data.sparse_input import is_sparse
from xpml.core.parameters import check_choice, check_flag
from xpml.core.progress import Report, progress
from xpml.core.validation import LARGE, Table, as_numbers, place_of, read_table
from xpml.exceptions import warn
from xpml.metrics.pairwise.distances import OVERFLOW, distance_matrix
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.names import read_metric
from xpml.metrics.pairwise.precomputed import ROUNDING, check_dense, check_distances

METHODS = ("single", "complete", "average", "weighted", "ward", "centroid", "median")
INVERTING = ("centroid", "median")  # a merge may be lower than the one before it
SYMMETRY_SAMPLE = 512  # rows; a matrix that is not symmetric shows it nearly everywhere


def linkage(
    y: ArrayLike,
    method: str = "single",
    metric: str = "euclidean",
    optimal_ordering: bool = False,
    *,
    p: float = 2,
    verbose: bool = False,
    backend: str | Backend | None = None,
) -> np.ndarray:
    """The exact dendrogram of some rows, as ``scipy.cluster.hierarchy.linkage`` gives it.

    Single and Ward linkage take O(n d) memory. The others take one n x n matrix of float64,
    and so does Ward's on sparse rows that use more than n columns.
    Where distances are tied, the tree is one of the valid ones.

    Parameters
    ----------
    y : array of shape (n, d), or of shape (n (n - 1) / 2,)
        Rows, or condensed distances. With ``metric="precomputed"``, a square matrix of them.
    method : str, default "single"
        ``"single"``, ``"complete"``, ``"average"``, ``"weighted"``, ``"ward"``, ``"centroid"`` or
        ``"median"``. With the last two, a merge may be lower than the one before it.
    metric : str, default "euclidean"
        As for `NearestNeighbors`. The last three methods need Euclidean distances.
    optimal_ordering : bool, default False
        Flip branches so that neighbouring leaves are close. SciPy does that on the host, from all
        distances, and takes seconds for a few thousand rows.
    p : float, default 2
        The exponent for ``"minkowski"``.
    verbose : bool, default False
        Show a progress bar.
    backend : str, optional
        Where the work runs; by default, where y lives.

    Returns
    -------
    numpy.ndarray of shape (n - 1, 4)
        Row i joins two nodes at a height into the node n + i, which holds so many rows.

    Examples
    --------
    >>> import xpml
    >>> xpml.linkage([[7], [7], [3]], "average")
    array([[0., 1., 0., 2.],
           [2., 3., 4., 3.]])
    """
    check_flag("optimal_ordering", optimal_ordering)
    check_dense(y, metric)
    with ops.job(place_of(y, backend)):
        y = y if is_frame(y) or is_sparse(y) else as_numbers(y, "y")
        condensed = not is_frame(y) and y.ndim == 1
        y = as_numbers(y, "y") if condensed else y
        measure = read_method(method, "precomputed" if condensed else metric, p)
        table = read_table(y[:, None] if condensed else y, "y")
        Z = link(table, method, measure, verbose, condensed=condensed)
        return _in_optimal_order(Z, table, measure, condensed) if optimal_ordering else Z


def _in_optimal_order(Z: np.ndarray, table: Table, metric: Metric, condensed: bool) -> np.ndarray:
    from scipy.cluster.hierarchy import optimal_leaf_ordering
    from scipy.spatial.distance import squareform

    D = table.load(backend := ops.current_job().backend)
    if metric.name != "precomputed":
        D = distance_matrix(D, D, metric.fitted(table), backend.xp.float64)
    distances = to_numpy(D)[:, 0] if condensed else squareform(to_numpy(D), checks=False)
    # SciPy works in float32, so the distances are brought into its range.
    scaled = np.maximum(distances.astype(np.float64), 0) / (distances.max() or 1)
    return np.asarray(optimal_leaf_ordering(Z, scaled))


def read_method(method: Any, metric: Any, p: Any, name: str = "method") -> Metric:
    """The metric, checked against the method."""
    measure = read_metric(metric, p)
    if check_choice(name, method, METHODS) in ON_CENTRES and not (
        measure.is_euclidean or measure.name == "precomputed"
    ):
        raise ValueError(
            f"{method} linkage needs Euclidean distances, not metric={metric!r}; "
            f'use {name}="average" or "complete"'
        )
    return measure


def count_leaves(table: Table, condensed: bool = False) -> int:
    """Or a refusal, if the table cannot be linked."""
    if table.is_dask:
        raise TypeError(
            "exact linkage needs all rows at once and does not take a Dask array; "
            "use AgglomerativeClustering(n_micro_clusters=1000), or a subsample"
        )
    n: int = _count_condensed(table.values.shape[0]) if condensed else table.values.shape[0]
    if n < 2:
        raise ValueError("linkage needs at least 2 rows, but there is 1 sample")
    return n


def link(
    table: Table,
    method: str,
    metric: Metric,
    verbose: int,
    weights: np.ndarray | None = None,
    condensed: bool = False,
) -> np.ndarray:
    """The linkage matrix of a table of rows or of distances."""
    n = count_leaves(table, condensed)
    with progress(verbose, "Linkage", "merges", n - 1) as report:
        if metric.name == "precomputed":
            merges = _link_distances(table, n, condensed, method, report)
        else:
            X = table.load(ops.current_job().backend)
            _warn_if_distances(X)
            merges = _link_rows(X, method, metric.fitted(table), weights, report)
    if not np.isfinite(merges.heights).all():
        raise ValueError(OVERFLOW)
    return linkage_matrix(merges, n, in_order=method in INVERTING)


def _warn_if_distances(X: Matrix) -> None:
    xp = namespace(X)
    if isinstance(X, CSR) or X.shape[0] != X.shape[1]:
        return
    rounding = ROUNDING * xp.max(X)
    hollow = (rounding > 0) & (xp.max(xp.linalg.diagonal(X)) <= rounding)
    sample = X[:: 1 + X.shape[0] // SYMMETRY_SAMPLE, :: 1 + X.shape[0] // SYMMETRY_SAMPLE]
    if bool(hollow & (xp.min(X) >= -rounding) & (xp.max(xp.abs(sample - sample.T)) <= rounding)):
        from scipy.cluster.hierarchy import ClusterWarning

        warn(
            "the rows look suspiciously like an uncondensed distance matrix: they are symmetric, "
            'with zeros on the diagonal; if they are distances, pass metric="precomputed"',
            ClusterWarning,
        )


def _shuffled(rows: np.ndarray) -> np.ndarray:
    """Ties go to the lowest index, so rows in their own order could merge one pair a round."""
    return np.random.default_rng(0).permutation(rows)


def _link_rows(X: Any, method: str, metric: Metric, weights: Any, report: Report) -> Merges:
    xp, first = namespace(X), first_equal(X) if metric.is_norm else np.arange(X.shape[0])
    is_copy = first != np.arange(len(first))
    copies, distinct = np.flatnonzero(is_copy), _shuffled(np.flatnonzero(~is_copy))
    at_zero = first[copies], copies, np.zeros(len(copies))
    report("", len(copies))
    if len(distinct) == 1:
        return Merges(*at_zero)
    sizes = np.bincount(first, weights)[distinct].astype(np.float64)
    X = ops.take_rows(X, upload(X, distinct))
    if method == "ward" and isinstance(X, CSR):
        narrowed = ColumnCompaction.of(X)(
            X
        )  # centroids are dense, so they may outgrow the distances
        X = ops.as_dense(narrowed) if narrowed.shape[1] < len(distinct) else X
    if metric.is_norm if method == "single" else method == "ward" and not isinstance(X, CSR):
        metric = metric.on(X)
        X = metric.prepare(X)
        unit = safe_unit(X)
        X = in_unit(X, unit)
        if method == "single":
            a, b, norms = spanning_tree(X, metric.p, report)
        else:
            a, b, norms = merge_in_rounds(Centroids(X, sizes), sizes, report)
        heights = metric.finish(norms / unit)
    else:
        _require_matrix(len(distinct), method)
        D = distance_matrix(X, X, metric, xp.float64)
        if method == "ward":
            _to_ward_heights(D, upload(D, 0.5 / sizes))
        a, b, heights = _link_matrix(D, method, sizes, report)
    return Merges.join([at_zero, (distinct[a], distinct[b], heights)])


def _link_matrix(D: Array, method: str, sizes: np.ndarray, report: Report) -> Merges:
    """D is overwritten. Rounds are not exact for the methods with inversions."""
    if method not in INVERTING:
        return merge_in_rounds(DistanceMatrix(D, method), sizes, report)
    matrix = np.require(to_numpy(D), requirements="W")
    matrix *= (unit := 2.0 ** -max(math.frexp(matrix.max())[1], -1000))  # their rules take squares
    with ops.host_job():
        pairs, heights = ops.merge_closest(matrix, sizes, method, math.inf)
    report("", len(pairs))
    return Merges(pairs[:, 0], pairs[:, 1], heights / unit)


def _to_ward_heights(D: Array, terms: Array) -> None:
    """In place, from the distances between rows that each stand for 1 / (2 term) equal ones."""
    for span in ops.spans(D.shape[0], ops.tile_rows(D.shape[0])):
        D[span, :] /= namespace(D).sqrt(terms[span, None] + terms)


def _link_distances(table: Table, n: int, condensed: bool, method: str, report: Report) -> Merges:
    _require_matrix(n, method)
    given, order = table.load(ops.current_job().backend), _shuffled(np.arange(n))
    check_distances(given, square=not condensed)
    xp, columns = namespace(given), upload(given, order)
    flat, largest, faults = xp.reshape(given, (-1,)), float(xp.max(given)), []
    unit = 2.0 ** -max(math.frexp(largest)[1], -1000)  # Ward's rule squares the distances

    def entries(places: Array) -> Array:
        found = xp.reshape(xp.take(flat, xp.reshape(places, (-1,))), places.shape)
        return xp.maximum(as_float64(found), 0.0)

    def tile(span: slice) -> Array:
        i, j = xp.minimum(columns[span, None], columns), xp.maximum(columns[span, None], columns)
        if condensed:
            return entries(xp.maximum(i * (2 * n - i - 3) // 2 + j - 1, 0)) * unit
        upper = entries(i * n + j)
        faults.append(xp.max(xp.abs(upper - xp.where(i == j, 0.0, entries(j * n + i)))))
        return upper * unit

    D = ops.map_tiles(tile, n, ops.tile_rows(8 * n))
    if faults and (fault := float(xp.max(xp.stack(faults)))) > ROUNDING * largest:
        raise ValueError(
            "precomputed distances must be symmetric with zeros on the diagonal, but are off by "
            f"{fault:.3g}; use (D + D.T) / 2, and turn similarities into distances"
        )
    a, b, heights = _link_matrix(D, method, np.ones(n), report)
    return Merges(order[a], order[b], heights / unit)


def _count_condensed(length: int) -> int:
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    if n * (n - 1) // 2 != length:
        raise ValueError(
            f"a 1-D y holds condensed distances, but its length {length} is not n (n - 1) / 2 "
            "for any n; for rows of one column, use y.reshape(-1, 1)"
        )
    return n


def _require_matrix(n: int, method: str) -> None:
    size = 8 * n * n
    require_memory(
        ops.current_job().backend,
        size + min(size, LARGE),  # with the temporaries of a round
        f"{method} linkage of {n:,} rows, with its matrix of distances,",
        "single linkage, and Ward's on dense rows, need no matrix, "
        "nor does AgglomerativeClustering(n_micro_clusters=1000)",
    )
