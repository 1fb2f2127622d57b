"""Moving rows between clusters by Hartigan's rule, a batch at a time.

A row of weight w at squared distance D from the mean of a cluster of weight W adds
w D W / (W + w) to the inertia by joining it, and takes w D W / (W - w) away by leaving it.
"""

from functools import partial

from xpml import ops
from xpml.backend import Array, namespace
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.core.data.blocks import Block
from xpml.ops import Points, SegmentSums

N_CANDIDATES = 12  # the centres nearest to a row, among which it moves
MAX_EAGERNESS = 0.3  # more would scatter the small clusters
# A whole batch sees the same cheap cluster, so one that is light or empty would draw in too many.
MIN_JOINING_FACTOR = 0.5
MIN_REST = 1e-9  # of a cluster's weight; if the others have less, a row is alone in it
TILES_PER_TASK = 2


class Clusters:
    """The rows' labels, and the sums and centres that follow from them."""

    def __init__(self, problem: KMeansProblem, batches: list[Block], centres: Array) -> None:
        """The batches hold prepared rows. None of them is in a cluster yet."""
        self.problem = problem
        self.batches = batches
        self.centres = centres
        self.sums = SegmentSums.zeros(centres, *centres.shape)
        self.labels: dict[int, Array] = {}  # by the number of the batch
        self.candidates: dict[int, Array] = {}  # the same: the clusters that each row may be in
        self.update = problem.bind_update()
        self.height = TILES_PER_TASK * ops.tile_rows(centres.shape[1], at_least=64)

    def clear(self) -> None:
        """Take all rows out, and forget their candidates. The centres stay."""
        self.sums = SegmentSums.zeros(self.centres, *self.centres.shape)
        self.labels.clear()
        self.candidates.clear()

    def place(self, labels: dict[int, Array]) -> None:
        """Give the rows of these batches new labels, and move the centres to the new means."""
        shift = self.problem.shift_scale.shift
        k = self.centres.shape[0]
        for number, after in labels.items():
            batch = self.batches[number]
            before = self.labels.get(number)
            self.sums += ops.segment_sums(batch.X, shift, after, batch.weights, k, before)
        self.labels |= labels
        self.centres, _ = self.update(self.sums.table, self.centres)

    def transfer(self, eagerness: float = 0.0) -> None:
        """One pass: each row goes to the cheapest of its candidates, which are found if missing.

        Staying in a cluster of the mean weight costs more by the fraction `eagerness`.
        """
        for number, batch in enumerate(self.batches):
            if number not in self.candidates:
                self.candidates[number] = self._nearest(batch.dense_X)
            distances = ops.candidate_distances.bind(self.centres, *self.problem.shift_scale)
            choose = partial(self._cheapest, number, distances, eagerness)
            self.place({number: ops.map_tiles(choose, batch.X.shape[0], self.height)})

    def scatter_explained(self) -> float:
        """The rows' scatter about the shift, less that about their centres; in `Spread`'s units."""
        xp = namespace(self.centres)
        shift, scale = self.problem.shift_scale
        points = (self.centres - shift) * scale
        pulls = 2 * scale * self.sums.totals - self.sums.weights[:, None] * points
        return float(xp.sum(xp.vecdot(points, pulls)))

    def _augmented(self, X: Array) -> Array:
        shift, scale = self.problem.shift_scale
        dtype = ops.current_job().product_dtype
        augmented: Array = ops.augment(X, shift, scale, dtype, limit=ops.CLAMP)
        return augmented

    def _nearest(self, X: Array) -> Array:
        """The candidates of these rows."""
        count = min(N_CANDIDATES, self.centres.shape[0])
        lowest = ops.lowest_products.bind(self._augmented(self.centres))

        def tile(span: slice) -> Array:
            return lowest(Points(self._augmented(X[span, :])), None, None, count).columns

        return ops.map_tiles(tile, X.shape[0], self.height)

    def _cheapest(
        self, number: int, distances: ops.CandidateDistances, eagerness: float, span: slice
    ) -> Array:
        """New labels for some rows of a batch. One that has none yet takes the nearest centre."""
        batch = self.batches[number]
        xp = namespace(batch.X)
        candidates = self.candidates[number][span, :]
        costs = distances(batch.dense_X[span, :], candidates)
        if number in self.labels:
            labels = self.labels[number][span]
            weights = 1.0 if batch.weights is None else batch.weights[span, None]
            costs = costs * self._factors(candidates, labels, weights, eagerness)
        return ops.take_along(candidates, xp.argmin(costs, axis=1, keepdims=True))[:, 0]

    def _factors(
        self, candidates: Array, labels: Array, weights: Array | float, eagerness: float
    ) -> Array:
        """What Hartigan's rule multiplies the squared distances to the candidates by."""
        xp = namespace(candidates)
        sizes = self.sums.weights
        theirs = xp.reshape(xp.take(sizes, xp.reshape(candidates, (-1,))), candidates.shape)
        joining = xp.maximum(theirs / (theirs + weights), MIN_JOINING_FACTOR)

        own = xp.take(sizes, labels)[:, None]
        rest = own - weights
        staying = xp.where(rest > MIN_REST * own, own / rest, 0.0)
        if eagerness:
            mean_size = self.problem.rows.total_weight / sizes.shape[0]
            surcharge = eagerness * mean_size / xp.maximum(own, weights)
            staying *= 1 + xp.minimum(surcharge, MAX_EAGERNESS)
        return xp.where(candidates == labels[:, None], staying, joining)
