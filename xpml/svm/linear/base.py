"""What LinearSVC and LinearSVR share: solving their machines in batches, and keeping the result."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, Matrix, astype, namespace
from xpml.core.data.blocks import Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.edits import read_edit
from xpml.core.layout import INPUT, Fields, State
from xpml.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    random_generator,
)
from xpml.core.progress import progress
from xpml.core.untyped import DenseWhenRead, Untyped
from xpml.core.validation import Table, float_type, read_table, read_weights, with_known_length
from xpml.exceptions import ConvergenceWarning, warn
from xpml.linalg.linear_functions import LinearFunctions
from xpml.svm.linear.fitting import Plan, Settings, Solver

LINEAR_FIELDS: Fields = INPUT | {  # m machines
    "_w": "float64[m, d] | sparse float64[m, d]",
    "_intercept": "float64[m]",
    "n_iter_": "count",
    "objective_": "float",
    "duality_gap_": "float",
}


class TrainingSet(NamedTuple):
    """What the user passed to ``fit``, checked."""

    table: Table
    compaction: ColumnCompaction
    rows: Rows  # narrowed, with one column of targets
    about_targets: Any  # as the subclass's `_read_targets` gives it


class BaseLinearSVM(Untyped):
    """A subclass says which scores are free for each row, and what a violation costs."""

    C: float
    dual: bool | str
    fit_intercept: bool
    intercept_scaling: float | None
    max_iter: int
    random_state: Any
    tol: float
    verbose: int
    duality_gap_: float
    _engine: LinearFunctions
    _editable = ("coef_", "intercept_")
    coef_: ClassVar[DenseWhenRead]

    def _objective(self) -> tuple[bool, bool]:
        """Whether the loss is squared, and whether the penalty is the lasso's."""
        raise NotImplementedError

    def _read_targets(self, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, Any]:
        raise NotImplementedError

    def _plan(self, about_targets: Any) -> Plan:
        raise NotImplementedError

    def _settings(self) -> Settings:
        if isinstance(self.dual, str):
            check_choice("dual", self.dual, ["auto"], "True or False")
        random_generator(self.random_state)
        scaling, has_intercept = (
            self.intercept_scaling,
            check_flag("fit_intercept", self.fit_intercept),
        )
        bias = 0.0 if scaling is None else check_number("intercept_scaling", scaling, strictly=True)
        return Settings(
            check_number("C", self.C, strictly=True),
            *self._objective(),
            has_intercept and scaling is None,
            bias * has_intercept,
            check_number("tol", self.tol, strictly=True),
            check_integer("max_iter", self.max_iter, 0),
        )

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Minimise the objective. A row's weight multiplies its C."""
        self._settings()
        with self._job_for(X, y, sample_weight):
            training = self._read_training_set(X, y, sample_weight)
            return self._fit_with(self._solver(training), training)

    def _read_training_set(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike) -> TrainingSet:
        table = read_table(X, keep_sparse=True)
        table = table._replace(values=with_known_length(table.values))
        n, compaction = table.values.shape[0], ColumnCompaction.of(table.values)
        weights = read_weights(weights, n)
        targets, about = self._read_targets(y, np.ones(n) if weights is None else weights)
        return TrainingSet(table, compaction, compaction.open(table, targets, weights), about)

    def _solver(self, training: TrainingSet, warm: bool = False) -> Solver:
        return Solver(training.rows, self._plan(training.about_targets), self._settings(), warm)

    def _fit_with(self, solver: Solver, training: TrainingSet) -> Self:
        (table, compaction, rows, about), settings = training, self._settings()
        plan, xp = self._plan(about), rows.backend.xp

        def solve(batch: slice) -> tuple[Matrix, Array, list[np.ndarray]]:
            W, _, intercept, *figures = solver.solve(batch, settings, report)
            return compaction.widen(W[:-1, :].T, False), intercept, figures

        with progress(self.verbose, "Linear SVM", "steps") as report:
            solved = ops.parallel_map(solve, solver.batches(plan.machines), solver.at_once)
            parts, intercepts, figures = zip(*solved, strict=True)
        objective, gap, steps = np.concatenate(figures, axis=1)
        _warn_if_short(gap.max(), steps[gap.argmax()], settings)
        w, intercept = ops.join_rows(parts), xp.concat(intercepts)
        dtype = float_type(table.values, rows.backend)
        return self._commit(
            table,
            coef_=self._as_coef(astype(w, dtype)),
            intercept_=astype(intercept, dtype),
            n_iter_=int(steps.max()),
            objective_=float(objective.sum()),
            duality_gap_=float(gap.max()),
            _w=w,
            _intercept=intercept,
            **plan.state,
        )

    def _as_coef(self, w: Matrix) -> Matrix:
        return w

    def _derive(self, state: State) -> LinearFunctions:
        return LinearFunctions(state["_w"], None, state["_intercept"])

    def _state_after_edits(self, edited: list[str]) -> State:
        state = {}
        for name in edited:
            values = read_edit(name, vars(self)[name], tuple(self._watched[name].value.shape))
            state[name], given = self._shown(name, values), self._backend.asarray(values)
            if name == "coef_":
                w = self._engine.w
                state["_w"] = ops.stored_like(namespace(given).reshape(given, w.shape), w)
            else:
                state["_intercept"] = given
        return state

    def _scores(self, X: Matrix, dtype: Any) -> Array:
        scores = self._engine.values(X, dtype)
        return scores[:, 0] if scores.shape[1] == 1 else scores


def _warn_if_short(gap: float, steps: int, settings: Settings) -> None:
    if gap <= settings.tol:
        return
    remedy = "raise max_iter or tol" if steps >= settings.max_iter else "raise tol"
    warn(
        f"the solver stopped after {steps:.0f} Newton steps with a relative duality gap of "
        f"{gap:.2g}, above tol={settings.tol}; {remedy}, scale the columns of X, or lower C",
        ConvergenceWarning,
    )
