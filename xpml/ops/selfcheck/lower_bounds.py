"""Example inputs for `xpml.ops.lower_bounds`."""

import math
from collections.abc import Iterator
from typing import Any

from xpml.backend import Array, full, namespace
from xpml.ops.augmented import augment_for_bounds
from xpml.ops.lower_bounds import lowest_by_codes, lowest_distances, lowest_products
from xpml.ops.points import Points
from xpml.ops.runtime.registry import Maker
from xpml.ops.selection import Ranked


def _sorted_scores(found: Ranked) -> Array:
    return namespace(found.values).sort(found.values, axis=1)


@lowest_products.examples(_sorted_scores, tolerance=1e-2)
def _product_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    X = make.data(338, 9)
    terms = make.doubles(338) ** 2 + 0.5
    rows = augment_for_bounds(X, full(X, 9, 0.0), 1.0, X.dtype)
    for every in (Points(rows), Points(rows, make.indices(3, 338)), Points(rows, None, terms)):
        queries = every.take(slice(37))
        points = every.take(slice(37, 338))
        yield (points.X,), (queries, points.groups, points.ward_terms, 7)


@lowest_distances.examples(_sorted_scores, tolerance=0.2)
def _distance_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for p in (1.0, math.inf):
        yield (make.data(301, 70), p), (Points(make.data(37, 70)), None, None, 7)


@lowest_by_codes.examples(_sorted_scores, tolerance=0.1)
def _code_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for count, squares in ((2, True), (37, False)):
        fixed = make.data(301, 37), make.doubles(37), 0.5, squares, 1
        queries = Points(make.doubles(count, 37) / 6, make.indices(3, count))
        yield fixed, (queries, make.indices(3, 301), 7)
