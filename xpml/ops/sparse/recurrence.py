"""One step of a three-term recurrence on a matrix, as for Chebyshev polynomials."""

from collections.abc import Callable
from typing import TypeAlias

from xpml.backend import CSR, Array
from xpml.ops.runtime.registry import primitive, sparse_step
from xpml.ops.sparse.products import sparse_times

# From (current, previous, shift, gain) to gain (A - shift I) current - previous, for blocks of
# vectors in float64. It may overwrite `previous`.
Recurrence: TypeAlias = Callable[[Array, Array, float, float], Array]


@primitive
def recurrence_term(
    product: Array, current: Array, previous: Array | None, shift: float, gain: float
) -> Array:
    """The next term from the `product` A current, which may be overwritten. None stands for 0."""
    product -= shift * current
    product *= gain
    if previous is not None:
        product -= previous
    return product


def recurrence_of(times: Callable[[Array], Array]) -> Recurrence:
    """For any matrix A that is given by its products."""

    def advance(current: Array, previous: Array, shift: float, gain: float) -> Array:
        return recurrence_term(times(current), current, previous, shift, gain)

    return advance


@sparse_step
def sparse_recurrence(A: CSR) -> Recurrence:
    """For a square A."""
    return recurrence_of(sparse_times.bind(A))
