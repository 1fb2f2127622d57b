"""Eigenpairs of A'A by deflation, so that a large eigenvalue does not hide the small ones.

A solver resolves eigenvalues down to some fraction of the largest. The directions above that are
kept, and the solver runs again in their orthogonal complement. There the entries for a long column
of A are tiny, and they are kept accurate to their own size.
"""

from typing import Protocol

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, full, identity, namespace, to_numpy
from xpml.linalg.eigen import Eigenpairs

# Both are fractions of the largest eigenvalue of A'A.
GRAM_RESOLUTION = 1e-7  # below it, an eigenvalue from the Gram matrix has too few digits
SVD_ROUNDING = 1e-28  # below it, even an eigenvalue from an SVD of A is rounding error
# An SVD is accurate for columns whose sums of squares are up to so many times below the largest.
SVD_RANGE = 1e10
MAX_PRODUCT_ERROR = 1e-3  # relative; an eigenvalue that a product misses by more is rounding error


class Operator(Protocol):
    """A matrix A that is known by its products."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Its rows and columns."""

    def times(self, V: Array) -> Array:
        """A V."""

    def transposed_times(self, U: Array) -> Array:
        """A'U."""

    def row_products(self) -> Array:
        """A A'."""


class Eigensolver(Protocol):
    """A method for the largest eigenpairs of A'A."""

    @property
    def is_svd(self) -> bool:
        """Whether it resolves singular values to rounding, and not only their squares."""

    def largest(self, A: Operator, k: int) -> Eigenpairs:
        """The k largest."""


def with_deflation(A: Operator, k: int, solver: Eigensolver, least_square: float) -> Eigenpairs:
    """The k largest eigenpairs of A'A.

    `least_square` is the sum of squares of A's shortest column that is not zero.
    """
    xp = ops.current_job().backend.xp
    values, vectors = solver.largest(A, k)
    host_values = to_numpy(values)
    largest = float(host_values[0])
    n_resolved = int(np.count_nonzero(host_values > GRAM_RESOLUTION * largest))
    if n_resolved == k:
        return Eigenpairs(values, vectors)

    # An SVD has resolved the rest, unless some columns are very short. Other solvers go on
    # until only rounding error is left.
    enough = least_square * (SVD_RANGE if solver.is_svd else SVD_ROUNDING)
    leading = None
    if n_resolved > 0 and largest >= enough:
        leading = _power_step(A, vectors[:, :n_resolved], values[:n_resolved])
    if leading is None:
        return Eigenpairs(xp.where(values > SVD_ROUNDING * largest, values, 0.0), vectors)

    complement = Complement(leading)
    rest = with_deflation(_Deflated(A, complement), k - n_resolved, solver, least_square)
    rest_values = xp.minimum(rest.values, values[n_resolved - 1])  # so that all descend
    return Eigenpairs(
        xp.concat([values[:n_resolved], rest_values]),
        xp.concat([leading, complement.times(rest.vectors)], axis=1),
    )


def _power_step(A: Operator, V: Array, values: Array) -> Array | None:
    """The eigenvectors V with even their tiny entries accurate; None if V is rounding error."""
    xp = namespace(V)
    image = A.transposed_times(A.times(contiguous(V))) / values
    R = ops.triangular_factor(image)
    errors = xp.abs(xp.abs(xp.linalg.diagonal(R)) - 1)
    if not bool(xp.all(errors < MAX_PRODUCT_ERROR)):
        return None
    # Unlike Householder's Q, this product keeps each row to its own precision.
    orthonormal: Array = image @ ops.decompose(xp.linalg.inv, R)
    return orthonormal


class Complement:
    """Q: an orthonormal basis of all that is orthogonal to the orthonormal columns V.

    It is a block Householder reflection, less its pivot columns. The pivots are V's largest rows.
    """

    def __init__(self, V: Array) -> None:
        xp = namespace(V)
        size, count = V.shape
        self.shape = (size, size - count)
        order = xp.argsort(-xp.sum(V * V, axis=1))
        self.pivots = order[:count]
        self.others = order[count:]
        # V is rotated so that its pivot rows form the positive matrix P diag(cosines) P'.
        P, cosines, Rt = ops.decompose(xp.linalg.svd, xp.take(V, self.pivots, axis=0))
        self.other_rows: Array = xp.take(V, self.others, axis=0) @ (P @ Rt).T
        self.inverse: Array = (P / (1 + cosines)) @ P.T  # of the identity plus that matrix

    def times(self, Y: Array) -> Array:
        """Q Y."""
        products = self.other_rows.T @ Y
        X = full(Y, (self.shape[0], Y.shape[1]), 0.0)
        ops.put(X, self.pivots, -products)
        ops.put(X, self.others, Y - self.other_rows @ (self.inverse @ products))
        return X

    def transposed_times(self, X: Array) -> Array:
        """Q'X."""
        xp = namespace(X)
        at_pivots = xp.take(X, self.pivots, axis=0)
        at_others = xp.take(X, self.others, axis=0)
        products = self.other_rows.T @ at_others
        return at_others - self.other_rows @ (at_pivots + self.inverse @ products)


class _Deflated:
    """The operator A Q."""

    def __init__(self, A: Operator, Q: Complement) -> None:
        self.A = A
        self.Q = Q
        self.shape = (A.shape[0], Q.shape[1])

    def times(self, V: Array) -> Array:
        return self.A.times(self.Q.times(V))

    def transposed_times(self, U: Array) -> Array:
        return self.Q.transposed_times(self.A.transposed_times(U))

    def row_products(self) -> Array:
        n, d = self.shape
        unit_vectors = identity(self.Q.other_rows, n)

        def tile(span: slice) -> Array:
            return self.times(self.transposed_times(contiguous(unit_vectors[:, span]))).T

        return ops.map_tiles(tile, n, ops.tile_rows(d, at_least=16))
