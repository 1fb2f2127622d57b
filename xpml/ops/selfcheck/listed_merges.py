"""Example inputs for `xpml.ops.listed_merges`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.ops.dendrogram import AVERAGE, COMPLETE, WEIGHTED
from xpml.ops.listed_merges import NeighbourGraph, merge_listed
from xpml.ops.runtime.registry import Maker


@merge_listed.examples(host_only=True)
def _graph_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for method in (COMPLETE, AVERAGE, WEIGHTED):
        x = make.random.random(40)
        D = np.abs(x[:, None] - x)
        bounds = np.sort(D, axis=1)[:, 6].copy()
        is_listed = (np.maximum(bounds[:, None], bounds) >= D) & (D > 0)
        indptr = np.concatenate([[0], np.cumsum(is_listed.sum(axis=1))])
        graph = NeighbourGraph(indptr, np.flatnonzero(is_listed) % 40, D[is_listed], bounds)
        yield method, graph, make.random.uniform(1, 3, 40)
