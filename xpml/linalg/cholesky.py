"""Cholesky's method by blocks, with the factor's inverse and an estimate of the condition.

The array API has no triangular solve, so inverses of panels on the diagonal take its place. Small
blocks are factorised and inverted on the host, and all the rest is matrix products.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, astype, namespace, to_numpy, upload

BLOCK = 56  # columns; enough for quick products, and few enough that inverting them costs little
PANEL_BLOCKS = 4  # are inverted together, so that a substitution takes few steps
MIN_THREADED_COLUMNS = 400  # from so many on, these steps take far longer than waking a thread
TASK_ROWS = 128  # of the inverse; their products skip most of its zeros, and are still quick
MAX_SQUARES = 1e250  # sums of squares beyond this, or below its inverse, have lost their digits
MAX_GROWTH = 16  # a product with a larger inverse has a digit less than a triangular solve
JITTER = 1e-9  # on a unit diagonal, it outweighs rounding and is far below any pivot that counts
POWER_STEPS = 3  # from a random start, they find an extreme eigenvalue within a small factor
HARMLESS_CONDITION = 1e4  # a bound below this needs no closer estimate


class Cholesky:
    """R'R = G in the strong columns: those that the ones before them do not nearly explain.

    The rows of R that belong to weak columns are 0, as are those rows and columns of the inverse.
    `norm` and `inverse_norm` are estimates for the strong part of G, scaled to a unit diagonal.
    """

    def __init__(
        self, G: Array, R: Array, inverse: Array, panels: list[slice], is_strong: np.ndarray
    ) -> None:
        """Of the `inverse`, only the squares of the `panels` on its diagonal are filled in."""
        self.R = R  # (p, p + targets) upper triangular, and then R^-T times the columns after G
        self.is_strong = is_strong  # (p,)
        self._inverse = inverse
        self._panels = panels
        self.norm, self.inverse_norm = self._estimate_norms(G)
        self.condition = self.norm * self.inverse_norm

    @functools.cached_property
    def inverse(self) -> Array:
        """(p, p), of R's triangle. It costs as much as the factor did."""
        _complete_inverse(self.R, self._inverse, self._panels)
        return self._inverse

    def back_substitute(self, B: Array) -> Array:
        """R^-1 B, for a matrix B of p rows."""
        *others, last = self._panels
        X: Array = self._inverse[last, last] @ B[last, :]
        for panel in reversed(others):
            rest = B[panel, :] - self.R[panel, panel.stop : last.stop] @ X
            X = namespace(X).concat([self._inverse[panel, panel] @ rest, X])
        return X

    def solve(self, B: Array) -> Array:
        """G^-1 B."""
        first, *others = self._panels
        Y = self._inverse[first, first].T @ B[first, :]
        for panel in others:
            rest = B[panel, :] - self.R[: panel.start, panel].T @ Y
            Y = namespace(Y).concat([Y, self._inverse[panel, panel].T @ rest])
        return self.back_substitute(Y)

    def _estimate_norms(self, G: Array) -> tuple[float, float]:
        """No eigenvalue exceeds its matrix's trace. Where that is too large, the power method."""
        xp = namespace(G)
        p = G.shape[0]
        squares = diagonal_of(G)
        if len(self._panels) == 1:
            inverse_trace = float(xp.vecdot(self._inverse, self._inverse) @ squares)
            if not p * inverse_trace > HARMLESS_CONDITION:
                return p, inverse_trace

        norms = xp.sqrt(xp.where(squares > 0, squares, 1.0))
        start = _like(G, np.random.default_rng(0).standard_normal(p))
        matrices: list[Callable[[Array], Array]] = [
            lambda v: G @ (v / norms) / norms,
            lambda v: self.solve((v * norms)[:, None])[:, 0] * norms,
        ]
        at_once = None if p >= MIN_THREADED_COLUMNS else 1
        estimate = functools.partial(_largest_eigenvalue, start)
        norm, inverse_norm = ops.parallel_map(estimate, matrices, at_once)
        return norm, inverse_norm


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
    None if rounding has made G indefinite. The factor has the precision of G.
    """
    xp = namespace(gram)
    p = gram.shape[0]
    squares = to_numpy(diagonal_of(gram))
    norms = np.sqrt(np.where(squares > 0, squares, 1.0), dtype=np.float64)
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
        corner = _like(gram, found.R)
        corner_inverse = _like(gram, found.inverse)
        is_strong[block] = found.is_strong

        if block.stop < gram.shape[1]:
            rows = corner_inverse.T @ schur
            if found.growth > MAX_GROWTH:  # one step of refinement
                rows += corner_inverse.T @ (schur - corner.T @ rows)
            R[block, onwards] = rows
        R[block, block] = corner
        inverse[block, block] = corner_inverse

    groups = [blocks[span] for span in ops.spans(len(blocks), PANEL_BLOCKS)]
    at_once = None if p >= MIN_THREADED_COLUMNS else 1
    list(ops.parallel_map(functools.partial(_complete_inverse, R, inverse), groups, at_once))
    panels = [slice(group[0].start, group[-1].stop) for group in groups]
    return Cholesky(gram[:, :p], R, inverse, panels, is_strong)


def _like(gram: Array, values: np.ndarray) -> Array:
    """Beside the matrix, and in its precision."""
    return astype(upload(gram, values), gram.dtype)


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


def _largest_eigenvalue(v: Array, times: Callable[[Array], Array]) -> float:
    for _ in range(POWER_STEPS):
        v = times(v / (v @ v) ** 0.5)
    return math.sqrt(float(v @ v))
