"""Summing rows by their label."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xpml.backend import Array, SparseRows, arange, as_float64, astype, full, namespace
from xpml.ops.jobs import tuning
from xpml.ops.registry import Maker, primitive
from xpml.ops.runs import scatter_sums, spread
from xpml.ops.sparse import minus, take_rows
from xpml.ops.tiling import spans, tile_rows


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
def _sparse_sums(
    X: SparseRows, shift: Array, labels: Array, weights: Array, k: int, before: Array | None = None
) -> SegmentSums:
    xp, d, counts = namespace(X), X.width, as_float64(weights != 0)
    if before is not None:  # a row that has moved counts twice, once negatively
        moved = xp.nonzero(labels != before)[0]
        X = take_rows(X, xp.concat([moved, moved]))
        labels = xp.concat([xp.take(labels, moved), xp.take(before, moved)])
        weights, counts = (
            xp.concat([xp.take(a, moved), -xp.take(a, moved)]) for a in (weights, counts)
        )
    X = minus(X, shift)
    places = spread(labels * (d + 2), X.starts) + astype(X.columns, xp.int64)
    totals = scatter_sums(X.values * spread(weights, X.starts), places, k * (d + 2))
    table = xp.reshape(totals, (k, d + 2))
    table[:, d], table[:, d + 1] = (scatter_sums(a, labels, k) for a in (weights, counts))
    return SegmentSums(table)


@segment_sums.examples(lambda sums: sums.table)
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    weights = as_float64(make.indices(3, 301)) / 3
    for before in (None, make.indices(7, 301)):
        yield make.data(301, 5), make.doubles(5), make.indices(7, 301), weights, 7, before
