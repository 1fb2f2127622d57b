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
from xpml.ops.rows import take_rows
from xpml.ops.runtime.registry import step

LloydStep: TypeAlias = Callable[
    [Matrix, Array | None, PackedCentres, Array | None, Array | None], tuple[Assignment, Array]
]


@step
def lloyd_step(search: CentreSearch) -> LloydStep:
    """``step(X, weights, centres, before, rows)`` assigns rows, and sums them by their cluster.

    It returns the exact assignment, and the table of `segment_sums` about the shift: of all rows,
    or of the changes since the labels `before`. If `rows` is not None, it lists the only ones that
    take part, which are at least one. Any thread may call it, on any block.
    """
    nearest = nearest_centres.bind(search)
    rerank = rerank_centres.bind(search)
    add_up = bind_segment_sums(search.X)

    def assign_and_sum(
        X: Matrix,
        weights: Array | None,
        centres: PackedCentres,
        before: Array | None,
        rows: Array | None,
    ) -> tuple[Assignment, Array]:
        if rows is not None:
            X = take_rows(X, rows)
            weights = None if weights is None else take_rows(weights, rows)
            before = None if before is None else take_rows(before, rows)
        found = rerank(X, centres.values, nearest(X, centres))
        return found, add_up(X, search.shift, found.labels, weights, search.k, before).table

    return assign_and_sum
