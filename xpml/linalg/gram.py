"""The factor of least squares from Gram products, which take a quarter of the time of a QR.

The normal equations lose as many digits as the condition of their scaled matrix has. So what is
left of the weak columns, those that others nearly explain, is measured again on the rows
themselves, as in Cholesky-QR2 (Yamamoto et al., 2015). That gives them the accuracy of a QR.

Below, A = [1, X] has p columns, and the Gram matrix is A'[A, y].
"""

import functools
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    Array,
    ArrayLike,
    as_float64,
    backend_of,
    full,
    identity,
    is_array,
    namespace,
    to_numpy,
    upload,
)
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.moments import gram_matrix
from xpml.core.validation import already_checked, check_finite
from xpml.linalg.cholesky import Cholesky, cholesky, diagonal_of, is_in_range

MAX_CONDITION = 1e4  # of the strong columns' Gram matrix; it leaves twelve digits
# Each is tried in turn, until the strong columns are well enough conditioned.
MIN_PIVOTS = (1e-4, 3e-3, 0.1)
# From so many columns on, a factor that fails costs more than further weak columns do.
MIN_WIDE_COLUMNS = 400
WIDE_MIN_PIVOTS = (3e-3, 0.02, 0.1, 1e-4)
# With fewer rows for each column, the last pivots fall to 0, and the condition grows fast.
NEARLY_SQUARE = 1.005
SQUARE_MIN_PIVOTS = (0.02, 0.1)
# With more weak columns than both of these, the second pass saves little over a QR.
MAX_WEAK = 200
MAX_WEAK_FRACTION = 0.25
# The rows of a nearly square table are ill-conditioned too, and have no second pass.
MIN_ROWS_PER_COLUMN = 0.99
MIN_WORK = 1e6  # rows times columns squared; a smaller QR takes no time worth saving
ZERO_EIGENVALUE = 1e-12  # rounding alone could give so much in a matrix with unit diagonal
MAX_LIGHT_COLUMNS = 128  # up to so many, the Gram products cost no more than a few passes over X


class SecondPass(NamedTuple):
    """Sums over the rows, for the weak columns' rotated residuals Z = A W."""

    products: Array  # [A, y, Z]'Z
    n_underflowed: Array  # entries that are not 0, in columns whose squares sum to 0


def checked_by_gram(X: ArrayLike, sample_weight: ArrayLike = None) -> AbstractContextManager[None]:
    """Within this, an array whose fit starts with light Gram products is not searched for NaN.

    Any NaN or infinity reaches their diagonal, and `refuse_non_finite` then finds it.
    Weights may leave too few rows for a Gram matrix.
    """
    if sample_weight is not None or not is_array(X) or X.ndim != 2:
        return nullcontext()
    n, d = X.shape
    return already_checked(X) if d <= MAX_LIGHT_COLUMNS and n > d + 1 else nullcontext()


def refuse_non_finite(rows: Rows) -> None:
    """Search the rows for NaN and infinity, naming the first."""
    if not rows.as_stored().is_sparse:  # those were searched when they were read
        rows.reduce(_check_block, lambda *_: None)


def _check_block(block: Block) -> None:
    check_finite(block.dense_X, "X", first_row=block.start)


def usable_gram(rows: Rows, origin: Array) -> Array | None:
    """The Gram matrix; None if there are too few rows to repay it, or it is out of range."""
    if rows.n_present < MIN_ROWS_PER_COLUMN * (1 + rows.n_features):
        return None
    gram = gram_matrix(rows.as_stored(), origin)
    if is_in_range(gram):
        return gram
    refuse_non_finite(rows)
    return None


def gram_factor(rows: Rows, origin: Array, gram: Array, max_condition: float) -> Cholesky | None:
    """With R complete in the weak columns too; None if only a QR would give it accurately."""
    p = gram.shape[0]
    is_zero = to_numpy(diagonal_of(gram)) == 0
    repays_second_pass = rows.n_present * p * p >= MIN_WORK
    max_weak = max(MAX_WEAK, MAX_WEAK_FRACTION * p) if repays_second_pass else 0
    for min_pivot in _min_pivots(rows.n_present, p) if repays_second_pass else MIN_PIVOTS[:1]:
        factor = cholesky(gram, min_pivot)
        if factor is None:
            continue
        n_weak = np.count_nonzero(~factor.is_strong & ~is_zero)
        if n_weak <= max_weak and factor.condition <= max_condition:
            if factor.is_strong.all():
                return factor
            return _with_second_pass(rows, origin, gram, factor, is_zero)
    return None


def _min_pivots(n: int, p: int) -> tuple[float, ...]:
    if n < NEARLY_SQUARE * p:
        return SQUARE_MIN_PIVOTS
    return WIDE_MIN_PIVOTS if p >= MIN_WIDE_COLUMNS else MIN_PIVOTS


def _with_second_pass(
    rows: Rows, origin: Array, gram: Array, factor: Cholesky, is_zero: np.ndarray
) -> Cholesky | None:
    """The factor with its weak columns filled in; None if a column's squares have underflowed."""
    xp = namespace(gram)
    p, width = gram.shape
    R = factor.R
    place = rows.backend.asarray
    count_underflowed = functools.partial(
        _count_underflowed, origin, place(np.flatnonzero(is_zero) - 1)
    )
    weak = upload(gram, np.flatnonzero(~factor.is_strong & ~is_zero))
    n_weak = weak.shape[0]
    if n_weak == 0:
        return None if bool(rows.reduce(count_underflowed, operator.add) > 0) else factor

    # Regress the weak columns on the strong ones.
    inverse = factor.inverse
    weak_products = xp.take(gram, weak, axis=1)
    effects = inverse.T @ weak_products
    slopes = inverse @ effects
    W = -slopes
    ops.put(W, weak, identity(gram, n_weak))

    # Rotate the residuals to be nearly orthogonal, so that none hides another, and measure them.
    norms = xp.sqrt(xp.take(diagonal_of(gram), weak))[:, None]
    estimate = xp.take(weak_products, weak, axis=0) - effects.T @ effects
    _, V = ops.decompose(xp.linalg.eigh, estimate / norms / norms.T)
    W = W @ (V / norms)
    back = (V * norms).T
    measured = rows.reduce(functools.partial(_measure, origin, place(W), count_underflowed), _add)
    if bool(measured.n_underflowed > 0):
        return None
    products = backend_of(gram).asarray(measured.products)
    columns_by_weak = products[:p, :]
    targets_by_weak = products[p:width, :]
    weak_by_weak = products[width:, :]

    # A step of block Cholesky on the strong columns and the residuals.
    coupling = inverse.T @ columns_by_weak
    weak_factor, weak_targets = _square_root(
        weak_by_weak - coupling.T @ coupling,  # the Schur complement
        targets_by_weak.T - coupling.T @ R[:, p:],
        xp.sqrt(xp.linalg.diagonal(weak_by_weak)),
    )

    # A weak column is its residual plus its fit.
    weak_columns = R[:, :p] @ slopes + coupling @ back
    ops.put(weak_columns, weak, weak_factor @ back)
    ops.put(R, weak, weak_columns, axis=1)
    ops.put(R[:, p:], weak, weak_targets)
    return factor


def _count_underflowed(origin: Array, zero_columns: Array, block: Block) -> Array:
    xp = namespace(origin)
    if zero_columns.shape[0] == 0:
        return full(origin, (), 0.0)
    columns = xp.take(block.present().dense_X, zero_columns, axis=1)
    return as_float64(xp.count_nonzero(columns != xp.take(origin, zero_columns)))


def _measure(
    origin: Array, W: Array, count_underflowed: Callable[[Block], Array], block: Block
) -> SecondPass:
    xp = namespace(W)
    block = block.present()
    X = block.dense_X
    d = X.shape[1]
    Z = ops.shifted_times(X, origin[:d], W[1:, :], W[0, :], False)
    weighted = Z if block.weights is None else Z * block.weights[:, None]
    columns_by_weak = ops.shifted_cross(X, Z, block.weights, origin[:d])
    y = block.targets - origin[d:]
    products = xp.concat([columns_by_weak, y.T @ weighted, Z.T @ weighted])
    return SecondPass(products, count_underflowed(block))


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
