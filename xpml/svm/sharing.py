"""Fits of a search on the same rows, ordered so that they share work.

Fits with one kernel share its matrix. Those that differ only in their rows are solved as one
batch, and each starts from its solution for the next lower C.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.core.estimator import clone
from xpml.core.folds import Fold
from xpml.core.progress import progress
from xpml.core.sharing import SHARED_WORK, Examples, Fitted, SharedWork, attempt
from xpml.core.validation import Table, place_of
from xpml.metrics.pairwise.kernels.forms import entry_variance
from xpml.svm.base import BaseSVM, TrainingSet
from xpml.svm.dual.batches import Settings, solve_all
from xpml.svm.dual.gram import Gram
from xpml.svm.one_class import OneClassSVM
from xpml.svm.problems import Plan, Solution
from xpml.svm.svc import SVC, NuSVC
from xpml.svm.svr import SVR, NuSVR

FOLDS_AT_ONCE = 32  # each holds a few numbers for every row, and leave-one-out has n folds


class Request(NamedTuple):
    """One model on one fold, with its parameters checked."""

    candidate: int
    fold: int
    model: BaseSVM
    train: np.ndarray
    weights: np.ndarray  # of all rows; 0 outside the fold's training rows
    settings: Settings
    form: ops.KernelForm

    def kernel_key(self) -> tuple[ops.KernelForm, int]:
        """Equal for fits with one kernel matrix."""
        return self.form, id(self.model.kernel) if callable(self.model.kernel) else 0

    def batch_key(self) -> tuple[str, float]:
        """All other parameters, and then C. Equal for fits that differ only in their rows."""
        return repr(self.model.get_params() | {"C": None, "kernel": None}), float(self.model.C)


class Solved(NamedTuple):
    """A fit's solutions, from which the same fit at a higher C can start."""

    C: float
    solutions: list[Solution]

    def starts(self, plan: Plan, C: float) -> Iterator[np.ndarray]:
        """Scaled to the new C; or zero where a problem holds out other rows, as random folds do."""
        for problem, solution in zip(plan.problems, self.solutions, strict=True):
            feasible = not solution.coef[problem.limits[problem.rows] == 0].any()
            yield solution.coef * (C / self.C if feasible else 0.0)


def fit_folds(models: Sequence[BaseSVM], data: Examples, folds: Sequence[Fold]) -> Iterator[Fitted]:
    """No job is open while a fit is handed out."""
    backend = place_of(data.X, models[0].backend)
    with ops.job(backend):
        training = attempt(models[0]._read_training_set, *data)
    if isinstance(training, Exception):
        return  # the fault may lie in rows that some folds do not train on
    for span in ops.spans(len(folds), FOLDS_AT_ONCE):
        with ops.job(backend):
            checked = list(_requests(models, training, folds, span))
        yield from (each for each in checked if isinstance(each, Fitted))
        requests = [each for each in checked if isinstance(each, Request)]
        requests.sort(key=lambda request: (request.kernel_key(), request.batch_key()))
        for _, same_kernel in itertools.groupby(requests, Request.kernel_key):
            batches = [list(b) for _, b in itertools.groupby(same_kernel, Request.batch_key)]
            path = _Path(training, len(batches))
            for batch in batches:
                with ops.job(backend):
                    fits = path.fit(batch)
                yield from fits


def _requests(
    models: Sequence[BaseSVM], training: TrainingSet, folds: Sequence[Fold], span: slice
) -> Iterator[Request | Fitted]:
    """A request for each model on each of these folds, or the failure of its parameters."""
    X = training.rows.X
    for j, (train, _) in enumerate(folds[span], span.start):
        weights = training.weights * np.bincount(train, minlength=X.shape[0])
        variance = functools.cache(functools.partial(entry_variance, X, weights))
        for i, model in enumerate(models):
            settings = attempt(model._settings)
            form = attempt(model._kernel_form, X.shape[1], variance)
            if isinstance(settings, Exception) or isinstance(form, Exception):
                yield Fitted(i, j, settings if isinstance(settings, Exception) else form)
            else:
                yield Request(i, j, model, train, weights, settings, form)


class _Path:
    """The batches of one kernel, in ascending order of C."""

    def __init__(self, training: TrainingSet, n_batches: int) -> None:
        self.training, self.n_batches = training, n_batches
        self.gram: Gram | None = None
        self.solved: dict[tuple[str, int], Solved] = {}  # by the other parameters, and the fold

    def fit(self, batch: list[Request]) -> list[Fitted]:
        """If the batch fails, its fits are tried one at a time, to tell which are at fault."""
        models = attempt(self._fit_together, batch)
        if not isinstance(models, Exception):
            return [Fitted(r.candidate, r.fold, m) for r, m in zip(batch, models, strict=True)]
        if len(batch) == 1:
            return [Fitted(batch[0].candidate, batch[0].fold, models)]
        return [fitted for request in batch for fitted in self.fit([request])]

    def _fit_together(self, batch: list[Request]) -> list[BaseSVM]:
        first, rows = batch[0], self.training.rows
        (others, C), settings = first.batch_key(), first.settings
        plans = [request.model._pose(self.training.targets, request.weights) for request in batch]
        problems = [problem for plan in plans for problem in plan.problems]
        if self.gram is None:
            kernel, repeated = first.model.kernel, problems * self.n_batches
            self.gram = rows.gram(first.form, kernel, repeated, settings.cache_size)
        # A fit that is cut short, or finds only a local minimum, would depend on its start.
        warm = math.isfinite(C) and settings.max_iter < 0 and first.form.name != "sigmoid"
        earlier = [self.solved[others, r.fold] for r in batch if (others, r.fold) in self.solved]
        starts = None
        if warm and len(earlier) == len(batch) and problems[0].share is None:
            starts = [
                s for was, plan in zip(earlier, plans, strict=True) for s in was.starts(plan, C)
            ]
        with progress(settings.verbose, "SVM", "sets") as report:
            primal = rows.primal(first.form, self.gram, problems)
            solutions = iter(
                solve_all(self.gram, rows.first, problems, settings, report, starts, primal)
            )
        models = []
        for request, plan in zip(batch, plans, strict=True):
            own = list(itertools.islice(solutions, len(plan.problems)))
            self.solved[others, request.fold] = Solved(C, own)
            models.append(self._as_if_fitted_alone(request, plan, own))
        return models

    def _as_if_fitted_alone(self, request: Request, plan: Plan, own: list[Solution]) -> BaseSVM:
        """The model, with its rows numbered as a fit on the fold's rows alone would have them."""
        model: BaseSVM = clone(request.model)
        table, X, n = self.training.table, self.training.rows.X, len(request.train)
        state = model._fitted_state(self.training, request.form, plan.finish(own))
        places = np.zeros(X.shape[0], np.int32)
        places[request.train] = np.arange(n)
        if model._takes_pairs():
            table = Table(table.values[:1, :n], table.input_device)
        shape = n, table.values.shape[1]
        return model._commit(
            table, **state | {"support_": places[state["support_"]], "shape_fit_": shape}
        )


SHARED_WORK.update(
    dict.fromkeys((SVC, SVR, NuSVC, NuSVR, OneClassSVM), SharedWork(fit_folds, across=("C",)))
)
