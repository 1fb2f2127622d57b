"""Summing rows by their label."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xpml.backend import Array, arange, as_float64, full, namespace
from xpml.ops.registry import Maker, primitive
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
def segment_sums(X: Array, shift: Array, labels: Array, weights: Array, k: int) -> SegmentSums:
    """The sums of the rows X - shift for each of k labels.

    The result is the same from run to run, which rules out atomic additions.
    """
    xp = namespace(X)
    d = X.shape[1]
    table = full(X, (k, d + 2), 0.0)
    for span in spans(X.shape[0], tile_rows(2 * max(k, d), at_least=64)):
        members = xp.where(arange(X, k)[:, None] == labels[span], weights[span], 0.0)
        table[:, :d] += members @ (as_float64(X[span, :]) - shift)
        table[:, d] += xp.sum(members, axis=1)
        table[:, d + 1] += as_float64(xp.count_nonzero(members, axis=1))
    return SegmentSums(table)


@segment_sums.examples(lambda sums: sums.table)
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    weights = as_float64(make.indices(3, 301)) / 3
    yield make.data(301, 5), make.doubles(5), make.indices(7, 301), weights, 7
