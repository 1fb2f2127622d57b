"""Spectral clustering: cutting a graph where its edges are weakest."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    NUMPY,
    Array,
    ArrayLike,
    Backend,
    Matrix,
    arange,
    astype,
    contiguous,
    full,
    namespace,
    require_memory,
    to_numpy,
)
from xpml.cluster.graphs import connected_components, to_scipy
from xpml.cluster.hierarchy.tree import by_first_appearance
from xpml.cluster.spectral import label_assignment as rounding
from xpml.cluster.spectral import old_formats
from xpml.cluster.spectral.embedding import embed
from xpml.cluster.spectral.strays import (
    Cut,
    cut_without_strays,
    degrees_of,
    join_heaviest,
    join_nearest,
)
from xpml.core.attributes import Attribute
from xpml.core.data.duplicates import first_equal
from xpml.core.data.medians import even_sample
from xpml.core.data.sparse_input import is_sparse
from xpml.core.estimator import Clusterer
from xpml.core.fields import Size, int32, real
from xpml.core.fitted import Fitted
from xpml.core.folds import take_rows
from xpml.core.parameters import (
    check_choice,
    check_integer,
    check_number,
    random_generator,
    refuse_option,
)
from xpml.core.progress import progress
from xpml.core.validation import Table, float_type, read_graph, read_table
from xpml.exceptions import warn
from xpml.metrics.pairwise.kernels.columns import kernel_columns
from xpml.metrics.pairwise.kernels.forms import OVERFLOW, plain_kernel
from xpml.neighbors import NearestNeighbors

GRAPHS = ("nearest_neighbors", "precomputed", "precomputed_nearest_neighbors")
OF_DISTANCES = ("rbf", "laplacian", "exponential")
KERNELS = (*OF_DISTANCES, "poly", "polynomial", "sigmoid", "linear")
TOL = 1e-4  # of a residual, as a share of the gap in the spectrum
FLOOR = 1.001 * math.exp(ops.LOWEST_EXPONENT)  # kernels of distances give no lower value
NARROW = 1e-3  # of a row's kernel value with itself
# For the default gamma: the least sum of weights of a typical row, and the largest mean weight.
MIN_DEGREE, MAX_WEIGHT = 0.05, 0.99
EQUAL = 1 - 1e-4  # a kernel value of equal rows, with room for rounding
APART = 1 - 1e-7  # an eigenvalue above this belongs to a piece that is all but cut off


n = Size("n")


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedCut(Fitted):
    """A graph, and the clusters into which it was cut."""

    upgrades: ClassVar = {2: old_formats.from_version_1}

    labels_: Annotated[Array, int32(n, below=n)]
    n_connected_components_: int
    affinity: Annotated[Matrix, real(n, n)]


class SpectralClustering(Clusterer):
    """Clusters of a graph, from the leading eigenvectors of its normalised matrix.

    A graph in several pieces gives a warning. With at least `n_clusters` of them, the largest are
    the clusters, and the rest join the last of those. A few stray rows get no cluster of their own,
    but join the nearest.

    Parameters
    ----------
    n_clusters : int, default 8
        How many clusters to form.
    affinity : str or callable, default "rbf"
        ``"nearest_neighbors"`` makes a sparse graph. A kernel, as for `Nystroem`, makes an n x n
        matrix. With ``"precomputed"``, X is your own graph, sparse or dense; with
        ``"precomputed_nearest_neighbors"``, it holds distances.
    n_neighbors : int, default 10
        For the two kinds of neighbours; a row counts as one of its own.
    gamma : float, optional
        Of the kernel. By default 1; but if rows would then have next to no weight, or all the same,
        the kernel's width is the typical distance to the `n_neighbors`-th nearest row.
    degree, coef0 : default 3 and 1
        Of the kernel.
    n_components : int, optional
        How many eigenvectors; by default `n_clusters`.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default "kmeans"
        How they become clusters. The last two draw nothing, and give one for each eigenvector.
    n_init : int, default 10
        Runs of K-means.
    eigen_tol : float or "auto", default "auto"
        Their residual as a share of the gap in the spectrum; ``"auto"`` and 0 mean 1e-4.
    random_state : int, optional
        Seeds the random draws.
    verbose : bool, default False
        Show a progress bar.
    kernel_params : None
        Not supported otherwise.
    eigen_solver, n_jobs
        Have no effect.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered in the order of their first rows.
    affinity_matrix_ : array or scipy.sparse.csr_matrix of shape (n, n)
        The graph that was cut.
    n_connected_components_ : int
        How many pieces the graph has.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> xpml.SpectralClustering(2, random_state=0).fit_predict([[0], [1], [2], [5], [6]])
    array([0, 0, 0, 1, 1], dtype=int32)
    """

    _fitted: FittedCut

    labels_ = Attribute()
    n_connected_components_ = Attribute()

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_init: int = 10,
        gamma: float | None = None,
        affinity: str | Callable[[ArrayLike, ArrayLike], ArrayLike] = "rbf",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        degree: int = 3,
        coef0: float = 1,
        kernel_params: None = None,
        n_jobs: int | None = None,
        verbose: int = False,
        backend: str | Backend | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.eigen_solver = eigen_solver
        self.n_components = n_components
        self.random_state = random_state
        self.n_init = n_init
        self.gamma = gamma
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.backend = backend

    def _takes_pairs(self) -> bool:
        return self.affinity in GRAPHS[1:]

    @property
    def affinity_matrix_(self) -> Any:
        """The graph that was cut."""
        self._check_fitted()
        A = self._fitted.affinity
        return to_scipy(A) if isinstance(A, CSR) else self._input_device.asarray(A)

    def _check_parameters(self, n: int) -> tuple[int, int, float]:
        """The number of clusters, that of eigenvectors, and their tolerance."""
        refuse_option("kernel_params", self.kernel_params, None, "use gamma, coef0 and degree")
        if not callable(self.affinity):
            check_choice("affinity", self.affinity, GRAPHS + KERNELS, "a function")
        check_choice("assign_labels", self.assign_labels, ("kmeans", "discretize", "cluster_qr"))
        check_choice("eigen_solver", self.eigen_solver or "arpack", ("arpack", "lobpcg", "amg"))
        check_integer("n_init", self.n_init)
        check_integer("n_neighbors", self.n_neighbors)
        k = check_integer("n_clusters", self.n_clusters)
        count = k if self.n_components is None else check_integer("n_components", self.n_components)
        if max(k, count, 2) > n:
            raise ValueError(
                f"n_clusters={k} and n_components={count} need more rows than n_samples={n}"
            )
        is_auto = isinstance(self.eigen_tol, str) and self.eigen_tol == "auto"
        return k, count, TOL if is_auto else check_number("eigen_tol", self.eigen_tol) or TOL

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Build the graph, and cut it."""
        random = random_generator(self.random_state)
        with self._job_for(X), progress(self.verbose, "Eigenvectors", "products") as report:
            table = read_table(read_graph(X) if self._takes_pairs() and is_sparse(X) else X)
            k, count, tol = self._check_parameters(table.values.shape[0])
            X = table.load(ops.current_job().backend)
            A = self._graph(X, table)
            floor = FLOOR if self.affinity in OF_DISTANCES else 0.0

            def cut(graph: Matrix) -> Cut:
                own = pieces if graph is edges else _pieces(graph, floor)
                if (found := int(own.max()) + 1) >= k:
                    every = int(pieces.max()) + 1
                    doubts = [_about_pieces(str(every), every, k, self.affinity)] * (found > 1)
                    return Cut(rounding.by_pieces(own, k), 1.0, doubts)
                doubts = [_about_pieces(str(found), found, k, self.affinity)] * (found > 1)
                vectors, last_value, next_value = embed(graph, count, tol, random, report)
                if next_value > APART:
                    how_many = f"more than {count} nearly separate"
                    doubts.append(_about_pieces(how_many, count + 1, count, self.affinity))
                return Cut(self._round(vectors, k, random), last_value, doubts)

            with _without_loops(A) as edges:
                pieces = _pieces(edges, floor)
                if self._is_too_narrow(edges):  # all rows are then strays
                    labels, _, doubts = cut(edges)
                else:
                    labels, _, doubts = cut_without_strays(edges, pieces, max(k, count), cut)
                pairs = self._takes_pairs()
                labels = join_heaviest(labels, edges) if pairs else join_nearest(labels, X)
            for doubt in doubts:
                warn(doubt)
            record = FittedCut(
                labels_=by_first_appearance(labels).astype(np.int32),
                n_connected_components_=int(pieces.max()) + 1,
                affinity=A,
            )
            return self._set_fitted(table, record)

    def _is_too_narrow(self, edges: Matrix) -> bool:
        """With a warning if it is."""
        if self.affinity not in OF_DISTANCES:
            return False
        if (typical := np.median(degrees_of(edges))) < NARROW:
            warn(
                f"Graph is not fully connected in effect, since a typical row's weights sum to "
                f'{typical:.1g}; lower gamma={self.gamma}, or use affinity="nearest_neighbors"'
            )
        return bool(typical < NARROW)

    def _round(self, vectors: Array, k: int, random: np.random.Generator) -> np.ndarray:
        if self.assign_labels == "kmeans":
            return rounding.by_kmeans(vectors, k, int(self.n_init), random)
        method = rounding.by_pivots if self.assign_labels == "cluster_qr" else rounding.by_rotation
        return method(to_numpy(vectors))

    def _graph(self, X: Any, table: Table) -> Any:
        """A symmetric matrix of this model's own, on the backend."""
        backend, n = ops.current_job().backend, table.values.shape[0]
        dtype = float_type(table.values, NUMPY)
        if self.affinity == "precomputed":
            return _symmetric(X)
        if self.affinity in GRAPHS:
            metric = "precomputed" if self._takes_pairs() else "euclidean"
            near = (
                NearestNeighbors(n_neighbors=self.n_neighbors, metric=metric)
                .fit(X)
                .kneighbors_graph(X)
            )
            return backend.place(read_graph(((near + near.T) / 2).astype(dtype)))
        what, remedy = f"a {n:,} x {n:,} affinity", 'use affinity="nearest_neighbors"'
        require_memory(backend, 9 * n * n, what, remedy)
        if self.gamma is not None:
            return self._kernel_matrix(X, check_number("gamma", self.gamma), table.input_device)
        A = self._kernel_matrix(X, 1.0, table.input_device)
        if self.affinity not in OF_DISTANCES:
            return A
        weights = to_numpy(even_sample(A))
        to_others = np.where(weights < EQUAL, weights, 0).sum(axis=1)  # equal rows say nothing
        if np.median(to_others) > MIN_DEGREE and np.median(weights.mean(axis=1)) < MAX_WEIGHT:
            return A
        del A
        return self._kernel_matrix(X, self._gamma_from_neighbours(X), table.input_device)

    def _kernel_matrix(self, X: Any, gamma: float, input_device: Backend) -> Array:
        form, n = plain_kernel(self.affinity, gamma, self.coef0, self.degree), X.shape[0]
        X = ops.as_dense(X) if callable(self.affinity) else X
        columns = kernel_columns(X, form, self.affinity, input_device)
        return ops.map_tiles(
            lambda s: astype(columns.values(X[s, :]), X.dtype), n, ops.tile_rows(n, 64)
        )

    def _gamma_from_neighbours(self, X: Any) -> float:
        """Among the distinct rows. No neighbour is sought beyond half a mean cluster."""
        X = take_rows(X, np.unique(first_equal(X)))
        if (n := X.shape[0]) == 1:
            return 1.0
        count = max(2, min(int(self.n_neighbors), n // (2 * int(self.n_clusters))))
        model = NearestNeighbors(n_neighbors=count, p=1 if self.affinity == "laplacian" else 2)
        width = float(np.median(to_numpy(model.fit(X).kneighbors(even_sample(X))[0])[:, -1]))
        return width**-2 if self.affinity == "rbf" else 1 / width


def _symmetric(A: Matrix) -> Matrix:
    """(A + A') / 2, with a warning if that changes A."""
    if A.shape[0] != A.shape[1]:
        raise ValueError(f'with affinity="precomputed", X must be square, not {tuple(A.shape)}')
    xp, mirrored = namespace(A), ops.transposed(A)
    if isinstance(A, CSR) and isinstance(mirrored, CSR):
        mean: Any = astype(ops.scaled(ops.difference(A, ops.scaled(mirrored, -1.0)), 0.5), A.dtype)
        change = ops.largest_sizes(ops.difference(A, mean))
    else:
        mean = ops.as_dense(A) / 2 + ops.as_dense(mirrored) / 2
        change = ops.largest_sizes(mean - A)
    if float(xp.max(change)) > 1e-5 * float(xp.max(ops.largest_sizes(mean))):
        warn("the affinity is not symmetric, so the mean of it and its transpose is used")
    return mean if isinstance(mean, CSR) else contiguous(mean)


@contextmanager
def _without_loops(A: Matrix) -> Iterator[Matrix]:
    """A without its diagonal, which for a dense one is put back afterwards."""
    if isinstance(A, CSR):
        yield ops.only_entries(A, astype(A.indices, A.indptr.dtype) != ops.owners(A.indptr))
        return
    places = arange(A, A.shape[0])[:, None]
    diagonal = ops.take_along(A, places)
    ops.put_along(A, places, 0 * diagonal)
    yield A
    ops.put_along(A, places, diagonal)


def _pieces(A: Matrix, floor: float) -> np.ndarray:
    """Each node's connected component. If no weight is above the floor, each node is alone."""
    xp, n = namespace(A), A.shape[0]
    weights = xp.concat([A.data, full(A, 1, 0, A.dtype)]) if isinstance(A, CSR) else A
    if not (largest := float(xp.max(weights))) < math.inf:
        raise ValueError(OVERFLOW)
    if (least := float(xp.min(weights))) < 0:
        raise ValueError(
            f"Negative values in data: the affinity includes {least:.3g}; clip it at 0"
        )
    if largest <= floor:
        return np.arange(n)
    if isinstance(A, CSR):
        return connected_components(to_scipy(A))
    if int(xp.count_nonzero(A[0, :])) == n - 1:  # the first node joins all
        return np.zeros(n, np.int64)
    return connected_components(to_numpy(A > 0))


def _about_pieces(how_many: str, count: int, k: int, affinity: Any) -> str:
    outcome = ("which are the clusters", "so some share a cluster", "which no cluster spans")
    remedy = (
        "raise n_neighbors"
        if affinity in GRAPHS
        else 'lower gamma, or use affinity="nearest_neighbors"'
    )
    return (
        f"Graph is not fully connected: it falls into {how_many} pieces, "
        f"{outcome[np.sign(count - k)]}; to join them, "
        f"{'add edges' if affinity == 'precomputed' else remedy}"
    )
