"""Support vector classification."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xpml.backend import Backend
from xpml.core.parameters import check_fraction, check_number
from xpml.metrics.pairwise.kernels.forms import KernelFunction
from xpml.svm.classifier import KernelClassifier
from xpml.svm.multiclass import Classes
from xpml.svm.problems import Problem


class SVC(KernelClassifier):
    """Support vector classifier: minimises ``|w|^2 / 2 + C sum(slack)``, as LIBSVM does.

    Parameters
    ----------
    C : float, default 1.0
        The cost of a margin violation; ``inf`` asks for a hard margin.
    kernel : str or callable, default "rbf"
        ``"rbf"``, ``"linear"``, ``"poly"``, ``"sigmoid"``, ``"laplacian"``, ``"exponential"`` or
        ``"precomputed"``. A function takes two arrays of rows and returns all their values.
    degree : int, default 3
        Of the polynomial kernel.
    gamma : float, "scale" or "auto", default "scale"
        ``"scale"`` is 1 / (columns x variance of X), and ``"auto"`` is 1 / columns.
    sigma : float, optional
        The RBF kernel's width, in place of ``gamma = 1 / (2 sigma^2)``.
    coef0 : float, default 0.0
        The constant in the polynomial and the sigmoid kernel.
    shrinking : bool, default True
        Whether to skip, for a while, rows that are firmly at a bound. It changes only the time.
    probability : bool, default False
        Fit Platt's sigmoid to scores from five folds. `predict` then gives the class with the
        largest probability times class weight.
    tol : float, default 1e-3
        The KKT gap at which to stop.
    cache_size : float, default 200
        Megabytes for a kernel matrix that several problems share.
    class_weight : dict or "balanced", optional
        A factor on C for each class.
    verbose : bool, default False
        Show a progress bar with the KKT gap.
    max_iter : int, default -1
        The most working sets to solve; -1 allows 3,000 and one for every ten rows.
    multiclass : {"ovo", "ovr"}, default "ovo"
        One machine for each pair of classes, or for each class against the rest.
    decision_function_shape : {"ovr", "ovo"}, default "ovr"
        Whether `decision_function` gives a value for each class, or for each pair.
    break_ties : bool, default True
        Whether margins settle equal votes, so that `predict` is the argmax of
        `decision_function`. If not, the first class wins.
    random_state : int, optional
        Draws the folds for `probability`.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    classes_
        The labels, sorted.
    class_weight_
        The factor on each class.
    support_
        The numbers of the training rows that are support vectors.
    support_vectors_
        Those rows.
    n_support_
        How many each class has.
    dual_coef_
        The signed multipliers, in LIBSVM's layout; with ``multiclass="ovr"``, a row for each class.
    intercept_
        Each machine's constant term.
    coef_ : array of shape (machines, d)
        For the linear kernel only.
    objective_ : float
        The dual objective in LIBSVM's sign, summed over the machines.
    kkt_gap_ : float
        The largest KKT gap of any machine, over all rows and in float64.
    gamma_
        The value that was used.
    probA_, probB_
        The slope and the offset of each machine's sigmoid; empty without `probability`.
    n_iter_
        How many working sets each machine took.
    fit_status_
        0 if the gap reached `tol`, else 1.
    shape_fit_
        That of the training rows.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> xpml.SVC(C=10).fit(X, y).predict([[0.9, 0.1]])
    array(['odd'], dtype='<U4')
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Mapping[Any, float] | str | None = None,
        verbose: int = False,
        max_iter: int = -1,
        multiclass: str = "ovo",
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.multiclass = multiclass
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.backend = backend

    def _problems(self, classes: Classes, costs: np.ndarray) -> list[Problem]:
        C = check_number("C", self.C, strictly=True, infinite=True)
        return classes.problems(np.where(costs > 0, C * costs, 0.0))


class NuSVC(KernelClassifier):
    """The classifier of `SVC`, with a fraction of the rows in place of C.

    Parameters
    ----------
    nu : float in (0, 1], default 0.5
        In each machine, at most this fraction of the rows violates the margin, and at least this
        fraction are support vectors. It cannot exceed twice the fraction of the smaller class.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. ``"balanced"`` makes every nu feasible for
        pairs of classes.
    tol : float, default 1e-3
        The KKT gap at which to stop, for a margin of 1 as in `SVC`.
    kernel, degree, gamma, sigma, coef0, shrinking, probability, cache_size, verbose, max_iter
        As for `SVC`.
    multiclass, decision_function_shape, break_ties, random_state, backend
        As for `SVC`.

    Attributes
    ----------
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As for `SVC`.
    objective_, kkt_gap_, gamma_, probA_, probB_, n_iter_, fit_status_, shape_fit_
        As for `SVC`.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> xpml.NuSVC().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"]).predict([[3]])
    array(['high'], dtype='<U4')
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
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Mapping[Any, float] | str | None = None,
        verbose: int = False,
        max_iter: int = -1,
        multiclass: str = "ovo",
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.multiclass = multiclass
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.backend = backend

    def _problems(self, classes: Classes, costs: np.ndarray) -> list[Problem]:
        nu = check_fraction("nu", self.nu)
        totals = [costs[rows].sum() for rows in classes.members]
        smallest = min(totals)
        machine_total = smallest + max(totals) if classes.one_vs_one else sum(totals)
        max_nu = 2 * smallest / machine_total
        if nu > max_nu * (1 + 1e-12):
            scale = 10.0 ** (3 - math.floor(math.log10(max_nu)))
            rounded_down = math.floor(max_nu * scale * (1 + 1e-13)) / scale  # to four digits
            raise ValueError(
                f"nu={nu} is infeasible: it cannot exceed twice the smallest class's share of a "
                f"machine's rows; use at most {rounded_down:g}, "
                'or class_weight="balanced"'
            )
        return [problem._replace(fraction=nu) for problem in classes.problems(costs)]
