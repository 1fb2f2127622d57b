"""Leading eigenvectors by Chebyshev-filtered subspace iteration (Zhou and Saad, 2007).

It is for a symmetric operator whose eigenvalues lie in [-1, 1], and crowd or repeat near 1. A whole
subspace is multiplied by polynomials that damp all below its least Ritz value.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, to_numpy, upload
from xpml.core.progress import Report

MAX_GROWTH = 1e5  # of one vector over another in a filter; orthogonalising can undo no more
MAX_DEGREE = 1000
MAX_PRODUCTS = 200_000
MIN_RESIDUAL = 1e-10  # is good enough whatever the gap
# The filter damps [-1, cutoff]. Within these limits that interval has some width, and a filter of
# MAX_DEGREE still raises the eigenvalue 1 above it by about a thousand times.
MIN_CUTOFF = -0.9
MAX_CUTOFF = 1 - 25 / MAX_DEGREE**2


class Operator(NamedTuple):
    """A symmetric matrix, as what it does to a block of vectors."""

    times: Callable[[Array], Array]
    advance: ops.Recurrence

    @classmethod
    def of(cls, times: Callable[[Array], Array]) -> "Operator":
        """From its products alone."""
        return cls(times, ops.recurrence_of(times))


class Subspace(NamedTuple):
    """Ritz pairs, and how well the wanted ones have converged."""

    values: np.ndarray  # descending
    vectors: Array
    residual: float
    goal: float  # below the residual only if MAX_PRODUCTS was reached
    n_products: int


def iterate_subspace(
    A: Operator, V: Array, k: int, tol: float, report: Report, budget: float = math.inf
) -> Subspace | None:
    """From the columns of V, until the k leading residuals are within `tol` of the spectral gap.

    That gap is from the k-th Ritz value to the least. Returns None as soon as the next filter would
    bring the number of products above `budget`.
    """
    n_products = 0
    while True:
        V = _orthonormal(V)
        values, V, image = _rayleigh_ritz(V, A.times(V))
        errors = image - V * upload(V, values)
        residual = math.sqrt(to_numpy(ops.column_dots(errors, errors))[:k].max())
        goal = max(tol * (values[k - 1] - values[-1]), MIN_RESIDUAL)
        if residual <= goal or n_products >= MAX_PRODUCTS:
            return Subspace(values, V, residual, goal, n_products)

        cutoff = min(max(float(values[-1]), MIN_CUTOFF), MAX_CUTOFF)
        safe_degree = _degree_for(MAX_GROWTH, 1.0, cutoff)
        needed_degree = _degree_for(4 * residual / goal, float(values[k - 1]), cutoff)
        degree = min(safe_degree, needed_degree)
        if n_products + degree > budget:
            return None
        V = _filtered(A, V, image, cutoff, degree)
        n_products += degree
        report(f"residual {residual:.2g}", degree)


def _orthonormal(V: Array) -> Array:
    """By the eigenvectors of V'V. Twice, since one pass leaves the square of V's condition."""
    for _ in range(2):
        values, vectors = np.linalg.eigh(to_numpy(V.T @ V))
        lengths = np.sqrt(np.maximum(values, 1e-15 * values[-1]))
        V = V @ upload(V, vectors / lengths)
    return V


def _rayleigh_ritz(V: Array, image: Array) -> tuple[np.ndarray, Array, Array]:
    """The best eigenpairs in the span of the orthonormal V, descending, and their image."""
    values, vectors = np.linalg.eigh(to_numpy(V.T @ image))
    rotation = upload(V, np.ascontiguousarray(vectors[:, ::-1]))
    return values[::-1], V @ rotation, image @ rotation


def _degree_for(growth: float, value: float, cutoff: float) -> int:
    """At which the filter raises this eigenvalue so many times over those below the cutoff."""
    exponent = math.acosh(growth)
    rate = math.acosh(max(1 + 2 * (value - cutoff) / (1 + cutoff), 1.0))
    return math.ceil(exponent / max(rate, exponent / MAX_DEGREE))


def _filtered(A: Operator, V: Array, image: Array, cutoff: float, degree: int) -> Array:
    """V times the Chebyshev polynomial that stays within ±1 on [-1, cutoff].

    V and its `image` under A are overwritten.
    """
    middle = (cutoff - 1) / 2
    half_width = (cutoff + 1) / 2
    previous = V
    current = ops.recurrence_term(image, V, None, middle, 1 / half_width)
    for _ in range(degree - 1):
        ops.stop_if_cancelled()
        following = A.advance(current, previous, middle, 2 / half_width)
        previous = current
        current = following
    return current
