"""Twin of `xpml.ops.lloyd`."""

from xpml.ops.centres import Assignment, CentreSearch, PackedCentres
from xpml.ops.cpu.centres import Scorer, rerank_listed
from xpml.ops.cpu.compiling import Array, frozen
from xpml.ops.cpu.label_sums import NO_LABELS, NO_WEIGHTS, sums_by_label
from xpml.ops.cpu.lanes import ALL_ROWS
from xpml.ops.lloyd import LloydStep, lloyd_step


@lloyd_step.twin("cpu")
def bind_step(search: CentreSearch) -> LloydStep:
    """The loops of the three twins. They read the rows where these lie."""
    score = Scorer(search)
    shift = frozen(search.shift)

    def assign_and_sum(
        X: Array,
        weights: Array | None,
        centres: PackedCentres,
        before: Array | None,
        rows: Array | None,
    ) -> tuple[Assignment, Array]:
        X = frozen(X)
        rows = ALL_ROWS if rows is None else rows
        found, ambiguous = score(X, rows, centres)
        rerank_listed(search, X, rows, centres.values, found, ambiguous)
        weights = NO_WEIGHTS if weights is None else frozen(weights)
        before = NO_LABELS if before is None else before
        return found, sums_by_label(X, rows, shift, found.labels, weights, search.k, before)

    return assign_and_sum
