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
from xpml.core.data.blocks import ArrayRows, Block, BlockStates, N, Rows, S, Step, join_blocks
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
        self.value, self.pickled = value, pickled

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


class DaskRows(Rows):
    """Each chunk is worked on as `ArrayRows`, where it lies."""

    def __init__(self, table: Table, backend: Backend, y: Any, weights: Any) -> None:
        X = with_known_length(table.values).rechunk({1: -1})
        self.backend, (self.n_rows, self.n_features) = backend, X.shape
        self.allow_nan = table.allow_nan
        if self.n_rows == 0:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        if y is not None:
            y = self._beside(X, y, "y")
            check_target_shape(y)
            self.target_shape = tuple(y.shape[1:])
        if weights is not None:
            weights = np.full(self.n_rows, weights) if np.isscalar(weights) else weights
            weights = self._beside(X, weights, "sample_weight")
        lengths = np.array(X.chunks[0])
        used = np.flatnonzero(lengths)
        parts = [
            [None] * len(lengths) if a is None else a.to_delayed().ravel() for a in (X, y, weights)
        ]
        self.lengths, self.starts = lengths[used], (np.cumsum(lengths) - lengths)[used]
        self.chunks = [
            (*(part[i] for part in parts), int(start))
            for i, start in zip(used, self.starts, strict=True)
        ]
        self.present = self.chunk_weights = self.lengths
        self.whole_weights = True
        if weights is not None:
            weigh = _task(_weigh)
            totals = _compute([weigh(*chunk[2:]) for chunk in self.chunks])
            self.present, self.chunk_weights, whole = map(np.array, zip(*totals, strict=True))
            self.whole_weights = bool(whole.all())
            refuse_zero_weights(self.present)
        self.n_present, self.total_weight = int(self.present.sum()), float(self.chunk_weights.sum())

    def _beside(self, X: ArrayLike, values: Any, name: str) -> ArrayLike:
        import dask.array as da

        values = as_numbers(values, name)
        values = with_known_length(
            values if isinstance(values, da.Array) else da.from_array(to_numpy(values))
        )
        check_length(values, name, self.n_rows)
        return values.rechunk((X.chunks[0], *values.shape[1:]))

    def _worker(self) -> _Worker:
        return _Worker(self.backend, self.allow_nan)

    def _on_chunks(self, function: Callable[..., Any]) -> Any:
        """A delayed ``function(rows, *more)``, from (X, y, weights, start, *more)."""
        return _task(_on_chunk, self._worker(), _Parcel(function))

    def sweep(
        self, step: Step[N, S], merge: Callable[[S, S], S], states: BlockStates[N] | None
    ) -> tuple[S, BlockStates[N]]:
        import dask

        def visit(rows: ArrayRows, state: _Parcel | None) -> tuple[_Parcel, _Parcel]:
            # A task may run again after a worker is lost, so it must leave its input as it was.
            own = None if state is None else copy.deepcopy(state.open())
            summary, kept = rows.sweep(step, merge, own)
            return _Parcel(summary), _Parcel(kept)

        task, before = self._on_chunks(visit), {} if states is None else states.parts
        pairs = [task(*c, before.get(s)) for c, s in zip(self.chunks, self.starts, strict=True)]
        level = [pair[0] for pair in pairs]
        combine = _task(_merge_all, self._worker(), _Parcel(merge))
        while len(level) > 1:
            level = [combine(*level[span]) for span in ops.spans(len(level), FAN_IN)]
        total, *after = dask.persist(level[0], *(pair[1] for pair in pairs))
        return total.compute().open(), BlockStates(
            dict(zip(self.starts.tolist(), after, strict=True))
        )

    def collect(self, function: Callable[[Block], ArrayLike]) -> ArrayLike:
        visit = self._on_chunks(lambda rows: _Parcel(rows.collect(function)))
        parts = _compute([visit(*chunk) for chunk in self.chunks])
        return self.backend.xp.concat([part.open() for part in parts])

    def read_states(self, states: BlockStates[N], function: Callable[[N], ArrayLike]) -> ArrayLike:
        import dask.array as da

        worker = self._worker()

        def read(parcel: _Parcel) -> np.ndarray:
            with worker.job():
                blocks = sorted(parcel.open().parts.items())
                return np.concatenate([to_numpy(function(state)) for _, state in blocks])

        parts = [_task(read)(state) for state in states.parts.values()]
        meta = _task(lambda part: part[:0])(parts[0]).compute()
        sized = zip(parts, self.lengths.tolist(), strict=True)
        return da.concatenate(
            [da.from_delayed(part, (n,), meta=meta) for part, n in sized]
        ).persist()

    def _fetch(
        self, positions: np.ndarray, counts: np.ndarray, take: Callable[..., Block]
    ) -> Block:
        """The rows at these positions, where each chunk holds `counts` of them."""
        ends, visit = np.cumsum(counts), self._on_chunks(lambda *given: _Parcel(take(*given)))
        # Rounding may put a position at the very end, which belongs to the last chunk with any.
        borders = np.where(ends[:-1] < ends[-1], ends[:-1], math.inf)
        shares = np.split(positions, np.searchsorted(positions, borders))
        wanted = zip(self.chunks, shares, ends - counts, strict=True)
        parts = _compute([visit(*c, share - first) for c, share, first in wanted if len(share)])
        return join_blocks([part.open() for part in parts])

    def pick_by_weight(self, marks: np.ndarray) -> Block:
        return self._fetch(marks, self.chunk_weights, ArrayRows.pick_by_weight)

    def pick(self, rows: np.ndarray) -> Block:
        return self._fetch(rows, self.lengths, ArrayRows.pick)

    def pick_present(self, positions: np.ndarray) -> Block:
        return self._fetch(positions, self.present, ArrayRows.pick_present)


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
    starts = np.cumsum([0, *X.chunks[0]])
    # After a chunk of unknown length, rows can be counted only within their own chunk.
    parts = [
        da.from_delayed(run(chunk, int(np.nan_to_num(start))), (n, *meta.shape[1:]), meta=meta)
        for chunk, start, n in zip(X.to_delayed().ravel(), starts, X.chunks[0], strict=False)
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

    chunks = (chunk.compute() for chunk in table.values.rechunk({1: -1}).to_delayed().ravel())
    return da.concatenate([da.from_array(function(read_table(X)), -1) for X in chunks if len(X)])
