"""Dask arrays: chunks stay on their workers, and only summaries travel.

Dask is imported only here, and only once a Dask array has arrived.
"""

import copy
import functools
import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import ArrayLike, Backend, backend_of, get_backend, to_numpy
from xpml.core.data.blocks import (
    ArrayRows,
    Block,
    BlockStates,
    BlockStep,
    N,
    Rows,
    S,
    dense_block_height,
    join_blocks,
)
from xpml.core.validation import (
    Table,
    as_numbers,
    check_finite,
    check_length,
    check_target_shape,
    check_weights,
    read_table,
    refuse_zero_weights,
    with_known_length,
)

FAN_IN = 8  # summaries merged by one task


class _Parcel:
    """A value on its way between tasks.

    CuPy unpickles an array onto whichever GPU is current, so a parcel that has crossed to another
    process stays bytes until it is opened inside a job.
    """

    def __init__(self, value: Any, pickled: bytes | None = None) -> None:
        self.value = value
        self.pickled = pickled

    def open(self) -> Any:
        return self.value if self.pickled is None else pickle.loads(self.pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _Parcel, (None, self.pickled or cloudpickle.dumps(self.value))

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof(self.value if self.pickled is None else self.pickled))


class _Worker(NamedTuple):
    """How a task is to run. In another process, "cupy" is that process's current GPU."""

    backend: Backend | str
    allow_nan: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return _Worker, (getattr(self.backend, "name", self.backend), self.allow_nan)

    def read(self, chunk: ArrayLike, start: int) -> Table:
        X = as_numbers(chunk, "X")
        check_finite(X, "X", first_row=start, allow_nan=self.allow_nan)
        return Table(X, backend_of(X))

    @contextmanager
    def job(self) -> Iterator[Backend]:
        backend = get_backend(self.backend)
        with ops.job(backend), ops.one_thread():
            yield backend


def _task(function: Callable[..., Any], *constants: Any) -> Any:
    """A delayed function whose constants are one node of the graph, which Dask does not search."""
    import dask

    node = dask.delayed(functools.partial(function, *constants), traverse=False)
    return functools.partial(dask.delayed(_apply), node)


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class _Chunk(NamedTuple):
    """Consecutive rows. Each array is a delayed value."""

    X: Any
    y: Any | None
    weights: Any | None
    start: int  # the number of the first row


class DaskRows(Rows):
    """Each chunk is worked on as `ArrayRows`, where it lies."""

    def __init__(self, table: Table, backend: Backend, y: ArrayLike, weights: ArrayLike) -> None:
        X = with_known_length(table.values).rechunk({1: -1})
        self.backend = backend
        self.worker = _Worker(backend, table.allow_nan)
        self.n_rows, self.n_features = X.shape
        if self.n_rows == 0:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        if y is not None:
            y = _chunked_like(X, y, "y")
            check_target_shape(y)
            self.target_shape = tuple(y.shape[1:])
        if weights is not None:
            if np.isscalar(weights):
                weights = np.full(self.n_rows, weights)
            weights = _chunked_like(X, weights, "sample_weight")
        self.chunks = _nonempty_chunks(X, y, weights)

        # For each chunk: its rows, those among them that have weight, and the sum of that weight.
        self.lengths = np.array([length for length in X.chunks[0] if length])
        self.present_counts = self.lengths
        self.chunk_weights = self.lengths
        self.whole_weights = True
        if weights is not None:
            weigh = _task(_weigh)
            totals = _compute([weigh(chunk.weights, chunk.start) for chunk in self.chunks])
            present_counts, chunk_weights, are_whole = zip(*totals, strict=True)
            self.present_counts = np.array(present_counts)
            self.chunk_weights = np.array(chunk_weights)
            self.whole_weights = all(are_whole)
            refuse_zero_weights(self.present_counts)
        self.n_present = int(self.present_counts.sum())
        self.total_weight = float(self.chunk_weights.sum())

    @property
    def block_height(self) -> int:
        return min(int(self.lengths.max()), dense_block_height(self.n_features))

    def _on_chunks(self, function: Callable[..., Any]) -> Any:
        """A delayed ``function(rows, *more)``, which is called with (*chunk, *more)."""
        return _task(_on_chunk, self.worker, _Parcel(function))

    def sweep(
        self, step: BlockStep[N, S], merge: Callable[[S, S], S], states: BlockStates[N] | None
    ) -> tuple[S, BlockStates[N]]:
        import dask

        def visit(rows: ArrayRows, state: _Parcel | None) -> tuple[_Parcel, _Parcel]:
            # A task may run again after a worker is lost, so it must leave its input as it was.
            own = None if state is None else copy.deepcopy(state.open())
            summary, kept = rows.sweep(step, merge, own)
            return _Parcel(summary), _Parcel(kept)

        task = self._on_chunks(visit)
        before = {} if states is None else states.parts
        results = [task(*chunk, before.get(number)) for number, chunk in enumerate(self.chunks)]
        summaries = [result[0] for result in results]
        combine = _task(_merge_all, self.worker, _Parcel(merge))
        while len(summaries) > 1:
            summaries = [combine(*summaries[span]) for span in ops.spans(len(summaries), FAN_IN)]
        total, *after = dask.persist(summaries[0], *(result[1] for result in results))
        return total.compute().open(), BlockStates(dict(enumerate(after)))

    def collect(self, function: Callable[[Block], ArrayLike]) -> ArrayLike:
        visit = self._on_chunks(lambda rows: _Parcel(rows.collect(function)))
        parts = _compute([visit(*chunk) for chunk in self.chunks])
        return self.backend.xp.concat([part.open() for part in parts])

    def read_states(self, states: BlockStates[N], function: Callable[[N], ArrayLike]) -> ArrayLike:
        import dask.array as da

        worker = self.worker

        def read(parcel: _Parcel) -> np.ndarray:
            with worker.job():
                block_states = parcel.open().in_order()
                return np.concatenate([to_numpy(function(state)) for state in block_states])

        parts = [_task(read)(state) for state in states.in_order()]
        meta = _task(lambda part: part[:0])(parts[0]).compute()
        arrays = [
            da.from_delayed(part, (length,), meta=meta)
            for part, length in zip(parts, self.lengths.tolist(), strict=True)
        ]
        return da.concatenate(arrays).persist()

    def _fetch(
        self,
        positions: np.ndarray,
        extents: np.ndarray,
        pick: Callable[[ArrayRows, np.ndarray], Block],
    ) -> Block:
        """The rows at these ascending positions, on a line along which each chunk has an extent."""
        ends = np.cumsum(extents)
        # Rounding may put a position at the very end. It belongs to the last chunk with an extent.
        borders = np.where(ends[:-1] < ends[-1], ends[:-1], math.inf)
        by_chunk = np.split(positions, np.searchsorted(positions, borders))
        visit = self._on_chunks(lambda rows, wanted: _Parcel(pick(rows, wanted)))
        tasks = [
            visit(*chunk, wanted - first)
            for chunk, wanted, first in zip(self.chunks, by_chunk, ends - extents, strict=True)
            if len(wanted)
        ]
        return join_blocks([part.open() for part in _compute(tasks)])

    def pick_by_weight(self, marks: np.ndarray) -> Block:
        return self._fetch(marks, self.chunk_weights, ArrayRows.pick_by_weight)

    def pick(self, rows: np.ndarray) -> Block:
        return self._fetch(rows, self.lengths, ArrayRows.pick)

    def pick_present(self, positions: np.ndarray) -> Block:
        return self._fetch(positions, self.present_counts, ArrayRows.pick_present)


def _chunked_like(X: ArrayLike, values: ArrayLike, name: str) -> ArrayLike:
    """A Dask array of one value or row for each row of X, in the same chunks."""
    import dask.array as da

    values = as_numbers(values, name)
    if not isinstance(values, da.Array):
        values = da.from_array(to_numpy(values))
    values = with_known_length(values)
    check_length(values, name, X.shape[0])
    return values.rechunk((X.chunks[0], *values.shape[1:]))


def _nonempty_chunks(X: ArrayLike, y: ArrayLike, weights: ArrayLike) -> list[_Chunk]:
    lengths = X.chunks[0]
    starts = np.cumsum([0, *lengths[:-1]]).tolist()

    def parts(array: ArrayLike) -> Any:
        return [None] * len(lengths) if array is None else array.to_delayed().ravel()

    chunks = map(_Chunk, parts(X), parts(y), parts(weights), starts)
    return [chunk for chunk, length in zip(chunks, lengths, strict=True) if length]


def _compute(tasks: list[Any]) -> list[Any]:
    import dask

    return list(dask.compute(*tasks))


def _weigh(weights: ArrayLike, start: int) -> tuple[int, float, bool]:
    """How many of a chunk's rows have any weight, the sum of that, and whether all are whole."""
    values = to_numpy(as_numbers(weights, "sample_weight")).astype(np.float64)
    check_weights(values, start)
    return int(np.count_nonzero(values)), float(values.sum()), not (values % 1).any()


def _on_chunk(
    worker: _Worker,
    function: _Parcel,
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    start: int,
    *more: Any,
) -> Any:
    with worker.job() as backend:
        table = worker.read(X, start)
        if y is not None:
            y = backend.asarray(as_numbers(y, "y"), backend.xp.float64)
            check_finite(y, "y", first_row=start)
        weights = None if weights is None else to_numpy(weights).astype(np.float64)
        rows = ArrayRows(table, backend, y, weights, start)
        return function.open()(rows, *more)


def _merge_all(worker: _Worker, merge: _Parcel, *summaries: _Parcel) -> _Parcel:
    with worker.job():
        return _Parcel(functools.reduce(merge.open(), (summary.open() for summary in summaries)))


def map_chunks(table: Table, function: Callable[[Table], ArrayLike], backend: Backend) -> ArrayLike:
    """A lazy array of ``function(chunk)``, which gives one result for each row."""
    import dask.array as da

    X = table.values.rechunk({1: -1})
    one_row = table.input_device.asarray(np.zeros((1, X.shape[1]), X.dtype))
    meta = function(Table(one_row, table.input_device))[:0, ...]
    run = _task(_map_chunk, _Worker(backend, table.allow_nan), function, meta)
    lengths = X.chunks[0]
    # After a chunk of unknown length, rows can be counted only within their own chunk.
    starts = np.nan_to_num(np.cumsum([0, *lengths[:-1]]))
    parts = [
        da.from_delayed(run(chunk, int(start)), (length, *meta.shape[1:]), meta=meta)
        for chunk, start, length in zip(X.to_delayed().ravel(), starts, lengths, strict=True)
    ]
    return da.concatenate(parts)


def _map_chunk(
    worker: _Worker,
    function: Callable[[Table], ArrayLike],
    empty: ArrayLike,
    X: ArrayLike,
    start: int,
) -> ArrayLike:
    if X.shape[0] == 0:
        return empty
    with worker.job():
        return function(worker.read(X, start))


def map_chunks_now(table: Table, function: Callable[[Table], ArrayLike]) -> ArrayLike:
    """As `map_chunks`, but a chunk at a time from here, for a function that runs its own graphs."""
    import dask.array as da

    parts = []
    for chunk in table.values.rechunk({1: -1}).to_delayed().ravel():
        X = chunk.compute()
        if len(X):
            parts.append(da.from_array(function(read_table(X)), chunks=-1))
    return da.concatenate(parts)
