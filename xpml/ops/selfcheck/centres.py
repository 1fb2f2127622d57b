"""Example inputs for `xpml.ops.centres`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64, full
from xpml.ops.centres import (
    CentreSearch,
    centre_columns,
    centre_packer,
    nearest_centres,
    rerank_centres,
    sparse_two_lowest,
    two_lowest,
)
from xpml.ops.runtime.registry import Maker


@centre_columns.examples(tolerance=1e-6)
def _column_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(11, 301), make.doubles(301), 0.5


@sparse_two_lowest.examples()
def _sparse_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for k, group_size in ((3, 3), (35, 6)):
        W, norms = centre_columns(make.doubles(k, 40), make.doubles(40), 0.5)
        yield as_float64(make.sparse(9, 40)), W, norms, 0.5, 0.01, 0.02, group_size


@nearest_centres.examples(tolerance=1e-2)
def _centre_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for group_size in (70, 24):
        X = make.data(301, 9)
        centres = make.doubles(70, 9)
        search = CentreSearch(X[:1, :], 70, group_size, make.doubles(9) / 4, 0.5, 1.0)
        yield (search,), (X, centre_packer(search)(centres))


@rerank_centres.examples()
def _ambiguous_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for unit in (1.0, 0.5):
        X = make.data(301, 9)
        centres = as_float64(make.indices(2, 14, 9))
        search = CentreSearch(X[:1, :], 14, 5, full(X, 9, 0.0), 1.0, unit)
        found = nearest_centres(search)(X, centre_packer(search)(centres))
        found.labels[::3] = 7
        found.lower[::3, :] = 0
        yield (search,), (X, centres, found)


@two_lowest.examples()
def _score_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n_groups in (1, 3):
        yield make.data(12, 301), n_groups
