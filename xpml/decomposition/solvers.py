"""Two ways to the largest eigenpairs of A'A, for `with_deflation`."""

from dataclasses import dataclass

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, identity, namespace, to_numpy, upload
from xpml.linalg.deflation import GRAM_RESOLUTION, SVD_ROUNDING, Operator
from xpml.linalg.eigen import Eigenpairs
from xpml.linalg.lanczos import lanczos, largest_of_matrix

FEW_DIRECTIONS = 0.05  # of a matrix's size; for more, a full factorisation is quicker than Lanczos
MAX_EIGENVALUE_ERROR = 1e-8  # relative; with more, a singular vector is measured again


def is_for_lanczos(size: int, k: int, max_gram_size: int) -> bool:
    """Whether a Gram matrix of this size is only multiplied, and never formed."""
    return size > max_gram_size and k <= FEW_DIRECTIONS * size


class SVDSolver:
    """The SVD of A itself, which must be small."""

    is_svd = True

    def largest(self, A: Operator, k: int) -> Eigenpairs:
        """The k largest eigenpairs of A'A."""
        backend = ops.current_job().backend
        matrix = ops.for_algebra(A.transposed_times(_identity(A.shape[0])).T)
        _, singular, Vt = ops.decompose(namespace(matrix).linalg.svd, matrix, full_matrices=False)
        return Eigenpairs(backend.asarray(singular[:k] ** 2), backend.asarray(Vt[:k, :].T))


@dataclass(frozen=True)
class GramSolver:
    """From A'A or A A', whichever is smaller."""

    tol: float
    max_gram_size: int
    is_svd: bool  # it acts as one if all directions are wanted, by `_right_singular_vectors`

    def largest(self, A: Operator, k: int) -> Eigenpairs:
        """The k largest eigenpairs of A'A."""
        n, d = A.shape
        like = _identity(1)

        def column_gram_times(V: Array) -> Array:
            return A.transposed_times(A.times(V))

        def row_gram_times(U: Array) -> Array:
            return A.times(A.transposed_times(U))

        if d <= n and is_for_lanczos(d, k, self.max_gram_size):
            return lanczos(column_gram_times, like, d, k, self.tol)
        if is_for_lanczos(n, k, self.max_gram_size):
            return _right_singular_vectors(A, lanczos(row_gram_times, like, n, k, self.tol))
        if d <= n:  # only after a deflation, since tall rows start from their covariance
            return largest_of_matrix(column_gram_times(_identity(d)), k, self.tol)
        return _right_singular_vectors(A, largest_of_matrix(A.row_products(), k, self.tol))


def _identity(size: int) -> Array:
    """On the working backend."""
    return identity(ops.current_job().backend.asarray(0.0), size)


def _right_singular_vectors(A: Operator, left: Eigenpairs) -> Eigenpairs:
    """From the eigenpairs of A A' to those of A'A. The weak ones are measured again by an SVD."""
    squares, U = left
    xp = namespace(U)
    V = A.transposed_times(contiguous(U))
    # An eigenvalue that is only rounding error differs from the squared norm of A'u.
    is_confirmed = xp.abs(ops.column_dots(V, V) / squares - 1) < MAX_EIGENVALUE_ERROR
    is_strong = to_numpy((squares > GRAM_RESOLUTION * squares[0]) & is_confirmed)
    n_strong = len(is_strong) if is_strong.all() else int(np.argmin(is_strong))
    V[:, :n_strong] /= xp.sqrt(squares[:n_strong])
    if n_strong == V.shape[1]:
        return Eigenpairs(squares, V)

    strong = V[:, :n_strong]

    def outside_strong(vectors: Array) -> Array:
        return vectors - strong @ (strong.T @ vectors)

    images = outside_strong(V[:, n_strong:])
    weak, singular, _ = ops.decompose(xp.linalg.svd, images, full_matrices=False)
    # Directions without variance are arbitrary. Random ones do not lie in the others' span.
    random = upload(weak, np.random.default_rng(0).standard_normal(weak.shape))
    weak = xp.where(singular**2 > SVD_ROUNDING * squares[0], weak, random)
    for _ in range(2):  # the second pass removes the rounding error of the first
        weak = ops.decompose(xp.linalg.qr, outside_strong(weak))[0]
    V[:, n_strong:] = weak
    return Eigenpairs(xp.concat([squares[:n_strong], singular**2]), V)
