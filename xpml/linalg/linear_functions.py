"""Linear functions of rows, which is all that a fitted linear model has to evaluate.

A solver finds ``(x - origin) . w + level``, which is accurate however far the rows lie from 0.
Users see and edit ``x . coef_ + intercept_``. `public_coefficients` goes from the first form to
the second, and `EditableLinearFunctions` goes back at each prediction.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    DType,
    Matrix,
    as_float64,
    astype,
    contiguous,
    namespace,
    to_numpy,
)
from xpml.core.attributes import dense_if_affordable
from xpml.core.remainders import rounded, with_remainder

# An intercept that was refined on its own may differ from level - origin . w by this fraction of
# the sizes of those terms.
PRODUCT_ROUNDING = 4 * 2.0**-52
# Sparse rows with so many entries for each column repay a transposed copy of the weights, with
# which each entry is multiplied for several functions at once.
MIN_ENTRIES_PER_COLUMN = 8


class DenseWeights:
    """An array w of shape (functions, d), with any remainder of its rounding."""

    def __init__(self, w: Array, remainder: Array | None = None) -> None:
        self.w = w
        self.remainder = remainder
        self._whole: Array | None = None

    def whole(self) -> Array:
        """w in float64."""
        if self._whole is None:
            self._whole = _in_float64(self.w, self.remainder)
        return self._whole

    def columns(self, chosen: Array) -> Array:
        """Some columns of w, in float64."""
        xp = namespace(self.w)
        remainder = None if self.remainder is None else xp.take(self.remainder, chosen, axis=1)
        return _in_float64(xp.take(self.w, chosen, axis=1), remainder)

    def product_for(self, X: Matrix) -> Callable[[Matrix], Array]:
        """The function that gives ``rows @ w.T`` in float64, for tiles of X."""
        if not isinstance(X, CSR):
            return functools.partial(ops.times, W=self.whole().T)
        if X.nnz < MIN_ENTRIES_PER_COLUMN * X.width:
            return self._times_entries
        return functools.partial(ops.times, W=contiguous(self.whole().T))

    def _times_entries(self, X: Matrix) -> Array:
        """At a cost that does not grow with the width."""
        assert isinstance(X, CSR)
        return ops.sparse_times_rows(X, self.w, self.remainder)


class SparseWeights:
    """The same for a CSR matrix, whose used columns are held densely."""

    def __init__(self, w: CSR, remainder: CSR | None = None) -> None:
        """The remainder has its entries in the places of w's."""
        self.w = w.with_data(_in_float64(w.data, None if remainder is None else remainder.data))
        self.used = ops.used_columns(w)
        self.transposed = ops.as_dense(ops.transposed(ops.take_columns(self.w, self.used)))

    def whole(self) -> Array:
        """w as an array in float64."""
        return ops.as_dense(self.w)

    def columns(self, chosen: Array) -> Array:
        """The columns of w with these ascending numbers, as an array in float64."""
        return ops.as_dense(ops.take_columns(self.w, chosen))

    def product_for(self, X: Matrix) -> Callable[[Matrix], Array]:
        """The function that gives ``rows @ w.T`` in float64, for tiles of X."""
        return self._times

    def _times(self, X: Matrix) -> Array:
        return ops.times(ops.take_columns(ops.as_sparse(X), self.used), self.transposed)


Weights: TypeAlias = DenseWeights | SparseWeights


def _weights_of(w: Matrix, remainder: Matrix | None = None) -> Weights:
    if isinstance(w, CSR):
        return SparseWeights(w, None if remainder is None else ops.as_sparse(remainder))
    return DenseWeights(w, None if remainder is None else ops.as_dense(ops.as_row(remainder)))


def _in_float64(values: Array, remainder: Array | None) -> Array:
    return as_float64(values) if remainder is None else with_remainder(values, remainder)


@dataclass(frozen=True)
class LinearFunctions:
    """(x - origin) . w + intercept, for each row of w."""

    w: Matrix
    origin: Matrix | None  # a vector or one row; if it is dense, each tile of rows is made dense
    intercept: Array

    @functools.cached_property
    def _weights(self) -> Weights:
        return _weights_of(self.w)

    def tile_rows(self, X: Matrix) -> int:
        """How many rows like these to pass at once."""
        return _tile_rows(X, self.origin, self.w.shape[0])

    def __call__(self, X: Matrix) -> Array:
        """(rows, functions) in float64."""
        X = _shifted(X, self.origin)
        return self._weights.product_for(X)(X) + self.intercept

    def values(self, X: Matrix, dtype: DType) -> Array:
        """The same for any number of rows, in `dtype`."""
        return _evaluate(X, self.origin, self._weights, self.intercept, dtype)


def _is_dense(origin: Matrix | None) -> bool:
    return origin is not None and not isinstance(origin, CSR)


def _shifted(X: Matrix, origin: Matrix | None) -> Matrix:
    if origin is None:
        return X
    return ops.minus(ops.as_dense(X) if _is_dense(origin) else X, origin)


def _tile_rows(X: Matrix, origin: Matrix | None, n_functions: int) -> int:
    row_size = X.shape[1] if _is_dense(origin) else ops.row_size(X)
    return ops.tile_rows(max(row_size, n_functions), at_least=16)


def _evaluate(
    X: Matrix, origin: Matrix | None, weights: Weights, level: Array, dtype: DType
) -> Array:
    """(X - origin) w' + level, tile by tile."""
    if origin is not None and _is_dense(origin) and not isinstance(X, CSR):
        vector = as_float64(ops.as_dense(ops.as_row(origin))[0, :])
        is_narrow = dtype == namespace(X).float32
        return ops.shifted_times(X, vector, weights.whole().T, level, is_narrow)

    like_shifted_rows = origin if origin is not None and _is_dense(origin) else X
    times_w = weights.product_for(like_shifted_rows)

    def tile(span: slice) -> Array:
        return astype(times_w(_shifted(X[span, :], origin)) + level, dtype)

    return ops.map_tiles(tile, X.shape[0], _tile_rows(X, origin, level.shape[0]))


class Coefficients(NamedTuple):
    """x . coef + intercept, and the digits that rounding took from each of the two."""

    coef: Matrix  # (functions, d)
    intercept: Array  # (functions,) in the precision of `coef`
    remainder: Array  # (functions,) in float64: the intercept's
    coef_remainder: Matrix | None  # like `coef` but in float64; None if `coef` is in float64


def public_coefficients(
    w: Matrix, origin: Matrix | None, level: Array, dtype: DType
) -> Coefficients:
    """The public form of ``(x - origin) . w + level``, whose arrays are float64.

    If w or the intercept would overflow or underflow in `dtype`, both stay in float64. A sparse w
    becomes an array if that is affordable.
    """
    xp = namespace(level)
    if origin is None:
        intercept = level
        error = xp.zeros_like(level)
    else:
        high, low, _ = _value_at(origin, w if isinstance(w, CSR) else DenseWeights(w))
        total, error = ops.two_sum(level, -high)
        intercept, error = ops.two_sum(total, error - low)
    if dtype != xp.float64:
        dtype = rounded(xp.concat([xp.reshape(ops.entries(w), (-1,)), intercept]), dtype).dtype
    if dtype == xp.float64:
        return Coefficients(dense_if_affordable(w), intercept, error, None)

    def remainder_of(values: Array) -> Array:
        return values - as_float64(astype(values, dtype))

    return Coefficients(
        coef=dense_if_affordable(astype(w, dtype)),
        intercept=astype(intercept, dtype),
        remainder=remainder_of(intercept) + error,
        coef_remainder=dense_if_affordable(ops.map_entries(remainder_of, w)),
    )


def as_vector(coef: Matrix) -> Matrix:
    """The coefficients of one function, as a record keeps them: a vector, or one sparse row."""
    return coef if isinstance(coef, CSR) else coef[0, :]


def is_remainder_of(remainder: Matrix | None, coef: Matrix) -> bool:
    """Whether a stored remainder has the form of `coef`: dense, or CSR with the same places."""
    if isinstance(coef, CSR) and isinstance(remainder, CSR):
        places = zip(coef.arrays[1:], remainder.arrays[1:], strict=True)
        return all(np.array_equal(to_numpy(a), to_numpy(b)) for a, b in places)
    return remainder is None or not (isinstance(coef, CSR) or isinstance(remainder, CSR))


def _value_at(origin: Matrix, w: Weights | CSR) -> tuple[Array, Array, Array]:
    """origin . w as two float64 terms, whose sum does not depend on the order of adding.

    Adding a large number to each product and taking it off again rounds them all to one grid, on
    which sums are exact. So a model whose intercept cancels this value is as accurate on another
    backend, which adds in another order, as on the one that fitted it.

    The third result is the sum of the products' sizes.
    """
    xp = namespace(origin)
    if isinstance(w, CSR):
        origin = ops.as_sparse(ops.as_row(origin))
        products = ops.as_dense(ops.take_columns(w, origin.indices)) * as_float64(origin.data)
    elif isinstance(origin, CSR):
        products = w.columns(origin.indices) * as_float64(origin.data)
    else:
        products = w.whole() * as_float64(origin)
    size = xp.sum(xp.abs(products), axis=1)
    large = 4 * size[:, None]
    on_grid = (products + large) - large
    return xp.sum(on_grid, axis=1), xp.sum(products - on_grid, axis=1), size


class EditableLinearFunctions:
    """x . coef + intercept, from the very arrays that users see and may edit in place.

    A fitted record keeps one as a cached property. Nothing that derives from an array is kept
    between calls, except from a CSR matrix, which users cannot reach.
    """

    def __init__(
        self,
        coef: Matrix,
        intercept: Array,
        remainder: Array,
        origin: Matrix | None = None,
        coef_remainder: Matrix | None = None,
    ) -> None:
        """As `public_coefficients` gave them; for one function, they may be flat."""
        self.coef = coef
        self.intercept = intercept
        self.remainder = remainder
        self.coef_remainder = coef_remainder
        is_zero = isinstance(origin, CSR) and not origin.nnz
        self.origin = None if is_zero else origin
        self._sparse_weights = _weights_of(coef, coef_remainder) if isinstance(coef, CSR) else None

    def values(self, X: Matrix, dtype: DType) -> Array:
        """(rows, functions) in `dtype`, for dense or sparse rows."""
        backend = ops.current_job().backend
        weights = self._sparse_weights
        if weights is None:
            weights = _weights_of(ops.as_row(backend.place(self.coef)), self.coef_remainder)
        level = self._level(backend.asarray(self.intercept), weights)
        return _evaluate(X, self.origin, weights, level, dtype)

    def _level(self, intercept: Array, weights: Weights) -> Array:
        """The values at the origin. A remainder counts only while rounding explains it."""
        if self.origin is None:
            return with_remainder(intercept, self.remainder)
        xp = namespace(self.remainder)
        eps = float(xp.finfo(intercept.dtype).eps)
        intercept = as_float64(intercept)
        high, low, size = _value_at(self.origin, weights)
        rounding = (eps + PRODUCT_ROUNDING) * xp.abs(intercept) + PRODUCT_ROUNDING * size
        remainder = xp.where(xp.abs(self.remainder) <= rounding, self.remainder, 0.0)
        return (intercept + high) + (low + remainder)
