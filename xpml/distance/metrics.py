"""Every metric here is a Minkowski distance between rows that may first be normalised."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, SparseRows, as_float64, backend_of, namespace
from xpml.core.parameters import check_choice, check_number
from xpml.core.sparse_input import is_sparse

Values = TypeVar("Values", np.ndarray, Array)
ROUNDING = 1e-5  # of the largest given distance: the most that float32 arithmetic leaves in one

_EXPONENTS = {
    "euclidean": 2.0,
    "l2": 2.0,
    "sqeuclidean": 2.0,
    "manhattan": 1.0,
    "cityblock": 1.0,
    "l1": 1.0,
    "chebyshev": math.inf,
    "cosine": 2.0,
    "correlation": 2.0,
    "precomputed": 2.0,
}


class Metric(NamedTuple):
    """distance(x, y) = finish(|prepare(x) - prepare(y)|_p)."""

    name: str
    p: float

    @property
    def is_euclidean(self) -> bool:
        """Whether it is the plain Euclidean distance."""
        return self.p == 2 and self.name in ("euclidean", "l2", "minkowski")

    def prepare(self, X: Matrix) -> Any:
        """The rows between which the p-norm is taken."""
        if self.name == "cosine":
            return ops.map_row_tiles(_directions, X)
        if self.name == "correlation":
            dense = ops.as_dense(
                X, 'for metric="correlation", which centres each row, the sparse X'
            )
            return ops.map_row_tiles(lambda rows: _directions(_centred(rows)), dense)
        return X

    def finish(self, norms: Values) -> Values:
        """From p-norms to distances; never decreasing."""
        if self.name in ("cosine", "correlation"):
            halved: Values = norms * norms / 2  # 1 - cos, without the cancellation
            return halved
        return norms * norms if self.name == "sqeuclidean" else norms

    def reach(self, distance: float) -> float:
        """The inverse of `finish`."""
        if self.name in ("cosine", "correlation"):
            return math.sqrt(2 * distance)
        return math.sqrt(distance) if self.name == "sqeuclidean" else distance


EUCLIDEAN = Metric("euclidean", 2.0)


def read_metric(metric: Any, p: Any = 2) -> Metric:
    """The metric of that name; `p` counts only for ``"minkowski"``."""
    name = check_choice("metric", metric, ["minkowski", *_EXPONENTS])
    if name == "minkowski":
        return Metric(name, check_number("p", p, strictly=True, infinite=True))
    return Metric(name, _EXPONENTS[name])


def unit_rows(X: Array) -> Array:
    """Each row over its length; a zero row stays zero."""
    xp = namespace(X)
    largest = xp.max(xp.abs(X), axis=1, keepdims=True)
    X = X / xp.where(largest > 0, largest, 1.0)  # squares then neither overflow nor vanish
    return X / xp.maximum(xp.sqrt(xp.sum(X * X, axis=1, keepdims=True)), 1.0)


def row_lengths(X: SparseRows) -> Array:
    """Euclidean, without overflow."""
    largest = ops.largest_sizes(X)
    return largest * namespace(X).sqrt(ops.squared_norms(_over(X, largest)))


def _over(X: SparseRows, divisors: Array) -> SparseRows:
    """Each row over its own number; one of 0 counts as 1."""
    divisors = namespace(X).where(divisors > 0, divisors, 1.0)
    return X.with_values(as_float64(X.values) / ops.spread(divisors, X.starts))


def _centred(X: Array) -> Array:
    X = as_float64(X) - as_float64(X[:, :1])  # so that a constant row becomes exactly zero
    return X - namespace(X).mean(X, axis=1, keepdims=True)


def _directions(X: Matrix) -> Matrix:
    """Unit rows. Zero rows point along an axis of their own, at distance 1 from all others."""
    xp = namespace(X)
    if isinstance(X, SparseRows):
        lengths = row_lengths(X)
        rows = ops.join_columns(_over(X, lengths), as_float64(lengths == 0)[:, None])
        return ops.without_zeros(rows)
    X = as_float64(X)
    return xp.concat([unit_rows(X), as_float64(xp.all(X == 0, axis=1, keepdims=True))], axis=1)


def check_dense(X: Any, metric: Any) -> None:
    """Refuse sparse distances: made dense, the pairs that they leave out would be the nearest."""
    if metric == "precomputed" and is_sparse(X):
        raise TypeError(
            'metric="precomputed" does not take a sparse matrix, whose missing entries would '
            "count as distance 0; pass a dense one, with a large value for pairs that are far apart"
        )


def check_distances(D: Array, square: bool) -> float:
    """Refuse a precomputed matrix that cannot hold distances, and return its least entry.

    That may be below 0 by a rounding, as in ``1 - U @ U.T``. Callers take such entries as 0.
    """
    if square and D.shape[0] != D.shape[1]:
        raise ValueError(
            f'with metric="precomputed", X must be square, but its shape is {tuple(D.shape)}'
        )
    xp = namespace(D)
    with backend_of(D).current():
        least = float(xp.min(D))
        negative = least < -16 * xp.finfo(D.dtype).eps and least < -ROUNDING * float(xp.max(D))
    if negative:
        raise ValueError(
            f"Negative values in data: precomputed distances include {least}; clip them at 0"
        )
    return least
