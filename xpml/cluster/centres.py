"""Centres, and the exact choice of the nearest one for each row."""

import math
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, arange, cast, full, namespace
from xpml.distance.frame import Frame, margin, partner
from xpml.distance.metrics import Metric, unit_rows

FEW_COLUMNS = 64  # with fewer, updating many bounds for a row costs as much as scoring it anew
CLAMPED = 2.0**99  # a lifted row with this squared norm may have been clamped


class Space(NamedTuple):
    """Where K-means works: the rows as the metric prepares them, and a frame around them."""

    metric: Metric
    frame: Frame

    @classmethod
    def around(cls, X: Array, metric: Metric) -> "Space":
        """The space that suits rows like these."""
        return cls(metric, Frame.around(metric.prepare(X)))

    def means(self, sums: Array, fallback: Array) -> Array:
        """The best centres for rows with these `segment_sums`; the fallback where there is none."""
        xp = namespace(sums)
        means, usable = self.frame.shift + sums[:, :-1] / sums[:, -1:], sums[:, -1:] > 0
        if self.metric.name == "cosine":
            directions = unit_rows(means[:, :-1])
            usable = usable & xp.any(directions != 0, axis=1, keepdims=True)
            means = xp.concat([directions, xp.zeros_like(means[:, :1])], axis=1)
        return xp.where(usable, means, fallback)

    def sums(self, X: Array, labels: Array, weights: Array, k: int) -> Array:
        """`segment_sums` of prepared rows about the frame's shift."""
        return ops.segment_sums(X, self.frame.shift, labels, weights, k)

    def errors(self, X: Array, centres: Array, labels: Array) -> Array:
        """What each prepared row adds to the inertia, from plain differences."""
        squares = ops.pair_distances(X, centres, arange(X, X.shape[0]), labels, 2.0) ** 2
        return squares * self.error_share

    @property
    def error_share(self) -> float:
        """A row's error as a share of its squared distance; for unit rows, half is 1 - cosine."""
        return 0.5 if self.metric.name == "cosine" else 1.0


class Assignment(NamedTuple):
    """Distances are in the frame's units."""

    labels: Array
    upper: Array  # (rows,) float64: at least the distance to the row's centre
    lower: Array  # (rows, groups): at most the distance to any other centre of each group


class Centres:
    """Scores come from one float32 product, and rows that it cannot decide are settled exactly."""

    def __init__(self, values: Array, frame: Frame, most_groups: int = 1) -> None:
        """Bounds are kept for up to `most_groups` runs of centres, where that repays."""
        xp, (k, d) = namespace(values), values.shape
        self.values, self.frame, self.dtype = values, frame, ops.current_job().product_dtype
        self.most_groups = most_groups
        self.run = -(-k // min(d // 2, most_groups)) if d >= FEW_COLUMNS else k
        self.groups = -(-k // self.run)
        self.left = partner(frame.lift(values, self.dtype))
        if spare := self.groups * self.run - k:  # filled up with centres that are too far to win
            far = full(values, (spare, d + 2), 0.0, self.dtype)
            far[:, -1] = float(xp.finfo(xp.float32).max) / 4
            self.left = xp.concat([self.left, far])

    def by_group(self, amounts: Array) -> Array:
        """The largest of each group's amounts, which are at least 0."""
        xp = namespace(amounts)
        spare = full(amounts, self.groups * self.run - amounts.shape[0], 0.0)
        return xp.max(xp.reshape(xp.concat([amounts, spare]), (self.groups, self.run)), axis=1)

    def assign(self, X: Array) -> Assignment:
        """The nearest centre of each prepared row; among equals the lowest index wins."""
        xp = namespace(X)
        height = 2 * ops.tile_rows(max(self.left.shape), at_least=128)
        tiles = [self._score(X[span, :]) for span in ops.spans(X.shape[0], height)]
        labels, best, rivals, norms = (xp.concat(parts) for parts in zip(*tiles, strict=True))
        norms = norms + xp.take(self.left[:, -1], labels)
        tiny = 32 * (X.shape[1] + 4) * float(xp.finfo(self.dtype).smallest_normal)
        most = cast(best + norms * (2.1 * margin(X, self.dtype)) + tiny)
        nearest_rival = cast(rivals[:, 0] if self.groups == 1 else xp.min(rivals, axis=1))
        sure = (most < nearest_rival) & (norms < CLAMPED)
        doubtful = xp.nonzero(~sure)[0]
        if doubtful.shape[0]:
            ops.put(labels, doubtful, self._settle(xp.take(X, doubtful, axis=0)))
        lower = xp.sqrt(xp.maximum(rivals, 0.0))
        return Assignment(labels, xp.where(sure, xp.sqrt(most), math.inf), lower)

    def _score(self, X: Array) -> tuple[Array, Array, Array, Array]:
        ops.stop_if_cancelled()
        lifted = self.frame.lift(X, self.dtype)
        norms = namespace(X).abs(lifted[:, -2])
        return *ops.nearest_centres(self.left @ lifted.T, self.groups), norms

    def _settle(self, X: Array) -> Array:
        """By `pair_distances`, whose rounding is the same with twins and without."""
        xp, centres, k = namespace(X), self.values * self.frame.scale, self.values.shape[0]

        def tile(span: slice) -> Array:
            rows = cast(X[span, :]) * self.frame.scale
            pairs = arange(X, rows.shape[0] * k)
            distances = ops.pair_distances(rows, centres, pairs // k, pairs % k, 2.0)
            return xp.argmin(xp.reshape(distances, (-1, k)), axis=1)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(max(centres.shape), at_least=64))
