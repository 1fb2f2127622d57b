"""The largest eigenvalues of a symmetric matrix and their vectors, by a dense factorisation."""

from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, namespace


class Eigenpairs(NamedTuple):
    """In descending order of the values."""

    values: Array  # (k,)
    vectors: Array  # (size, k)


def largest_at_once(matrix: Array, k: int) -> Eigenpairs:
    """The first k of a full eigendecomposition."""
    xp = namespace(matrix)
    values, vectors = ops.decompose(xp.linalg.eigh, matrix)
    return Eigenpairs(xp.flip(values)[:k], xp.flip(vectors, axis=1)[:, :k])
