"""Screens: cheap lower bounds on the distance, which rule out nearly all rows unseen."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

from xpml import ops
from xpml.backend import Array, DType, as_float64, astype, full, namespace
from xpml.core.data.shift_scale import ShiftScale
from xpml.ops import SLACK, Points, Shortlist

SPARE = 4  # candidates beyond k, so that the k-th distance usually lies below all that is left out
QUERY_ROWS = 256  # enough for a product to run at full speed


class Screen(ABC):
    """Lower bounds on the cost from any query to each of a set of points."""

    points: Points
    p: float

    @abstractmethod
    def block_rows(self, k: int) -> int:
        """How many queries to pass to `within` at once."""

    @abstractmethod
    def shortlist(self, queries: Points, k: int) -> Shortlist:
        """For any number of queries."""

    @abstractmethod
    def within(self, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        """Batches of (query, point) pairs, by query, that include all whose cost is <= limit."""

    def on(self, points: Points) -> "Screen":
        """This screen for the same rows in other groups."""
        screen = copy.copy(self)
        screen.points = points
        return screen

    def sharper(self) -> "Screen | None":
        """A slower screen for queries whose distances this one is too coarse to tell apart."""
        return None


class TreeScreen(Screen):
    """No point in a box is nearer than the box itself."""

    def __init__(self, tree: ops.Tree) -> None:
        self.tree, self.points, self.p = tree, tree.points, tree.p

    def block_rows(self, k: int) -> int:
        return ops.tile_rows(256)

    def shortlist(self, queries: Points, k: int) -> Shortlist:
        return ops.nearest_in_tree(self.tree, queries, k)

    def within(self, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        return ops.pairs_in_tree(self.tree, queries, limits)

    def on(self, points: Points) -> Screen:
        return TreeScreen(self.tree.regrouped(points))


class TileScreen(Screen):
    """Scores every pair, a tile at a time. A score is at most (scale cost) ** power."""

    scale: float
    power: int
    dtype: DType
    spare = SPARE

    @abstractmethod
    def scorer(self, X: Array) -> ops.Scorer:
        """The scores of the rows of X against the points."""

    def lowest(self, queries: Points, count: int) -> ops.Ranked:
        """Each query's `count` lowest scores."""
        return ops.lowest_scores(self.scorer(queries.X), queries, self.points, count, self.dtype)

    def block_rows(self, k: int) -> int:
        rows = max(QUERY_ROWS, ops.tile_rows(self.points.X.shape[0]))
        return min(rows, ops.tile_rows(k + self.spare, at_least=8))

    def shortlist(self, queries: Points, k: int) -> Shortlist:
        X, xp, n = queries.X, namespace(queries.X), self.points.X.shape[0]
        count, listed = X.shape[0], min(n, k + self.spare)
        best = ops.Ranked(full(X, (count, k), 0.0), full(X, (count, k), 0, xp.int64))

        def bound(span: slice) -> Array:
            block = queries.take(span)
            scores, columns = self.lowest(block, listed)
            candidates = xp.where(scores < math.inf, columns, -1)
            ranked = ops.rank_candidates(block, self.points, candidates, k, self.p)
            best.values[span, :], best.columns[span, :] = ranked
            if listed == n:
                return full(X, scores.shape[0], math.inf)
            highest = xp.maximum(as_float64(xp.max(scores, axis=1)), 0.0)
            return highest ** (1 / self.power) * ((1 - SLACK) / self.scale)

        return Shortlist(best, ops.map_tiles(bound, count, self.block_rows(k)))

    def within(self, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        xp = namespace(limits)
        ceilings = astype((limits * self.scale) ** self.power * (1 + 1e-6), self.dtype)[:, None]
        for span, scores in ops.score_tiles(self.scorer(queries.X), queries, self.points, 2**12):
            places = xp.nonzero(xp.reshape(scores <= ceilings, (-1,)))[0]
            rows = places // scores.shape[1]
            yield rows, places - rows * scores.shape[1] + span.start


class ProductScreen(TileScreen):
    """Euclidean bounds from one matrix product."""

    p, power = 2.0, 2

    def __init__(self, points: Points, shift_scale: ShiftScale, dtype: DType, store: bool) -> None:
        """Unless told to `store` the augmented points, it augments each tile of them as it goes."""
        self.points, self.shift_scale, self.scale, self.dtype = (
            points,
            shift_scale,
            shift_scale.scale,
            dtype,
        )
        self.augmented, self.forms = self.augment(points.X) if store else None, ops.Forms()

    def augment(self, X: Array) -> Array:
        """The rows whose products are the scores."""
        return self.shift_scale.augment(X, self.dtype)

    def scorer(self, X: Array) -> ops.Scorer:
        if self.augmented is not None:
            return ops.product_scorer(self.augment(X), self.augmented)
        left = ops.left_factor(self.augment(X))
        return lambda span: left @ self.augment(self.points.X[span, :]).T

    def lowest(self, queries: Points, count: int) -> ops.Ranked:
        if self.augmented is None:
            return super().lowest(queries, count)
        queries = queries._replace(X=self.augment(queries.X))
        return ops.lowest_products(
            queries, self.points._replace(X=self.augmented), self.forms, count
        )

    def sharper(self) -> Screen | None:
        float64 = namespace(self.points.X).float64
        if self.dtype == float64:
            return None
        return ProductScreen(self.points, self.shift_scale, float64, store=False)


class MinkowskiScreen(TileScreen):
    """Bounds from the distance itself, taken in the data's own precision."""

    power = 1

    def __init__(self, points: Points, p: float) -> None:
        self.points, self.p, self.dtype, self.forms = points, p, points.X.dtype, ops.Forms()
        # Differences round in proportion to themselves, so a relative margin is enough.
        eps = float(namespace(points.X).finfo(self.dtype).eps)
        self.scale = 1 + 2 * (points.X.shape[1] + 4) * eps / min(p, 1)

    def scorer(self, X: Array) -> ops.Scorer:
        return ops.distance_scorer(X, self.points.X, self.p)

    def lowest(self, queries: Points, count: int) -> ops.Ranked:
        return ops.lowest_distances(queries, self.points, self.forms, count, self.p)
