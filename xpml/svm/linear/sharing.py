"""In a search each fold is read once, and each fit starts from that for the next lower C."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xpml import ops
from xpml.core.estimator import clone
from xpml.core.folds import Fold, take_rows
from xpml.core.sharing import SHARED_WORK, Examples, Fitted, SharedWork, attempt
from xpml.svm.linear.base import BaseLinearSVM, T, TrainingSet
from xpml.svm.linear.coded_solver import choose_solver
from xpml.svm.linear.solver import Solver
from xpml.svm.linear.svc import LinearSVC
from xpml.svm.linear.svr import LinearSVR


def fit_folds(
    models: Sequence[BaseLinearSVM[Any]], data: Examples, folds: Sequence[Fold]
) -> Iterator[Fitted]:
    """Whatever fails before it is solved is left to fail in a fit of its own."""
    paths = _regularisation_paths(models)
    for fold, (train, _) in enumerate(folds):
        training = attempt(_read_fold, models[0], data, train)
        if isinstance(training, Exception):
            continue
        for path in paths:
            solver = attempt(_solver, models[path[0]], training)
            if isinstance(solver, Exception):
                continue
            for i in path:
                yield Fitted(i, fold, attempt(_fit, clone(models[i]), training, solver))


def _regularisation_paths(models: Sequence[BaseLinearSVM[Any]]) -> list[list[int]]:
    """The positions of models that differ only in C, by ascending C. Invalid ones are left out."""
    paths: dict[str, list[int]] = {}
    for i, model in enumerate(models):
        if not isinstance(attempt(model._settings), Exception):
            paths.setdefault(repr(model.get_params() | {"C": None}), []).append(i)
    return [sorted(path, key=lambda i: float(models[i].C)) for path in paths.values()]


def _read_fold(model: BaseLinearSVM[T], data: Examples, train: np.ndarray) -> TrainingSet[T]:
    with model._job_for(data.X):
        return model._read_training_set(*(take_rows(part, train) for part in data))


def _solver(model: BaseLinearSVM[T], training: TrainingSet[T]) -> Solver:
    """A fit that max_iter may cut short would depend on its start, so it starts from zero."""
    settings = model._settings()
    warm_start = model.max_iter >= model._defaults()["max_iter"]
    with ops.job(training.rows.backend):
        machines = model._machines(training.target_summary, settings)
        return choose_solver(training.rows, machines, settings, warm_start)


def _fit(model: BaseLinearSVM[T], training: TrainingSet[T], solver: Solver) -> BaseLinearSVM[T]:
    with ops.job(training.rows.backend):
        return model._fit_with(solver, training, model._settings())


SHARED_WORK.update(dict.fromkeys((LinearSVC, LinearSVR), SharedWork(fit_folds, across=("C",))))
