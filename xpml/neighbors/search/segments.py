"""Rows that can change, held as a few segments that are each searched on their own.

New rows make a new segment, which takes in the earlier ones that are at most twice its size. So n
rows lie in O(log n) segments, and each row is copied O(log n) times: the logarithmic method of
Bentley and Saxe (1980). A removed row stays in its segment as a tombstone, until there are many.

Nothing is changed in place. A change gives new `Segments`, which share what it has left alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, fits_in_memory, namespace, to_numpy, upload
from xpml.core.validation import stored_numbers
from xpml.metrics.pairwise.distances import check_no_overflow
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.names import HostMetric
from xpml.neighbors.search.reference import Reference
from xpml.neighbors.search.results import Pairs, Searcher, join_pairs, merge_nearest, top_k
from xpml.neighbors.search.streaming import open_searcher
from xpml.neighbors.storage import (
    KeptRows,
    common_type,
    held_type,
    join_kept,
    may_be_copied,
    stored_type,
    values_of,
)

SMALL_SEGMENT = 256  # rows; copying so few costs less than the search of one more segment
MAX_REMOVED = 1 / 4  # of a segment's rows; with more, it is compacted
# A search asks for k / 2 further neighbours and these, in place of those that are removed. That
# serves 99% of the queries for 10 neighbours, if a quarter of the rows are removed at random.
EXTRA_NEIGHBOURS = 4
EXTRA_GROWTH = 8  # the queries that it does not serve ask again, for so many times more
COPIES_OF_ANSWER = 8  # that are held while the removed rows are dropped from it


@dataclass(frozen=True, eq=False)
class Segment:
    """Consecutive rows and their searcher. Its answers are positions among the live rows."""

    rows: KeptRows
    searcher: Searcher
    live: np.ndarray | None = None  # the rows that are not removed, ascending; None if all

    @property
    def n_stored(self) -> int:
        return int(values_of(self.rows).shape[0])

    @property
    def n_live(self) -> int:
        return self.n_stored if self.live is None else len(self.live)

    @property
    def has_own_unit(self) -> bool:
        """Whether its rows are so large or small that they are searched in another unit."""
        return isinstance(self.searcher, Reference) and self.searcher.unit != 1

    def keeping(self, positions: np.ndarray) -> Self:
        """With only the live rows at these ascending positions."""
        if len(positions) == self.n_live:
            return self
        return replace(self, live=positions if self.live is None else self.live[positions])

    def nearest(self, Q: Matrix, k: int) -> ops.Ranked:
        """Up to k nearest live rows to each query. A distance that overflows is infinite."""
        k = min(k, self.n_live)
        if self.live is None:
            return self._nearest_stored(Q, k)
        return self._nearest_live(Q, k, extra=k // 2 + EXTRA_NEIGHBOURS)

    def within(self, Q: Matrix, radii: np.ndarray) -> Pairs:
        """All pairs with a live row at a distance of at most the query's radius."""
        pairs = self.searcher.within(Q, radii)
        if self.live is None:
            return pairs
        positions = self._positions[pairs.rows]
        is_live = positions < self.n_live
        return Pairs(pairs.queries[is_live], positions[is_live], pairs.distances[is_live])

    def _nearest_stored(self, Q: Matrix, k: int) -> ops.Ranked:
        if isinstance(self.searcher, Reference):
            return self.searcher.nearest(Q, k, may_overflow=True)
        return self.searcher.nearest(Q, k)

    def _nearest_live(self, Q: Matrix, k: int, extra: int) -> ops.Ranked:
        """Ask for `extra` further neighbours, and drop those that are removed."""
        xp = namespace(Q)
        n_removed = self.n_stored - self.n_live
        distances, rows = self._nearest_stored(Q, k + min(extra, n_removed))
        positions = ops.gather(self._positions_on_device, xp.maximum(rows, 0))
        distances = xp.where(positions < self.n_live, distances, math.inf)
        best = top_k(ops.Ranked(distances, positions), k)
        if extra >= n_removed:
            return best

        short = np.flatnonzero(to_numpy(best.columns[:, -1]) == self.n_live)
        if not len(short):
            return best
        extra *= EXTRA_GROWTH
        height = max(1, ops.tuning().chunk // (COPIES_OF_ANSWER * (k + extra)))
        for span in ops.spans(len(short), height):
            queries = upload(Q, short[span])
            found = self._nearest_live(ops.take_rows(Q, queries), k, extra)
            ops.put(best.values, queries, found.values)
            ops.put(best.columns, queries, found.columns)
        return best

    @cached_property
    def _positions(self) -> np.ndarray:
        """Each row's position among the live ones; for a removed row, one past the last."""
        positions = np.full(self.n_stored, self.n_live, np.int64)
        positions[self.live] = np.arange(self.n_live)
        return positions

    @cached_property
    def _positions_on_device(self) -> Array:
        return ops.current_job().backend.asarray(self._positions)


@dataclass(frozen=True, eq=False)
class Segments:
    """A `Searcher` that answers as one of the live rows of all its parts would, ties included."""

    parts: tuple[Segment, ...]
    metric: Metric
    dtype: np.dtype  # holds the rows of every part

    @classmethod
    def of(cls, rows: KeptRows, searcher: Searcher, metric: Metric) -> Self:
        """The rows of a fit, with the searcher that they have."""
        return cls((Segment(rows, searcher),), metric, stored_type(rows))

    @cached_property
    def starts(self) -> list[int]:
        """The position of each part's first live row, and then the number of live rows."""
        return [0, *np.cumsum([part.n_live for part in self.parts]).tolist()]

    def nearest(self, Q: Matrix, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""
        best = self.parts[0].nearest(Q, k)
        for part, start in zip(self.parts[1:], self.starts[1:], strict=False):
            distances, positions = part.nearest(Q, k)
            best = merge_nearest(k, best, ops.Ranked(distances, positions + start))
        check_no_overflow(best.values[:, -1])
        return best

    def within(self, Q: Matrix, radii: np.ndarray) -> Pairs:
        """All pairs at a distance of at most the query's radius, in no set order."""
        batches = []
        for part, start in zip(self.parts, self.starts, strict=False):
            pairs = part.within(Q, radii)
            batches.append(pairs._replace(rows=pairs.rows + start))
        return join_pairs(batches)

    def adding(self, rows: KeptRows) -> Self:
        """With these rows after the others."""
        dtype = common_type(self.dtype, stored_type(rows))
        added = Segment(rows, open_searcher(rows, self.metric))
        grown = replace(self, parts=(*self.parts, added), dtype=dtype)
        small = min(SMALL_SEGMENT, ops.tile_rows(ops.row_size(values_of(rows))))
        first = len(self.parts)  # of the parts that become one
        size = added.n_live
        while first > 0 and grown.parts[first - 1].n_live <= max(2 * size, small):
            if not self._may_merge(grown.parts[first - 1 :]):
                break
            first -= 1
            size += grown.parts[first].n_live
        if first < len(self.parts):
            grown = replace(grown, parts=(*self.parts[:first], grown._merged(grown.parts[first:])))
        return grown._in_one_unit()

    def keeping(self, positions: np.ndarray) -> Self:
        """With only the rows at these ascending positions, of which there is at least one."""
        by_part = np.split(positions, np.searchsorted(positions, self.starts[1:-1]))
        parts = []
        for part, start, kept in zip(self.parts, self.starts, by_part, strict=False):
            if len(kept):
                parts.append(self._compacted(part.keeping(kept - start)))
        return replace(self, parts=tuple(parts))._in_one_unit()

    def joined(self, dtype: np.dtype) -> Matrix:
        """The live rows as one matrix on the job's backend."""
        return join_kept([(part.rows, part.live) for part in self.parts], dtype)

    def _compacted(self, part: Segment) -> Segment:
        # SciPy's metrics and a user's function may fail on a removed row, so they see none.
        max_removed = 0 if isinstance(self.metric, HostMetric) else MAX_REMOVED
        has_many_removed = part.n_live < (1 - max_removed) * part.n_stored
        return self._merged([part]) if has_many_removed and self._may_merge([part]) else part

    def _in_one_unit(self) -> Self:
        """A unit suits only the rows that it was chosen for, so extreme rows make one segment."""
        is_extreme = any(part.has_own_unit for part in self.parts)
        if is_extreme and len(self.parts) > 1 and self._may_merge(self.parts):
            return replace(self, parts=(self._merged(self.parts),))
        return self

    def _may_merge(self, parts: Sequence[Segment]) -> bool:
        if not all(may_be_copied(part.rows) for part in parts):
            return False
        n_entries = sum(stored_numbers(values_of(part.rows)) for part in parts)
        return fits_in_memory(ops.current_job().backend, self.metric.entry_bytes * n_entries)

    def _merged(self, parts: Sequence[Segment]) -> Segment:
        rows = join_kept([(part.rows, part.live) for part in parts], held_type(self.dtype))
        return Segment(rows, open_searcher(rows, self.metric))
