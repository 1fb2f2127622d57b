"""Scores for choosing the number of clusters, and for comparing two clusterings."""

import math
import operator
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import (
    Array,
    ArrayLike,
    Backend,
    arange,
    as_float64,
    astype,
    full,
    namespace,
    to_numpy,
    upload,
)
from xpml.core.data.blocks import Block
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import SAMPLE_ROWS, sample_median
from xpml.core.folds import take_rows
from xpml.core.labels import encode_labels, present_values
from xpml.core.parameters import check_integer, random_generator
from xpml.core.validation import place_of, read_table
from xpml.metrics.pairwise.distances import DistanceTiles, check_no_overflow, tile_side
from xpml.metrics.pairwise.names import read_metric
from xpml.metrics.pairwise.precomputed import ROUNDING, check_dense, check_distances


def _read_clusters(labels: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, numbered from 0, and the clusters' sizes."""
    names, codes = encode_labels(labels, n)
    if not 2 <= len(names) < n:
        raise ValueError(f"there are {len(names)} clusters; the score needs from 2 to {n - 1}")
    return codes, np.bincount(codes)


def silhouette_samples(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    p: float = 2,
    backend: str | Backend | None = None,
    **options: Any,
) -> ArrayLike:
    """For each row (b - a) / max(a, b), and 0 for a row that is alone in its cluster.

    Here a is its mean distance to the rest of its cluster, and b to the nearest other cluster.
    It takes O(n^2 d) time and no n x n matrix.

    Parameters
    ----------
    X : array of shape (n, d)
        The rows.
    labels : array of shape (n,)
        Each row's cluster.
    metric, p, backend, **options
        As for `pairwise_distances`.

    Examples
    --------
    >>> import xpml
    >>> xpml.silhouette_samples([[0], [1], [4]], [0, 0, 1]).round(2)
    array([0.75, 0.67, 0.  ])
    """
    check_dense(X, metric)
    measure = read_metric(metric, p, options)
    with ops.job(place := place_of(X, backend)):
        table, xp = read_table(X), place.xp
        codes, sizes = _read_clusters(labels, n := table.values.shape[0])
        order = np.argsort(codes, kind="stable")
        rows = table.load(place)
        ranked, counts, places = (upload(rows, a) for a in (codes[order], sizes * 1.0, order))
        if measure.name == "precomputed":
            check_distances(rows, square=True)
            tiles: DistanceTiles | _GivenTiles = _GivenTiles(rows, places)
        else:
            ordered = ops.take_rows(rows, places)
            tiles = DistanceTiles(ordered, ordered, measure.fitted(table))
        # Rows are sorted by cluster, so a tile's columns belong to a short run of clusters.
        runs = []
        for span in ops.spans(n, 2 * tile_side()):
            first, last = codes[order[[span.start, span.stop - 1]]].tolist()
            runs.append((span, slice(first, last + 1), arange(rows, last + 1 - first) + first))

        def band(span: slice) -> Array:
            distances, own = tiles.band(span), ranked[span, None]
            sums = full(rows, (span.stop - span.start, len(sizes)), 0.0)
            for columns, run, clusters in runs:
                sums[:, run] += distances(columns) @ as_float64(ranked[columns, None] == clusters)
            a = ops.take_along(sums / xp.maximum(counts - 1, 1.0), own)[:, 0]
            b = xp.min(xp.where(own == arange(own, len(sizes)), math.inf, sums / counts), axis=1)
            defined = (xp.take(counts, own[:, 0]) > 1) & (a + b != 0)
            return xp.where(defined, (b - a) / xp.maximum(a, b), 0.0)

        scores = ops.map_tiles(band, n, min(tile_side(), 8 * ops.tile_rows(len(sizes))))
        check_no_overflow(scores)
        return table.input_device.asarray(astype(take_rows(scores, np.argsort(order)), rows.dtype))


class _GivenTiles:
    """`DistanceTiles` for a matrix whose rows and columns are read in another order."""

    def __init__(self, D: Array, order: Array) -> None:
        xp = namespace(D)
        if float(xp.max(xp.linalg.diagonal(D))) > ROUNDING * float(xp.max(D)):
            raise ValueError("precomputed distances must have zeros on the diagonal")
        self.D, self.order = D, order

    def band(self, span: slice) -> Any:
        xp = namespace(self.D)
        rows = xp.take(self.D, self.order[span], axis=0)
        return lambda columns: xp.maximum(
            as_float64(xp.take(rows, self.order[columns], axis=1)), 0.0
        )


def silhouette_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    p: float = 2,
    sample_size: int | None = None,
    random_state: Any = None,
    backend: str | Backend | None = None,
    **options: Any,
) -> float:
    """The mean of `silhouette_samples`, from -1 to 1; higher is better.

    Parameters
    ----------
    X, labels, metric, p, backend, **options
        As for `silhouette_samples`.
    sample_size, random_state : int, optional
        Take it on so many random rows, and the seed that draws them.

    Examples
    --------
    >>> import xpml
    >>> round(xpml.silhouette_score([[0], [1], [10], [11]], [0, 0, 1, 1]), 3)
    0.9
    """
    if sample_size is not None:
        check_dense(X, metric)
        X, size = read_table(X).values, check_integer("sample_size", sample_size)
        codes = encode_labels(labels, X.shape[0])[1]
        chosen = random_generator(random_state).permutation(len(codes))[:size]
        X, labels = take_rows(X, chosen), codes[chosen]
        X = take_rows(X, chosen, axis=1) if metric == "precomputed" else X
    scores = silhouette_samples(X, labels, metric=metric, p=p, backend=backend, **options)
    return float(np.mean(to_numpy(scores), dtype=np.float64))


def calinski_harabasz_score(
    X: ArrayLike, labels: ArrayLike, *, backend: str | Backend | None = None
) -> float:
    """The variance between clusters over that within them, each per degree of freedom.

    Parameters
    ----------
    X, labels, backend
        As for `silhouette_samples`.

    Examples
    --------
    >>> import xpml
    >>> xpml.calinski_harabasz_score([[0], [1], [10], [11]], [0, 0, 1, 1])
    200.0
    """
    with ops.job(place_of(X, backend)):
        table = read_table(X)
        rows = ColumnCompaction.around(table.values).open(table)
        codes, sizes = _read_clusters(labels, rows.n_rows)
        xp, n, k = rows.backend.xp, rows.n_rows, len(sizes)

        def labels_of(block: Block) -> Array:
            return upload(block.X, codes[block.start : block.start + block.X.shape[0]])

        sample = rows.sample(SAMPLE_ROWS).X
        shift = full(sample, rows.n_features, 0.0) if rows.is_sparse else sample_median(sample)
        sums = rows.reduce(
            lambda b: ops.segment_sums(b.X, shift, labels_of(b), b.row_weights(), k), operator.add
        )
        means = sums.totals / sums.weights[:, None]
        centres = means + shift

        def squared_errors(block: Block) -> Array:
            every_row = arange(block.X, block.X.shape[0])
            distances = ops.pair_distances(block.X, centres, every_row, labels_of(block), 2.0)
            return xp.sum(distances**2)

        within = rows.reduce(squared_errors, operator.add)
        between = xp.sum(sums.weights[:, None] * (means - xp.sum(sums.totals, axis=0) / n) ** 2)
        return float(between * (n - k) / (within * (k - 1))) if float(within) else 1.0


def adjusted_rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float:
    """How often two clusterings agree on a pair of rows: 1 if always, and about 0 by chance.

    Parameters
    ----------
    labels_true, labels_pred : arrays of shape (n,)
        Each row's cluster in the two, under any names.

    Examples
    --------
    >>> import xpml
    >>> xpml.adjusted_rand_score(["a", "a", "b"], [1, 1, 0])
    1.0
    """
    truth = present_values(labels_true, "labels_true")
    n = len(truth)
    a, b = encode_labels(truth, n)[1], encode_labels(labels_pred, n)[1]

    def pairs(codes: np.ndarray) -> int:
        sizes = np.unique(codes, return_counts=True)[1]
        return int(np.sum(sizes * (sizes - 1) // 2))

    # In Python's integers, since products of pair counts overflow int64.
    both, first, second, every = pairs(a * n + b), pairs(a), pairs(b), n * (n - 1) // 2
    room = every * (first + second) - 2 * first * second
    return 2 * (every * both - first * second) / room if room else 1.0
