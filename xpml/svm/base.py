"""What the kernel machines share: posing problems, solving them, and evaluating the result."""

from collections.abc import Callable
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, Matrix, as_float64, namespace
from xpml.core.attributes import Attribute
from xpml.core.data.sparse_input import is_sparse
from xpml.core.estimator import Estimator
from xpml.core.folds import take_square
from xpml.core.parameters import check_choice, check_flag, check_integer, check_number
from xpml.core.progress import progress
from xpml.core.validation import read_table, read_weights
from xpml.metrics.pairwise.kernels.forms import (
    OVERFLOW,
    KernelFunction,
    gamma_of_sigma,
    read_kernel,
    typical_argument,
)
from xpml.metrics.pairwise.kernels.variance import entry_variance
from xpml.svm.dual.batches import Settings, solve_all
from xpml.svm.expansion import FLOAT32_ERROR
from xpml.svm.fitted import FittedSVM
from xpml.svm.tasks import Task
from xpml.svm.training import Kernel, TrainingSet

Targets = TypeVar("Targets")  # y, checked


class BaseSVM(Estimator, Generic[Targets]):
    """A kernel machine. A subclass says which problems its data pose."""

    _fitted: FittedSVM
    _uses_signs: ClassVar[bool] = True  # whether predictions rest on the signs of decision values
    _zero_below: ClassVar[float] = 0.0  # decision values of a smaller size count as 0

    C: float = 1.0  # where it is no parameter, the limits are the rows' weights
    kernel: str | KernelFunction
    degree: int
    gamma: float | str
    sigma: float | None
    coef0: float
    shrinking: bool
    tol: float
    cache_size: float
    verbose: int
    max_iter: int

    support_ = Attribute()
    support_vectors_ = Attribute()
    n_support_ = Attribute()
    dual_coef_ = Attribute()
    intercept_ = Attribute()
    coef_ = Attribute()
    gamma_ = Attribute()
    objective_ = Attribute()
    kkt_gap_ = Attribute()
    n_iter_ = Attribute()
    fit_status_ = Attribute()
    shape_fit_ = Attribute()

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Solve the dual. A row's weight multiplies its C, and weight 0 leaves the row out."""
        settings = self._settings()
        with (
            self._job_for(X, y, sample_weight),
            progress(settings.verbose, "SVM", "sets") as report,
        ):
            data, targets, weights = self._read_training_set(X, y, sample_weight)
            kernel = self._kernel(data.X.shape[1], lambda: entry_variance(data.X, weights))
            task = self._pose(targets, weights)
            gram = data.gram(kernel, task.problems, settings.cache_size)
            primal = data.primal(kernel, gram, task.problems)
            solutions = solve_all(
                gram, data.first_equal, task.problems, settings, report, primal=primal
            )
            del gram  # its copy of X makes room for the support vectors
            return self._set_fitted(data.table, task.record(data, kernel, solutions, settings.tol))

    def _read_targets(self, y: ArrayLike, n_rows: int) -> Targets:
        raise NotImplementedError

    def _pose(self, targets: Targets, weights: np.ndarray) -> Task:
        raise NotImplementedError

    def _takes_pairs(self) -> bool:
        return self.kernel == "precomputed"

    def _works_sparsely(self) -> bool:
        return self._fitted.works_sparsely

    def _read_training_set(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike
    ) -> tuple[TrainingSet, Targets, np.ndarray]:
        """The rows, their targets and their weights, checked."""
        table = read_table(X)
        if table.is_dask:
            raise TypeError(
                "an SVM needs all its rows at once and cannot be fitted on a Dask array; fit on a "
                "subsample, or use LinearSVC or LinearSVR, on Nystroem features for a kernel"
            )
        if self._takes_pairs():
            table = table.dense()
        n = table.values.shape[0]
        targets = self._read_targets(y, n)
        weights = read_weights(sample_weight, n)
        rows = table.load(ops.current_job().backend)
        if weights is None:
            weights = np.ones(n)
        elif not weights.all():
            rows = self._without_absent(rows, weights)
        return TrainingSet(table, rows, is_sparse(X)), targets, weights

    def _without_absent(self, X: Matrix, weights: np.ndarray) -> Matrix:
        """Rows that weigh nothing become copies of another, so that their values touch nothing."""
        if self._takes_pairs() and X.shape[0] != X.shape[1]:
            return X  # to be refused later
        rows = np.where(weights > 0, np.arange(len(weights)), np.argmax(weights))
        replaced: Matrix = take_square(X, rows, rows if self._takes_pairs() else None)
        return replaced

    def _settings(self) -> Settings:
        check_number("C", self.C, strictly=True, infinite=True)
        return Settings(
            check_number("tol", self.tol, strictly=True),
            check_integer("max_iter", self.max_iter, -1),
            check_flag("shrinking", self.shrinking),
            check_number("cache_size", self.cache_size, strictly=True),
            bool(self.verbose),
        )

    def _kernel(self, n_features: int, variance: Callable[[], float]) -> Kernel:
        """`variance` gives that of X's entries. It takes two passes, so is called only on need."""
        form = read_kernel(self.kernel, 1.0, self.coef0, self.degree)
        form = form._replace(gamma=self._gamma(form.name, n_features, variance))
        return Kernel(form, self.kernel if callable(self.kernel) else None)

    def _gamma(self, name: str, n_features: int, variance: Callable[[], float]) -> float:
        if self.sigma is not None:
            return gamma_of_sigma(self.sigma, self.kernel, self.gamma, "scale")
        if not isinstance(self.gamma, str):
            return check_number("gamma", self.gamma)
        rule = check_choice("gamma", self.gamma, ("scale", "auto"), "a number")
        if name in ("linear", "precomputed", "callable"):
            return 1.0
        scale = n_features if rule == "auto" else typical_argument(name, n_features, variance())
        return 1 / scale if scale else 1.0

    def _decide(self, X: Matrix, answer: Callable[[Array], Array]) -> Array:
        """answer(decision values), a tile of rows at a time, since pairs of classes may be many."""
        xp = namespace(X)
        machines = self._fitted.machines
        decision_values = machines.bind(X)
        # float32's rounding differs with the number of rows, and must not decide a sign.
        rechecks = self._uses_signs and machines.uses_float32(X)
        are_finite = []
        near_zero = {}  # for each tile, by its first row

        def tile(span: slice) -> Array:
            values = decision_values(X[span, :])
            are_finite.append(xp.all(xp.isfinite(values)))
            if self._zero_below:
                values = xp.where(xp.abs(values) < self._zero_below, 0.0, values)
            if rechecks:
                near_zero[span.start] = xp.min(xp.abs(values), axis=1) < FLOAT32_ERROR
            return answer(values)

        result = ops.map_tiles(tile, X.shape[0], machines.tile_rows(X))
        if not bool(xp.all(xp.stack(are_finite))):
            raise ValueError(OVERFLOW)
        if rechecks:
            rows = xp.nonzero(xp.concat([near_zero[start] for start in sorted(near_zero)]))[0]
            if rows.shape[0]:
                ops.put(result, rows, self._decide(as_float64(ops.take_rows(X, rows)), answer))
        return result
