"""The smoothest functions on a graph: the leading eigenvectors of D^-1/2 A D^-1/2.

Its eigenvalues lie in [-1, 1], and crowd or repeat near 1. So a whole subspace is iterated, through
Chebyshev polynomials that damp all below its least Ritz value (Zhou and Saad, 2007).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    Matrix,
    as_float64,
    backend_of,
    free_memory,
    full,
    identity,
    namespace,
    to_numpy,
    upload,
)
from xpml.core.progress import Report
from xpml.exceptions import ConvergenceWarning, warn
from xpml.linalg.eigen import largest_at_once

SMALL = 500  # nodes; so few are factorised sooner than iterated on
COPIES = 5  # of a matrix, that factorising it takes
SPARE = 6  # vectors beyond those wanted; the wider the gap to the last, the fewer products
MAX_GROWTH = 1e5  # of one vector over another in a filter, which the orthogonalisation can undo
MAX_DEGREE, MAX_PRODUCTS = 1000, 200_000
ROUNDING = 1e-10  # a residual that is good enough whatever the gap
LOOSE = 1e-8  # of the mean degree; the entry of a node with less is noise


class Embedding(NamedTuple):
    """Of a graph's nodes."""

    vectors: Array  # (n, k): the eigenvectors over the root of the degrees
    last_value: float  # the least eigenvalue that was kept
    next_value: float  # at most the largest eigenvalue that was left out


def embed(A: Matrix, k: int, tol: float, random: np.random.Generator, report: Report) -> Embedding:
    """A is symmetric, with no entry below 0 and none on its diagonal."""
    xp, n = namespace(A), A.shape[0]
    degrees = ops.times(A, full(A, (n, 1), 1.0))
    alone = degrees == 0  # such a node gets a loop, so that it is a piece like any other
    scales, has_loops = xp.where(alone, 1.0, degrees) ** -0.5, bool(xp.any(alone))
    if isinstance(A, CSR):
        own = xp.take(scales[:, 0], A.indices) * ops.spread(scales[:, 0], A.indptr)
        normalised = A.with_data(A.data * own)

    def times(V: Array) -> Array:
        is_sparse = isinstance(A, CSR)
        products = ops.times(normalised, V) if is_sparse else scales * ops.times(A, scales * V)
        return xp.where(alone, V, products) if has_loops else products

    width = k + SPARE + -(k + SPARE) % 4
    found = None
    if n > max(SMALL, 4 * width):
        start = upload(A, random.standard_normal((n, width)))
        can_factorise = not isinstance(A, CSR) and free_memory(backend_of(A)) > COPIES * 8 * n * n
        found = _iterate(times, start, k, tol, report, 2 * n // width if can_factorise else None)
    if found is None:
        matrix = ops.as_dense(A) * scales * scales.T
        matrix += identity(A, n) * as_float64(alone)
        pairs = largest_at_once(ops.for_algebra(matrix), min(n, k + 1))
        found = to_numpy(pairs.values), backend_of(A).asarray(pairs.vectors)
    values, V = found
    vectors = scales * V[:, :k]
    loose = ~alone & (degrees < LOOSE * xp.mean(degrees))
    if bool(xp.any(loose)):  # those take the mean of their neighbours
        vectors = xp.where(loose, ops.times(A, vectors) / degrees, vectors)
    return Embedding(vectors, float(values[k - 1]), float(values[k]) if k < n else -1.0)


def _ritz(V: Array, image: Array) -> tuple[np.ndarray, Array, Array]:
    """The best eigenpairs in the span of the orthonormal V, descending, and their image."""
    values, rotation = np.linalg.eigh(to_numpy(V.T @ image))
    turn = upload(V, np.ascontiguousarray(rotation[:, ::-1]))
    return values[::-1], V @ turn, image @ turn


def _orthonormal(V: Array) -> Array:
    """Twice by the eigenvectors of V'V, since once leaves the square of V's condition."""
    for _ in range(2):
        values, vectors = np.linalg.eigh(to_numpy(V.T @ V))
        V = V @ upload(V, vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1])))
    return V


def _iterate(
    times: Callable[[Array], Array], V: Array, k: int, tol: float, report: Report, worth: int | None
) -> tuple[np.ndarray, Array] | None:
    """Until each wanted residual is within `tol` of the gap to the least Ritz value.

    None if that takes more than the products that a factorisation is `worth`.
    """
    products = 0
    while True:
        V = _orthonormal(V)
        values, V, image = _ritz(V, times(V))
        misses = image - V * upload(V, values)
        residual = math.sqrt(to_numpy(ops.column_dots(misses, misses))[:k].max())
        goal = max(tol * (values[k - 1] - values[-1]), ROUNDING)
        if residual <= goal:
            return values, V
        if products >= MAX_PRODUCTS:
            warn(
                f"the eigenvectors were left with a residual of {residual:.2g} after {products:,} "
                f"products, above {goal:.2g}; raise n_neighbors or eigen_tol",
                ConvergenceWarning,
            )
            return values, V
        cut = min(max(float(values[-1]), -0.9), 1 - 25 / MAX_DEGREE**2)
        allowed = _degree_for(MAX_GROWTH, 1.0, cut)
        degree = min(allowed, _degree_for(4 * residual / goal, float(values[k - 1]), cut))
        if worth is not None and products + degree > worth:
            return None
        V, products = _filtered(times, V, image, cut, degree), products + degree
        report(f"residual {residual:.2g}", degree)


def _degree_for(growth: float, value: float, cut: float) -> int:
    """At which the filter raises an eigenvector so many times over those below the cut."""
    rate = math.acosh(max(1 + 2 * (value - cut) / (1 + cut), 1.0))
    return math.ceil(math.acosh(growth) / max(rate, math.acosh(growth) / MAX_DEGREE))


def _filtered(
    times: Callable[[Array], Array], V: Array, image: Array, cut: float, degree: int
) -> Array:
    """V times the Chebyshev polynomial that stays within ±1 on [-1, cut]."""
    middle, half = (cut - 1) / 2, (cut + 1) / 2
    before, now = V, (image - middle * V) / half
    for _ in range(degree - 1):
        ops.stop_if_cancelled()
        after = times(now)
        after -= middle * now
        after *= 2 / half
        after -= before
        before, now = now, after
    return now
