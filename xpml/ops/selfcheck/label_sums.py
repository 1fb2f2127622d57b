"""Example inputs for `xpml.ops.label_sums`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64
from xpml.ops.label_sums import segment_sums, sparse_segment_sums
from xpml.ops.runtime.registry import Maker


@sparse_segment_sums.examples(lambda sums: sums.table)
def _sparse_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    weights, zero = as_float64(make.indices(3, 31)) / 3, 0 * make.doubles(40)
    for before in (None, make.indices(7, 31)):
        yield make.sparse(31, 40), zero, make.indices(7, 31), weights, 7, before


@segment_sums.examples(lambda sums: sums.table)
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    weights = as_float64(make.indices(3, 301)) / 3
    for before in (None, make.indices(7, 301)):
        yield make.data(301, 5), make.doubles(5), make.indices(7, 301), weights, 7, before
