"""Twin of `xpml.ops.lloyd`."""

import numpy as np

from xpml.ops.centres import Assignment, CentreSearch, PackedCentres, rerank_centres
from xpml.ops.cpu.centres import Scorer
from xpml.ops.cpu.compiling import Array, frozen
from xpml.ops.cpu.label_sums import NO_LABELS, NO_WEIGHTS, add_rows
from xpml.ops.lloyd import LloydStep, lloyd_step


@lloyd_step.twin("cpu")
def bind_step(search: CentreSearch) -> LloydStep:
    """The loops of the three twins, with no pass to look for ambiguous rows if there are none."""
    score = Scorer(search)
    rerank = rerank_centres.bind(search)
    shift = frozen(search.shift)
    table_shape = search.k, len(shift) + 2

    def assign_and_sum(
        X: Array, weights: Array | None, centres: PackedCentres, before: Array | None
    ) -> tuple[Assignment, Array]:
        X = frozen(X)
        found, n_ambiguous = score(X, centres)
        if n_ambiguous:
            rerank(X, centres.values, found)
        weights = NO_WEIGHTS if weights is None else frozen(weights)
        before = NO_LABELS if before is None else before
        table: Array = np.zeros(table_shape)
        add_rows(X, shift, found.labels, weights, before, table)
        return found, table

    return assign_and_sum
