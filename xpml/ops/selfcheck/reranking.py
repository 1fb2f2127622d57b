"""Example inputs for `xpml.ops.reranking`."""

import math
from collections.abc import Iterator
from typing import Any

from xpml.backend import arange, as_float64, full
from xpml.ops.distances import minkowski_tile
from xpml.ops.points import Points
from xpml.ops.reranking import rerank
from xpml.ops.runtime.registry import Maker

N_QUERIES = 37


def example_searches(make: Maker, n_points: int, d: int) -> Iterator[tuple[Points, Points, float]]:
    """Queries, points and an exponent: plain, in groups, with Ward's terms, and with a reach."""
    n = N_QUERIES + n_points
    X = make.data(n, d)
    terms = make.doubles(n) ** 2 + 0.5
    for every, p in (
        (Points(X), 1.0),
        (Points(X, groups=make.indices(3, n)), math.inf),
        (Points(X, ward_terms=terms), 2.0),
        (Points(X, ward_terms=terms, reach=full(X, n, 99.0)), 2.0),
    ):
        yield every.take(slice(N_QUERIES)), every.take(slice(N_QUERIES, n)), p


@rerank.examples()
def _candidate_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for queries, points, p in example_searches(make, n_points=29, d=9):
        yield queries, points, make.indices(30, N_QUERIES, 11) - 1, None, 9, p
    queries, points, _ = next(example_searches(make, n_points=11, d=150))
    candidates = make.indices(1, N_QUERIES, 1) + arange(points.X, 11)
    floors = 0.99 * as_float64(minkowski_tile(queries.X, points.X, 2.0))
    yield queries, points, candidates, floors, 3, 2.0
