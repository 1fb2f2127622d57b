"""Rows in blocks. A method that is a step per block and a merge runs on any source of them."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    ArrayLike,
    Backend,
    Matrix,
    free_memory,
    full,
    namespace,
    require_memory,
)
from xpml.core.folds import take_rows
from xpml.core.validation import Table, as_floats, stored_numbers

S = TypeVar("S")  # a summary of some rows
N = TypeVar("N")  # what a block keeps from one pass to the next
TILES_PER_BLOCK = 8  # enough that a block's fixed costs are small beside its products
# A block's summary is dense and has up to d x d entries. To repay it, a block has at least so many
# rows for each column, or if it is sparse so many entries.
MIN_ROWS_PER_COLUMN = 8
SPARSE_FILL = 64


class Block(NamedTuple):
    """Consecutive rows, on the backend that works on them."""

    X: Matrix  # (rows, d) float32 or float64
    y: Array | None  # (rows, targets) float64
    weights: Array | None  # (rows,) float64; None if every row counts once
    start: int  # the number of its first row

    def take(self, rows: Array) -> "Block":
        """Some of the rows."""
        y = None if self.y is None else ops.take_rows(self.y, rows)
        weights = None if self.weights is None else ops.take_rows(self.weights, rows)
        return Block(ops.take_rows(self.X, rows), y, weights, self.start)

    @property
    def dense_X(self) -> Array:
        """X, for methods whose rows come from `Rows.densely`."""
        return ops.as_dense(self.X)

    @property
    def targets(self) -> Array:
        """y, for methods that are never run without it."""
        assert self.y is not None
        return self.y

    def row_weights(self) -> Array:
        """The weights, or ones if there are none."""
        return full(self.X, self.X.shape[0], 1.0) if self.weights is None else self.weights

    def present(self) -> "Block":
        """The rows that have any weight."""
        if self.weights is None:
            return self
        rows = namespace(self.X).nonzero(self.weights > 0)[0]
        return self if rows.shape[0] == self.X.shape[0] else self.take(rows)


def join_blocks(blocks: Sequence[Block]) -> Block:
    """The rows of all."""
    first = blocks[0]
    X = ops.join_rows([block.X for block in blocks])
    y = weights = None
    if first.y is not None:
        y = ops.join_rows([block.targets for block in blocks])
    if first.weights is not None:
        weights = ops.join_rows([block.row_weights() for block in blocks])
    return Block(X, y, weights, first.start)


@dataclass(frozen=True)
class BlockStates(Generic[N]):
    """What each block has kept from the last pass. Only the source of the rows can read it."""

    parts: dict[int, Any]  # by the number of the block, or of the Dask chunk

    def in_order(self) -> list[Any]:
        """The parts in the order of the rows."""
        return [self.parts[number] for number in range(len(self.parts))]


# From a block and its state, which is None in the first pass, to its summary and its new state.
BlockStep = Callable[[Block, N], tuple[S, N]] | Callable[[Block, N | None], tuple[S, N]]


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

    @property
    @abstractmethod
    def block_height(self) -> int:
        """The rows in the longest block."""

    def densely(self) -> "Rows":
        """The same rows in dense blocks, which are made one at a time."""
        return self

    def as_stored(self) -> "Rows":
        """The inverse of `densely`."""
        return self

    def require_state(self, row_bytes: int, method: str, remedy: str) -> None:  # noqa: B027
        """Refuse a method that keeps more for each row than fits. Dask's workers can spill it."""

    @abstractmethod
    def sweep(
        self, step: BlockStep[N, S], merge: Callable[[S, S], S], states: BlockStates[N] | None
    ) -> tuple[S, BlockStates[N]]:
        """Merge the summaries that `step` gives for all blocks, and keep their states.

        Pass None for `states` at first, and then what the last sweep returned. A step may update
        its state in place, but never its block, which later sweeps may be given again.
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
        """All rows that have weight. They may be a view of the user's array."""
        return self.sample(self.n_present)

    def sample(self, size: int) -> Block:
        """Up to `size` rows that have weight, evenly spread."""
        size = min(size, self.n_present)
        return self.pick_present(np.arange(size) * self.n_present // size)


def dense_block_height(d: int) -> int:
    """The most rows in a dense block of d columns."""
    rows = min(TILES_PER_BLOCK * ops.tile_rows(d), ops.tuning().block_rows)
    return max(rows, MIN_ROWS_PER_COLUMN * d)


class ArrayRows(Rows):
    """The rows of one array, cut into blocks on the first pass.

    The blocks are kept if they are views, or if there is only one. Otherwise each pass converts or
    uploads one at a time, so that no copy of all rows is ever made.
    """

    def __init__(
        self,
        table: Table,
        backend: Backend,
        y: Array | None,
        weights: np.ndarray | None,
        start: int = 0,
    ) -> None:
        """y and the weights are checked already. `start` is the number of the first row."""
        self.backend = backend
        self.start = start
        self.n_rows, self.n_features = table.values.shape
        self.is_sparse = table.is_sparse

        self.weights = weights
        if weights is None:
            self.n_present = self.n_rows
            self.whole_weights = True
            self.total_weight = float(self.n_rows)
        else:
            self.n_present = int(np.count_nonzero(weights))
            self.whole_weights = not (weights % 1).any()
            self.total_weight = float(weights.sum())

        is_resident = _fits_on_device(table, backend)
        self.X = table.load(backend) if is_resident else table.values
        self.y = None
        if y is not None:
            self.target_shape = tuple(y.shape[1:])
            y = backend.asarray(y) if is_resident else y
            self.y = y if y.ndim == 2 else y[:, None]

        self._blocks_are_views = is_resident or table.is_ready_for(backend)
        self._is_one_block = False
        self._spans: list[slice] = []  # empty until the rows are cut
        self._blocks: list[Block] = []  # empty unless they are kept

    def densely(self) -> Rows:
        return self._view(False, self._is_one_block)

    def as_stored(self) -> Rows:
        return self._view(isinstance(self.X, CSR), self._is_one_block)

    def as_one_block(self) -> Rows:
        """The same rows, for a step that needs all at once."""
        return self._view(self.is_sparse, True)

    def _view(self, is_sparse: bool, is_one_block: bool) -> Rows:
        if (is_sparse, is_one_block) == (self.is_sparse, self._is_one_block):
            return self
        view = copy.copy(self)
        view.is_sparse = is_sparse
        view._is_one_block = is_one_block
        view._spans = []
        view._blocks = []
        return view

    @property
    def block_height(self) -> int:
        if not self._spans:
            self._cut()
        return -(-self.n_rows // len(self._spans))

    def require_state(self, row_bytes: int, method: str, remedy: str) -> None:
        what = f"{method} on {self.n_rows:,} rows"
        require_memory(self.backend, row_bytes * self.n_rows, what, remedy)

    def _cut(self) -> None:
        if self._is_one_block:
            height = self.n_rows
        elif self.is_sparse:
            entries = max(TILES_PER_BLOCK * ops.tile_rows(1), SPARSE_FILL * self.n_features)
            height = entries // ops.row_size(self.X)
        else:
            height = dense_block_height(self.n_features)
        spans = ops.spans(self.n_rows, max(1, height))
        is_densified = isinstance(self.X, CSR) and not self.is_sparse
        if len(spans) == 1 or (self._blocks_are_views and not is_densified):
            self._blocks = [self._convert(span, span.start) for span in spans]
        self._spans = spans

    def _block(self, number: int) -> Block:
        if self._blocks:
            return self._blocks[number]
        span = self._spans[number]
        return self._convert(span, span.start)

    def _convert(self, rows: slice | np.ndarray, start: int) -> Block:
        """These rows as floats on the backend."""
        X = as_floats(_select(self.X, rows), self.backend)
        if not self.is_sparse:
            X = ops.as_dense(X)
        y = weights = None
        if self.y is not None:
            y = self.backend.asarray(_select(self.y, rows))
        if self.weights is not None:
            weights = self.backend.asarray(self.weights[rows])
        return Block(X, y, weights, self.start + start)

    def sweep(
        self, step: BlockStep[N, S], merge: Callable[[S, S], S], states: BlockStates[N] | None
    ) -> tuple[S, BlockStates[N]]:
        if not self._spans:
            self._cut()
        if states is None:
            states = BlockStates({})
        parts = states.parts
        if len(self._blocks) == 1:
            ops.stop_if_cancelled()
            before: Any = parts.get(0)
            summary, parts[0] = step(self._blocks[0], before)
            return summary, states

        def visit(number: int) -> S:
            before: Any = parts.get(number)
            summary, parts[number] = step(self._block(number), before)
            return summary

        summaries = ops.parallel_map(visit, range(len(self._spans)))
        return functools.reduce(merge, summaries), states

    def collect(self, function: Callable[[Block], Array]) -> Array:
        height = self.block_height  # from which `map_tiles` cuts the same spans
        numbers = {span.start: number for number, span in enumerate(self._spans)}
        return ops.map_tiles(lambda s: function(self._block(numbers[s.start])), self.n_rows, height)

    def read_states(self, states: BlockStates[N], function: Callable[[N], Array]) -> Array:
        return self.backend.xp.concat([function(state) for state in states.in_order()])

    def whole(self) -> Block:
        if len(self._blocks) == 1:
            return self._blocks[0].present()
        return self._convert(slice(0, self.n_rows), 0).present()

    def pick(self, rows: np.ndarray) -> Block:
        return self._convert(rows, 0)

    def pick_present(self, positions: np.ndarray) -> Block:
        if self.weights is None:
            return self.pick(positions)
        return self.pick(np.flatnonzero(self.weights)[positions])

    def pick_by_weight(self, marks: np.ndarray) -> Block:
        if self.weights is None:
            return self.pick(marks.astype(np.int64))
        present, running = self._running_weights
        return self.pick(present[np.searchsorted(running[:-1], marks, side="right")])

    @functools.cached_property
    def _running_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have weight, and the running sum of their weights."""
        assert self.weights is not None
        present = np.flatnonzero(self.weights)
        return present, np.cumsum(self.weights[present])


def _fits_on_device(table: Table, backend: Backend) -> bool:
    """Whether the table is to go to the device whole. On the host none does."""
    fraction = ops.tuning().resident_fraction
    return fraction > 0 and 8 * stored_numbers(table.values) < fraction * free_memory(backend)


def _select(values: ArrayLike, rows: slice | np.ndarray) -> ArrayLike:
    return values[rows, ...] if isinstance(rows, slice) else take_rows(values, rows)
