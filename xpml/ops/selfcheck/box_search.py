"""Example inputs for `xpml.ops.box_search`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.box_search import nearest_in_boxes
from xpml.ops.boxes import boxes_around, split_at_medians
from xpml.ops.runtime.registry import Maker
from xpml.ops.selfcheck.reranking import example_searches


@nearest_in_boxes.examples(lambda found: found.nearest)
def _nearest_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for queries, points, p in example_searches(make, n_points=301, d=2):
        boxes = boxes_around(points, split_at_medians(points.X))
        yield (points, boxes, p), (queries, 3)
