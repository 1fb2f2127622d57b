"""One step of a three-term recurrence on a sparse matrix, as for Chebyshev polynomials."""

from collections.abc import Callable
from typing import TypeAlias

from xpml.backend import CSR, Array
from xpml.ops.runtime.registry import sparse_step
from xpml.ops.sparse.products import sparse_times

# From (current, previous, shift, gain) to gain (A - shift I) current - previous, for blocks of
# vectors in float64. It may overwrite `previous`.
Recurrence: TypeAlias = Callable[[Array, Array, float, float], Array]


def recurrence_of(times: Callable[[Array], Array]) -> Recurrence:
    """For any matrix A that is given by its products."""

    def advance(current: Array, previous: Array, shift: float, gain: float) -> Array:
        following = times(current)
        following -= shift * current
        following *= gain
        following -= previous
        return following

    return advance


@sparse_step
def sparse_recurrence(A: CSR) -> Recurrence:
    """For a square A."""
    return recurrence_of(sparse_times.bind(A))
