"""What the two K-means estimators share: their starts, and all that a fitted one answers."""

import math
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, as_float64, astype, namespace
from xpml.cluster.centres import Centres, Space, inertia
from xpml.cluster.seeding import STARTS
from xpml.core.blocks import Rows
from xpml.core.edits import read_edit
from xpml.core.errors import warn
from xpml.core.estimator import Clusterer
from xpml.core.frames import check_same_columns, frame_columns
from xpml.core.layout import INPUT, Fields, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_integer
from xpml.core.rowwise import rowwise
from xpml.core.sources import open_rows
from xpml.core.transformer import Transformer
from xpml.core.validation import Table, float_type, read_table
from xpml.distance.coordinates import SAMPLE_ROWS, Coordinates
from xpml.distance.metrics import read_metric
from xpml.distance.pairwise import distance_matrix

CENTRE_FIELDS: Fields = INPUT | {
    "cluster_centers_": "shown[k, d]",
    "_centres": "float64[k, p]",
    "_metric": {"euclidean", "cosine"},
}


def centre_rules(state: State, size: Sizes) -> Rules:
    """What must hold between the saved fields of any K-means."""
    columns = size["d"] + (state["_metric"] == "cosine")
    return {"_centres suit the metric": size["p"] == columns}


class BaseKMeans(Clusterer, Transformer):
    """A set of centres."""

    n_clusters: int
    init: Any
    n_init: int | str
    metric: str
    cluster_centers_: ArrayLike
    _centres: Array  # float64, as the metric prepares rows
    _metric: str
    _engine: Space
    _editable = ("cluster_centers_",)

    @property
    def _k(self) -> int:
        return check_integer("n_clusters", self.n_clusters)

    def _open(self, table: Table, weights: ArrayLike) -> Rows:
        k = self._k
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        if isinstance(self.init, str) or callable(self.init):
            check_choice("init", self.init, STARTS, "an array of centres")
        check_same_columns(table.columns, frame_columns(self.init))
        rows = open_rows(table, None, weights)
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
        return as_float64(space.metric.prepare(given))

    def _adopt(self, table: Table, rows: Rows, space: Space, centres: Array, **state: Any) -> Self:
        if not math.isfinite(state.get("inertia_", 0.0)):
            raise ValueError("squared distances overflow float64; scale X down")
        shown = centres[:, : rows.n_features]
        shown = namespace(centres).astype(shown, float_type(table.values, rows.backend), copy=True)
        state |= {"cluster_centers_": shown, "_centres": centres, "_metric": space.metric.name}
        return self._commit(table, **state)

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        """There may now be more centres, or fewer."""
        name, given = "cluster_centers_", self.cluster_centers_
        values = read_edit(
            name, given, (read_table(given, name).values.shape[0], self.n_features_in_)
        )
        centres = self._engine.metric.prepare(self._backend.asarray(values))
        return {name: self._shown(name, values), "_centres": centres}

    def _derive(self, state: State) -> Space:
        return Space(read_metric(state["_metric"]), Coordinates.around(state["_centres"]))

    def _n_features_out(self) -> int:
        return int(self._centres.shape[0])

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The nearest centre of each row; among equals the lowest index wins."""
        centres, metric = Centres(self._centres, self._engine.coordinates), self._engine.metric

        def tile(span: slice) -> Array:
            return astype(centres.assign(metric.prepare(X[span, :])).labels, namespace(X).int32)

        return ops.map_tiles(tile, X.shape[0], 4 * ops.tile_rows(max(X.shape[1], 32)))

    def _transform(self, X: Array) -> Array:
        return distance_matrix(X, self._centres[:, : X.shape[1]], self._engine.metric, X.dtype)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> float:
        """Minus the inertia of X under these centres."""
        with self._job():
            rows = open_rows(self._read_query(X), None, sample_weight)
            return -inertia(rows, self._engine, self._centres)
