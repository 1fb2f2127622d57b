"""Twin of `xpml.ops.sparse.recurrence`."""

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import CSR
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.sparse import balanced_spans, frozen_arrays
from xpml.ops.cpu.tiles import aligned
from xpml.ops.cpu.vectors import copies, load, store
from xpml.ops.runtime.registry import decline
from xpml.ops.sparse.recurrence import Recurrence, sparse_recurrence

CACHE_LINE = 64  # bytes
LINE = 8  # float64 in one
TASK_ENTRIES = 2**17  # of the matrix, at most; they keep a thread busy for 0.2 ms
MAX_TASKS = 64


@sparse_recurrence.twin("cpu")
def recurrence(A: CSR) -> Recurrence:
    """In one pass over the vectors. Declines fewer than fill a line of the cache."""
    arrays = frozen_arrays(A)
    n_tasks = 2 ** (A.nnz // TASK_ENTRIES).bit_length()  # which threads share evenly
    row_ranges = balanced_spans(A.indptr, min(n_tasks, MAX_TASKS))

    def advance(current: Array, previous: Array, shift: float, gain: float) -> Array:
        if current.shape[1] < LINE:
            decline()
        current = frozen(current)
        following = _on_cache_lines(previous)

        def task(rows: tuple[int, int]) -> None:
            _advance(*arrays, current, shift, gain, *rows, following)

        list(ops.parallel_map(task, row_ranges))
        return following

    return advance


def _on_cache_lines(V: Array) -> Array:
    """V, or a copy that starts on a line. Its rows are read at random in the next step."""
    if V.flags.carray and V.ctypes.data % CACHE_LINE == 0:
        return V
    copy = aligned(V.shape, np.float64)
    copy[...] = V
    return copy


@compiled("contract")
def _advance(
    data: Array, indices: Array, indptr: Array, current: Array, shift: float, gain: float,
    first: int, stop: int, following: Array,
) -> None:  # fmt: skip
    """`following` holds the previous vectors at first.

    Two lines of totals stay in registers while a row's entries pass. The two may overlap.
    """
    width = current.shape[1]
    for row in range(first, stop):
        own = row * width
        low = 0
        while low < width:
            high = min(low + LINE, width - LINE)
            if 0 < width - (high + LINE) < LINE:  # less than a line would be left
                high = low
            low_totals = copies(0.0, LINE)
            high_totals = copies(0.0, LINE)
            for at in range(indptr[row], indptr[row + 1]):
                place = indices[index(at)] * width
                value = data[index(at)]
                low_totals = low_totals + load(current, place + low, LINE) * value
                high_totals = high_totals + load(current, place + high, LINE) * value
            low_totals = (low_totals - load(current, own + low, LINE) * shift) * gain
            high_totals = (high_totals - load(current, own + high, LINE) * shift) * gain
            low_totals = low_totals - load(following, own + low, LINE)
            high_totals = high_totals - load(following, own + high, LINE)
            store(following, own + low, low_totals)
            store(following, own + high, high_totals)
            low = high + LINE
