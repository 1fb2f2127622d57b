"""The largest eigenpairs of a symmetric matrix that is only multiplied.

Block Lanczos with thick restarts (Wu and Simon, 2000). The basis stays on the device, with one
vector in each row, and the small projected matrix is on the host.
"""

import math
from collections.abc import Callable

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
from xpml.linalg.eigen import Eigenpairs, largest_at_once

BLOCK_SIZE = 8  # vectors in one product, unless an eigenvalue is repeated that often
SPARE_BLOCKS = 10  # in the basis, beyond twice the wanted vectors
BASIS_COPIES = 3  # that a restart holds at once
MAX_PRODUCTS = 5000
MAX_DIRECT_SIZE = 400  # a matrix of this size is factorised sooner than iterated on
MAX_CHEAP_SIZE = 1500  # up to this, a product with a matrix costs less than a check for convergence
# For each so many wanted vectors, a check for convergence costs as much as one more product.
VECTORS_PER_PRODUCT = 24
MIN_RESIDUAL = 1e-15  # of the largest eigenvalue; products resolve no smaller one
TINY = 1e-300  # keeps a divisor from being 0
# Residuals that are within NEARLY_CONVERGED times their goal, and that PATIENCE products do not
# halve, are rounding error.
NEARLY_CONVERGED = 1e3
PATIENCE = 200
DEPENDENT = 1e-14  # an eigenvalue of a block's Gram matrix that rounding alone could give
MAX_ORTHOGONALISATIONS = 8  # of one block; two are enough unless it has lost directions


def largest_of_matrix(matrix: Array, k: int, tol: float) -> Eigenpairs:
    """The k largest eigenpairs of an explicit matrix, by the quicker of the two methods."""
    size = matrix.shape[0]
    if size > max(MAX_DIRECT_SIZE, 4 * _basis_capacity(k, BLOCK_SIZE)):
        is_cheap = size <= MAX_CHEAP_SIZE
        return lanczos(lambda V: ops.times(matrix, V), matrix, size, k, tol, is_cheap=is_cheap)
    return largest_at_once(matrix, k)


def lanczos(
    times: Callable[[Array], Array],
    like: Array,
    size: int,
    k: int,
    tol: float,
    block_size: int = BLOCK_SIZE,
    is_cheap: bool = False,
) -> Eigenpairs:
    """The k largest eigenpairs of the matrix that `times` applies, as arrays beside `like`.

    It ends when each residual is at most `tol` of its own eigenvalue. If a product `is_cheap`
    beside a check for that, the check waits until the basis is full.
    """
    capacity = _basis_capacity(k, block_size)
    if size <= capacity + block_size:
        return largest_at_once(times(identity(like, size)), k)
    what = f"a basis for {k:,} directions in {size:,} dimensions"
    require_memory(backend_of(like), BASIS_COPIES * 8 * capacity * size, what, "ask for fewer")

    random = np.random.default_rng(0)
    basis = full(like, (capacity, size), 0.0)
    projected = np.zeros((capacity, capacity))  # only its lower triangle is filled and read
    used = 0
    block = upload(like, random.standard_normal((block_size, size)))
    gram = to_numpy(block @ block.T)
    check_every = MAX_PRODUCTS if is_cheap else 1 + k // VECTORS_PER_PRODUCT
    progress = _Progress()

    for n_products in range(1, MAX_PRODUCTS + 1):
        ops.stop_if_cancelled()

        # Extend the basis by one block. What its product has outside the basis is the next block.
        newest = slice(used, used + block_size)
        block = _orthonormalise(block, gram, basis[:used, :], random)
        basis[newest, :] = block
        used += block_size
        product = contiguous(times(contiguous(block.T)).T)
        block, coordinates = _project_out(product, basis[:used, :])
        projected[newest, :used] = to_numpy(coordinates)
        gram = to_numpy(block @ block.T)

        is_full = used + block_size > capacity
        if not (is_full or n_products % check_every == 0 or n_products == MAX_PRODUCTS):
            continue

        # Rayleigh-Ritz, and the check for convergence.
        values, vectors = np.linalg.eigh(projected[:used, :used])
        values = values[::-1]
        vectors = vectors[:, ::-1]
        allowed = np.maximum(tol * values[:k], MIN_RESIDUAL * abs(values[0]))
        excess = float(np.max(_residual_norms(gram, vectors[newest, :k]) / (allowed + TINY)))
        if used >= k and progress.has_ended(excess, n_products):
            break

        # The thick restart: the leading Ritz vectors become the basis.
        if is_full:
            kept = (k + capacity) // 2 - block_size
            basis[:kept, :] = _combine(upload(like, vectors[:, :kept].T), basis[:used, :])
            projected[:kept, :kept] = np.diag(values[:kept])
            vectors = np.eye(kept)
            used = kept
    else:
        warn(
            f"after {MAX_PRODUCTS:,} products, the eigenvectors' residuals are up to "
            f"{excess:.2g} times what {tol:.2g} allows; ask for fewer, or raise tol",
            ConvergenceWarning,
        )

    if _may_lack_copies(values[:k], allowed, block_size):
        return lanczos(times, like, size, k, tol, k, is_cheap)
    ritz_vectors = _combine(upload(like, vectors[:, :k].T), basis[:used, :])
    return Eigenpairs(upload(like, values[:k]), ritz_vectors.T)


def _basis_capacity(k: int, block_size: int) -> int:
    return 2 * k + SPARE_BLOCKS * block_size


def _residual_norms(gram: np.ndarray, newest_coordinates: np.ndarray) -> np.ndarray:
    """From the Gram matrix of the next block.

    A Ritz vector's residual is that block, combined by the vector's coordinates in the newest.
    """
    squares = np.sum(newest_coordinates * (gram @ newest_coordinates), axis=0)
    norms: np.ndarray = np.sqrt(np.abs(squares))
    return norms


class _Progress:
    """Remembers when the residuals last halved."""

    def __init__(self) -> None:
        self.excess = math.inf
        self.n_products = 0

    def has_ended(self, excess: float, n_products: int) -> bool:
        """`excess` is the largest ratio of a residual to its goal."""
        if excess < self.excess / 2:
            self.excess = excess
            self.n_products = n_products
        has_stalled = excess < NEARLY_CONVERGED and n_products - self.n_products > PATIENCE
        return excess <= 1 or has_stalled


def _may_lack_copies(values: np.ndarray, allowed: np.ndarray, block_size: int) -> bool:
    """Whether a value is repeated `block_size` times, which is the most that a block can find."""
    count = len(values) - block_size
    if count <= 0:
        return False
    spreads = values[:count] - values[block_size - 1 : -1]
    return bool((spreads <= allowed[:count]).any())


def _combine(factors: Array, basis: Array) -> Array:
    """factors @ basis, in parallel."""
    spans = ops.spans(basis.shape[1], 4 * ops.tile_rows(basis.shape[0]))
    if len(spans) == 1:
        return factors @ basis
    parts = ops.parallel_map(lambda span: factors @ basis[:, span], spans)
    return namespace(basis).concat(list(parts), axis=1)


def _project_out(block: Array, basis: Array) -> tuple[Array, Array]:
    """The part of each row that is orthogonal to the basis, and its coordinates in the basis."""

    def tile(span: slice) -> Array:
        return block[:, span] @ basis[:, span].T

    coordinates = ops.sum_tiles(tile, basis.shape[1], 4 * ops.tile_rows(basis.shape[0]))
    return block - _combine(coordinates, basis), coordinates


def _orthonormalise(
    block: Array, gram: np.ndarray, basis: Array, random: np.random.Generator
) -> Array:
    """Orthonormal rows that span the block and are orthogonal to the basis.

    `gram` has the products of the block's rows. If those are dependent, random ones make up
    their number.
    """
    for attempt in range(MAX_ORTHOGONALISATIONS):
        values, vectors = np.linalg.eigh(gram)
        floor = DEPENDENT * values[-1] or 1.0
        block = upload(block, (vectors / np.sqrt(np.maximum(values, floor))).T) @ block
        if attempt > 0:
            if values[0] > 0.5:  # the last projection removed little, so it was accurate
                break
            is_lost = values <= max(floor, DEPENDENT)
            if is_lost.any():
                replacements = is_lost[:, None] * random.standard_normal(block.shape)
                block = block + upload(block, replacements)
        if basis.shape[0]:
            block, _ = _project_out(block, basis)
        gram = to_numpy(block @ block.T)
    return block
