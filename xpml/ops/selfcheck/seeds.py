"""Example inputs for `xpml.ops.seeds`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import as_float64
from xpml.ops.runtime.registry import Maker
from xpml.ops.seeds import choose_seeds, draw_rows, seed_distances, sparse_seed_distances


@draw_rows.examples()
def _draw_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    marks = as_float64(make.indices(64, 3)) / 64
    yield as_float64(make.indices(3, 701)), None, marks
    yield make.doubles(31) ** 2, make.doubles(31) ** 2, marks
    yield make.doubles(31) ** 2, 0 * make.doubles(31), marks


@seed_distances.examples(tolerance=1e-5)
def _distance_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, d in ((701, 3), (71, 141)):
        yield (make.data(n, d), make.doubles(d), 0.5), (make.indices(n, 6),)


@sparse_seed_distances.examples(tolerance=1e-5)
def _sparse_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield (make.sparse(51, 40), make.doubles(40), 0.5), (make.indices(51, 6),)


@choose_seeds.examples()
def _choice_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, n_seeds, n_trials in ((1301, 3, 5), (31, 1, 2)):
        count = n_seeds * n_trials
        weights = as_float64(make.indices(3, n))
        squares = make.doubles(count, n) ** 2
        yield weights, make.doubles(n) ** 2, make.indices(n, count), squares, n_trials
