"""Example inputs for `xpml.ops.kdtree`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.backend import Array, full
from xpml.ops.kdtree import (
    LEAF_POINTS,
    KdNodes,
    build_kdtree,
    kdtree_tags,
    nearest_in_kdtree,
    node_boxes,
    pairs_in_kdtree,
)
from xpml.ops.runtime.registry import Maker
from xpml.ops.selfcheck.reranking import N_QUERIES, example_searches


def _whatever_the_splits(tree: KdNodes) -> tuple[np.ndarray, ...]:
    """The points in the order of the rows, the root's box, and whether the nodes are sound."""
    starts, stops, seconds = tree.nodes.T
    parents = np.flatnonzero(seconds)
    firsts = parents + 1
    are_sound = [
        (starts[firsts] == starts[parents]).all(),
        (stops[firsts] == starts[seconds[parents]]).all(),
        (stops[seconds[parents]] == stops[parents]).all(),
        ((stops - starts > LEAF_POINTS) == (seconds > 0)).all(),
        (tree.boxes == node_boxes.definition(tree.columns, tree.nodes)).all(),
    ]
    return tree.columns[:, np.argsort(tree.ids)], tree.boxes[0], np.array(are_sound, np.float64)


@build_kdtree.examples(_whatever_the_splits, host_only=True)
def _build_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield (make.data(301, 5),)
    yield (make.data(301, 2) // 4,)  # four distinct rows


@node_boxes.examples(host_only=True)
def _box_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    tree = build_kdtree(make.data(301, 5))
    yield tree.columns, tree.nodes


@nearest_in_kdtree.examples(lambda walk: walk.nearest, host_only=True)
def _nearest_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for queries, points, p in example_searches(make, n_points=301, d=2):
        tree = build_kdtree(points.X)
        yield (tree, kdtree_tags(tree, points), p), (queries, 3)


def _sorted_pairs(batches: Iterator[tuple[Array, Array]]) -> np.ndarray:
    """Each pair as one number."""
    return np.sort(np.concatenate([rows + columns * N_QUERIES for rows, columns in batches]))


@pairs_in_kdtree.examples(_sorted_pairs, host_only=True)
def _pair_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    queries, points, p = next(example_searches(make, n_points=301, d=2))
    tree = build_kdtree(points.X)
    yield (tree, kdtree_tags(tree, points), p), (queries, full(queries.X, N_QUERIES, 0.7))
