"""One search serves models that differ only in how many neighbours they use, and how."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from xpml import ops
from xpml.backend import Array, namespace
from xpml.core.parameters import check_integer


class RememberingReference:
    """Searches for the most neighbours that any model wants, and keeps the last few answers."""

    KEPT = 16  # chunks of queries; a fold's test and training rows are rarely more

    def __init__(self, reference: Any, most: int) -> None:
        self.reference, self.most = reference, most
        self.answers: list[tuple[Array, ops.Ranked]] = []

    def nearest(self, Q: Array, k: int) -> ops.Ranked:
        """As the reference's own."""
        if k > self.most:
            direct: ops.Ranked = self.reference.nearest(Q, k)
            return direct
        same = (a for seen, a in self.answers if _equal(seen, Q))
        if (found := next(same, None)) is None:
            found = self.reference.nearest(Q, self.most)
            self.answers = [*self.answers[-self.KEPT :], (Q, found)]
        return ops.Ranked(found.values[:, :k], found.columns[:, :k])


def _equal(A: Array, B: Array) -> bool:
    return A is B or (A.shape == B.shape and bool(namespace(A).all(A == B)))


def fit_together(
    models: Sequence[Any], X: Array, y: Array, spare: int
) -> Iterator[tuple[int, Any]]:
    """Fitted copies of the models, by position; they search for `spare` neighbours beyond k."""
    by_metric: dict[Any, list[int]] = {}
    for i, model in enumerate(models):
        model._check_weights()
        check_integer("n_neighbors", model.n_neighbors)
        by_metric.setdefault(model._read_metric(), []).append(i)
    for members in by_metric.values():
        fitted = copy.copy(models[members[0]]).fit(X, y)
        most = min(max(int(models[i].n_neighbors) for i in members) + spare, fitted.n_samples_fit_)
        fitted._engine = RememberingReference(fitted._engine, most)
        for i in members:
            model = object.__new__(type(fitted))
            vars(model).update(vars(fitted) | models[i].get_params(deep=False))
            yield i, model
