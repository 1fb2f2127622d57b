"""Example inputs for `xpml.ops.sparse.products`."""

import math
from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64
from xpml.ops.runtime.registry import Maker
from xpml.ops.sparse.products import (
    sparse_distances,
    sparse_gram_times,
    sparse_products,
    sparse_times,
    sparse_times_rows,
    sparse_transposed_times,
)


@sparse_times.examples()
def _times_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for outputs in (1, 3, 7, 19):
        yield make.sparse(9, 700), make.data(700, outputs)


@sparse_times_rows.examples()
def _times_rows_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    """The remainder's large entries must not count."""
    remainder = 1e-8 * make.doubles(3, 400) + as_float64(make.indices(2, 3, 400))
    X = make.sparse(9, 400)
    for rows in (X, X[:3, :]):
        yield rows, make.data(3, 400), None
        yield rows, make.data(3, 400), remainder


@sparse_transposed_times.examples()
def _transposed_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for outputs in (1, 3, 7):
        U = make.doubles(9, outputs) * as_float64(make.indices(2, 9, 1))
        yield (make.sparse(9, 40),), (U, outputs == 3)


@sparse_gram_times.examples()
def _gram_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for outputs in (1, 3, 9):
        yield (make.sparse(9, 40),), (make.doubles(40, outputs),)


@sparse_products.examples()
def _product_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.sparse(9, 40), make.sparse(300, 40)
    yield make.sparse(300, 40), make.sparse(9, 40)


@sparse_distances.examples()
def _distance_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for p in (1.0, 2.0, 3.0, math.inf):
        yield make.sparse(5, 40), make.sparse(7, 40), make.indices(5, 30), make.indices(7, 30), p
