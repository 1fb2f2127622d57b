"""Fits of a search on the same rows, ordered so that they share work.

Fits with one kernel share its matrix. Those that differ only in their rows are solved as one
batch, and each starts from its solution for the next lower C.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import to_numpy
from xpml.core.estimator import clone
from xpml.core.folds import Fold
from xpml.core.progress import progress
from xpml.core.sharing import SHARED_WORK, Examples, Fitted, SharedWork, attempt
from xpml.core.validation import Table, place_of
from xpml.metrics.pairwise.kernels.variance import entry_variance
from xpml.svm.base import BaseSVM
from xpml.svm.dual.batches import Settings, solve_all
from xpml.svm.dual.gram import Gram
from xpml.svm.one_class import OneClassSVM
from xpml.svm.problems import Problem, Solution, Start
from xpml.svm.svc import SVC, NuSVC
from xpml.svm.svr import SVR, NuSVR
from xpml.svm.tasks import Task
from xpml.svm.training import Kernel, TrainingSet

FOLDS_AT_ONCE = 32  # each holds a few numbers for every row, and leave-one-out has n folds

AnySVM = BaseSVM[Any]


class Request(NamedTuple):
    """One model on one fold, with its parameters checked."""

    candidate: int
    fold: int
    model: AnySVM
    train: np.ndarray
    weights: np.ndarray  # of all rows; 0 outside the fold's training rows
    settings: Settings
    kernel: Kernel

    def kernel_key(self) -> tuple[ops.KernelForm, int]:
        """Equal for fits with one kernel matrix."""
        return self.kernel.form, id(self.kernel.function)

    def batch_key(self) -> tuple[str, float]:
        """All other parameters, and then C. Equal for fits that differ only in their rows."""
        return repr(self.model.get_params() | {"C": None, "kernel": None}), float(self.model.C)


class Solved(NamedTuple):
    """A fit's solutions, from which the same fit at a higher C can start."""

    C: float
    solutions: list[Solution]

    def starts(self, problems: Sequence[Problem], C: float) -> Iterator[Start]:
        """Each solution, scaled to the least objective that the new C allows.

        The start is zero where a problem holds out other rows, as random folds do.
        """
        growth = C / self.C
        for problem, solution in zip(problems, self.solutions, strict=True):
            products = solution.values - solution.intercept
            curvature = float(solution.coef @ products)
            slope = curvature / 2 - solution.objective  # by which the linear term falls
            scale = min(max(slope / curvature, 1.0), growth) if curvature > 0 else growth
            if solution.coef[problem.limits[problem.rows] == 0].any():
                scale = 0.0
            yield Start(scale * solution.coef, scale * products)


def fit_folds(models: Sequence[AnySVM], data: Examples, folds: Sequence[Fold]) -> Iterator[Fitted]:
    """Each model on each fold. No job is open while a fit is handed out."""
    backend = place_of(data.X, models[0].backend)
    with ops.job(backend):
        read = attempt(models[0]._read_training_set, *data)
    if isinstance(read, Exception):
        return  # the fault may lie in rows that some folds do not train on
    training, targets, weights = read
    training.is_shared = True
    for span in ops.spans(len(folds), FOLDS_AT_ONCE):
        with ops.job(backend):
            checked = list(_requests(models, training, weights, folds, span))
        yield from (failure for failure in checked if isinstance(failure, Fitted))
        requests = [request for request in checked if isinstance(request, Request)]
        requests.sort(key=lambda request: (request.kernel_key(), request.batch_key()))
        for _, same_kernel in itertools.groupby(requests, Request.kernel_key):
            batches = [
                list(batch) for _, batch in itertools.groupby(same_kernel, Request.batch_key)
            ]
            path = _RegularisationPath(training, targets, len(batches))
            for batch in batches:
                with ops.job(backend):
                    fits = path.fit(batch)
                yield from fits


def _requests(
    models: Sequence[AnySVM],
    training: TrainingSet,
    weights: np.ndarray,
    folds: Sequence[Fold],
    span: slice,
) -> Iterator[Request | Fitted]:
    """A request for each model on each of these folds, or the failure of its parameters."""
    n, d = training.X.shape
    for fold, (train, _) in enumerate(folds[span], span.start):
        fold_weights = weights * np.bincount(train, minlength=n)
        variance = functools.cache(functools.partial(entry_variance, training.X, fold_weights))
        for candidate, model in enumerate(models):
            settings = attempt(model._settings)
            kernel = attempt(model._kernel, d, variance)
            if isinstance(settings, Exception):
                yield Fitted(candidate, fold, settings)
            elif isinstance(kernel, Exception):
                yield Fitted(candidate, fold, kernel)
            else:
                yield Request(candidate, fold, model, train, fold_weights, settings, kernel)


class _RegularisationPath:
    """The batches of one kernel, in ascending order of C."""

    def __init__(self, training: TrainingSet, targets: object, n_batches: int) -> None:
        self.training = training
        self.targets = targets
        self.n_batches = n_batches
        self.gram: Gram | None = None
        self.solved: dict[tuple[str, int], Solved] = {}  # by the other parameters, and the fold

    def fit(self, batch: list[Request]) -> list[Fitted]:
        """If the batch fails, its fits are tried one at a time, to tell which are at fault."""
        models = attempt(self._fit_together, batch)
        if not isinstance(models, Exception):
            return [
                Fitted(request.candidate, request.fold, model)
                for request, model in zip(batch, models, strict=True)
            ]
        if len(batch) == 1:
            return [Fitted(batch[0].candidate, batch[0].fold, models)]
        return [fitted for request in batch for fitted in self.fit([request])]

    def _fit_together(self, batch: list[Request]) -> list[AnySVM]:
        training = self.training
        kernel = batch[0].kernel
        settings = batch[0].settings
        others, C = batch[0].batch_key()
        tasks = [request.model._pose(self.targets, request.weights) for request in batch]
        problems = [problem for task in tasks for problem in task.problems]
        if self.gram is None:
            self.gram = training.gram(kernel, problems * self.n_batches, settings.cache_size)
        starts = self._warm_starts(batch, tasks)
        with progress(settings.verbose, "SVM", "sets") as report:
            primal = training.primal(kernel, self.gram, problems)
            solutions = solve_all(
                self.gram, training.first_equal, problems, settings, report, starts, primal
            )
        remaining = iter(solutions)
        models = []
        for request, task in zip(batch, tasks, strict=True):
            own = list(itertools.islice(remaining, len(task.problems)))
            self.solved[others, request.fold] = Solved(C, own)
            models.append(self._as_if_fitted_alone(request, task, own))
        return models

    def _warm_starts(self, batch: list[Request], tasks: list[Task]) -> list[Start] | None:
        """A start for each problem, from the solutions for the C before; None to start from 0."""
        others, C = batch[0].batch_key()
        if not math.isfinite(C) or tasks[0].problems[0].fraction is not None:
            return None
        # A fit that is cut short, or finds only a local minimum, would depend on its start.
        if batch[0].settings.max_iter >= 0 or batch[0].kernel.form.name == "sigmoid":
            return None
        starts: list[Start] = []
        for request, task in zip(batch, tasks, strict=True):
            earlier = self.solved.get((others, request.fold))
            # The primal's multipliers do not give its values accurately.
            if earlier is None or any(found.normal is not None for found in earlier.solutions):
                return None
            starts.extend(earlier.starts(task.problems, C))
        return starts

    def _as_if_fitted_alone(self, request: Request, task: Task, own: list[Solution]) -> AnySVM:
        """The model, with its rows numbered as a fit on the fold's rows alone would have them."""
        model: AnySVM = clone(request.model)
        record = task.record(self.training, request.kernel, own, request.settings.tol)
        n = len(request.train)
        number_in_fold = np.zeros(self.training.X.shape[0], np.int32)
        number_in_fold[request.train] = np.arange(n)
        record = replace(record, support_=number_in_fold[to_numpy(record.support_)], n_samples=n)
        table = self.training.table
        if model._takes_pairs():
            table = Table(table.values[:1, :n], table.input_device)
        return model._set_fitted(table, record)


SHARED_WORK.update(
    dict.fromkeys((SVC, SVR, NuSVC, NuSVR, OneClassSVM), SharedWork(fit_folds, across=("C",)))
)
