"""Example inputs for `xpml.ops.tree`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.backend import Array, full, to_numpy
from xpml.ops.runtime.registry import Maker
from xpml.ops.screening import Points
from xpml.ops.tree import Tree, nearest_in_tree, pairs_in_tree, tree_pays


@tree_pays.examples(np.asarray)
def _forecast_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for points in (Points(make.data(2**14, 2)), Points(make.data(2**12, 24))):
        yield points, points, 2**14, 3, 2.0


def _example_trees(make: Maker) -> Iterator[tuple[Tree, Points]]:
    X, terms = make.data(338, 2), make.doubles(338) ** 2 + 0.5
    for p, every in (
        (1.0, Points(X)),
        (math.inf, Points(X, make.indices(3, 338))),
        (2.0, Points(X, None, terms)),
    ):
        yield Tree.on(every.take(slice(37, 338)), p), every.take(slice(37))


@nearest_in_tree.examples(lambda found: found.nearest)
def _nearest_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for tree, queries in _example_trees(make):
        yield tree, queries, 3
    yield tree, queries._replace(reach=full(queries.X, 37, 99.0)), 3


def _distinct_pairs(batches: Iterator[tuple[Array, Array]]) -> np.ndarray:
    rows, columns = (np.concatenate([*map(to_numpy, side)]) for side in zip(*batches, strict=True))
    return np.unique(rows * 1000 + columns)


@pairs_in_tree.examples(_distinct_pairs)
def _pair_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    tree, queries = next(_example_trees(make))
    yield tree, queries, full(queries.X, 37, 99.0)
