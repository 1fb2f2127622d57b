"""In a search, one neighbour search serves all models that differ only in k and the weighting."""

from collections.abc import Iterator, Sequence

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, ArrayLike, Matrix, namespace
from xpml.core.estimator import clone
from xpml.core.folds import Fold, take_rows, take_square
from xpml.core.sharing import SHARED_WORK, Examples, Fitted, SharedWork, attempt
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.search.reference import Pairs, Searcher
from xpml.neighbors.voting import KNeighborsClassifier, KNeighborsRegressor, VotingNeighbors

KEPT_ANSWERS = 16  # chunks of queries; a fold's test and training rows are rarely more


class RememberingReference:
    """Searches for the most neighbours that any model wants, and keeps the last few answers."""

    def __init__(self, reference: Searcher, most: int) -> None:
        self.reference, self.most = reference, most
        self.answers: list[tuple[Array, ops.Ranked]] = []

    def nearest(self, Q: Array, k: int) -> ops.Ranked:
        if k > self.most:
            return self.reference.nearest(Q, k)
        same = (answer for seen, answer in self.answers if _equal(seen, Q))
        if (found := next(same, None)) is None:
            found = self.reference.nearest(Q, self.most)
            self.answers = [*self.answers[-KEPT_ANSWERS:], (Q, found)]
        return ops.Ranked(found.values[:, :k], found.columns[:, :k])

    def within(self, Q: Array, radii: np.ndarray) -> Pairs:
        return self.reference.within(Q, radii)


def _equal(A: Matrix, B: Matrix) -> bool:
    if isinstance(A, CSR) and isinstance(B, CSR):
        return all(map(_equal, A.arrays, B.arrays))
    return A is B or (A.shape == B.shape and bool(namespace(A).all(A == B)))


def fit_folds(
    models: Sequence[VotingNeighbors], data: Examples, folds: Sequence[Fold]
) -> Iterator[Fitted]:
    """One search for each fold and metric."""
    for j, (train, _) in enumerate(folds):
        X = take_square(data.X, train, train if models[0]._takes_pairs() else None)
        for i, model in _fit_together(models, Examples(X, take_rows(data.y, train), None), spare=0):
            yield Fitted(i, j, model)


def leave_each_out(
    models: Sequence[VotingNeighbors], data: Examples, method: str
) -> list[ArrayLike | Exception]:
    """One search for each metric, in which each row is left out of its own neighbours."""
    fitted = dict(_fit_together(models, data, spare=1))
    return [
        model if isinstance(model, Exception) else attempt(getattr(model, method), None)
        for model in map(fitted.get, range(len(models)))
    ]


def _key(metric: Metric, given: object) -> object:
    """Equal for metrics that are certain to be the same."""
    return metric if metric.options else (given, metric.p)


def _fit_together(
    models: Sequence[VotingNeighbors], data: Examples, spare: int
) -> Iterator[tuple[int, VotingNeighbors | Exception]]:
    """Fitted copies of the models, by position; they search for `spare` neighbours beyond k."""
    by_metric: dict[object, list[int]] = {}
    for i, model in enumerate(models):
        if isinstance(metric := attempt(model._check_parameters), Exception):
            yield i, metric
        else:
            by_metric.setdefault(_key(metric, model.metric), []).append(i)
    for members in by_metric.values():
        fitted = attempt(clone(models[members[0]]).fit, data.X, data.y)
        if isinstance(fitted, Exception):
            yield from ((i, fitted) for i in members)
            continue
        most = min(max(int(models[i].n_neighbors) for i in members) + spare, fitted.n_samples_fit_)
        fitted._engine = RememberingReference(fitted._engine, most)
        for i in members:
            yield i, fitted._shallow_copy().set_params(**models[i].get_params(deep=False))


SHARED_WORK.update(
    dict.fromkeys(
        (KNeighborsClassifier, KNeighborsRegressor),
        SharedWork(fit_folds, leave_each_out, across=("n_neighbors", "weights")),
    )
)
