"""In a search each fold is read once, and each fit starts from that for the next lower C."""

from collections.abc import Iterator, Sequence

import numpy as np

from xpml import ops
from xpml.core.estimator import clone
from xpml.core.folds import Fold, take_rows
from xpml.core.sharing import SHARED_WORK, Examples, Fitted, SharedWork, attempt
from xpml.svm.linear.base import BaseLinearSVM, TrainingSet
from xpml.svm.linear.fitting import Solver
from xpml.svm.linear.svc import LinearSVC
from xpml.svm.linear.svr import LinearSVR


def fit_folds(
    models: Sequence[BaseLinearSVM], data: Examples, folds: Sequence[Fold]
) -> Iterator[Fitted]:
    """Whatever fails before it is solved is left to fail in a fit of its own."""
    paths: dict[str, list[int]] = {}
    for i, model in enumerate(models):
        if not isinstance(attempt(model._settings), Exception):
            paths.setdefault(repr(model.get_params() | {"C": None}), []).append(i)
    for j, (train, _) in enumerate(folds):
        if isinstance(training := attempt(_read_fold, models[0], data, train), Exception):
            continue
        for path in paths.values():
            if isinstance(solver := attempt(_solver, models[path[0]], training), Exception):
                continue
            for i in sorted(path, key=lambda i: float(models[i].C)):
                yield Fitted(i, j, attempt(_fit, clone(models[i]), training, solver))


def _read_fold(model: BaseLinearSVM, data: Examples, train: np.ndarray) -> TrainingSet:
    with model._job_for(data.X):
        return model._read_training_set(*(take_rows(part, train) for part in data))


def _solver(model: BaseLinearSVM, training: TrainingSet) -> Solver:
    """A fit that max_iter may cut short would depend on its start, so it starts from zero."""
    with ops.job(training.rows.backend):
        return model._solver(training, warm=model.max_iter >= model._defaults()["max_iter"])


def _fit(model: BaseLinearSVM, training: TrainingSet, solver: Solver) -> BaseLinearSVM:
    with ops.job(training.rows.backend):
        return model._fit_with(solver, training)


SHARED_WORK.update(dict.fromkeys((LinearSVC, LinearSVR), SharedWork(fit_folds, across=("C",))))
