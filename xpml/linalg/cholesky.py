"""Cholesky's method by blocks, with the factor's inverse and an estimate of the condition.

The array API has no triangular solve, so the inverse takes its place. Small blocks on the diagonal
are factorised and inverted on the host, and all the rest is matrix products.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, to_numpy, upload

BLOCK = 56  # columns; enough for quick products, and few enough that inverting them costs little
MIN_THREADED_COLUMNS = 400  # from so many on, these steps take far longer than waking a thread
TASK_ROWS = 128  # of the inverse; their products skip most of its zeros, and are still quick
MAX_SQUARES = 1e250  # sums of squares beyond this, or below its inverse, have lost their digits
MAX_GROWTH = 16  # a product with a larger inverse has a digit less than a triangular solve
JITTER = 1e-9  # on a unit diagonal, it outweighs rounding and is far below any pivot that counts
POWER_STEPS = 3  # from a random start, they find an extreme eigenvalue within a small factor
HARMLESS_CONDITION = 1e4  # a bound below this needs no closer estimate


class Cholesky(NamedTuple):
    """R'R = G in the strong columns: those that the ones before them do not nearly explain.

    The rows of R that belong to weak columns are 0, as are those rows and columns of the inverse.
    """

    R: Array  # (p, p + targets) upper triangular, and then R^-T times the columns after G
    inverse: Array  # (p, p)
    is_strong: np.ndarray  # (p,)
    condition: float  # of the strong part of G, scaled to a unit diagonal


class _Corner(NamedTuple):
    """The same for one block on the diagonal, on the host."""

    R: np.ndarray
    inverse: np.ndarray
    is_strong: np.ndarray
    growth: float  # the largest entry of the inverse, for columns of length 1


def diagonal_of(gram: Array) -> Array:
    """Of the square matrix with which `gram` begins."""
    squares: Array = namespace(gram).linalg.diagonal(gram[:, : gram.shape[0]])
    return squares


def plus_diagonal(gram: Array, values: Array) -> Array:
    """A copy, with the values added to its diagonal."""
    xp = namespace(gram)
    p, width = gram.shape
    entries = xp.reshape(gram, (-1,), copy=True)
    entries[: p * width : width + 1] += values
    return xp.reshape(entries, (p, width))


def is_in_range(gram: Array) -> bool:
    """Whether no sum of squares has overflowed, or has nearly underflowed."""
    p = gram.shape[0]
    squares = to_numpy(diagonal_of(gram))
    in_range = ((squares > 1 / MAX_SQUARES) | (squares == 0)) & (squares < MAX_SQUARES)
    # The diagonal bounds the rest of G, but not the columns after it.
    return bool(in_range.all() and np.isfinite(to_numpy(gram[:, p - 1 :])).all())


def cholesky(gram: Array, min_pivot: float) -> Cholesky | None:
    """For a Gram matrix G (p, p) that is in range, with any further columns after it.

    A column is weak if less than the fraction `min_pivot` of its sum of squares is unexplained.
    None if rounding has made G indefinite.
    """
    xp = namespace(gram)
    p = gram.shape[0]
    squares = to_numpy(diagonal_of(gram))
    norms = np.sqrt(np.where(squares > 0, squares, 1.0))
    R = xp.zeros(gram.shape, dtype=gram.dtype, device=gram.device)
    inverse = xp.zeros((p, p), dtype=gram.dtype, device=gram.device)
    is_strong = np.empty(p, bool)

    blocks = ops.spans(p, BLOCK)
    for block in blocks:
        ops.stop_if_cancelled()
        before = slice(0, block.start)
        onwards = slice(block.start, None)
        schur = gram[block, onwards]
        if block.start:
            schur = schur - R[before, block].T @ R[before, onwards]

        size = block.stop - block.start
        found = _factorise_block(to_numpy(schur[:, :size]), norms[block], min_pivot)
        if found is None:
            return None
        corner = upload(gram, found.R)
        corner_inverse = upload(gram, found.inverse)
        is_strong[block] = found.is_strong

        if block.stop < gram.shape[1]:
            rows = corner_inverse.T @ schur
            if found.growth > MAX_GROWTH:  # one step of refinement
                rows += corner_inverse.T @ (schur - corner.T @ rows)
            R[block, onwards] = rows
        R[block, block] = corner
        inverse[block, block] = corner_inverse

    _complete_inverse(R, inverse, blocks)
    return Cholesky(R, inverse, is_strong, _condition(gram[:, :p], inverse, upload(gram, norms)))


def _complete_inverse(R: Array, inverse: Array, blocks: list[slice]) -> None:
    """From the inverses of these blocks on the diagonal to that of their whole triangle."""
    if len(blocks) == 1:
        return
    halves = blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
    top, bottom = (slice(half[0].start, half[-1].stop) for half in halves)
    at_once = None if bottom.stop - top.start >= MIN_THREADED_COLUMNS else 1
    list(ops.parallel_map(functools.partial(_complete_inverse, R, inverse), halves, at_once))

    def fill(span: slice) -> None:
        rows = slice(top.start + span.start, top.start + span.stop)
        onwards = slice(rows.start, top.stop)
        product = inverse[rows, onwards] @ R[onwards, bottom]
        inverse[rows, bottom] = -product @ inverse[bottom, bottom]

    list(ops.parallel_map(fill, ops.spans(top.stop - top.start, TASK_ROWS), at_once))


def _factorise_block(matrix: np.ndarray, norms: np.ndarray, min_pivot: float) -> _Corner | None:
    scaled = matrix / norms / norms[:, None]
    upper = _upper_factor(scaled)
    if upper is not None and (is_strong := upper.diagonal() ** 2 > min_pivot).all():
        inverse = np.linalg.inv(upper)
    else:
        # With a jitter, the method passes the weak columns and shows them by their pivots.
        unit = np.eye(len(scaled))
        upper = _upper_factor(scaled + JITTER * unit)
        if upper is None:
            return None
        is_strong = upper.diagonal() ** 2 > min_pivot
        are_strong = is_strong & is_strong[:, None]
        upper = _upper_factor(np.where(are_strong, scaled, unit))
        if upper is None:
            return None
        inverse = are_strong * np.linalg.inv(upper)
        upper = are_strong * upper
    return _Corner(upper * norms, inverse / norms[:, None], is_strong, np.abs(inverse).max())


def _upper_factor(matrix: np.ndarray) -> np.ndarray | None:
    try:
        return np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None


def _condition(G: Array, inverse: Array, norms: Array) -> float:
    """No eigenvalue exceeds its matrix's trace. Where that is not enough, by the power method."""
    p = G.shape[0]
    bound = p * float(namespace(G).vecdot(inverse, inverse) @ (norms * norms))
    if not bound > HARMLESS_CONDITION:
        return bound
    start = upload(G, np.random.default_rng(0).standard_normal(p))
    matrices: list[Callable[[Array], Array]] = [
        lambda v: G @ (v / norms) / norms,
        lambda v: inverse @ (v * norms @ inverse) * norms,
    ]
    at_once = None if p >= MIN_THREADED_COLUMNS else 1
    return math.prod(
        ops.parallel_map(functools.partial(_largest_eigenvalue, start), matrices, at_once)
    )


def _largest_eigenvalue(v: Array, times: Callable[[Array], Array]) -> float:
    for _ in range(POWER_STEPS):
        v = times(v / (v @ v) ** 0.5)
    return math.sqrt(float(v @ v))
