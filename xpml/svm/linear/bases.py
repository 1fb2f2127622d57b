"""Two ways to write the weights of a batch of machines, for the design A = [X, bias].

Either gives A w, A'U and inner products of weights, which is all that Newton's method needs.
The bias is 0 unless the intercept is penalised; a free one belongs to the loss.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, full, namespace, to_numpy, upload


class Basis(Protocol):
    """Weights are the columns of an array. X is a block of rows."""

    def times(self, X: Matrix, W: Array) -> Array:
        """The rows' scores."""

    def transposed_times(self, X: Matrix, U: Array, forms: ops.Forms) -> Array:
        """The weights A'U."""

    def dots(self, V: Array, W: Array) -> Array:
        """The inner product of each machine's two weights."""


@dataclass(frozen=True)
class Columns:
    """A number for each column of A. Dense rows may be taken about an origin."""

    bias: float
    origin: Array | None = None

    def times(self, X: Matrix, W: Array) -> Array:
        X = X if self.origin is None else ops.minus(X, self.origin)
        return ops.times(X, W[:-1, :]) + self.bias * W[-1, :]

    def transposed_times(
        self, X: Matrix, U: Array, forms: ops.Forms, squares: bool = False
    ) -> Array:
        """On request, for the `squares` of A's entries."""
        X = X if self.origin is None else ops.minus(X, self.origin)
        last = self.bias ** (1 + squares) * _column_sums(U)
        if not isinstance(X, CSR):
            return namespace(U).concat([ops.transposed_times(X, U, forms, squares), last])
        # An empty column makes room for the bias, which spares a copy of the long result.
        sums = ops.transposed_times(replace(X, width=X.width + 1), U, forms, squares)
        sums[-1:, :] = last
        return sums

    def dots(self, V: Array, W: Array) -> Array:
        return ops.column_dots(V, W)


class SpanOfRows:
    """Weights A'a as the coefficients a, with their scores AA'a below them. Needs all rows at once.

    The ridge's solution lies in this span. Text has far fewer rows than words, so these vectors are
    the shorter ones, and stay in the cache while the entries pass.
    """

    def __init__(self, X: CSR, bias: float) -> None:
        self.X, self.bias, self.n, self.forms = X, bias, X.shape[0], ops.Forms()
        columns = ops.transposed(X)
        lengths = to_numpy(columns.lengths)
        # A column with one entry adds only to the diagonal of AA'. The others are sorted by length,
        # which lets a CPU foresee where each ends.
        lone, shared = np.flatnonzero(lengths == 1), np.flatnonzero(lengths > 1)
        alone = ops.take_rows(columns, upload(X, lone))
        self.diagonal = ops.add_at(full(X, self.n, 0.0), alone.indices, as_float64(alone.data) ** 2)
        self.columns = ops.take_rows(
            columns, upload(X, shared[np.argsort(lengths[shared], kind="stable")])
        )
        total = self.transposed_times(X, full(X, (self.n, 1), 1.0), self.forms)
        length = namespace(X).sqrt(self.dots(total, total))
        self.mean_row = total / namespace(X).where(length > 0, length, 1.0)  # of length 1

    def times(self, X: Matrix, W: Array) -> Array:
        return W[self.n :, :]

    def transposed_times(self, X: Matrix, U: Array, forms: ops.Forms) -> Array:
        scores = ops.sparse_gram_times(self.columns, U, self.forms) + self.diagonal[:, None] * U
        return namespace(U).concat([U, scores + self.bias**2 * _column_sums(U)])

    def dots(self, V: Array, W: Array) -> Array:
        return ops.column_dots(V[: self.n, :], W[self.n :, :])

    def in_columns(self, W: Array) -> Array:
        """The same weights in the other basis."""
        return Columns(self.bias).transposed_times(self.X, W[: self.n, :], ops.Forms())


def _column_sums(U: Array) -> Array:
    return full(U, (1, U.shape[0]), 1.0) @ U
