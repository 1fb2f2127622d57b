"""The triangular factor from Gram products, which take a quarter of the time of a QR.

The normal equations lose as many digits as the condition of their scaled matrix has. So directions
with small eigenvalues are measured again on the rows themselves, as in Cholesky-QR2 (Yamamoto et
al., 2015), which gives them the accuracy of a QR.
"""

import functools
import operator
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, backend_of, full, namespace
from xpml.core.data.blocks import Block, Rows

CONDITION = 1e4  # an eigenvalue this many times below the largest is weak
RANGE = 1e250  # sums of squares beyond this, or below its inverse, have lost their digits
MAX_WEAK = 0.25  # of the directions; with more, the second pass saves little over a QR
MIN_WORK = 1e8  # rows times columns squared; a smaller QR takes no time worth saving
NOISE = 1e-12  # an eigenvalue that rounding alone could give a matrix with unit diagonal


class Remeasured(NamedTuple):
    """For the columns A = [1, X], the targets y and the weak directions Z = A W."""

    products: Array  # [A, y, Z]'Z
    stray: Array  # how many entries are not zero in columns whose squares sum to zero


def gram_factor(rows: Rows, origin: Array) -> Array | None:
    """R of [1, X, y] about the origin; None if only a QR would give it accurately."""
    gram = ops.for_algebra(
        rows.as_stored().reduce(
            lambda b: ops.shifted_gram(b.X, b.targets, b.weights, origin), operator.add
        )
    )
    xp, p = namespace(gram), gram.shape[0]
    squares = xp.linalg.diagonal(gram[:, :p])
    in_range = ((squares > 1 / RANGE) | (squares == 0)) & (squares < RANGE)
    if not bool(xp.all(in_range) & xp.all(xp.isfinite(gram))):
        return None
    if bool(xp.all(squares > 0)):
        norms = xp.sqrt(squares)
        scaled = gram[:, :p] / norms / norms[:, None]
        if not _count_weak(ops.decompose(xp.linalg.eigvalsh, scaled)):
            lower = ops.decompose(xp.linalg.cholesky, scaled)
            targets = ops.decompose(xp.linalg.solve, lower, gram[:, p:] / norms[:, None])
            return xp.concat([lower.T * norms, targets], axis=1)
    return _with_second_pass(rows, origin, gram) if rows.n_present * p * p >= MIN_WORK else None


def _count_weak(eigenvalues: Array) -> int:
    xp = namespace(eigenvalues)
    return int(xp.count_nonzero(eigenvalues * CONDITION <= xp.max(eigenvalues)))


def _with_second_pass(rows: Rows, origin: Array, gram: Array) -> Array | None:
    xp, (p, width) = namespace(gram), gram.shape
    squares = xp.linalg.diagonal(gram[:, :p])
    used, constant = xp.nonzero(squares > 0)[0], xp.nonzero(squares == 0)[0]
    norms = xp.sqrt(xp.take(squares, used))
    among_used = xp.take(xp.take(gram, used, axis=0), used, axis=1)
    values, V = ops.decompose(xp.linalg.eigh, among_used / norms / norms[:, None])  # ascending
    weak = max(1, _count_weak(values))
    if weak > MAX_WEAK * p:
        return None
    # The rotated columns are A W, and A is those times `back`. Constant columns stay exactly zero.
    W, back = full(gram, (p, V.shape[0]), 0.0), full(gram, (p, V.shape[0]), 0.0)
    ops.put(W, used, V / norms[:, None])
    ops.put(back, used, V * norms[:, None])
    directions, constant = map(rows.backend.asarray, (W[:, :weak], constant))
    products, stray = rows.reduce(
        functools.partial(_remeasure, origin, directions, constant),
        lambda a, b: Remeasured(*map(operator.add, a, b)),
    )
    if bool(stray > 0):
        return None
    # A step of block Cholesky: the strong directions are orthogonal, so their factor is diagonal.
    products, roots = backend_of(gram).asarray(products), xp.sqrt(values[weak:, None])
    across, targets = (W[:, weak:].T @ part / roots for part in (products[:p, :], gram[:, p:]))
    strong = [across @ back[:, :weak].T + roots * back[:, weak:].T, targets]
    among_weak, with_targets = products[width:, :], products[p:width, :].T
    root, rest = _square_root(
        among_weak - across.T @ across,
        with_targets - across.T @ targets,
        xp.sqrt(xp.linalg.diagonal(among_weak)),
    )
    halves = strong, [root @ back[:, :weak].T, rest]
    R = ops.triangular_factor(xp.concat([xp.concat(half, axis=1) for half in halves]))
    return xp.concat([R, full(R, (p - R.shape[0], width), 0.0)])


def _remeasure(origin: Array, W: Array, constant: Array, block: Block) -> Remeasured:
    xp, (n, d) = namespace(W), block.X.shape
    products, stray = full(W, (origin.shape[0] + 1 + W.shape[1], W.shape[1]), 0.0), full(W, (), 0.0)
    for span in ops.spans(n, ops.tile_rows(4 * d, at_least=64)):
        ones, X, y = ops.weighted_columns(block.X, block.targets, block.weights, origin, span)
        Z = ones * W[:1, :] + X @ W[1:, :]
        products += xp.concat([part.T @ Z for part in (ones, X, y, Z)])
        stray += xp.sum(as_float64(xp.take(X, constant - 1, axis=1) != 0))
    return Remeasured(products, stray)


def _square_root(gram: Array, right: Array, lengths: Array) -> tuple[Array, Array]:
    """F and t with F'F = gram and F't = right. Unlike Cholesky's, it takes a singular matrix.

    `lengths` are the sizes at which the matrix's columns were rounded.
    """
    xp = namespace(gram)
    lengths = xp.where(lengths > 0, lengths, 1.0)
    values, U = ops.decompose(xp.linalg.eigh, gram / lengths / lengths[:, None])
    roots = xp.where(values > NOISE, xp.sqrt(xp.abs(values)), 0.0)[:, None]
    targets = xp.where(roots > 0, U.T @ (right / lengths[:, None]) / roots, 0.0)
    return roots * U.T * lengths, targets
