"""Searching for neighbours, without labels."""

from collections.abc import Callable
from typing import Any, Self

from xpml.backend import ArrayLike, Backend
from xpml.neighbors.fitted import TrainingRows
from xpml.neighbors.queries import KNeighborsQueries, RadiusQueries


class NearestNeighbors(KNeighborsQueries, RadiusQueries):
    """Exact nearest neighbours.

    Parameters
    ----------
    n_neighbors : int, default 5
        How many neighbours to find.
    radius : float, default 1.0
        For `radius_neighbors`.
    metric : str or callable, default "minkowski"
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"``, ``"chebyshev"``, ``"minkowski"``,
        ``"cosine"``, ``"correlation"``, ``"haversine"``, ``"hamming"``, ``"jaccard"``,
        ``"seuclidean"``, ``"mahalanobis"``, or ``"precomputed"``, for a matrix or a sparse graph.
        ``"inner_product"`` is minus the product, so distances and radii may be below 0.
        SciPy's other metrics, and a function of two NumPy vectors, run on the host.
    p : float, default 2
        The exponent for ``"minkowski"``; any number above 0.
    metric_params : dict, optional
        ``p`` and the columns' weights ``w``; the variances ``V`` of ``"seuclidean"``; the inverse
        covariance ``VI`` of ``"mahalanobis"``; or a function's keywords. Missing ``V`` and ``VI``
        are estimated from the training rows.
    algorithm, leaf_size, n_jobs
        Have no effect: the search chooses its own method, and results never depend on it.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    n_samples_fit_, indices_
        The number of training rows, and their indices, which `remove` leaves gaps in.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.
    effective_metric_, effective_metric_params_
        The metric that is used, and its options.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
    >>> model.kneighbors([[4]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str | Callable[..., float] = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Remember the rows of X, in a copy unless X is read-only or a memory map."""
        with self._job_for(X):
            table = self._read_training_rows(X)
            return self._set_fitted(table, TrainingRows(**self._row_fields(table)))
