"""In a grid search, one neighbour search serves all models that differ only in k and weights."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from xpml import ops
from xpml.backend import CSR, ArrayLike, Matrix, namespace
from xpml.core.estimator import clone
from xpml.core.folds import Fold, take_rows, take_square
from xpml.core.sharing import SHARED_WORK, Examples, Fitted, SharedWork, attempt
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.knn import KNeighborsClassifier, KNeighborsPredictor, KNeighborsRegressor
from xpml.neighbors.search.results import Pairs, Searcher

CACHED_CHUNKS = 16  # of queries; a fold's test and training rows are rarely more


class CachingSearcher:
    """Searches for the most neighbours that any model wants, and keeps the last few answers."""

    def __init__(self, searcher: Searcher, max_k: int) -> None:
        self.searcher = searcher
        self.max_k = max_k
        self.cache: list[tuple[Matrix, ops.Ranked]] = []

    def nearest(self, Q: Matrix, k: int) -> ops.Ranked:
        if k > self.max_k:
            return self.searcher.nearest(Q, k)
        distances, indices = self._all_nearest(Q)
        return ops.Ranked(distances[:, :k], indices[:, :k])

    def within(self, Q: Matrix, radii: np.ndarray) -> Pairs:
        return self.searcher.within(Q, radii)

    def _all_nearest(self, Q: Matrix) -> ops.Ranked:
        for queries, found in self.cache:
            if _are_equal(queries, Q):
                return found
        found = self.searcher.nearest(Q, self.max_k)
        self.cache = [*self.cache[-CACHED_CHUNKS:], (Q, found)]
        return found


def _are_equal(A: Matrix, B: Matrix) -> bool:
    if isinstance(A, CSR) and isinstance(B, CSR):
        return all(map(_are_equal, A.arrays, B.arrays))
    return A is B or (A.shape == B.shape and bool(namespace(A).all(A == B)))


def fit_folds(
    models: Sequence[KNeighborsPredictor], data: Examples, folds: Sequence[Fold]
) -> Iterator[Fitted]:
    """One search for each fold and metric."""
    for fold, (train, _) in enumerate(folds):
        columns = train if models[0]._takes_pairs() else None
        training = Examples(take_square(data.X, train, columns), take_rows(data.y, train), None)
        for candidate, model in _fit_together(models, training, extra_neighbors=0):
            yield Fitted(candidate, fold, model)


def leave_each_out(
    models: Sequence[KNeighborsPredictor], data: Examples, method: str
) -> list[ArrayLike | Exception]:
    """One search for each metric, in which each row is left out of its own neighbours."""
    fitted = dict(_fit_together(models, data, extra_neighbors=1))
    in_order = [fitted[candidate] for candidate in range(len(models))]
    return [
        model if isinstance(model, Exception) else attempt(getattr(model, method), None)
        for model in in_order
    ]


def _fit_together(
    models: Sequence[KNeighborsPredictor], data: Examples, extra_neighbors: int
) -> Iterator[tuple[int, KNeighborsPredictor | Exception]]:
    """Fitted copies of the models, by position. Those with one metric share a searcher."""
    by_metric: dict[Hashable, list[int]] = {}
    for i, model in enumerate(models):
        metric = attempt(model._check_parameters)
        if isinstance(metric, Exception):
            yield i, metric
        else:
            by_metric.setdefault(_metric_key(metric, model.metric), []).append(i)
    for members in by_metric.values():
        shared = attempt(clone(models[members[0]]).fit, data.X, data.y)
        if isinstance(shared, Exception):
            yield from ((i, shared) for i in members)
            continue
        record = shared._fitted
        max_k = max(int(models[i].n_neighbors) for i in members) + extra_neighbors
        searcher = CachingSearcher(record.searcher, min(max_k, record.n_samples_fit_))
        shared._fitted = record.with_searcher(searcher)
        for i in members:
            yield i, shared._shallow_copy().set_params(**models[i].get_params(deep=False))


def _metric_key(metric: Metric, parameter: Hashable) -> Hashable:
    """Equal for metrics that are certain to be the same. Options are not compared."""
    return metric if metric.options else (parameter, metric.p)


SHARED_WORK.update(
    dict.fromkeys(
        (KNeighborsClassifier, KNeighborsRegressor),
        SharedWork(fit_folds, leave_each_out, across=("n_neighbors", "weights")),
    )
)
