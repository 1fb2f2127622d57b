"""Reference rows that are searched a block at a time, since they cannot all be on the device."""

import functools
import math

import numpy as np

from xpml import ops
from xpml.backend import Backend, Matrix, fits_in_memory, lies_on_disk
from xpml.core.data.blocks import Block
from xpml.core.data.sources import open_rows
from xpml.core.validation import LARGE, Table, is_compact
from xpml.metrics.pairwise.compact import stays_on_disk
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.search.results import Pairs, Searcher, join_pairs, merge_nearest
from xpml.neighbors.search.scanning import searcher
from xpml.neighbors.storage import is_held_compactly

COMPACT_COPIES = 3  # the rows, their codes, and room for the tiles that are widened


def should_stream(table: Table, backend: Backend, metric: Metric) -> bool:
    """Whether holding the rows would take a copy that is too large, or one of a memory map."""
    X = table.values
    if table.is_dask:
        return True
    if not isinstance(X, np.ndarray) or metric.is_precomputed:
        return False
    stays_compact = is_held_compactly(X.dtype)
    if stays_compact and backend == table.input_device and X.flags.c_contiguous:
        return False
    n_entries = math.prod(X.shape)
    is_coded = stays_on_disk(X, metric) and n_entries <= ops.tuning().stored
    if table.is_ready_for(backend) and (is_coded or not metric.maps_rows):
        return False
    if lies_on_disk(X):
        return 8 * n_entries > LARGE or (is_compact(X) and not stays_compact)
    entry_bytes = COMPACT_COPIES * X.itemsize if stays_compact else metric.entry_bytes
    return not fits_in_memory(backend, entry_bytes * n_entries)


def open_searcher(rows: Matrix | Table, metric: Metric) -> Searcher:
    """For rows on the backend, or for a table that is streamed from where it lies."""
    return StreamedReference(rows, metric) if isinstance(rows, Table) else searcher(rows, metric)


class StreamedReference:
    """A `Searcher` that searches each block of rows on its own, and merges the answers."""

    def __init__(self, table: Table, metric: Metric) -> None:
        self.rows = open_rows(table)
        self.metric = metric

    def nearest(self, Q: Matrix, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""
        search = functools.partial(_nearest_in_block, self.metric, Q, k)
        found: ops.Ranked = self.rows.reduce(search, functools.partial(merge_nearest, k))
        return found

    def within(self, Q: Matrix, radii: np.ndarray) -> Pairs:
        """All pairs at a distance of at most the query's radius, in no set order."""
        search = functools.partial(_within_in_block, self.metric, Q, radii)
        batches: list[Pairs] = self.rows.reduce(search, list.__add__)
        return join_pairs(batches)


def _nearest_in_block(metric: Metric, Q: Matrix, k: int, block: Block) -> ops.Ranked:
    k = min(k, block.X.shape[0])
    distances, rows = searcher(block.X, metric, reused=False).nearest(Q, k)
    return ops.Ranked(distances, rows + block.start)


def _within_in_block(metric: Metric, Q: Matrix, radii: np.ndarray, block: Block) -> list[Pairs]:
    pairs = searcher(block.X, metric, reused=False).within(Q, radii)
    return [pairs._replace(rows=pairs.rows + block.start)]
