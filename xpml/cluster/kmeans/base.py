"""What the K-means estimators share: their starts, and all that a fitted one answers."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    ArrayLike,
    Matrix,
    as_float64,
    astype,
    namespace,
    require_memory,
)
from xpml.cluster.kmeans.centres import Centres, Space, inertia
from xpml.cluster.kmeans.seeding import STARTS
from xpml.core.data.blocks import Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.frames import check_same_columns, frame_columns
from xpml.core.edits import read_edit
from xpml.core.estimator import Clusterer
from xpml.core.layout import INPUT, Fields, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_integer
from xpml.core.rowwise import rowwise
from xpml.core.transformer import Transformer
from xpml.core.untyped import DenseWhenRead, Untyped
from xpml.core.validation import Table, float_type, read_table
from xpml.exceptions import warn
from xpml.metrics.pairwise.distances import distance_matrix
from xpml.metrics.pairwise.names import read_metric

CENTRE_FIELDS: Fields = INPUT | {
    "cluster_centers_": "shown[k, d] | sparse shown[k, d]",
    "_centres": "float64[k, p] | sparse float64[k, p]",
    "_shift": "sparse float64[1, d] | absent",
    "_metric": {"euclidean", "cosine"},
}
CENTRE_COPIES = 8  # that an iteration holds at once


def centre_rules(state: State, size: Sizes) -> Rules:
    """What must hold between the saved fields of any K-means."""
    sparse = isinstance(state["_centres"], CSR)
    columns = size["d"] + (state["_metric"] == "cosine" and not sparse)
    return {
        "_centres suit the metric": size["p"] == columns,
        "just sparse _centres have a _shift": sparse == ("_shift" in state),
    }


class PlacedCentres(NamedTuple):
    """Centres as the iteration has them: narrowed, prepared and dense."""

    space: Space
    values: Array

    @classmethod
    def of(cls, state: State, *more: Matrix) -> "PlacedCentres":
        """From a fitted state. Sparse centres get room for the columns of `more` too."""
        metric, centres = read_metric(state["_metric"]), state["_centres"]
        compaction = ColumnCompaction.of(centres, *more, shift=state.get("_shift"))
        if isinstance(centres, CSR):
            centres = metric.prepare(compaction(centres))
        return cls(Space.around(centres, metric, compaction), ops.as_dense(centres))


class BaseKMeans(Untyped, Clusterer, Transformer):
    """A set of centres."""

    n_clusters: int
    init: Any
    n_init: int | str
    metric: str
    cluster_centers_ = DenseWhenRead()
    _centres: Matrix  # float64; if dense, as the metric prepares rows
    _metric: str
    _engine: PlacedCentres
    _editable: ClassVar[tuple[str, ...]] = ("cluster_centers_",)

    @property
    def _k(self) -> int:
        return check_integer("n_clusters", self.n_clusters)

    @property
    def _draws_starts(self) -> bool:
        return isinstance(self.init, str) or callable(self.init)

    def _open(self, table: Table, weights: ArrayLike) -> tuple[Rows, Space]:
        k = self._k
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        if isinstance(self.init, str):
            check_choice("init", self.init, STARTS, "an array of centres, or a function")
        check_same_columns(table.columns, frame_columns(self.init))
        given = [] if self._draws_starts else [self._given_start(table, self.init, k)]
        narrow = ColumnCompaction.around if self.metric == "euclidean" else ColumnCompaction.of
        compaction = narrow(table.values, *given)
        rows = compaction.open(table, None, weights)
        if k > rows.n_present:
            raise ValueError(
                f"n_clusters={k}, but X has n_samples={rows.n_present} rows with any weight; "
                f"use at most {rows.n_present}"
            )
        size, what = CENTRE_COPIES * 8 * k * rows.n_features, f"K-means with {k:,} centres"
        require_memory(rows.backend, size, what, "use fewer clusters or fewer columns")
        return rows, Space.of_rows(rows, read_metric(self.metric), compaction)

    def _given_start(self, table: Table, centres: Any, k: int) -> Matrix:
        given: Matrix = read_table(centres, "init").load(ops.current_job().backend)
        if given.shape != (shape := (k, table.values.shape[1])):
            raise ValueError(
                f"init has shape {tuple(given.shape)}, but n_clusters and X call for {shape}"
            )
        return given

    def _count_starts(self, for_random: int) -> int:
        if isinstance(self.n_init, str):
            check_choice("n_init", self.n_init, ["auto"], "an integer")
            by_chance = self._draws_starts and self.init != "k-means++"
            return for_random if by_chance else 1
        count = check_integer("n_init", self.n_init)
        if count > 1 and not self._draws_starts:
            warn(f"init gives the centres, so there is one run and not n_init={count}")
            return 1
        return count

    def _start(
        self, table: Table, rows: Rows, space: Space, random: np.random.Generator, k: int
    ) -> Array:
        if isinstance(centres := self.init, str):
            return STARTS[centres](rows, space, k, random)
        if callable(centres):
            X = ops.as_dense(space.compaction.widen(ops.as_dense(rows.whole().X), are_points=True))
            with table.input_device.current():
                centres = centres(
                    table.input_device.asarray(X),
                    k,
                    random_state=np.random.RandomState(random.integers(2**32)),
                )
        given = space.compaction(self._given_start(table, centres, k))
        return ops.as_dense(as_float64(space.metric.prepare(given)))

    def _adopt(self, table: Table, rows: Rows, space: Space, centres: Array, **state: Any) -> Self:
        if not math.isfinite(state.get("inertia_", 0.0)):
            raise ValueError("squared distances overflow float64; scale X down")
        shown = space.compaction.widen(centres, are_points=True)
        state |= {
            "cluster_centers_": astype(shown[: self._k, :], float_type(table.values, rows.backend))
        }
        state |= {"_centres": centres, "_metric": space.metric.name}
        if isinstance(shown, CSR):
            state |= {"_centres": shown, "_shift": space.compaction.shift}
        return self._commit(table, **state)

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        """There may now be more centres, or fewer."""
        name, given = "cluster_centers_", self.cluster_centers_
        values = read_edit(
            name, given, (read_table(given, name).values.shape[0], self.n_features_in_)
        )
        store = ops.as_sparse if self._works_sparsely() else self._engine.space.metric.prepare
        return {name: self._shown(name, values), "_centres": store(self._backend.asarray(values))}

    def _derive(self, state: State) -> PlacedCentres:
        return PlacedCentres.of(state)

    def _n_features_out(self) -> int:
        return int(self._centres.shape[0])

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The nearest centre of each row; among equals the lowest index wins."""
        (metric, shift_scale, compaction), values = self._engine
        centres, X = Centres(values, shift_scale), compaction(X)

        def tile(span: slice) -> Array:
            return astype(centres.assign(metric.prepare(X[span, :])).labels, namespace(X).int32)

        return ops.map_tiles(tile, X.shape[0], 4 * ops.tile_rows(max(ops.row_size(X), 32)))

    def _transform(self, X: Array) -> Array:
        space, centres = self._engine
        rows = space.compaction(X)
        centres = centres[: self._n_features_out(), :]
        return distance_matrix(rows, centres[:, : rows.shape[1]], space.metric, X.dtype)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> float:
        """Minus the inertia of X under these centres."""
        with self._job():
            table = self._read_query(X)
            space, centres = self._engine
            return -inertia(space.compaction.open(table, None, sample_weight), space, centres)
