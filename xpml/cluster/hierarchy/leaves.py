"""The clusters that linkage begins with, in the form that each route takes.

A unit is a power of two by which lengths are multiplied, so that their squares stay in range.
"""

from dataclasses import dataclass, replace

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, namespace, require_memory, upload
from xpml.cluster.hierarchy.given import count_condensed, square_matrix, warn_if_distances
from xpml.cluster.hierarchy.matrix import unit_for
from xpml.cluster.hierarchy.merges import NO_MERGES, Merges
from xpml.cluster.hierarchy.spanning import suits_kdtree, uses_kdtree
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.duplicates import first_equal
from xpml.core.data.shift_scale import in_unit, safe_unit
from xpml.core.validation import LARGE, Table
from xpml.metrics.pairwise.distances import distance_matrix
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.precomputed import check_distances
from xpml.ops import LinkageMethod

# For few rows, the matrix costs less than the searches that would spare it. Measured, the two meet
# at about these numbers times the fourth root of the columns.
FEW_ROWS = 900  # for Ward's linkage; the others then skip the search for duplicates
FEW_SINGLE_ROWS = 450  # for single linkage
FEW_TREE_ROWS = 300  # for single linkage, where a k-d tree would be used
MAX_FEW_ROWS = 4096  # whose matrix takes 134 MB
SAFE_HEIGHTS = 2.0**-20, 2.0**300  # if the largest is within these, squares need no unit


@dataclass(frozen=True, eq=False)
class Leaves:
    """Rows, each standing for itself and for its duplicates."""

    X: Matrix  # all rows in the user's order; or their distances, square or condensed
    is_sparse: bool
    metric: Metric
    rows: np.ndarray  # the row of each leaf
    sizes: np.ndarray  # the total weight of each leaf
    duplicates: Merges  # of each other row into its leaf's, at height 0

    @property
    def n_rows(self) -> int:
        """With the duplicates."""
        return len(self.rows) + len(self.duplicates.heights)

    @property
    def are_rows(self) -> bool:
        """As opposed to distances."""
        return self.metric.name != "precomputed"

    def shuffled(self) -> "Leaves":
        """In a fixed random order, for rounds of reciprocal nearest neighbours.

        Ties go to the lowest index, so evenly spaced rows in order would give one pair a round.
        """
        order = np.random.default_rng(0).permutation(len(self.rows))
        return replace(self, rows=self.rows[order], sizes=self.sizes[order])

    def can_be_dense(self) -> bool:
        """Sparse rows can if the columns that they use are fewer than the leaves."""
        if not self.is_sparse:
            return True
        return bool(ColumnCompaction.of(self.X)(self.X).shape[1] < len(self.rows))

    def prepared_rows(self) -> tuple[Matrix, float, Metric]:
        """The rows between which a norm is taken, their unit, and the metric that finishes it."""
        X = self.own_rows()
        metric = self.metric.on(X)
        X = metric.prepare(X)
        unit = safe_unit(X)
        return in_unit(X, unit), unit, metric

    def dense_rows(self) -> tuple[Array, float]:
        """Without the columns that sparse rows leave unused, and their unit."""
        X = self.own_rows()
        X = ops.as_dense(ColumnCompaction.of(X)(X))
        unit = safe_unit(X)
        return in_unit(X, unit), unit

    def height_matrix(self, method: LinkageMethod) -> tuple[Array, float]:
        """A new float64 matrix of the heights between the leaves, and its unit."""
        if not self.are_rows:
            return square_matrix(ops.as_dense(self.X), self.rows)
        _require_matrix(len(self.rows), method)
        X = self.own_rows()
        xp = namespace(X)
        D = distance_matrix(X, X, self.metric, xp.float64)
        unit = _unit_for_squares(D) if method in ops.ON_CENTROIDS else 1.0
        if unit != 1:
            D *= unit
        if method is LinkageMethod.WARD and (self.sizes != 1).any():
            terms = upload(D, 0.5 / self.sizes)
            for span in ops.spans(D.shape[0], ops.tile_rows(D.shape[0])):
                D[span, :] /= xp.sqrt(terms[span, None] + terms)
        return D, unit

    def own_rows(self) -> Matrix:
        """The row of each leaf."""
        if np.array_equal(self.rows, np.arange(self.n_rows)):
            return self.X
        return ops.take_rows(self.X, upload(self.X, self.rows))


def _unit_for_squares(D: Array) -> float:
    """One in which heights can be squared. None is more than twice the first row's largest."""
    largest = float(namespace(D).max(D[0, :]))
    low, high = SAFE_HEIGHTS
    return 1.0 if low < largest < high else unit_for(largest)


def are_few(n: int, X: Matrix, method: LinkageMethod, metric: Metric) -> bool:
    """Whether n rows like X's go straight to their matrix, even if the method needs none."""
    if method is not LinkageMethod.SINGLE:
        few = FEW_ROWS
    else:
        few = FEW_TREE_ROWS if suits_kdtree(X, metric.p) else FEW_SINGLE_ROWS
    return bool(n <= min(few * ops.row_size(X) ** 0.25, MAX_FEW_ROWS, ops.tuning().chain_leaves))


def read_leaves(
    table: Table,
    method: LinkageMethod,
    metric: Metric,
    weights: np.ndarray | None = None,
    condensed: bool = False,
) -> Leaves:
    """From a table of rows, of square distances, or of `condensed` ones in a single column."""
    n = count_leaves(table, condensed)
    backend = ops.current_job().backend
    if metric.name == "precomputed":
        _require_matrix(n, method)
        given = table.load(backend)
        check_distances(given, square=not condensed)
        return Leaves(given, False, metric, np.arange(n), np.ones(n), NO_MERGES)
    X = table.load(backend)
    if not table.is_sparse:
        warn_if_distances(ops.as_dense(X))
    metric = metric.fitted(table)
    if not _duplicates_matter(X, method, metric):
        sizes = np.ones(n) if weights is None else weights.astype(np.float64)
        return Leaves(X, table.is_sparse, metric, np.arange(n), sizes, NO_MERGES)
    first = first_equal(X)
    is_duplicate = first != np.arange(n)
    later = np.flatnonzero(is_duplicate)
    duplicates = Merges(first[later], later, np.zeros(len(later)))
    rows = np.flatnonzero(~is_duplicate)
    sizes = np.bincount(first, weights)[rows].astype(np.float64)
    return Leaves(X, table.is_sparse, metric, rows, sizes, duplicates)


def _duplicates_matter(X: Matrix, method: LinkageMethod, metric: Metric) -> bool:
    """Whether merging equal rows first may save more time than it takes to find them."""
    if are_few(X.shape[0], X, method, metric) or not metric.is_norm:
        return False
    return method is not LinkageMethod.SINGLE or metric.maps_rows or not uses_kdtree(X, metric.p)


def count_leaves(table: Table, condensed: bool = False) -> int:
    """Raises if the table cannot be linked."""
    if table.is_dask:
        raise TypeError(
            "exact linkage needs all rows at once and does not take a Dask array; "
            "use AgglomerativeClustering(n_micro_clusters=1000), or a subsample"
        )
    length: int = table.values.shape[0]
    n = count_condensed(length) if condensed else length
    if n < 2:
        raise ValueError("linkage needs at least 2 rows, but there is 1 sample")
    return n


def _require_matrix(n: int, method: LinkageMethod) -> None:
    size = 8 * n * n
    require_memory(
        ops.current_job().backend,
        size + min(size, LARGE),  # with the new rows of a batch of merges
        f"{method!s} linkage of {n:,} rows, with its matrix of distances,",
        "from rows, single, complete, average and weighted linkage need no matrix, "
        "nor does Ward's on dense rows, or AgglomerativeClustering(n_micro_clusters=1000)",
    )
