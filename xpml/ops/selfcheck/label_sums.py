"""Example inputs for `xpml.ops.label_sums`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import Array, as_float64
from xpml.ops.label_sums import segment_sums, sparse_segment_sums
from xpml.ops.runtime.registry import Maker


@sparse_segment_sums.examples(lambda sums: sums.table)
def _sparse_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    no_shift = 0 * make.doubles(40)
    for weights, before in _weights_and_labels(make, 31):
        yield make.sparse(31, 40), no_shift, make.indices(7, 31), weights, 7, before
    yield make.sparse(601, 9), make.doubles(9), make.indices(3, 601), None, 3, make.indices(3, 601)


@segment_sums.examples(lambda sums: sums.table)
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for weights, before in _weights_and_labels(make, 301):
        yield make.data(301, 5), make.doubles(5), make.indices(7, 301), weights, 7, before


def _weights_and_labels(make: Maker, n: int) -> list[tuple[Array | None, Array | None]]:
    weights = as_float64(make.indices(3, n)) / 3
    before = make.indices(7, n)
    return [(weights, None), (weights, before), (None, before)]
