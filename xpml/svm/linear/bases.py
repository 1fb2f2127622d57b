"""Two ways to write the weights of a batch of machines: by column, or as a combination of rows.

Either gives a `Design` for each block of rows, and inner products of weights.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    Matrix,
    as_float64,
    contiguous,
    full,
    namespace,
    to_numpy,
    upload,
)
from xpml.svm.linear.designs import ColumnDesign, SmallDesign, SparseDesign, column_sums

MAX_SHORT = 2048  # entries in a vector of weights, up to which `vecdot` is the quickest way

# From two arrays of weights to the inner product of each machine's two columns.
Dots: TypeAlias = Callable[[Array, Array], Array]
Recode: TypeAlias = Callable[[Matrix], Matrix]  # gives rows in place of some


@dataclass(frozen=True)
class ColumnBasis:
    """A number for each column of A = [X, bias].

    Dense rows may be recoded, and then taken about an origin.
    """

    bias: float
    origin: Array | None = None
    recode: Recode | None = None

    def design(self, X: Matrix, is_only_block: bool) -> ColumnDesign:
        """That of a block. The only block is bound for a whole solve, and so repays a copy."""
        if self.recode is not None:
            X = self.recode(X)
        if isinstance(X, CSR):
            return SparseDesign(X, self.bias)
        if is_only_block and X.shape[0] <= ops.MAX_COPIED_TILES * ops.tile_rows(X.shape[1]):
            return SmallDesign(X, self.bias, self.origin)
        return ColumnDesign(X, self.bias, self.origin)

    def bind_dots(self, like: Array) -> Dots:
        """For weights like these."""
        if like.shape[0] <= MAX_SHORT:
            return functools.partial(namespace(like).vecdot, axis=-2)
        return ops.column_dots.bind()


class SpanOfRows:
    """Weights A'a as the coefficients a, with their scores AA'a below them. Needs all rows at once.

    The solution under the L2 penalty lies in this span. Text has far fewer rows than words, so
    these vectors are the shorter ones, and stay in the cache while the entries pass.
    It is its own `Design`.
    """

    is_kept = True

    def __init__(self, X: CSR, bias: float) -> None:
        xp = namespace(X)
        self.X = X
        self.bias = bias
        self.n = X.shape[0]
        columns = ops.transposed(X)
        lengths = to_numpy(columns.lengths)

        # A column with one entry adds only to the diagonal of AA'.
        single = ops.take_rows(columns, upload(X, np.flatnonzero(lengths == 1)))
        squares = as_float64(single.data) ** 2
        self._diagonal = ops.add_at(full(X, self.n, 0.0), single.indices, squares)[:, None]

        # The others are sorted by length, which lets a CPU predict where each ends.
        shared = np.flatnonzero(lengths > 1)
        shared = shared[np.argsort(lengths[shared], kind="stable")]
        self._gram_times = ops.sparse_gram_times.bind(ops.take_rows(columns, upload(X, shared)))

        total = self.transposed_times(full(X, (self.n, 1), 1.0))
        length = xp.sqrt(self.dots(total, total))
        self.mean_row = total / xp.where(length > 0, length, 1.0)  # of length 1

    def design(self, X: Matrix, is_only_block: bool) -> "SpanOfRows":
        """That of the rows that it was made from."""
        return self

    def bind_dots(self, like: Array) -> Dots:
        """For any weights."""
        return self.dots

    def times(self, W: Array) -> Array:
        """A W: the rows' scores."""
        return W[self.n :, :]

    def transposed_times(self, U: Array) -> Array:
        """The weights A'U."""
        U = contiguous(U)
        scores = self._gram_times(U) + self._diagonal * U
        if self.bias:
            scores += self.bias**2 * column_sums(U)
        return namespace(U).concat([U, scores])

    def dots(self, V: Array, W: Array) -> Array:
        """The inner product of each machine's two weights."""
        return ops.column_dots(V[: self.n, :], W[self.n :, :])

    def in_columns(self, W: Array) -> Array:
        """The same weights in the `ColumnBasis`."""
        return SparseDesign(self.X, self.bias).transposed_times(W[: self.n, :])


Basis: TypeAlias = ColumnBasis | SpanOfRows
