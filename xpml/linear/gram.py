"""The triangular factor from Gram products, which take a quarter of the time of a QR.

The normal equations lose as many digits as the condition of their scaled matrix has. So directions
with small eigenvalues are measured again on the rows themselves, as in Cholesky-QR2 (Yamamoto et
al., 2015), which gives them the accuracy of a QR.
"""

import functools
import operator
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace
from xpml.core.blocks import Block, Rows

CONDITION = 1e4  # an eigenvalue this many times below the largest is weak
RANGE = 1e250  # sums of squares beyond this, or below its inverse, have lost their digits
MOST_WEAK = 0.25  # of the directions; with more, the second pass saves little over a QR
LEAST_WORK = 1e8  # rows times columns squared; a smaller QR takes no time worth saving
NOISE = 1e-14  # an eigenvalue of a matrix with unit diagonal, for each of its rows


class Remeasured(NamedTuple):
    """For the columns A = [1, X], the targets y and the weak directions Z = A W."""

    products: Array  # [A, y, Z]'Z
    stray: Array  # how many entries are not zero in columns whose squares sum to zero


def gram_factor(rows: Rows, origin: Array) -> Array | None:
    """R of [1, X, y] about the origin; None if only a QR would give it accurately."""
    gram = rows.reduce(lambda b: ops.shifted_gram(b.X, b.targets, b.weights, origin), operator.add)
    xp, p = namespace(gram), gram.shape[0]
    squares = xp.linalg.diagonal(gram[:, :p])
    in_range = ((squares > 1 / RANGE) | (squares == 0)) & (squares < RANGE)
    if not bool(xp.all(in_range) & xp.all(xp.isfinite(gram))):
        return None
    norms = xp.where(squares > 0, xp.sqrt(squares), 1.0)
    scaled = gram[:, :p] / norms / norms[:, None]
    spectrum = xp.linalg.eigvalsh(scaled)
    weak = int(xp.count_nonzero(spectrum * CONDITION <= xp.max(spectrum)))
    if weak:
        repays = weak <= MOST_WEAK * p and rows.n_present * p * p >= LEAST_WORK
        return _with_second_pass(rows, origin, gram) if repays else None
    lower = xp.linalg.cholesky(scaled)
    targets = xp.linalg.solve(lower, gram[:, p:] / norms[:, None])
    return xp.concat([lower.T * norms, targets], axis=1)


def _with_second_pass(rows: Rows, origin: Array, gram: Array) -> Array | None:
    xp, (p, width) = namespace(gram), gram.shape
    squares = xp.linalg.diagonal(gram[:, :p])
    used, constant = xp.nonzero(squares > 0)[0], xp.nonzero(squares == 0)[0]
    norms = xp.sqrt(xp.take(squares, used))
    among_used = xp.take(xp.take(gram, used, axis=0), used, axis=1)
    values, V = xp.linalg.eigh(among_used / norms / norms[:, None])  # ascending
    weak = max(1, int(xp.count_nonzero(values * CONDITION <= values[-1])))
    # The rotated columns are A W, and A is those times `back`. Constant columns stay exactly zero.
    W, back = full(gram, (p, V.shape[0]), 0.0), full(gram, (p, V.shape[0]), 0.0)
    ops.put(W, used, V / norms[:, None])
    ops.put(back, used, V * norms[:, None])
    products, stray = rows.reduce(
        functools.partial(_remeasure, origin, W[:, :weak], constant),
        lambda a, b: Remeasured(*map(operator.add, a, b)),
    )
    if bool(stray > 0):
        return None
    strong = W[:, weak:]
    across = strong.T @ products[:p, :]
    diagonal = xp.eye(strong.shape[1], dtype=xp.float64, device=gram.device) * values[weak:]
    halves = [products[width:, :], across.T], [across, diagonal]
    rotated = xp.concat([xp.concat(half, axis=1) for half in halves])
    right = xp.concat([products[p:width, :].T, strong.T @ gram[:, p:]])
    root, targets = _square_root(rotated, right)
    R = ops.triangular_factor(xp.concat([root @ back.T, targets], axis=1))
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


def _square_root(gram: Array, right: Array) -> tuple[Array, Array]:
    """F and t with F'F = gram and F't = right. Unlike Cholesky's, it takes a singular matrix."""
    xp = namespace(gram)
    lengths = xp.sqrt(xp.linalg.diagonal(gram))
    lengths = xp.where(lengths > 0, lengths, 1.0)
    values, U = xp.linalg.eigh(gram / lengths / lengths[:, None])
    roots = xp.where(values > NOISE * gram.shape[0], xp.sqrt(xp.abs(values)), 0.0)[:, None]
    targets = xp.where(roots > 0, U.T @ (right / lengths[:, None]) / roots, 0.0)
    return roots * U.T * lengths, targets
