"""Fixed centres, in the form in which new rows are compared with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from xpml import ops
from xpml.backend import CSR, Array, ArrayLike, DType, Matrix, as_float64, full, namespace
from xpml.cluster.kmeans.errors import is_spherical, row_errors, total_error
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import SAMPLE_ROWS, even_sample
from xpml.core.data.shift_scale import ShiftScale
from xpml.core.data.sources import open_rows
from xpml.core.validation import Table
from xpml.metrics.pairwise.metrics import Metric
from xpml.ops import CentreSearch

# Editable centres get their shift and scale at each call, from a sample of about so many entries
# but of at least so many centres. A poor choice costs time, and never changes a label.
SAMPLE_ENTRIES = 2**12
MIN_SAMPLE_CENTRES = 5
MAX_COMPACTED_FRACTION = 1 / 2  # of the columns; leaving out fewer would not repay the copy
NORM_ROUNDING = 2.0**-46  # of the float64 sum that gives a unit vector's squared length


class Codebook(NamedTuple):
    """Rows are compared with the centres after the compaction, as the metric then prepares them."""

    centres: Array  # dense float64 points among those prepared rows
    metric: Metric
    compaction: ColumnCompaction
    shift_scale: ShiftScale
    template: Matrix  # one row of the width and the form of the prepared ones

    @classmethod
    def for_dense_rows(cls, centres: Array, metric: Metric, dtype: DType) -> "Codebook":
        """From centres in the user's columns, which were last rounded to `dtype`."""
        compaction = ColumnCompaction(centres.shape[1], None)
        centres = _prepared(centres, metric, dtype)
        return cls(centres, metric, compaction, ShiftScale.around(_sample(centres)), centres[:1, :])

    @classmethod
    def for_sparse_rows(
        cls, centres: Matrix, metric: Metric, dtype: DType, shift: CSR, *more: Matrix
    ) -> "Codebook":
        """The same, where `shift` holds the rows' offsets. The columns of `more` are kept too."""
        if isinstance(centres, CSR) or more:
            sparse = ops.as_sparse(centres)
            compaction = ColumnCompaction.of(sparse, *more, shift=shift)
            compacted = ops.as_dense(compaction(sparse))
        else:
            compaction, compacted = _compact_dense_centres(centres, shift)
        points = _prepared(compacted, metric, dtype)
        width = points.shape[1]
        shift_scale = ShiftScale.about(full(points, width, 0.0), _sample(points))
        template = ops.empty_row(replace(shift, width=width))
        return cls(points, metric, compaction, shift_scale, template)

    def bind_nearest(self) -> "NearestCentre":
        """The search for the nearest of these centres."""
        k = self.centres.shape[0]
        shift, scale = self.shift_scale
        search = CentreSearch(self.template, k, k, shift, scale, self.shift_scale.unit)
        return NearestCentre(search, self.centres)

    def problem(self, rows: Rows, dtype: DType) -> KMeansProblem:
        """For going on from these centres with more rows, which the compaction has opened."""
        return KMeansProblem(
            rows, self.metric, self.compaction, dtype, self.shift_scale, self.template
        )


class NearestCentre:
    """Gives prepared rows their labels; among equals the lowest index wins. Any thread may call."""

    def __init__(self, search: CentreSearch, centres: Array) -> None:
        self.packed = ops.centre_packer(search)(centres)
        self.nearest = ops.nearest_centres.bind(search)
        self.rerank = ops.rerank_centres.bind(search)

    def __call__(self, X: Matrix) -> Array:
        return self.rerank(X, self.packed.values, self.nearest(X, self.packed)).labels


def label_block(
    metric: Metric, centres: Array, label: Callable[[Matrix], Array], block: Block
) -> tuple[Array, Array]:
    """The block's inertia under the labels that `label` gives its prepared rows, and those."""
    X = metric.prepare(block.X)
    labels = label(X)
    return total_error(row_errors(metric, X, centres, labels), block.weights), labels


def _sample(centres: Array) -> Array:
    size = max(MIN_SAMPLE_CENTRES, SAMPLE_ENTRIES // centres.shape[1])
    return even_sample(centres, min(size, SAMPLE_ROWS))


def _prepared(centres: Array, metric: Metric, dtype: DType) -> Array:
    """Under the cosine, centres that have length 1 to the rounding of `dtype` stay as they are.

    They are then the very points by which `fit` labelled its rows.
    """
    centres = as_float64(centres)
    if not is_spherical(metric):
        return centres
    xp = namespace(centres)
    tolerance = float(xp.finfo(dtype).eps) + NORM_ROUNDING
    is_unit = xp.abs(xp.vecdot(centres, centres) - 1) <= tolerance
    as_they_are = ops.join_columns(centres, full(centres, (centres.shape[0], 1), 0.0))
    if bool(xp.all(is_unit)):
        return as_they_are
    return xp.where(is_unit[:, None], as_they_are, metric.prepare(centres))


def _compact_dense_centres(centres: Array, shift: CSR) -> tuple[ColumnCompaction, Array]:
    """The compaction for sparse rows, and the centres after it, without making them sparse."""
    xp = namespace(centres)
    k, d = centres.shape
    is_used = xp.any(centres != 0, axis=0, keepdims=True)
    compaction: ColumnCompaction
    if int(xp.count_nonzero(is_used)) > MAX_COMPACTED_FRACTION * d:
        compaction = _AllColumns(d, shift)
    else:
        used = ops.as_sparse(as_float64(is_used))
        compaction = ColumnCompaction.of(used, shift=shift)
        inside = as_float64(xp.take(centres, ops.used_columns(used, shift), axis=1))
        length_outside = full(centres, (k, 1), 0.0)
        centres = ops.join_columns(inside, length_outside)
    if shift.nnz:
        origin = ops.as_dense(compaction(ops.empty_row(shift)))
        centres = as_float64(centres) + origin
    return compaction, centres


@dataclass(frozen=True)
class _AllColumns(ColumnCompaction):
    """Sparse rows keep all their columns, and only lose their offsets."""

    shift: CSR

    def __call__(self, X: Matrix) -> CSR:
        X = ops.as_sparse(X)
        return ops.minus(X, self.shift) if self.shift.nnz else X

    def open(self, table: Table, y: ArrayLike = None, weights: ArrayLike = None) -> Rows:
        X = self(table.load(ops.current_job().backend))
        return open_rows(table._replace(values=X), y, weights)
