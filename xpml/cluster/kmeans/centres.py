"""Centres, and the exact choice of the nearest one for each row."""

import operator
from typing import NamedTuple

from xpml import ops
from xpml.backend import CSR, Array, Matrix, arange, full, namespace, to_numpy
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import SAMPLE_ROWS
from xpml.core.data.shift_scale import ShiftScale
from xpml.metrics.pairwise.metrics import Metric, unit_rows
from xpml.ops import Assignment, SegmentSums

FEW_COLUMNS = 64  # with fewer, updating many bounds for a row costs as much as scoring it anew


class Space(NamedTuple):
    """Where K-means works: the rows as the metric prepares them, and coordinates around them."""

    metric: Metric
    shift_scale: ShiftScale
    compaction: ColumnCompaction  # which has been applied to all rows and centres in this space

    @classmethod
    def around(cls, X: Matrix, metric: Metric, compaction: ColumnCompaction) -> "Space":
        """The space that suits prepared rows like these."""
        if isinstance(X, CSR):  # the compaction has taken out any offset
            return cls(metric, ShiftScale.about(full(X, X.width, 0.0), X), compaction)
        return cls(metric, ShiftScale.around(X), compaction)

    @classmethod
    def of_rows(cls, rows: Rows, metric: Metric, compaction: ColumnCompaction) -> "Space":
        """The space that suits these narrowed rows."""
        return cls.around(metric.prepare(rows.sample(SAMPLE_ROWS).X), metric, compaction)

    def means(self, sums: SegmentSums, fallback: Array) -> Array:
        """The best centres for rows with these sums; the fallback where there is none."""
        xp, (k, d), shift = namespace(fallback), fallback.shape, self.shift_scale.shift
        if self.metric.name != "cosine":
            return ops.segment_means(sums.table, shift, fallback)

        def directions(span: slice) -> Array:
            means = ops.segment_means(sums.table[span, :], shift, fallback[span, :])
            units = unit_rows(means[:, :-1])
            usable = (sums.weights[span, None] > 0) & xp.any(units != 0, axis=1, keepdims=True)
            units = xp.concat([units, xp.zeros_like(units[:, :1])], axis=1)
            return xp.where(usable, units, fallback[span, :])

        return ops.map_tiles(directions, k, ops.tile_rows(d))

    def sums(
        self, X: Array, labels: Array, weights: Array, k: int, before: Array | None = None
    ) -> SegmentSums:
        """`segment_sums` of prepared rows about the coordinates' shift."""
        return ops.segment_sums(X, self.shift_scale.shift, labels, weights, k, before)

    def errors(self, X: Array, centres: Array, labels: Array) -> Array:
        """What each prepared row adds to the inertia, from plain differences."""
        squares = ops.pair_distances(X, centres, arange(X, X.shape[0]), labels, 2.0) ** 2
        return squares * self.error_share

    @property
    def error_share(self) -> float:
        """A row's error as a share of its squared distance; for unit rows, half is 1 - cosine."""
        return 0.5 if self.metric.name == "cosine" else 1.0


class Centres:
    """A cheap product names each row's centre, and rows left in doubt are settled exactly."""

    def __init__(self, values: Array, shift_scale: ShiftScale, most_groups: int = 1) -> None:
        """Bounds are kept for up to `most_groups` runs of centres, where that repays."""
        k, d = values.shape
        self.values, self.shift_scale, self.most_groups = values, shift_scale, most_groups
        groups = min(d // 2, most_groups) if d >= FEW_COLUMNS else 1
        self.run = -(-k // groups)  # centres in a group
        self.groups, self.forms = -(-k // self.run), ops.Forms()

    def largest_by_group(self, amounts: Array) -> Array:
        """The largest of each group's amounts, which are at least 0."""
        xp = namespace(amounts)
        if spare := self.groups * self.run - amounts.shape[0]:
            amounts = xp.concat([amounts, full(amounts, spare, 0.0)])
        return xp.max(xp.reshape(amounts, (self.groups, self.run)), axis=1)

    def assign(self, X: Array) -> Assignment:
        """The nearest centre of each prepared row; among equals the lowest index wins."""
        shift, scale = self.shift_scale
        found = ops.nearest_centres(X, self.values, self.forms, shift, scale, self.run)
        return ops.settle_centres(X, self.values, found, self.shift_scale.unit, self.run)


def block_inertia(space: Space, centres: Centres, block: Block) -> tuple[Array, Array]:
    """The weighted error of these rows, and their labels."""
    X, weights = space.metric.prepare(block.X), block.row_weights()
    xp, labels = namespace(X), centres.assign(X).labels
    errors = weights * space.errors(X, centres.values, labels)
    return xp.sum(xp.where(weights > 0, errors, 0.0)), labels


def inertia(rows: Rows, space: Space, values: Array) -> float:
    """The weighted error of all rows about their nearest centres."""
    centres = Centres(values, space.shift_scale)
    return float(rows.reduce(lambda b: block_inertia(space, centres, b)[0], operator.add))


def variance_and_scatter(rows: Rows, space: Space) -> tuple[float, float]:
    """The columns' mean variance, and the sum of squares about the shift; both as scaled."""

    def moments(block: Block) -> Array:
        X, weights = space.metric.prepare(block.X), block.row_weights()
        shift, scale = space.shift_scale

        def tile(span: slice) -> Array:
            rows = ops.augment(X[span, :], shift, scale, shift.dtype, limit=ops.CLAMP_64)
            return ops.weighted_sum(weights[span], rows)

        return ops.sum_tiles(tile, X.shape[0], ops.tile_rows(2 * ops.row_size(X)))

    totals = to_numpy(rows.reduce(moments, operator.add))
    means = totals[:-1] / totals[-1]
    total_variance = max(0.0, float(means[-1] - means[:-1] @ means[:-1]))
    return total_variance / space.compaction.width, float(totals[-2])
