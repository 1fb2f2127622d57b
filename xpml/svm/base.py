"""What the kernel machines share: posing problems, solving them, and evaluating the result."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, Matrix, as_float64, astype, backend_of, namespace, upload
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.shift_scale import central_row
from xpml.core.data.sparse_input import is_sparse
from xpml.core.folds import take_rows, take_square
from xpml.core.layout import INPUT, Fields, Layout, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_flag, check_integer, check_number
from xpml.core.progress import progress
from xpml.core.untyped import DenseWhenRead, Untyped
from xpml.core.validation import Table, read_table, read_weights
from xpml.linalg.linear_functions import LinearFunctions
from xpml.metrics.pairwise.kernels.columns import Columns, GivenColumns, kernel_columns
from xpml.metrics.pairwise.kernels.forms import (
    KERNEL_NUMBERS,
    NAMES,
    OVERFLOW,
    entry_variance,
    gamma_of_sigma,
    read_kernel,
    typical_argument,
)
from xpml.svm.dual.batches import Settings, solve_all
from xpml.svm.expansion import FLOAT32_ERROR, Expansion, KernelMachine
from xpml.svm.problems import Plan, Problem, Solution
from xpml.svm.training import TrainingRows
from xpml.svm.vectors import SparseIfGiven

# A decision value below this is 0, so that a row midway between two classes gets the same label in
# whatever order the sums are taken.
ON_BOUNDARY = 1e-14

SVM_FIELDS: Fields = INPUT | {  # s support vectors, m machines, c rows of coefficients
    "shape_fit_": ("count = n", "count = d"),
    "support_": "int32[s] < n",
    "support_vectors_": "real[s, d] | real[0, 0] | sparse real[s, d]",
    "dual_coef_": "shown[c, s]",
    "intercept_": "shown[m]",
    "coef_": "shown[m, d] | sparse shown[m, d] | absent",
    "gamma_": "float",
    "objective_": "float",
    "kkt_gap_": "float",
    "fit_status_": "count",
    "_form": (set(NAMES), *KERNEL_NUMBERS),
    "_was_sparse": "bool | absent",
    "_coef": "float64[c, s]",
    "_intercept": "float64[m]",
    "_w": "float64[m, d] | sparse float64[m, d] | absent",
    "_origin": "float64[d] | sparse float64[1, d] | absent",
}


def svm_rules(state: State, size: Sizes) -> Rules:
    """What must hold between the saved fields of any SVM."""
    kernel, counts = state["_form"][0], state["n_support_"]
    vectors = (0, 0) if kernel == "precomputed" else (size["s"], size["d"])
    weights = {name in state for name in ("coef_", "_w", "_origin")}
    return {
        "n_support_ sums to the number of vectors": counts.sum() == size["s"],
        "support_vectors_ suit the kernel": state["support_vectors_"].shape == vectors,
        "a precomputed kernel is square": kernel != "precomputed" or size["n"] == size["d"],
        "just the linear kernel has coef_, _w and _origin": weights == {kernel == "linear"},
    }


ONE_MACHINE = Layout(
    SVM_FIELDS | {"n_support_": "int32[1] < s+1", "n_iter_": "count", "_counts": "none"},
    lambda state, size: (
        svm_rules(state, size) | {"there is one machine": size["m"] == size["c"] == 1}
    ),
    may_be_zero=("s",),
)


class TrainingSet(NamedTuple):
    """What the user passed to ``fit``, checked."""

    table: Table
    rows: TrainingRows
    targets: Any  # as the subclass's `_read_targets` gives them
    weights: np.ndarray
    was_sparse: bool  # even if it is now worked on densely


class BaseSVM(Untyped):
    """A kernel machine. A subclass says which problems its data pose."""

    _fixed: ClassVar[tuple[str, ...]] = (
        "coef_",
        "dual_coef_",
        "gamma_",
        "intercept_",
        "n_support_",
        "support_",
        "support_vectors_",
    )
    _sums_to_zero: ClassVar[bool] = True  # the multipliers; the origin then makes no difference
    C: float = 1.0  # where it is no parameter, the limits are the rows' weights
    kernel: str | Callable[[Array, Array], Array]
    degree: int
    gamma: float | str
    sigma: float | None
    coef0: float
    shrinking: bool
    tol: float
    cache_size: float
    verbose: int
    max_iter: int
    support_vectors_ = SparseIfGiven()
    coef_ = DenseWhenRead()
    _intercept: Array
    _engine: KernelMachine | LinearFunctions

    def _read_targets(self, y: ArrayLike, n_rows: int) -> Any:
        raise NotImplementedError

    def _pose(self, targets: Any, weights: np.ndarray) -> Plan:
        raise NotImplementedError

    def _one_machine(self, problem: Problem, offset: float) -> Plan:
        """For a model of one function, to which `offset` is added."""

        def finish(solutions: list[Solution]) -> State:
            coef = np.bincount(problem.rows, solutions[0].coef)
            used = np.flatnonzero(coef)
            return summary(solutions, self._settings().tol) | {
                "support_": used,
                "n_support_": np.array([len(used)], np.int32),
                "n_iter_": max(solutions[0].sets, 1),
                "_coef": coef[None, used],
                "_intercept": np.array([solutions[0].intercept + offset]),
                "_counts": None,
            }

        return Plan([problem], finish)

    def _takes_pairs(self) -> bool:
        return self.kernel == "precomputed"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Solve the dual. A row's weight multiplies its C, and weight 0 leaves the row out."""
        settings = self._settings()
        with (
            self._job_for(X, y, sample_weight),
            progress(settings.verbose, "SVM", "sets") as report,
        ):
            table, rows, targets, weights, _ = training = self._read_training_set(
                X, y, sample_weight
            )
            form = self._kernel_form(rows.X.shape[1], lambda: entry_variance(rows.X, weights))
            plan = self._pose(targets, weights)
            gram = rows.gram(form, self.kernel, plan.problems, settings.cache_size)
            primal = rows.primal(form, gram, plan.problems)
            solutions = solve_all(gram, rows.first, plan.problems, settings, report, None, primal)
            return self._commit(table, **self._fitted_state(training, form, plan.finish(solutions)))

    def _read_training_set(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike
    ) -> TrainingSet:
        table = read_table(X)
        if table.is_dask:
            raise TypeError(
                "an SVM needs all its rows at once and cannot be fitted on a Dask array; fit on a "
                "subsample, or use LinearSVC or LinearSVR, on Nystroem features for a kernel"
            )
        n, table = table.values.shape[0], table.dense() if self._takes_pairs() else table
        targets, weights = self._read_targets(y, n), read_weights(sample_weight, n)
        weights = np.ones(n) if weights is None else weights
        rows = self._without_absent(table.load(ops.current_job().backend), weights)
        return TrainingSet(
            table, TrainingRows(rows, table.input_device), targets, weights, is_sparse(X)
        )

    def _without_absent(self, X: ArrayLike, weights: np.ndarray) -> ArrayLike:
        """Rows that weigh nothing become copies of another, so that their values touch nothing."""
        if weights.all() or (self._takes_pairs() and X.shape[0] != X.shape[1]):
            return X
        rows = np.where(weights > 0, np.arange(len(weights)), np.argmax(weights))
        return take_square(X, rows, rows if self._takes_pairs() else None)

    def _settings(self) -> Settings:
        check_number("C", self.C, strictly=True, infinite=True)
        return Settings(
            check_number("tol", self.tol, strictly=True),
            check_integer("max_iter", self.max_iter, -1),
            check_flag("shrinking", self.shrinking),
            check_number("cache_size", self.cache_size, strictly=True),
            bool(self.verbose),
        )

    def _kernel_form(self, columns: int, variance: Callable[[], float]) -> ops.KernelForm:
        form = read_kernel(self.kernel, 1.0, self.coef0, self.degree)
        if self.sigma is not None:
            return form._replace(gamma=gamma_of_sigma(self.sigma, self.kernel, self.gamma, "scale"))
        if not isinstance(self.gamma, str):
            return form._replace(gamma=check_number("gamma", self.gamma))
        rule = check_choice("gamma", self.gamma, ("scale", "auto"), "a number")
        if form.name in ("linear", "precomputed", "callable"):
            return form
        scale = columns if rule == "auto" else typical_argument(form.name, columns, variance())
        return form._replace(gamma=1 / scale if scale else 1.0)

    def _fitted_state(self, training: TrainingSet, form: ops.KernelForm, solved: State) -> State:
        """All fitted attributes, from those that a plan gave."""
        X, support, normals = training.rows.X, solved["support_"], solved.pop("normals")
        coef, intercept = upload(X, solved["_coef"]), upload(X, solved["_intercept"])
        vectors = X[:0, :0] if self._takes_pairs() else take_rows(X, support)
        vectors = ops.as_dense(vectors) if callable(self.kernel) else vectors
        state = solved | ({"_kernel": self.kernel} if callable(self.kernel) else {})
        state |= {"_was_sparse": True} if training.was_sparse and not self._takes_pairs() else {}
        if form.name == "linear":
            # About this row, `Embedding` has taken the kernel.
            origin = central_row(X) if self._sums_to_zero else ops.zero_row(X)
            w = _normal_vectors(ops.minus(vectors, origin), Expansion(coef, solved["_counts"]))
            if any(normal is not None for normal in normals):
                w = ops.join_rows(
                    [w[i : i + 1, :] if n is None else n for i, n in enumerate(normals)]
                )
            state |= {"_w": w, "_origin": origin, "coef_": astype(w, X.dtype)}
            intercept = intercept - ops.inner_products(w, ops.as_row(origin))[:, 0]
        return state | {
            "support_": support.astype(np.int32),
            "support_vectors_": vectors,
            "dual_coef_": astype(coef, X.dtype),
            "intercept_": astype(intercept, X.dtype),
            "shape_fit_": tuple(X.shape),
            "gamma_": form.gamma,
            "_form": tuple(form),
        }

    def _derive(self, state: State) -> KernelMachine | LinearFunctions:
        backend, form = ops.current_job().backend, ops.KernelForm(*state["_form"])
        if form.name == "linear":
            return LinearFunctions(state["_w"], state["_origin"], state["_intercept"])
        columns: Columns | None = None
        if state["_coef"].shape[1] and form.name == "precomputed":
            columns = GivenColumns(
                backend.asarray(state["support_"], backend.xp.int64), None, backend
            )
        elif state["_coef"].shape[1]:
            vectors, input_device = (
                backend.place(state["support_vectors_"]),
                backend_of(state["support_"]),
            )
            columns = kernel_columns(vectors, form, state.get("_kernel"), input_device)
        expansion = Expansion(state["_coef"], state["_counts"])
        machine = KernelMachine(columns, expansion, state["_intercept"])
        if machine.narrow and self._estimator_type != "classifier":
            machine.measure_unit(backend.place(state["support_vectors_"]))
        return machine

    def _decide(self, X: Array, answer: Callable[[Array], Array]) -> Array:
        """answer(decision values), a tile of rows at a time, since pairs of classes may be many."""
        xp, machine = namespace(X), self._engine
        finite, near_zero, is_classifier = [], {}, self._estimator_type != "regressor"

        def tile(span: slice) -> Array:
            values = machine(X[span, :])
            finite.append(xp.all(xp.isfinite(values)))
            if is_classifier:
                sizes = xp.abs(values)
                values = xp.where(sizes < ON_BOUNDARY * self._sums_to_zero, 0.0, values)
                near_zero[span.start] = xp.min(sizes, axis=1) < FLOAT32_ERROR
            return answer(values)

        result = ops.map_tiles(tile, X.shape[0], machine.tile_rows(X))
        if not bool(xp.all(xp.stack(finite))):
            raise ValueError(OVERFLOW)
        if is_classifier and machine.is_narrow(X):
            # float32's rounding differs with the number of rows, and must not decide a sign.
            rows = xp.nonzero(xp.concat([near_zero[start] for start in sorted(near_zero)]))[0]
            if rows.shape[0]:
                ops.put(result, rows, self._decide(as_float64(ops.take_rows(X, rows)), answer))
        return result


def _normal_vectors(vectors: Matrix, expansion: Expansion) -> Matrix:
    """Each linear machine's w, as sparse as the support vectors."""
    compaction = ColumnCompaction.of(vectors)
    rows = compaction(vectors)
    w = expansion(lambda run, weights: ops.times(ops.transposed(rows[run, :]), weights)).T
    widened: Matrix = compaction.widen(w, are_points=False)
    return widened


def summary(solutions: Sequence[Solution], tol: float) -> dict[str, Any]:
    """The fitted attributes that report on the solver."""
    gap = max(solution.gap for solution in solutions)
    return {
        "_intercept": np.array([solution.intercept for solution in solutions]),
        "normals": [solution.normal for solution in solutions],
        "objective_": sum(solution.objective for solution in solutions),
        "kkt_gap_": gap,
        "fit_status_": int(gap > tol),
    }
