"""All that an iteration of K-means does with a block of rows."""

from collections.abc import Callable
from typing import TypeAlias

from xpml.backend import Array, Matrix
from xpml.ops.centres import (
    Assignment,
    CentreSearch,
    PackedCentres,
    nearest_centres,
    rerank_centres,
)
from xpml.ops.label_sums import bind_segment_sums
from xpml.ops.runtime.registry import step

LloydStep: TypeAlias = Callable[
    [Matrix, Array | None, PackedCentres, Array | None], tuple[Assignment, Array]
]


@step
def lloyd_step(search: CentreSearch) -> LloydStep:
    """``step(X, weights, centres, before)`` assigns the rows, and sums them by their cluster.

    It returns the exact assignment, and the table of `segment_sums` about the shift: of all rows,
    or of the changes since the labels `before`. Any thread may call it, on any block.
    """
    nearest = nearest_centres.bind(search)
    rerank = rerank_centres.bind(search)
    add_up = bind_segment_sums(search.X)

    def assign_and_sum(
        X: Matrix, weights: Array | None, centres: PackedCentres, before: Array | None
    ) -> tuple[Assignment, Array]:
        found = rerank(X, centres.values, nearest(X, centres))
        return found, add_up(X, search.shift, found.labels, weights, search.k, before).table

    return assign_and_sum
