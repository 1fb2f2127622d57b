"""The triangular factor from Gram products, which take a quarter of the time of a QR.

The normal equations lose as many digits as the condition of their scaled matrix has. So the weak
directions, those with small eigenvalues, are measured again on the rows themselves, as in
Cholesky-QR2 (Yamamoto et al., 2015). That gives them the accuracy of a QR.

Below, A = [1, X] has p columns, and the Gram matrix is A'[A, y].
"""

import functools
import operator
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, backend_of, full, namespace
from xpml.core.data.blocks import Block, Rows

MAX_CONDITION = 1e4  # an eigenvalue this many times below the largest is weak
MAX_SQUARES = 1e250  # sums of squares beyond this, or below its inverse, have lost their digits
MAX_WEAK_FRACTION = 0.25  # of the directions; with more, the second pass saves little over a QR
MIN_WORK = 1e8  # rows times columns squared; a smaller QR takes no time worth saving
ZERO_EIGENVALUE = 1e-12  # rounding alone could give so much in a matrix with unit diagonal


class SecondPass(NamedTuple):
    """Sums over the rows, for the weak directions Z = A W."""

    products: Array  # [A, y, Z]'Z
    n_underflowed: Array  # entries that are not 0, in columns whose squares sum to 0


def gram_factor(rows: Rows, origin: Array) -> Array | None:
    """R of [1, X, y] about the origin; None if only a QR would give it accurately."""

    def block_gram(block: Block) -> Array:
        return ops.shifted_gram(block.X, block.targets, block.weights, origin)

    gram = ops.for_algebra(rows.as_stored().reduce(block_gram, operator.add))
    if not _is_in_range(gram):
        return None
    R = _by_cholesky(gram)
    p = gram.shape[0]
    if R is None and rows.n_present * p * p >= MIN_WORK:
        return _with_second_pass(rows, origin, gram)
    return R


def _column_squares(gram: Array) -> Array:
    squares: Array = namespace(gram).linalg.diagonal(gram[:, : gram.shape[0]])
    return squares


def _is_in_range(gram: Array) -> bool:
    xp = namespace(gram)
    squares = _column_squares(gram)
    in_range = ((squares > 1 / MAX_SQUARES) | (squares == 0)) & (squares < MAX_SQUARES)
    return bool(xp.all(in_range) & xp.all(xp.isfinite(gram)))


def _count_weak(eigenvalues: Array) -> int:
    xp = namespace(eigenvalues)
    return int(xp.count_nonzero(eigenvalues * MAX_CONDITION <= xp.max(eigenvalues)))


def _by_cholesky(gram: Array) -> Array | None:
    """R from the Gram matrix alone; None if any direction is weak."""
    xp = namespace(gram)
    p = gram.shape[0]
    squares = _column_squares(gram)
    if not bool(xp.all(squares > 0)):
        return None
    norms = xp.sqrt(squares)
    scaled = gram[:, :p] / norms / norms[:, None]
    if _count_weak(ops.decompose(xp.linalg.eigvalsh, scaled)):
        return None
    lower = ops.decompose(xp.linalg.cholesky, scaled)
    targets = ops.decompose(xp.linalg.solve, lower, gram[:, p:] / norms[:, None])
    return xp.concat([lower.T * norms, targets], axis=1)


def _with_second_pass(rows: Rows, origin: Array, gram: Array) -> Array | None:
    """R with the weak directions measured again; None if a QR is needed or as quick."""
    xp = namespace(gram)
    p, width = gram.shape
    squares = _column_squares(gram)
    nonzero_columns = xp.nonzero(squares > 0)[0]
    zero_columns = xp.nonzero(squares == 0)[0]

    # Find the weak directions among the columns scaled to length 1. They come first in V.
    norms = xp.sqrt(xp.take(squares, nonzero_columns))
    submatrix = xp.take(xp.take(gram, nonzero_columns, axis=0), nonzero_columns, axis=1)
    eigenvalues, V = ops.decompose(xp.linalg.eigh, submatrix / norms / norms[:, None])
    n_weak = max(1, _count_weak(eigenvalues))
    if n_weak > MAX_WEAK_FRACTION * p:
        return None
    weak = slice(0, n_weak)
    strong = slice(n_weak, None)

    # The rotated columns are A W, and A = (A W) back'. Columns of zeros stay exactly zero.
    W = full(gram, (p, V.shape[0]), 0.0)
    ops.put(W, nonzero_columns, V / norms[:, None])
    back = full(gram, (p, V.shape[0]), 0.0)
    ops.put(back, nonzero_columns, V * norms[:, None])

    upload = rows.backend.asarray
    measure = functools.partial(_measure_weak, origin, upload(W[:, weak]), upload(zero_columns))
    measured = rows.reduce(measure, _add)
    if bool(measured.n_underflowed > 0):
        return None
    products = backend_of(gram).asarray(measured.products)
    columns_by_weak = products[:p, :]
    targets_by_weak = products[p:width, :]
    weak_by_weak = products[width:, :]

    # A step of block Cholesky. The strong directions are orthogonal, so their factor is diagonal.
    diagonal = xp.sqrt(eigenvalues[strong, None])
    coupling = W[:, strong].T @ columns_by_weak / diagonal
    strong_targets = W[:, strong].T @ gram[:, p:] / diagonal
    weak_factor, weak_targets = _square_root(
        weak_by_weak - coupling.T @ coupling,  # the Schur complement
        targets_by_weak.T - coupling.T @ strong_targets,
        xp.sqrt(xp.linalg.diagonal(weak_by_weak)),
    )

    # Rotate back to the columns of A, and make the factor triangular again.
    strong_rows = coupling @ back[:, weak].T + diagonal * back[:, strong].T
    weak_rows = weak_factor @ back[:, weak].T
    stacked = [
        xp.concat([strong_rows, strong_targets], axis=1),
        xp.concat([weak_rows, weak_targets], axis=1),
    ]
    R = ops.triangular_factor(xp.concat(stacked))
    return xp.concat([R, full(R, (p - R.shape[0], width), 0.0)])


def _measure_weak(origin: Array, W: Array, zero_columns: Array, block: Block) -> SecondPass:
    xp = namespace(W)
    n, d = block.X.shape
    n_weak = W.shape[1]
    products = full(W, (1 + origin.shape[0] + n_weak, n_weak), 0.0)
    n_underflowed = full(W, (), 0.0)
    for span in ops.spans(n, ops.tile_rows(4 * d, at_least=64)):
        ones, X, y = ops.weighted_columns(block.dense_X, block.targets, block.weights, origin, span)
        Z = ones * W[:1, :] + X @ W[1:, :]
        products += xp.concat([part.T @ Z for part in (ones, X, y, Z)])
        n_underflowed += xp.sum(as_float64(xp.take(X, zero_columns - 1, axis=1) != 0))
    return SecondPass(products, n_underflowed)


def _add(a: SecondPass, b: SecondPass) -> SecondPass:
    return SecondPass(a.products + b.products, a.n_underflowed + b.n_underflowed)


def _square_root(gram: Array, right: Array, norms: Array) -> tuple[Array, Array]:
    """F and t with F'F = gram and F't = right. Unlike Cholesky's method, it takes any rank.

    `norms` are the sizes at which the matrix's columns were rounded.
    """
    xp = namespace(gram)
    norms = xp.where(norms > 0, norms, 1.0)
    eigenvalues, U = ops.decompose(xp.linalg.eigh, gram / norms / norms[:, None])
    roots = xp.where(eigenvalues > ZERO_EIGENVALUE, xp.sqrt(xp.abs(eigenvalues)), 0.0)[:, None]
    targets = xp.where(roots > 0, U.T @ (right / norms[:, None]) / roots, 0.0)
    return roots * U.T * norms, targets
