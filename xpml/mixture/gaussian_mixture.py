"""The Gaussian mixture estimator."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Array,
    ArrayLike,
    Backend,
    astype,
    namespace,
    require_memory,
    to_numpy,
)
from xpml.core.data.blocks import Rows
from xpml.core.data.moments import central_vector
from xpml.core.data.sources import open_rows
from xpml.core.layout import INPUT, Layout, Rules, Sizes, State
from xpml.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    random_generator,
)
from xpml.core.progress import Report, progress
from xpml.core.rowwise import map_rows, rowwise
from xpml.core.untyped import Untyped
from xpml.core.validation import Table, float_type, read_table, read_weights
from xpml.exceptions import ConvergenceWarning, warn
from xpml.mixture.gaussians import KINDS, Densities, Mixture, em_step, responsibilities
from xpml.mixture.regularising import Fixed, InUnits, Regulariser
from xpml.mixture.starts import (
    STARTS,
    first_mixture,
    given_covariances,
    given_weights,
    read_given,
)

ROUNDING = 1e-10  # a later run must gain more, or backends would choose among equals by chance
COPIES = 12  # of the covariances, that a step holds at once
SHOWN = "shown[k, d, d] | shown[d, d] | shown[k, d] | shown[k]"
WRITTEN_OUT = "float64[m, d, d] | float64[m, d]"


def _rules(state: State, size: Sizes) -> Rules:
    kind, roots = state["_kind"], state["_roots"]
    shape = (1 if kind == "tied" else size["k"], *[size["d"]] * (1 + (kind in ("full", "tied"))))
    diagonals = roots if roots.ndim == 2 else np.linalg.diagonal(roots)
    return {
        "lower_bounds_ are numbers": all(type(b) is float for b in state["lower_bounds_"]),
        "_covariances and _roots suit _kind": state["_covariances"].shape == roots.shape == shape,
        "_weights and _roots are positive": min(state["_weights"].min(), diagonals.min()) > 0,
    }


class Run(NamedTuple):
    """Where one start has led."""

    mixture: Mixture
    bounds: list[float]  # the mean log-likelihood before each step
    change: float  # of that, in the last step


class GaussianMixture(Untyped):
    """A density that is a weighted sum of Gaussians, fitted by expectation and maximisation.

    Each step is one pass over the rows, which may be memory-mapped or a Dask array.

    Parameters
    ----------
    n_components : int, default 1
        How many Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default "full"
        Each component has its own matrix, or all share one; or each has its own diagonal, or its
        own single variance.
    tol : float, default 1e-3
        Stop when a step raises the mean log-likelihood by less.
    reg_covar : float, optional
        Is added to every variance, so that no component collapses. By default that amount follows
        the units of each column.
    max_iter : int, default 100
        The most passes over the rows in one run.
    n_init : int, default 1
        Runs, of which the likeliest is kept.
    init_params : {"kmeans", "k-means++", "random_from_data", "random"}, default "kmeans"
        Each row starts with the nearest centre of K-means, of its seeding, or of random rows; or
        with random responsibilities.
    weights_init, means_init, precisions_init : arrays, optional
        In the shapes of the attributes. With `means_init`, each row starts with the nearest mean.
    random_state : int, optional
        For the starts, and for `sample`.
    warm_start : bool, default False
        Whether a further `fit` goes on from the last.
    verbose : bool, default False
        Show a progress bar.
    verbose_interval
        Has no effect.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    weights_ : array of shape (k,)
        The components' shares, which sum to 1.
    means_ : array of shape (k, d)
        The components' centres.
    covariances_, precisions_, precisions_cholesky_ : arrays
        Of shape (k, d, d), (d, d), (k, d) or (k,), by `covariance_type`.
    lower_bound_, lower_bounds_ : float, list of float
        The mean log-likelihood before the last step, and before each.
    converged_
        Whether the best run reached `tol`.
    n_iter_
        How many iterations were made.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.GaussianMixture(2, means_init=[[0], [9]]).fit([[0], [2], [10], [11]])
    >>> model.means_.ravel().round(3), model.covariances_.ravel().round(3)
    (array([ 1. , 10.5]), array([1.  , 0.25]))
    """

    _estimator_type = "density_estimator"
    _fixed = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
    lower_bound_: float
    means_: ArrayLike
    _origin: Array
    _kind: str
    _engine: Densities
    _saved = Layout(
        INPUT
        | {"weights_": "shown[k]", "means_": "shown[k, d]"}
        | dict.fromkeys(_fixed[2:], SHOWN)
        | {
            "converged_": "bool",
            "n_iter_": "count",
            "lower_bound_": "float",
            "lower_bounds_": "list",
            "_kind": set(KINDS),
            "_origin": "float64[d]",
            "_weights": "float64[k]",
            "_means": "float64[k, d]",
            "_covariances": WRITTEN_OUT,
            "_roots": WRITTEN_OUT,
        },
        _rules,
    )

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike = None,
        means_init: ArrayLike = None,
        precisions_init: ArrayLike = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        backend: str | Backend | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.backend = backend

    def _open(self, table: Table, weights: ArrayLike) -> Rows:
        k = check_integer("n_components", self.n_components)
        is_full = check_choice("covariance_type", self.covariance_type, KINDS) in ("full", "tied")
        check_choice("init_params", self.init_params, STARTS)
        check_number("tol", self.tol)
        check_integer("max_iter", self.max_iter, 0)
        rows = open_rows(table, None, weights).densely()
        if rows.n_present < max(k, 2):
            raise ValueError(
                f"n_components={k} needs at least {max(k, 2)} rows with any weight, "
                f"but X has n_samples={rows.n_present}"
            )
        d = rows.n_features
        size = 8 * k * d * (COPIES * d ** int(is_full) + 1024)
        what, remedy = f"{k:,} Gaussians in {d:,} columns", "reduce the columns with PCA first"
        require_memory(NUMPY, size, what, remedy)
        return rows

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> Self:
        """Maximise the weighted log-likelihood."""
        count, random = check_integer("n_init", self.n_init), random_generator(self.random_state)
        goes_on = check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        with self._job_for(X), progress(self.verbose, "Mixture", "passes") as report:
            table = self._read_query(X) if goes_on else read_table(X)
            rows = self._open(table, sample_weight)
            regularise = (
                InUnits.of(rows)
                if self.reg_covar is None
                else Fixed(check_number("reg_covar", self.reg_covar))
            )
            run_from = functools.partial(self._run, rows, regularise, report)
            if goes_on:
                origin, start = rows.backend.asarray(self._origin), _mixture_of(vars(self))
                if (self._kind, len(start.weights)) != (self.covariance_type, self.n_components):
                    raise ValueError(
                        "warm_start needs the n_components and covariance_type of the last fit"
                    )
                best = run_from(origin, start, self.lower_bound_)
            else:
                origin = central_vector(rows)
                starts = (self._start(rows, origin, regularise, random) for _ in range(count))
                best, *others = (run_from(origin, start, -math.inf) for start in starts)
                for run in others:
                    best = (
                        run if run.bounds[-1:] > [b + ROUNDING for b in best.bounds[-1:]] else best
                    )
            self._warn_if_short(best, regularise, rows.total_weight)
            return self._adopt(table, origin, best)

    def _start(
        self, rows: Rows, origin: Array, regularise: Regulariser, random: np.random.Generator
    ) -> Mixture:
        k, d, kind = int(self.n_components), rows.n_features, self.covariance_type
        given: dict[str, Any] = {}
        means = (
            None if self.means_init is None else read_given("means_init", self.means_init, (k, d))
        )
        if means is not None:
            given["means"] = means - to_numpy(origin)
        if self.weights_init is not None:
            given["weights"] = np.maximum(given_weights(self.weights_init, k), 1e-300)
        if self.precisions_init is not None:
            given["covariances"], given["roots"] = given_covariances(
                self.precisions_init, kind, k, d
            )
        if len(given) == len(Mixture._fields):
            return Mixture(**given)
        start = self.init_params if means is None else means
        found = first_mixture(rows, origin, k, kind, regularise, start, random)
        return found._replace(**given)

    def _run(
        self,
        rows: Rows,
        regularise: Regulariser,
        report: Report,
        origin: Array,
        mixture: Mixture,
        before: float,
    ) -> Run:
        bounds: list[float] = []
        change = math.inf
        while len(bounds) < int(self.max_iter) and not abs(change) < float(self.tol):
            mixture, bound = em_step(rows, origin, mixture, self.covariance_type, regularise)
            change, before = bound - before, bound
            bounds.append(bound)
            report(f"log-likelihood {bound:.5g}", 1)
        return Run(mixture, bounds, change)

    def _warn_if_short(self, run: Run, regularise: Regulariser, total_weight: float) -> None:
        if run.bounds and not abs(run.change) < float(self.tol):
            warn(
                f"the mixture stopped at max_iter={self.max_iter} while its log-likelihood still "
                f"rose by {run.change:.2g}, above tol={self.tol}; raise max_iter or tol",
                ConvergenceWarning,
            )
        variances = run.mixture.covariances
        variances = variances if variances.ndim == 2 else np.linalg.diagonal(variances)
        weights = run.mixture.weights * total_weight
        is_narrow = (variances < 2 * regularise.floors(weights)).all(axis=1)
        # A component for one outlier is as it should be.
        if count := np.count_nonzero(is_narrow & (np.abs(weights - 1) > 0.01)):
            warn(
                f"{count} of the components are no wider than reg_covar={self.reg_covar} makes "
                "them: they have collapsed onto equal rows, or it is too large; use fewer",
                ConvergenceWarning,
            )

    def _adopt(self, table: Table, origin: Array, run: Run) -> Self:
        (weights, means, covariances, roots), kind = run.mixture, self.covariance_type
        dtype = float_type(table.values, NUMPY)

        def shown(matrices: np.ndarray) -> np.ndarray:
            kept = (
                matrices[0]
                if kind == "tied"
                else matrices[:, 0]
                if kind == "spherical"
                else matrices
            )
            return np.array(kept, dtype)

        return self._commit(
            table,
            weights_=weights.astype(dtype),
            means_=(means + to_numpy(origin)).astype(dtype),
            covariances_=shown(covariances),
            precisions_=shown(roots @ roots.mT if roots.ndim == 3 else roots**2),
            precisions_cholesky_=shown(roots),
            converged_=abs(run.change) < float(self.tol),
            n_iter_=len(run.bounds),
            lower_bound_=run.bounds[-1] if run.bounds else -math.inf,
            lower_bounds_=run.bounds,
            _kind=kind,
            _origin=origin,
            **{f"_{name}": values for name, values in run.mixture._asdict().items()},
        )

    def _derive(self, state: State) -> Densities:
        return Densities(_mixture_of(state), state["_origin"], ops.current_job().backend)

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None
    ) -> ArrayLike:
        """Fit, and `predict` the same rows."""
        return self.fit(X, None, sample_weight).predict(X)

    def _answer(self, X: Array, answer: Callable[[Array], Array]) -> Array:
        densities = self._engine
        return ops.map_tiles(
            lambda s: answer(densities.log_joint(X[s, :])), X.shape[0], densities.tile_rows()
        )

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The likeliest component of each row."""
        return self._answer(X, lambda logs: namespace(logs).argmax(logs, axis=0))

    @rowwise
    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        """Each component's responsibility for each row."""
        return self._answer(X, lambda logs: astype(responsibilities(logs)[0].T, X.dtype))

    @rowwise
    def score_samples(self, X: ArrayLike) -> ArrayLike:
        """The log density of each row."""
        return astype(self._log_densities(X), X.dtype)

    def _log_densities(self, X: Array) -> Array:
        return self._answer(X, lambda logs: responsibilities(logs)[1])

    def _log_likelihood(self, X: ArrayLike, sample_weight: ArrayLike) -> tuple[float, float]:
        """Its sum, and that of the weights."""
        with self._job():
            logs = to_numpy(map_rows(self, self._read_query(X), type(self)._log_densities))
        weights = read_weights(1.0 if sample_weight is None else sample_weight, len(logs))
        assert weights is not None
        return float(weights @ logs), float(weights.sum())

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> float:
        """The mean log density of the rows."""
        total, n = self._log_likelihood(X, sample_weight)
        return total / n

    def bic(self, X: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """The Bayesian information criterion on these rows; lower is better."""
        total, n = self._log_likelihood(X, sample_weight)
        return self._count_parameters() * math.log(n) - 2 * total

    def aic(self, X: ArrayLike, sample_weight: ArrayLike = None) -> float:
        """Akaike's information criterion on these rows; lower is better."""
        total = self._log_likelihood(X, sample_weight)[0]
        return 2 * self._count_parameters() - 2 * total

    def _count_parameters(self) -> int:
        k, d = int(self._engine.k), int(self._engine.d)
        matrix = d * (d + 1) // 2
        return (
            {"full": k * matrix, "tied": matrix, "diag": k * d, "spherical": k}[self._kind]
            + k * d
            + k
            - 1
        )

    def sample(self, n_samples: int = 1) -> tuple[ArrayLike, ArrayLike]:
        """Rows drawn from the mixture, and the component of each; in order of the components."""
        self._check_fitted()
        random, (weights, means, covariances, _) = (
            random_generator(self.random_state),
            _mixture_of(vars(self)),
        )
        counts = random.multinomial(check_integer("n_samples", n_samples), weights / weights.sum())
        parts = []
        for j, count in enumerate(counts):
            noise, own = (
                random.standard_normal((count, means.shape[1])),
                covariances[j % len(covariances)],
            )
            parts.append(
                means[j]
                + (noise @ np.linalg.cholesky(own).T if own.ndim == 2 else noise * own**0.5)
            )
        X = (np.concatenate(parts) + to_numpy(self._origin)).astype(float_type(self.means_, NUMPY))
        return self._input_device.asarray(X), self._input_device.asarray(
            np.repeat(np.arange(len(counts)), counts)
        )


def _mixture_of(state: State) -> Mixture:
    return Mixture(*(to_numpy(state[f"_{name}"]) for name in Mixture._fields))
