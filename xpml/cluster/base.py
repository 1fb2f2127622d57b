"""What the two K-means estimators share: their starts, and all that a fitted one answers."""

import math
import operator
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, cast, namespace, to_numpy
from xpml.cluster.centres import Centres, Space
from xpml.cluster.seeding import STARTS
from xpml.core.blocks import Block, Rows
from xpml.core.edits import read_edit
from xpml.core.errors import warn
from xpml.core.estimator import Clusterer
from xpml.core.frames import check_same_columns, frame_columns
from xpml.core.parameters import check_choice, check_integer
from xpml.core.rowwise import rowwise
from xpml.core.sources import open_rows
from xpml.core.transformer import Transformer
from xpml.core.validation import Table, float_type, read_table
from xpml.distance.frame import CLAMP_64, SAMPLE_ROWS, Frame
from xpml.distance.metrics import read_metric
from xpml.distance.pairwise import distance_matrix


class BaseKMeans(Clusterer, Transformer):
    """A set of centres."""

    n_clusters: int
    init: Any
    n_init: int | str
    metric: str
    cluster_centers_: Array
    _centres: Array  # float64, as the metric prepares rows
    _metric: str
    _editable = ("cluster_centers_",)

    @property
    def _k(self) -> int:
        return check_integer("n_clusters", self.n_clusters)

    def _open(self, table: Table, weights: Array) -> Rows:
        k = self._k
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        if isinstance(self.init, str) or callable(self.init):
            check_choice("init", self.init, STARTS, "an array of centres")
        check_same_columns(table.columns, frame_columns(self.init))
        rows = open_rows(table, table.place(self.backend), None, weights)
        if k > rows.n_present:
            raise ValueError(
                f"n_clusters={k}, but X has n_samples={rows.n_present} rows with any weight; "
                f"use at most {rows.n_present}"
            )
        return rows

    def _space(self, rows: Rows) -> Space:
        return Space.around(rows.sample(SAMPLE_ROWS).X, read_metric(self.metric))

    def _count_starts(self, for_random: int) -> int:
        if isinstance(self.n_init, str):
            check_choice("n_init", self.n_init, ["auto"], "an integer")
            by_chance = isinstance(self.init, str) and self.init != "k-means++"
            return for_random if by_chance else 1
        count = check_integer("n_init", self.n_init)
        if count > 1 and not isinstance(self.init, str):
            warn(f"init gives the centres, so there is one run and not n_init={count}")
            return 1
        return count

    def _start(self, rows: Rows, space: Space, random: np.random.Generator) -> Array:
        if isinstance(self.init, str):
            return STARTS[self.init](rows, space, self._k, random)
        given = read_table(self.init, "init").load(rows.backend)
        if given.shape != (self._k, rows.n_features):
            raise ValueError(
                f"init has shape {tuple(given.shape)}, but n_clusters and X call for "
                f"{(self._k, rows.n_features)}"
            )
        return cast(space.metric.prepare(given))

    def _adopt(self, table: Table, rows: Rows, space: Space, centres: Array, **state: Any) -> Self:
        if not math.isfinite(state.get("inertia_", 0.0)):
            raise ValueError("squared distances overflow float64; scale X down")
        shown = centres[:, : rows.n_features]
        shown = namespace(centres).astype(shown, float_type(table.values, rows.backend), copy=True)
        state |= {"cluster_centers_": shown, "_centres": centres, "_metric": space.metric.name}
        return self._commit(table, rows.backend, **state)

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        """There may now be more centres, or fewer."""
        name, given = "cluster_centers_", self.cluster_centers_
        values = read_edit(
            name, given, (read_table(given, name).values.shape[0], self.n_features_in_)
        )
        centres = self._engine.metric.prepare(self._backend.asarray(values))
        return {name: self._shown(name, values), "_centres": centres}

    def _derive(self, state: dict[str, Any]) -> Any:
        return Space(read_metric(state["_metric"]), Frame.around(state["_centres"]))

    def _work_per_row(self) -> float:
        return float(sum(self._centres.shape))

    def _n_features_out(self) -> int:
        return int(self._centres.shape[0])

    @rowwise
    def predict(self, X: Array) -> Array:
        """The nearest centre of each row; among equals the lowest index wins."""
        centres, metric = Centres(self._centres, self._engine.frame), self._engine.metric

        def tile(span: slice) -> Array:
            return cast(centres.assign(metric.prepare(X[span, :])).labels, namespace(X).int32)

        return ops.map_tiles(tile, X.shape[0], 4 * ops.tile_rows(max(X.shape[1], 32)))

    def _transform(self, X: Array) -> Array:
        return distance_matrix(X, self._centres[:, : X.shape[1]], self._engine.metric, X.dtype)

    def score(self, X: Array, y: None = None, sample_weight: Array = None) -> float:
        """Minus the inertia of X under these centres."""
        rows = open_rows(self._read_query(X), self._backend, None, sample_weight)
        with ops.job(rows.backend, rows.n_rows * self._work_per_row()):
            return -inertia(rows, self._engine, self._centres)


def block_inertia(space: Space, centres: Centres, block: Block) -> tuple[Array, Array]:
    """The weighted error of these rows, and their labels."""
    X, weights = space.metric.prepare(block.X), block.counts()
    xp, labels = namespace(X), centres.assign(X).labels
    errors = weights * space.errors(X, centres.values, labels)
    return xp.sum(xp.where(weights > 0, errors, 0.0)), labels


def inertia(rows: Rows, space: Space, values: Array) -> float:
    """The weighted error of all rows about their nearest centres."""
    centres = Centres(values, space.frame)
    return float(rows.reduce(lambda b: block_inertia(space, centres, b)[0], operator.add))


def spread(rows: Rows, space: Space) -> tuple[float, float]:
    """The columns' mean variance, and the sum of squares about the shift, in the frame's units."""

    def moments(block: Block) -> Array:
        X, weights, (shift, scale) = space.metric.prepare(block.X), block.counts(), space.frame
        return sum(
            weights[span] @ ops.lift(X[span, :], shift, scale, namespace(X).float64, limit=CLAMP_64)
            for span in ops.spans(X.shape[0], ops.tile_rows(2 * X.shape[1]))
        )

    totals = to_numpy(rows.reduce(moments, operator.add))
    means = totals[:-1] / totals[-1]
    return max(0.0, float(means[-1] - means[:-1] @ means[:-1]) / rows.n_features), float(totals[-2])
