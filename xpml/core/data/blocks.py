"""Rows in blocks. A method that is a step per block and a merge runs on any source of them."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, ArrayLike, Backend, free_memory, full, namespace
from xpml.core.folds import take_rows
from xpml.core.validation import Table, as_floats, stored_numbers

S = TypeVar("S")  # a summary of some rows
N = TypeVar("N")  # what a block keeps from one pass to the next
TILES_PER_BLOCK = 8  # enough that a block's fixed costs are small beside its products
SPARSE_FILL = 64  # entries in a sparse block, for each column


class Block(NamedTuple):
    """Consecutive rows, on the backend that works on them."""

    X: Any  # (rows, d) float32 or float64, dense or sparse
    y: Array | None  # (rows, targets) float64
    weights: Array | None  # (rows,) float64; None if every row counts once
    start: int  # the number of its first row

    def take(self, rows: Array) -> "Block":
        """Some of the rows."""
        xp = namespace(self.X)
        y, weights = (None if a is None else xp.take(a, rows, axis=0) for a in self[1:3])
        return Block(ops.take_rows(self.X, rows), y, weights, self.start)

    @property
    def targets(self) -> Array:
        """y, for methods that are never run without it."""
        assert self.y is not None
        return self.y

    def row_weights(self) -> Array:
        """The weights, made up if there are none."""
        return full(self.X, self.X.shape[0], 1.0) if self.weights is None else self.weights

    def present(self) -> "Block":
        """The rows that have any weight."""
        if self.weights is None:
            return self
        rows = namespace(self.X).nonzero(self.weights > 0)[0]
        return self if rows.shape[0] == self.X.shape[0] else self.take(rows)


def join_blocks(blocks: Sequence[Block]) -> Block:
    """The rows of all."""
    xp, fields = namespace(blocks[0].X), zip(*(block[1:3] for block in blocks), strict=True)
    y, weights = (None if parts[0] is None else xp.concat(parts) for parts in fields)
    return Block(ops.join_rows([block.X for block in blocks]), y, weights, blocks[0].start)


@dataclass(frozen=True)
class BlockStates(Generic[N]):
    """What each block has kept from the last pass. Only the source of the rows can read it."""

    parts: dict[int, Any]  # by the first row of a block, or of a Dask chunk


# From a block and its state, which is None in the first pass, to its summary and its new state.
Step = Callable[[Block, N], tuple[S, N]] | Callable[[Block, N | None], tuple[S, N]]


class Rows(ABC):
    """A source of blocks: an array, a memory map, a sparse matrix or a Dask array."""

    backend: Backend
    n_rows: int
    n_present: int  # rows with any weight
    whole_weights: bool  # whether all are integers, as they are if there are none
    total_weight: float
    n_features: int
    target_shape: tuple[int, ...] = ()  # y's shape after its first axis
    is_sparse = False  # whether the blocks are

    def densely(self) -> "Rows":
        """The same rows in dense blocks, which are made one at a time."""
        return self

    def as_stored(self) -> "Rows":
        """The inverse of `densely`."""
        return self

    @abstractmethod
    def sweep(
        self, step: Step[N, S], merge: Callable[[S, S], S], states: BlockStates[N] | None
    ) -> tuple[S, BlockStates[N]]:
        """Merge the summaries that `step` gives for all blocks, and keep their states.

        Pass None for `states` at first, and then what the last sweep returned. A step may update
        its state in place.
        """

    @abstractmethod
    def collect(self, function: Callable[[Block], Array]) -> Array:
        """Stack one result per row."""

    def reduce(self, summarise: Callable[[Block], S], merge: Callable[[S, S], S]) -> S:
        """Merge the summaries of all blocks."""
        return self.sweep(lambda block, _: (summarise(block), None), merge, None)[0]

    @abstractmethod
    def read_states(self, states: BlockStates[N], function: Callable[[N], Array]) -> Array:
        """Stack one result per row from what a sweep has left with each block."""

    @abstractmethod
    def pick(self, rows: np.ndarray) -> Block:
        """The rows of these ascending numbers."""

    @abstractmethod
    def pick_present(self, positions: np.ndarray) -> Block:
        """The rows at these ascending positions among those that have any weight."""

    @abstractmethod
    def pick_by_weight(self, marks: np.ndarray) -> Block:
        """For each ascending mark, the row whose weight takes the running sum past it."""

    def whole(self) -> Block:
        """All rows that have weight."""
        return self.sample(self.n_present)

    def sample(self, size: int) -> Block:
        """Up to `size` rows that have weight, evenly spread."""
        size = min(size, self.n_present)
        return self.pick_present(np.arange(size) * self.n_present // size)


class ArrayRows(Rows):
    """The rows of one array. One that is too large for the device goes over a block at a time."""

    is_one_block = False

    def __init__(
        self,
        table: Table,
        backend: Backend,
        y: Array | None,
        weights: np.ndarray | None,
        start: int = 0,
    ) -> None:
        """y and the weights are checked already. `start` is the number of the first row."""
        self.backend, self.weights, self.start = backend, weights, start
        (self.n_rows, self.n_features), self.is_sparse = table.values.shape, table.is_sparse
        self.n_present = self.n_rows if weights is None else int(np.count_nonzero(weights))
        self.whole_weights = weights is None or not (weights % 1).any()
        self.total_weight = float(self.n_rows if weights is None else weights.sum())
        size, share = 8 * stored_numbers(table.values), ops.tuning().resident_share
        resident = share > 0 and size < share * free_memory(backend)
        self.X, self.y = table.load(backend) if resident else table.values, None
        if y is not None:
            self.target_shape = tuple(y.shape[1:])
            y = backend.asarray(y) if resident else y
            self.y = y if y.ndim == 2 else y[:, None]

    def _spans(self) -> list[slice]:
        if self.is_one_block:
            return [slice(0, self.n_rows)]
        if self.is_sparse:  # summaries are dense, so a block has many entries for each column
            entries = max(TILES_PER_BLOCK * ops.tile_rows(1), SPARSE_FILL * self.n_features)
            return ops.spans(self.n_rows, max(1, entries // ops.row_size(self.X)))
        rows = min(TILES_PER_BLOCK * ops.tile_rows(self.n_features), ops.tuning().block_rows)
        # Summaries are up to d x d, so fewer than a few d rows would not repay one.
        return ops.spans(self.n_rows, max(rows, 8 * self.n_features))

    def _block(self, rows: slice | np.ndarray, start: int) -> Block:
        def part(a: ArrayLike) -> ArrayLike:
            return a[rows, ...] if isinstance(rows, slice) else take_rows(a, rows)

        y, weights = (
            None if a is None else self.backend.asarray(part(a)) for a in (self.y, self.weights)
        )
        X = as_floats(part(self.X), self.backend)
        return Block(X if self.is_sparse else ops.as_dense(X), y, weights, self.start + start)

    def densely(self) -> Rows:
        view = copy.copy(self)
        view.is_sparse = False
        return view

    def as_one_block(self) -> Rows:
        """The same rows, for a step that needs all at once."""
        view = copy.copy(self)
        view.is_one_block = True
        return view

    def as_stored(self) -> Rows:
        view = copy.copy(self)
        view.is_sparse = isinstance(self.X, CSR)
        return view

    def sweep(
        self, step: Step[N, S], merge: Callable[[S, S], S], states: BlockStates[N] | None
    ) -> tuple[S, BlockStates[N]]:
        kept: dict[int, Any] = {} if states is None else states.parts

        def visit(span: slice) -> S:
            before: Any = kept.get(span.start)
            summary, kept[span.start] = step(self._block(span, span.start), before)
            return summary

        return functools.reduce(merge, ops.parallel_map(visit, self._spans())), BlockStates(kept)

    def collect(self, function: Callable[[Block], Array]) -> Array:
        longest = max(span.stop - span.start for span in self._spans())
        return ops.map_tiles(lambda s: function(self._block(s, s.start)), self.n_rows, longest)

    def read_states(self, states: BlockStates[N], function: Callable[[N], Array]) -> Array:
        return self.backend.xp.concat(
            [function(state) for _, state in sorted(states.parts.items())]
        )

    def whole(self) -> Block:
        return self._block(slice(0, self.n_rows), 0).present()

    def pick(self, rows: np.ndarray) -> Block:
        return self._block(rows, 0)

    def pick_present(self, positions: np.ndarray) -> Block:
        weights = self.weights
        return self.pick(positions if weights is None else np.flatnonzero(weights)[positions])

    def pick_by_weight(self, marks: np.ndarray) -> Block:
        if self.weights is None:
            return self.pick(marks.astype(np.int64))
        present, running = self._running_weights
        return self.pick(present[np.searchsorted(running[:-1], marks, side="right")])

    @functools.cached_property
    def _running_weights(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.weights is not None
        present = np.flatnonzero(self.weights)
        return present, np.cumsum(self.weights[present])
