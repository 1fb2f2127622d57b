"""Reference rows that are searched a block at a time, since they cannot all be on the device."""

import functools
import math

import numpy as np

from xpml import ops
from xpml.backend import Array, Backend, free_memory, memory_map_of
from xpml.core.data.blocks import Block
from xpml.core.data.sources import open_rows
from xpml.core.validation import LARGE, Table, is_compact
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.search.reference import Pairs, join_pairs, merge_nearest
from xpml.neighbors.search.scanning import searcher


def should_stream(table: Table, backend: Backend, metric: Metric) -> bool:
    """Whether holding the rows would take a copy that is too large, or one of a memory map."""
    X = table.values
    if table.is_dask:
        return True
    if not isinstance(X, np.ndarray) or metric.name == "precomputed":
        return False
    if table.is_ready_for(backend) and not metric.maps_rows:
        return False
    size = 8 * math.prod(X.shape)
    if memory_map_of(X) is not None:
        return size > LARGE or is_compact(X)
    needed = metric.entry_bytes * math.prod(X.shape)
    return needed > 3 * LARGE and needed > free_memory(backend)


class StreamedReference:
    """Each block gives its own candidates, and those lists are merged."""

    def __init__(self, table: Table, metric: Metric) -> None:
        self.rows, self.metric = open_rows(table), metric

    def nearest(self, Q: Array, k: int) -> ops.Ranked:
        """The k nearest rows to each query, with their float64 distances."""
        search = functools.partial(_nearest_in, self.metric, Q, k)
        found: ops.Ranked = self.rows.reduce(search, functools.partial(merge_nearest, k))
        return found

    def within(self, Q: Array, radii: np.ndarray) -> Pairs:
        """All pairs at a distance of at most the query's radius, in no set order."""
        search = functools.partial(_within_in, self.metric, Q, radii)
        return join_pairs(self.rows.reduce(search, list.__add__))


def _nearest_in(metric: Metric, Q: Array, k: int, block: Block) -> ops.Ranked:
    values, columns = searcher(block.X, metric, reused=False).nearest(Q, min(k, block.X.shape[0]))
    return ops.Ranked(values, columns + block.start)


def _within_in(metric: Metric, Q: Array, radii: np.ndarray, block: Block) -> list[Pairs]:
    rows, columns, distances = searcher(block.X, metric, reused=False).within(Q, radii)
    return [(rows, columns + block.start, distances)]
