"""What SVC and SVR share: posing problems, solving them, and evaluating the result."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, backend_of, cast, namespace, upload
from xpml.core.estimator import Estimator, clone
from xpml.core.folds import Fold, take_rows, take_square
from xpml.core.parameters import check_choice, check_flag, check_integer, check_number
from xpml.core.validation import Table, read_table, read_weights
from xpml.distance.frame import sample_median
from xpml.svm.batches import Settings
from xpml.svm.expansion import (
    FLOAT32_ERROR,
    Expansion,
    GivenColumns,
    KernelColumns,
    KernelMachine,
    LinearMachine,
)
from xpml.svm.kernels import OVERFLOW, entry_variance, gamma_of_sigma, read_kernel
from xpml.svm.problems import Solution
from xpml.svm.tasks import Plan, Task, solve_tasks
from xpml.svm.training import TrainingRows

STEP_WORK = 25_000  # for each row: what the solver spends in its blocks, in tile entries
# A decision value below this is 0, so that a row midway between two classes gets the same label in
# whatever order the sums are taken.
ON_BOUNDARY = 1e-14
FOLDS_AT_ONCE = 32  # each holds a few numbers for every row, and leave-one-out has n folds


class BaseSVM(Estimator):
    """A kernel machine. A subclass says which problems its data pose."""

    _shared_across = ("C",)
    _fixed: ClassVar[tuple[str, ...]] = (
        "coef_",
        "dual_coef_",
        "gamma_",
        "intercept_",
        "n_support_",
        "support_",
        "support_vectors_",
    )
    C: float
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
    _coef: Array

    def _read_targets(self, y: Array, n_rows: int) -> Any:
        raise NotImplementedError

    def _plan(self, targets: Any, weights: np.ndarray) -> Plan:
        raise NotImplementedError

    def _takes_pairs(self) -> bool:
        return self.kernel == "precomputed"

    def _work_per_row(self) -> float:
        return float(self._coef.shape[1]) / 4

    def fit(self, X: Array, y: Array, sample_weight: Array = None) -> Self:
        """Solve the dual. A row's weight multiplies its C, and weight 0 leaves the row out."""
        list(self._fit_each([self], X, y, sample_weight, [None]))
        return self

    def _fit_folds(
        self, models: Sequence[Self], X: Array, y: Array, weights: Array, folds: Sequence[Fold]
    ) -> Iterator[tuple[int, int, Any]]:
        """Fits that share distances between gammas and kernel values between folds."""
        for span in ops.spans(len(folds), FOLDS_AT_ONCE):
            parts = [fold.train for fold in folds[span]]
            for i, j, model in self._fit_each(models, X, y, weights, parts):
                yield i, span.start + j, model

    def _fit_each(
        self, models: Sequence[Self], X: Array, y: Array, weights: Array, parts: Sequence[Any]
    ) -> Iterator[tuple[int, int, Any]]:
        """Fit a copy of each model on each part of the rows; on the part None, the model itself."""
        table = read_table(X)
        if table.is_lazy:
            raise TypeError(
                "an SVM needs all its rows at once and cannot be fitted on a Dask array; fit on a "
                "subsample, or use Nystroem features with LinearRegression"
            )
        n = table.values.shape[0]
        targets, given = self._read_targets(y, n), read_weights(weights, n)
        given = np.ones(n) if given is None else given
        shares = [given if p is None else given * np.bincount(p, minlength=n) for p in parts]
        settings = [model._settings() for model in models]
        backend, work = table.place(self.backend), len(models) * len(parts) * n * (n + STEP_WORK)
        with ops.job(backend, work):
            rows = TrainingRows(self._without_absent(table.load(backend), given), table.home)
            variance = functools.cache(lambda j: entry_variance(rows.X, shares[j]))
            tasks = [
                Task(
                    (i, j),
                    model._kernel_form(rows.X.shape[1], functools.partial(variance, j)),
                    model.kernel,
                    repr(model.get_params() | {"C": None, "kernel": None}),
                    float(model.C),
                    settings[i],
                    functools.partial(model._plan, targets, shares[j]),
                )
                for (i, model), j in itertools.product(enumerate(models), range(len(parts)))
            ]
        for task, state in solve_tasks(rows, tasks, backend, work):
            i, j = task.place
            model = models[i] if parts[j] is None else clone(models[i])
            with ops.job(backend):
                model._adopt(table, rows.X, parts[j], task.form, state)
            yield i, j, model

    def _without_absent(self, X: Array, weights: np.ndarray) -> Array:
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
        if form.name not in ("rbf", "poly", "sigmoid"):
            return form
        spread = columns * (1.0 if rule == "auto" else variance())
        return form._replace(gamma=1 / spread if spread else 1.0)

    def _adopt(
        self, table: Table, X: Array, part: Any, form: ops.KernelForm, state: dict[str, Any]
    ) -> None:
        """Become the model whose state a plan gave."""
        xp, backend, support = namespace(X), ops.current_job().backend, state["support_"]
        coef, intercept = upload(X, state["_coef"]), upload(X, state["_intercept"])
        vectors = X[:0, :0] if self._takes_pairs() else take_rows(X, support)
        if part is not None:
            places = np.zeros(X.shape[0], np.int64)
            places[part] = np.arange(len(part))
            support = places[support]
        shape = (X.shape[0] if part is None else len(part), X.shape[1])
        if self._takes_pairs():
            shape = (shape[0], shape[0])
            table = Table(table.values[:1, : shape[1]], table.home)
        shown = intercept
        if form.name == "linear":
            origin = sample_median(X)  # about which `Embedding` takes the kernel
            expansion = Expansion(coef, state["_counts"])
            w = expansion(lambda s: (cast(vectors[s, :]) - origin).T, X.shape[1], xp.float64).T
            state |= {"_w": w, "_origin": origin, "coef_": cast(w, X.dtype)}
            shown = intercept - w @ origin
        state |= {
            "support_": support.astype(np.int32),
            "support_vectors_": vectors,
            "dual_coef_": cast(coef, X.dtype),
            "intercept_": cast(shown, X.dtype),
            "shape_fit_": shape,
            "gamma_": form.gamma,
            "_form": tuple(form),
        }
        state |= {"_kernel": self.kernel} if callable(self.kernel) else {}
        self._commit(table, backend, **state)

    def _derive(self, state: dict[str, Any]) -> Any:
        backend, form = ops.current_job().backend, ops.KernelForm(*state["_form"])
        if form.name == "linear":
            return LinearMachine(state["_w"], state["_origin"], state["_intercept"])
        columns: KernelColumns | GivenColumns | None
        vectors = backend.asarray(state["support_vectors_"])
        if state["_coef"].shape[1] == 0:
            columns = None
        elif form.name == "precomputed":
            support = backend.asarray(state["support_"], backend.xp.int64)
            columns = GivenColumns(support, None, backend)
        elif form.name == "callable":
            columns = GivenColumns(vectors, state["_kernel"], backend_of(state["support_"]))
        else:
            columns = KernelColumns(vectors, form)
        expansion = Expansion(state["_coef"], state["_counts"])
        return KernelMachine(columns, expansion, state["_intercept"])

    def _decide(self, X: Array, answer: Callable[[Array], Array]) -> Array:
        """answer(decision values), a tile of rows at a time, since pairs of classes may be many."""
        xp, machine = namespace(X), self._engine
        finite, near_zero, is_classifier = [], {}, self._estimator_type == "classifier"

        def tile(span: slice) -> Array:
            values = machine(X[span, :])
            finite.append(xp.all(xp.isfinite(values)))
            if is_classifier:
                sizes = xp.abs(values)
                values = xp.where(sizes < ON_BOUNDARY, 0.0, values)
                near_zero[span.start] = xp.min(sizes, axis=1) < FLOAT32_ERROR
            return answer(values)

        result = ops.map_tiles(tile, X.shape[0], machine.tile_rows(X.shape[1]))
        if not bool(xp.all(xp.stack(finite))):
            raise ValueError(OVERFLOW)
        if is_classifier and machine.is_narrow(X):
            # float32's rounding differs with the number of rows, and must not decide a sign.
            rows = xp.nonzero(xp.concat([near_zero[start] for start in sorted(near_zero)]))[0]
            if rows.shape[0]:
                ops.put(result, rows, self._decide(cast(xp.take(X, rows, axis=0)), answer))
        return result


def summary(solutions: Sequence[Solution], tol: float) -> dict[str, Any]:
    """The fitted attributes that report on the solver."""
    gap = max(solution.gap for solution in solutions)
    return {
        "_intercept": np.array([solution.intercept for solution in solutions]),
        "objective_": sum(solution.objective for solution in solutions),
        "kkt_gap_": gap,
        "fit_status_": int(gap > tol),
    }
