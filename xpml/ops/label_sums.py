"""Summing rows by their label."""

from dataclasses import dataclass
from typing import Any

from xpml.backend import CSR, Array, arange, as_float64, astype, full, namespace
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import primitive, sparse_primitive
from xpml.ops.runtime.tiling import spans, tile_rows
from xpml.ops.sparse.matrices import as_sparse, minus, row_size, take_rows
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
    X: Any, shift: Array, labels: Array, weights: Array, k: int, before: Array | None = None
) -> SegmentSums:
    """The sums of the rows X - shift for each of k labels; or their change since `before`.

    A row that has kept its label changes nothing, not even by rounding. The result is the same from
    run to run, which rules out atomic additions.
    """
    xp, d = namespace(X), X.shape[1]
    if before is not None and X.shape[0] >= tuning().filtered_rows:
        moved = xp.nonzero(labels != before)[0]
        X, labels, weights, before = (
            xp.take(a, moved, axis=0) for a in (X, labels, weights, before)
        )
    table, every = full(X, (k, d + 2), 0.0), arange(X, k)[:, None]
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
    X: CSR, shift: Array, labels: Array, weights: Array, k: int, before: Array | None = None
) -> SegmentSums:
    """The same for sparse rows."""
    xp, d = namespace(X), X.width
    rows = arange(X, X.shape[0]) if before is None else xp.nonzero(labels != before)[0]
    table, offsets = full(X, k * (d + 2), 0.0), as_sparse(shift[None, :])
    sides = [(labels, 1.0)] if before is None else [(labels, 1.0), (before, -1.0)]
    for span in spans(rows.shape[0], tile_rows(row_size(X))):
        some, shares = minus(take_rows(X, rows[span]), offsets), xp.take(weights, rows[span])
        terms = some.with_data(some.data * spread(shares, some.indptr))
        for side, sign in sides:
            first = xp.take(side, rows[span]) * (d + 2)
            places = spread(first, some.indptr) + astype(some.indices, xp.int64)
            values = xp.concat([terms.data, shares, as_float64(shares != 0)]) * sign
            add_at(table, xp.concat([places, first + d, first + d + 1]), values)
    return SegmentSums(xp.reshape(table, (k, d + 2)))
