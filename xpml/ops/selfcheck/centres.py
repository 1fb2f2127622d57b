"""Example inputs for `xpml.ops.centres`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64, full
from xpml.ops.centres import (
    centre_columns,
    nearest_centres,
    settle_centres,
    sparse_two_lowest,
    two_lowest,
)
from xpml.ops.runtime.registry import Forms, Maker


@centre_columns.examples(tolerance=1e-6)
def _column_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(11, 301), make.doubles(301), 0.5


@sparse_two_lowest.examples()
def _sparse_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for k, run in ((3, 3), (35, 6)):
        columns = centre_columns(make.doubles(k, 40), make.doubles(40), 0.5)
        yield as_float64(make.sparse(9, 40)), columns, 0.5, 0.01, 0.02, run


@nearest_centres.examples(tolerance=1e-2)
def _centre_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for run in (70, 24):
        yield make.data(301, 9), make.doubles(70, 9), Forms(), make.doubles(9) / 4, 0.5, run


@settle_centres.examples()
def _doubt_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    X, centres = make.data(301, 9), as_float64(make.indices(2, 14, 9))
    found = nearest_centres(X, centres, Forms(), full(X, 9, 0.0), 1.0, 5)
    found.labels[::3], found.lower[::3, :] = 7, 0
    yield X, centres, found, 0.5, 5


@two_lowest.examples()
def _score_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for groups in (1, 3):
        yield make.data(12, 301), groups
