"""Principal directions in tiers, so that a large variance does not hide the small ones.

A method resolves variances down to some share of the largest. The directions above that are set
aside, and the method runs again in their orthogonal complement. There the entries for a large
column are tiny, and are kept accurate to their own size.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, full, identity, namespace, to_numpy
from xpml.linalg.eigen import Eigenpairs

WEAK = 1e-7  # an eigenvalue of a Gram matrix below this share of the largest has too few digits
NOISE = 1e-28  # and one below this share is what rounding alone leaves in an SVD
NOISY = 1e-3  # an eigenvalue that a product misses by this share is made of rounding
REACH = 1e10  # an SVD serves columns whose squares are up to so many times below the largest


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


class Method(NamedTuple):
    """A way to the largest eigenpairs of A'A."""

    largest: Callable[[Operator, int], Eigenpairs]
    is_svd: bool  # whether it resolves singular values, and not only their squares, to rounding


def in_tiers(A: Operator, k: int, method: Method, least_square: float) -> Eigenpairs:
    """The k largest eigenpairs of A'A. `least_square` is that of A's shortest column, but for 0."""
    values, vectors = found = method.largest(A, k)
    xp, on_host = namespace(values), to_numpy(values)
    strong = int(np.count_nonzero(on_host > WEAK * on_host[0]))
    if strong == k:
        return found
    # An SVD resolves columns that are not too short. Squares go on until only rounding is left.
    goes_on = strong and on_host[0] >= least_square * (REACH if method.is_svd else NOISE)
    leading = _polished(A, vectors[:, :strong], values[:strong]) if goes_on else None
    if leading is None:
        return Eigenpairs(xp.where(values > NOISE * float(on_host[0]), values, 0.0), vectors)
    complement = Complement(leading)
    rest = in_tiers(_Deflated(A, complement), k - strong, method, least_square)
    return Eigenpairs(
        xp.concat([values[:strong], xp.minimum(rest.values, values[strong - 1])]),
        xp.concat([leading, complement.times(rest.vectors)], axis=1),
    )


def _polished(A: Operator, V: Array, values: Array) -> Array | None:
    """A step of the power method makes even V's tiny entries accurate. None if V is only noise."""
    xp, image = namespace(V), A.transposed_times(A.times(contiguous(V))) / values
    R = ops.triangular_factor(image)
    if not bool(xp.all(xp.abs(xp.abs(xp.linalg.diagonal(R)) - 1) < NOISY)):
        return None
    # Unlike Householder's Q, this product keeps each row to its own precision.
    orthonormal: Array = image @ ops.decompose(xp.linalg.inv, R)
    return orthonormal


class Complement:
    """Q: an orthonormal basis of all that is orthogonal to the orthonormal columns V.

    It is a block Householder reflection, less its pivot columns. The pivots are V's largest rows.
    """

    def __init__(self, V: Array) -> None:
        xp, count = namespace(V), V.shape[1]
        order = xp.argsort(-xp.sum(V * V, axis=1))
        self.pivots, self.others = order[:count], order[count:]
        # V is rotated so that its pivot rows form the positive matrix P diag(cosines) P'.
        P, cosines, Rt = ops.decompose(xp.linalg.svd, xp.take(V, self.pivots, axis=0))
        self.below: Array = xp.take(V, self.others, axis=0) @ (P @ Rt).T
        self.middle: Array = (P / (1 + cosines)) @ P.T
        self.shape = V.shape[0], V.shape[0] - count

    def times(self, Y: Array) -> Array:
        """Q Y."""
        along, X = self.below.T @ Y, full(Y, (self.shape[0], Y.shape[1]), 0.0)
        ops.put(X, self.pivots, -along)
        ops.put(X, self.others, Y - self.below @ (self.middle @ along))
        return X

    def transposed_times(self, X: Array) -> Array:
        """Q'X."""
        xp = namespace(X)
        top, rest = xp.take(X, self.pivots, axis=0), xp.take(X, self.others, axis=0)
        return rest - self.below @ (top + self.middle @ (self.below.T @ rest))


class _Deflated:
    """A Q."""

    def __init__(self, A: Operator, Q: Complement) -> None:
        self.A, self.Q, self.shape = A, Q, (A.shape[0], Q.shape[1])

    def times(self, V: Array) -> Array:
        return self.A.times(self.Q.times(V))

    def transposed_times(self, U: Array) -> Array:
        return self.Q.transposed_times(self.A.transposed_times(U))

    def row_products(self) -> Array:
        n, d = self.shape
        unit = identity(self.Q.below, n)

        def tile(span: slice) -> Array:
            return self.times(self.transposed_times(contiguous(unit[:, span]))).T

        return ops.map_tiles(tile, n, ops.tile_rows(d, at_least=16))
