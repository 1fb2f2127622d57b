"""Support vector regression."""

import numpy as np

from xpml.backend import NUMPY, ArrayLike, Backend, astype
from xpml.core.estimator import Regressor
from xpml.core.parameters import check_fraction, check_number
from xpml.core.rowwise import rowwise
from xpml.core.validation import one_column, read_targets
from xpml.metrics.pairwise.kernels.forms import KernelFunction
from xpml.svm.base import BaseSVM
from xpml.svm.fitted import FittedMachine
from xpml.svm.problems import Problem
from xpml.svm.tasks import SingleTask


class KernelRegressor(BaseSVM[np.ndarray], Regressor):
    """Each row has two multipliers, one for each side of the tube."""

    _fitted: FittedMachine
    _uses_signs = False

    def _with_tube(self, problem: Problem) -> Problem:
        raise NotImplementedError

    def _read_targets(self, y: ArrayLike, n_rows: int) -> np.ndarray:
        targets: np.ndarray = one_column(read_targets(y, n_rows, NUMPY))
        return targets

    def _pose(self, targets: np.ndarray, weights: np.ndarray) -> SingleTask:
        C = check_number("C", self.C, infinite=True)
        rows = weights.nonzero()[0]
        limits = np.where(weights > 0, C * weights, 0.0)
        centre = np.median(targets[rows])  # goes to the intercept, so the gradient keeps its digits
        problem = Problem(rows, rows, limits, targets - centre, 0.0)
        return SingleTask(self._with_tube(problem), centre)

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The target of each row."""
        return self._decide(X, lambda values: astype(values[:, 0], X.dtype))


class SVR(KernelRegressor):
    """Support vector regression: errors within `epsilon` are free, and the rest cost C each.

    Parameters
    ----------
    epsilon : float, default 0.1
        Errors within it are free.
    kernel, degree, gamma, sigma, coef0, tol, C, shrinking, cache_size, verbose, max_iter, backend
        As for `SVC`.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, objective_, kkt_gap_
        As for `SVC`.
    gamma_
        The value that was used.
    n_iter_
        How many working sets were solved.
    fit_status_
        0 if the gap reached `tol`, else 1.
    shape_fit_
        That of the training rows.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.SVR(kernel="linear", C=100, epsilon=0).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(2)
    array([7.])
    """

    def __init__(
        self,
        *,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        backend: str | Backend | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.backend = backend

    def _with_tube(self, problem: Problem) -> Problem:
        return problem._replace(epsilon=check_number("epsilon", self.epsilon))


class NuSVR(KernelRegressor):
    """The regression of `SVR`, with a fraction of the rows in place of epsilon.

    Parameters
    ----------
    nu : float in (0, 1], default 0.5
        At most this fraction of the rows lies outside the tube, and at least this fraction are
        support vectors, unless the tube has shrunk to nothing.
    kernel, degree, gamma, sigma, coef0, tol, C, shrinking, cache_size, verbose, max_iter, backend
        As for `SVC`, but C must be finite.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, objective_, kkt_gap_
        As for `SVC`.
    gamma_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As for `SVC`.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.NuSVR(kernel="linear", C=100).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(2)
    array([7.])
    """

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
        C: float = 1.0,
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
        self.C = C
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.backend = backend

    def _with_tube(self, problem: Problem) -> Problem:
        check_number("C", self.C, strictly=True)
        return problem._replace(fraction=check_fraction("nu", self.nu) / 2)
