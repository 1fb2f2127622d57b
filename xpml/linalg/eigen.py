"""The largest eigenvalues of a symmetric matrix that is only multiplied, and their vectors.

Block Lanczos with thick restarts (Wu and Simon, 2000). The vectors stay on the device, and the
small projected matrix is on the host.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    Array,
    backend_of,
    contiguous,
    full,
    identity,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.exceptions import ConvergenceWarning, warn

BLOCK = 8  # vectors at a time, unless an eigenvalue is repeated that often
SPARE_BLOCKS = 10  # in the basis, beyond twice the wanted vectors
MAX_PRODUCTS = 5000
LOOK_SIZE = 24  # for each so many wanted vectors, a look at the residuals costs a further product
WEAK = 1e-14  # an eigenvalue of a block's products that rounding alone could give
ROUNDING = 1e-15  # of the largest eigenvalue; products resolve no smaller residual
TINY = 1e-300
# Residuals within NEARLY times their goal, which PATIENCE products do not halve, are rounding.
NEARLY, PATIENCE = 1e3, 200
SMALL = 400  # a matrix of this size is factorised sooner than iterated on


class Eigenpairs(NamedTuple):
    """Descending."""

    values: Array  # (k,)
    vectors: Array  # (size, k)


def largest_of_matrix(matrix: Array, k: int, tol: float) -> Eigenpairs:
    """Of a matrix that is at hand."""
    size = matrix.shape[0]
    if size > max(SMALL, 4 * _room(k)):
        return largest_eigenpairs(lambda V: ops.times(matrix, V), matrix, size, k, tol)
    return largest_at_once(matrix, k)


def largest_at_once(matrix: Array, k: int) -> Eigenpairs:
    """From a whole factorisation."""
    xp = namespace(matrix)
    values, vectors = ops.decompose(xp.linalg.eigh, matrix)
    return Eigenpairs(xp.flip(values)[:k], xp.flip(vectors, axis=1)[:, :k])


def _room(k: int, width: int = BLOCK) -> int:
    return 2 * k + SPARE_BLOCKS * width


def largest_eigenpairs(
    times: Callable[[Array], Array], like: Array, size: int, k: int, tol: float, width: int = BLOCK
) -> Eigenpairs:
    """Until each residual is at most `tol` of its own eigenvalue. Vectors lie beside `like`."""
    room, random = _room(k, width), np.random.default_rng(0)
    if size <= room + width:
        return largest_at_once(times(identity(like, size)), k)
    what = f"a basis for {k:,} directions in {size:,} dimensions"
    require_memory(backend_of(like), 3 * 8 * room * size, what, "ask for fewer")
    basis, projected, used = full(like, (room, size), 0.0), np.zeros((room, room)), 0
    block = upload(like, random.standard_normal((width, size)))
    best, best_at = math.inf, 0  # the residuals when they had last halved
    for products in range(1, MAX_PRODUCTS + 1):
        ops.stop_if_cancelled()
        new = slice(used, used := used + width)
        basis[new, :] = block = _orthonormal(block, basis[: new.start, :], random)
        block, along = _without(contiguous(times(contiguous(block.T)).T), basis[:used, :])
        projected[new, :used] = to_numpy(along)
        is_full = used + width > room
        if not is_full and products % (1 + k // LOOK_SIZE) and products < MAX_PRODUCTS:
            continue
        values, vectors = np.linalg.eigh(projected[:used, :used])  # which reads the lower triangle
        values, vectors = values[::-1], vectors[:, ::-1]
        last = vectors[new, :k]
        residuals = np.sqrt(np.abs(np.sum(last * (to_numpy(block @ block.T) @ last), axis=0)))
        allowed = np.maximum(tol * values[:k], ROUNDING * abs(values[0]))
        if (excess := float(np.max(residuals / (allowed + TINY)))) < best / 2 and used >= k:
            best, best_at = excess, products
        is_stuck = excess < NEARLY and products - best_at > PATIENCE
        if used >= k and (excess <= 1 or is_stuck):
            break
        if is_full:
            kept = (k + room) // 2 - width
            basis[:kept, :] = _combined(upload(like, vectors[:, :kept].T), basis[:used, :])
            projected[:kept, :kept], vectors, used = np.diag(values[:kept]), np.eye(kept), kept
    else:
        warn(
            f"after {MAX_PRODUCTS:,} products, the eigenvectors' residuals are up to "
            f"{excess:.2g} times what {tol:.2g} allows; ask for fewer, or raise tol",
            ConvergenceWarning,
        )
    if width < k:
        spreads = values[: k - width] - values[width - 1 : k - 1]
        if (spreads <= allowed[: k - width]).any():  # a block finds no more copies than its width
            return largest_eigenpairs(times, like, size, k, tol, k)
    found = _combined(upload(like, vectors[:, :k].T), basis[:used, :])
    return Eigenpairs(upload(like, values[:k]), found.T)


def _combined(factors: Array, basis: Array) -> Array:
    """factors @ basis."""
    parts = ops.spans(basis.shape[1], 4 * ops.tile_rows(basis.shape[0]))
    return namespace(basis).concat(
        [*ops.parallel_map(lambda s: factors @ basis[:, s], parts)], axis=1
    )


def _without(block: Array, basis: Array) -> tuple[Array, Array]:
    """The part of each row that is orthogonal to the basis, and its coordinates in the basis."""
    width = 4 * ops.tile_rows(basis.shape[0])
    along = ops.sum_tiles(lambda s: block[:, s] @ basis[:, s].T, basis.shape[1], width)
    return block - _combined(along, basis), along


def _orthonormal(block: Array, basis: Array, random: np.random.Generator) -> Array:
    """Orthonormal rows that span the block, beside the basis. Those that it lacks are drawn."""
    for attempt in range(8):
        values, vectors = np.linalg.eigh(to_numpy(block @ block.T))
        floor = WEAK * values[-1] or 1.0
        block = upload(block, (vectors / np.sqrt(np.maximum(values, floor))).T) @ block
        if attempt and values[0] > 0.5:
            break
        if attempt and (lost := values <= max(floor, WEAK)).any():
            block = block + upload(block, lost[:, None] * random.standard_normal(block.shape))
        block = _without(block, basis)[0] if basis.shape[0] else block
    return block
