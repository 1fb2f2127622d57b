"""Leaving out the columns that sparse rows do not use, so that vectors beside them are short."""

from dataclasses import dataclass, replace
from typing import Any

from xpml import ops
from xpml.backend import CSR, Array, ArrayLike, Matrix, as_float64, namespace
from xpml.core.data.blocks import Rows
from xpml.core.data.shift_scale import harmless_offsets
from xpml.core.data.sources import open_rows
from xpml.core.validation import Table


@dataclass(frozen=True)
class ColumnCompaction:
    """Between the user's columns and those in which a model works. For dense rows they are one."""

    width: int  # the user's
    shift: CSR | None  # the row that becomes the origin

    @staticmethod
    def of(X: ArrayLike, *more: Matrix, shift: CSR | None = None) -> "ColumnCompaction":
        """To the columns that any of these use, if X is sparse."""
        if not isinstance(X, CSR):
            return ColumnCompaction(X.shape[1], None)
        backend = ops.current_job().backend
        shift = ops.empty_row(X) if shift is None else shift
        every = [backend.place(rows) for rows in (X, *map(ops.as_sparse, more), shift)]
        return _ToUsedColumns(X.width, every[-1], ops.used_columns(*every))

    @staticmethod
    def around(X: ArrayLike, *more: Matrix) -> "ColumnCompaction":
        """The same, with the offsets of sparse rows taken out."""
        if not isinstance(X, CSR):
            return ColumnCompaction.of(X)
        X = ops.current_job().backend.place(X)
        return ColumnCompaction.of(X, *more, shift=harmless_offsets(X))

    @property
    def n_columns(self) -> int:
        """How many the model works in."""
        return self.width

    def __call__(self, X: Matrix) -> Matrix:
        """Rows in the model's columns."""
        return ops.as_dense(X)

    def open(self, table: Table, y: Any = None, weights: Any = None) -> Rows:
        """`open_rows` in the model's columns."""
        return open_rows(table, y, weights).densely()

    def expand(self, vectors: Array, are_points: bool) -> Matrix:
        """Dense vectors in the user's columns. Points, unlike directions, get the shift back."""
        return vectors[:, : self.width]


@dataclass(frozen=True)
class _ToUsedColumns(ColumnCompaction):
    """A last column holds the length of all that lies outside the used ones.

    So inner products with the fitted rows are kept, and Euclidean distances from them too.
    """

    shift: CSR
    columns: Array

    @property
    def n_columns(self) -> int:
        return self.columns.shape[0] + 1

    def __call__(self, X: Matrix) -> CSR:
        X = ops.as_sparse(X)
        count = self.columns.shape[0]
        X = ops.minus(X, self.shift) if self.shift.nnz else X
        places = ops.places_among(X, self.columns)
        inside = ops.only_entries(replace(X, indices=places, width=count), places >= 0)
        if inside.nnz == X.nnz:
            return replace(inside, width=count + 1)
        rest = ops.row_lengths(ops.only_entries(X, places < 0))
        return ops.without_zeros(ops.join_columns(as_float64(inside), rest[:, None]))

    def open(self, table: Table, y: Any = None, weights: Any = None) -> Rows:
        X = self(table.load(ops.current_job().backend))
        return open_rows(table._replace(values=X), y, weights)

    def expand(self, vectors: Array, are_points: bool) -> CSR:
        rows = ops.as_sparse(vectors[:, : self.columns.shape[0]])
        columns = namespace(vectors).take(self.columns, rows.indices)
        rows = replace(rows, indices=columns, width=self.width)
        return ops.minus(rows, ops.scaled(self.shift, -1.0)) if are_points else rows
