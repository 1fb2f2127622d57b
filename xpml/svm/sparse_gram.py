"""The kernel matrix of sparse rows. They have no batch axis, so problems take their turns."""

from xpml import ops
from xpml.backend import Array, SparseRows, namespace
from xpml.distance.narrowing import Narrowing
from xpml.kernels.embedding import Embedding
from xpml.svm.gram import Gram


class SparseGram(Gram):
    """Values are computed as they are needed, in float64."""

    def __init__(self, X: SparseRows, embedding: Embedding) -> None:
        self.embedding, self.is_linear = embedding, embedding.form.name == "linear"
        self.max_value, self.rounding = embedding.size, embedding.error(namespace(X).float64)
        rows, self.width = embedding.right(X, namespace(X).float64), ops.row_size(X)
        self.rows: SparseRows = Narrowing.of(rows)(rows) if self.is_linear else rows

    def exact(self) -> Gram:
        return self

    def _values(self, rows: SparseRows) -> Array:
        return ops.kernel_tile(rows, self.embedding.left(rows), self.embedding.function)

    def whole(self) -> Array:
        """All of K."""
        return self._values(self.rows)[0, ...]

    def block(self, rows: Array) -> Array:
        each = (ops.take_rows(self.rows, rows[b, :]) for b in range(rows.shape[0]))
        return namespace(rows).concat([*map(self._values, each)])

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        def one(b: int) -> Array:
            A, B = (ops.take_rows(self.rows, side[b, :]) for side in (rows, columns))
            if self.is_linear:
                return ops.times(A, ops.weighted_sum(weights[b, :], B)[:, None])[:, 0]
            left, vector = self.embedding.left(B), weights[b : b + 1, :, None]
            return ops.kernel_times(A, left, vector, self.embedding.function)[0, :, 0]

        return namespace(rows).stack([one(b) for b in range(rows.shape[0])])
