"""The one-class SVM (Schölkopf et al., 2001), which tells outliers from the rest."""

from typing import Self

import numpy as np

from xpml.backend import ArrayLike, Backend, astype, namespace
from xpml.core.attributes import Attribute
from xpml.core.parameters import check_fraction
from xpml.core.rowwise import rowwise
from xpml.metrics.pairwise.kernels.forms import KernelFunction
from xpml.svm.base import BaseSVM
from xpml.svm.fitted import FittedMachine
from xpml.svm.problems import Problem
from xpml.svm.tasks import SingleTask


class OneClassSVM(BaseSVM[None]):
    """A region that holds most of the rows: the kernel's hyperplane that is farthest from 0.

    Parameters
    ----------
    nu : float in (0, 1], default 0.5
        At most this fraction of the training rows are outliers, and at least this fraction are
        support vectors.
    kernel, degree, gamma, sigma, coef0, tol, shrinking, cache_size, verbose, max_iter, backend
        As for `SVC`.

    Attributes
    ----------
    offset_ : array of shape (1,)
        The score below which a row is an outlier. It is up to `tol` below the level of the
        support vectors on the boundary, so that those count as inside.
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, objective_, kkt_gap_
        As for `SVC`.
    gamma_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As for `SVC`.

    Examples
    --------
    >>> import xpml
    >>> xpml.OneClassSVM(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [9]])
    array([ 1, -1])
    """

    _estimator_type = "outlier_detector"
    _fitted: FittedMachine

    offset_ = Attribute()

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        backend: str | Backend | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.backend = backend

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> Self:
        """Solve the dual. A row's weight is the limit of its multiplier."""
        return super().fit(X, None, sample_weight)

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None
    ) -> ArrayLike:
        """Fit, and `predict` the same rows."""
        return self.fit(X, None, sample_weight).predict(X)

    def _read_targets(self, y: ArrayLike, n_rows: int) -> None:
        return None

    def _pose(self, targets: None, weights: np.ndarray) -> SingleTask:
        nu = check_fraction("nu", self.nu)
        rows = weights.nonzero()[0]
        return SingleTask(Problem(rows, rows[:0], weights, np.zeros(len(weights)), 0.0, nu))

    @rowwise
    def decision_function(self, X: ArrayLike) -> ArrayLike:
        """Each row's score less `offset_`; negative for an outlier."""
        return self._decide(X, lambda values: astype(values[:, 0], X.dtype))

    @rowwise
    def score_samples(self, X: ArrayLike) -> ArrayLike:
        """Each row's weighted sum of kernel values; the lower, the more unusual."""
        intercept = self._fitted.intercept
        return self._decide(X, lambda values: astype(values[:, 0] - intercept, X.dtype))

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """1 for each row inside the region, and -1 for an outlier."""
        xp = namespace(X)
        return self._decide(X, lambda values: 2 * xp.astype(values[:, 0] >= 0, xp.int64) - 1)
