"""Summing rows by their label."""

from collections.abc import Callable
from dataclasses import dataclass

from xpml.backend import CSR, Array, Matrix, arange, as_float64, astype, full, namespace
from xpml.ops.rows import as_sparse, minus, row_size, take_rows
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import primitive, sparse_primitive
from xpml.ops.runtime.tiling import spans, tile_rows
from xpml.ops.sparse.segments import add_at, spread


@dataclass(frozen=True)
class SegmentSums:
    """For each label, in float64. They are one table, so that adding two is one array call."""

    table: Array  # (k, d + 2)

    @classmethod
    def zeros(cls, like: Array, k: int, d: int) -> "SegmentSums":
        """Of no rows."""
        return cls(full(like, (k, d + 2), 0.0))

    @property
    def totals(self) -> Array:
        """(k, d): the weighted sum of its rows, about the shift."""
        return self.table[:, :-2]

    @property
    def weights(self) -> Array:
        """(k,): the sum of their weights."""
        return self.table[:, -2]

    @property
    def counts(self) -> Array:
        """(k,): how many have any weight. Unlike the weights, this carries no rounding."""
        return self.table[:, -1]

    def __add__(self, other: "SegmentSums") -> "SegmentSums":
        return SegmentSums(self.table + other.table)

    def __iadd__(self, other: "SegmentSums") -> "SegmentSums":
        table = self.table
        table += other.table
        return self

    def __sub__(self, other: "SegmentSums") -> "SegmentSums":
        return SegmentSums(self.table - other.table)


@primitive
def segment_sums(
    X: Matrix,
    shift: Array,
    labels: Array,
    weights: Array | None,
    k: int,
    before: Array | None = None,
) -> SegmentSums:
    """The sums of the rows X - shift for each of k labels; or their change since `before`.

    Without weights, each row counts once. A row that has kept its label changes nothing, not even
    by rounding. The result is the same from run to run, which rules out atomic additions.
    """
    assert not isinstance(X, CSR)
    xp = namespace(X)
    d = X.shape[1]
    if weights is None:
        weights = full(X, X.shape[0], 1.0)
    if before is not None and X.shape[0] >= tuning().filtered_rows:
        moved = xp.nonzero(labels != before)[0]
        X = take_rows(X, moved)
        labels = xp.take(labels, moved)
        weights = xp.take(weights, moved)
        before = xp.take(before, moved)
    table = full(X, (k, d + 2), 0.0)
    every = arange(X, k)[:, None]
    for span in spans(X.shape[0], tile_rows(2 * max(k, d), at_least=64)):
        signs = as_float64(every == labels[span])
        if before is not None:
            signs -= as_float64(every == before[span])
        table[:, :d] += (signs * weights[span]) @ (as_float64(X[span, :]) - shift)
        table[:, d] += signs @ weights[span]
        table[:, d + 1] += signs @ as_float64(weights[span] != 0)
    return SegmentSums(table)


@segment_sums.for_sparse
@sparse_primitive
def sparse_segment_sums(
    X: CSR, shift: Array, labels: Array, weights: Array | None, k: int, before: Array | None = None
) -> SegmentSums:
    """The same for sparse rows."""
    xp = namespace(X)
    n, d = X.shape
    if weights is None:
        weights = full(X, n, 1.0)
    moved = arange(X, n) if before is None else xp.nonzero(labels != before)[0]
    sides = [(labels, 1.0)] if before is None else [(labels, 1.0), (before, -1.0)]
    shift_row = as_sparse(shift[None, :])
    flat_table = full(X, k * (d + 2), 0.0)
    for span in spans(moved.shape[0], tile_rows(row_size(X))):
        rows = minus(take_rows(X, moved[span]), shift_row)
        row_weights = xp.take(weights, moved[span])
        weighted_entries = rows.data * spread(row_weights, rows.indptr)
        terms = xp.concat([weighted_entries, row_weights, as_float64(row_weights != 0)])
        for side_labels, sign in sides:
            row_starts = xp.take(side_labels, moved[span]) * (d + 2)
            entry_places = spread(row_starts, rows.indptr) + astype(rows.indices, xp.int64)
            places = xp.concat([entry_places, row_starts + d, row_starts + d + 1])
            add_at(flat_table, places, terms * sign)
    return SegmentSums(xp.reshape(flat_table, (k, d + 2)))


def bind_segment_sums(like: Matrix) -> Callable[..., SegmentSums]:
    """`segment_sums` for a loop over rows that are dense or sparse as these are."""
    return sparse_segment_sums.bind() if isinstance(like, CSR) else segment_sums.bind()
