"""In a search each fold is read once, and each fit starts from that for the next lower C."""

from collections.abc import Iterator, Sequence

import numpy as np

from xpml import ops
from xpml.core.estimator import clone
from xpml.core.folds import Fold, take_rows
from xpml.core.sharing import Examples, Fitted, SharedWork, attempt
from xpml.linear_svm.base import BaseLinearSVM, TrainingSet
from xpml.linear_svm.svc import LinearSVC
from xpml.linear_svm.svr import LinearSVR


def fit_folds(
    models: Sequence[BaseLinearSVM], data: Examples, folds: Sequence[Fold]
) -> Iterator[Fitted]:
    """Models whose parameters are at fault are left to fail in a fit of their own."""
    paths: dict[str, list[int]] = {}
    for i, model in enumerate(models):
        if not isinstance(attempt(model._settings), Exception):
            paths.setdefault(repr(model.get_params() | {"C": None}), []).append(i)
    for j, (train, _) in enumerate(folds):
        training = attempt(_read_fold, models[0], data, train)
        for path in () if isinstance(training, Exception) else paths.values():
            earlier = None
            for i in sorted(path, key=lambda i: float(models[i].C)):
                fitted = attempt(_fit_after, clone(models[i]), training, earlier)
                earlier = None if isinstance(fitted, Exception) else fitted
                yield Fitted(i, j, fitted)


def _read_fold(model: BaseLinearSVM, data: Examples, train: np.ndarray) -> TrainingSet:
    with model._job_for(data.X):
        return model._read_training_set(*(take_rows(part, train) for part in data))


def _fit_after(
    model: BaseLinearSVM, training: TrainingSet, earlier: BaseLinearSVM | None
) -> BaseLinearSVM:
    """A fit that max_iter may cut short would depend on its start, so it starts from zero."""
    warm = earlier is not None and model.max_iter >= model._defaults()["max_iter"]
    with ops.job(training.rows.backend):
        return model._fit_from(training, earlier._engine if earlier and warm else None)


SHARED_WORK: dict[type, SharedWork] = dict.fromkeys(
    (LinearSVC, LinearSVR), SharedWork(fit_folds, across=("C",))
)
