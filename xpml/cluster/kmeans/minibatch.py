"""The mini-batch K-means estimator."""

import math
import operator
from typing import Any, Self

import numpy as np

from xpml.backend import Array, ArrayLike, Backend, astype, full
from xpml.cluster.kmeans.base import CENTRE_FIELDS, BaseKMeans, PlacedCentres, centre_rules
from xpml.cluster.kmeans.batches import Options, RunningMeans, absorb, draw_batches, run_batches
from xpml.cluster.kmeans.centres import Centres, Space, block_inertia
from xpml.cluster.kmeans.seeding import kmeans_plusplus
from xpml.core.data.blocks import Block, Rows
from xpml.core.layout import Layout
from xpml.core.parameters import check_flag, check_integer, check_number, random_generator
from xpml.core.progress import progress
from xpml.core.validation import Table, read_table
from xpml.exceptions import ConvergenceWarning, warn


class MiniBatchKMeans(BaseKMeans):
    """K-means in which each centre is the running mean of the rows that batches gave it.

    It is quicker than `KMeans` on very many rows, at a slightly higher inertia.

    Parameters
    ----------
    batch_size : int, default 1024
        The rows in each batch.
    max_iter : int, default 100
        The most passes over the data.
    max_no_improvement : int or None, default 10
        Stop after so many batches that do not lower the smoothed inertia.
    tol : float, default 0.0
        If above 0, also stop as `KMeans` does.
    init_size : int, optional
        Rows on which k-means++ runs; by default three batches.
    n_init : int or "auto", default "auto"
        Starts, of which the best is run; ``"auto"`` is 3 for the two random starts, else 1.
    reassignment_ratio : float, default 0.01
        A centre with less than this share of the largest one's weight restarts at a random row.
    compute_labels : bool, default True
        Whether to set ``labels_`` and ``inertia_``, which takes one pass.
    n_clusters, init, metric, verbose, random_state, backend
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_
        The centres, of shape (n_clusters, d).
    labels_
        The cluster of each training row.
    inertia_
        The rows' weighted sum of squared distances to their centres.
    n_iter_
        How many passes over the rows the batches amount to.
    n_steps_
        How many batches were taken.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.MiniBatchKMeans(2, init=[[0], [5]])
    >>> model.partial_fit([[0], [10]]).partial_fit([[1], [11]]).cluster_centers_.ravel()
    array([ 0.5, 10.5])
    """

    n_steps_: int
    _counts: Array
    _seed: int
    _saved = Layout(
        CENTRE_FIELDS
        | {
            "labels_": "int32[n] < k | absent",
            "inertia_": "float | absent",
            "n_iter_": "count | absent",
            "n_steps_": "count",
            "_counts": "float64[k]",
            "_seed": "count",
        },
        centre_rules,
    )

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        metric: str = "euclidean",
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        backend: str | Backend | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.metric = metric
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.backend = backend

    def _options(self) -> Options:
        check_flag("compute_labels", self.compute_labels)
        batch_size, patience = check_integer("batch_size", self.batch_size), self.max_no_improvement
        return Options(
            check_integer("max_iter", self.max_iter),
            batch_size,
            check_number("tol", self.tol),
            check_number("reassignment_ratio", self.reassignment_ratio),
            None if patience is None else check_integer("max_no_improvement", patience, 0),
            3 * batch_size
            if self.init_size is None
            else check_integer("init_size", self.init_size),
        )

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        state = super()._state_after_edits(edited)
        k = state["_centres"].shape[0]
        return state if k == self._counts.shape[0] else state | {"_counts": np.zeros(k)}

    def _begin(
        self, table: Table, rows: Rows, space: Space, options: Options, random: np.random.Generator
    ) -> RunningMeans:
        k, size = self._k, max(options.init_size, 3 * self._k)
        plus_plus = isinstance(self.init, str) and self.init == "k-means++"
        starts = [
            kmeans_plusplus(rows, space, k, random, size)
            if plus_plus
            else self._start(table, rows, space, random, self._k)
            for _ in range(self._count_starts(3))
        ]
        if len(starts) > 1:
            trial = draw_batches(rows, 1, size, random)[0]
            starts.sort(
                key=lambda c: float(block_inertia(space, Centres(c, space.shift_scale), trial)[0])
            )
        return RunningMeans(starts[0], full(starts[0], k, 0.0), 0)

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> Self:
        """Take random batches until the inertia stops falling."""
        options, random = self._options(), random_generator(self.random_state)
        with (
            self._job_for(X, sample_weight=sample_weight),
            progress(self.verbose, "K-means", "batches") as report,
        ):
            table = read_table(X)
            rows, space = self._open(table, sample_weight)
            start = self._begin(table, rows, space, options, random)
            state, settled = run_batches(rows, space, options, start, random, report)
            if not settled and (options.max_no_improvement is not None or options.tol):
                warn(
                    f"mini-batch K-means stopped at max_iter={self.max_iter} while its error was "
                    "still falling; raise max_iter, or lower max_no_improvement",
                    ConvergenceWarning,
                )
            passes = math.ceil(state.steps * min(options.batch_size / rows.n_present, 1))
            seed = int(random.integers(2**63))
            return self._finish(table, rows, space, state, n_iter_=passes, _seed=seed)

    def partial_fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> Self:
        """Update the centres with X as one batch. ``labels_`` are then those of this batch."""
        options, resumed = self._options(), self.__sklearn_is_fitted__()
        random = random_generator(self._seed if resumed else self.random_state)
        with self._job() if resumed else self._job_for(X):
            if resumed:
                table = self._read_query(X)
                more = [table.load(self._backend)] if self._works_sparsely() else []
                space, centres = PlacedCentres.of(self._state(), *more)
                rows = space.compaction.open(table, None, sample_weight)
                state = RunningMeans(centres, self._counts, self.n_steps_)
            else:
                table = read_table(X)
                rows, space = self._open(table, sample_weight)
                state = self._begin(table, rows, space, options, random)
            state = absorb(space, options, state, rows.sample(rows.n_rows), random)[0]
            return self._finish(table, rows, space, state, _seed=int(random.integers(2**63)))

    def _finish(
        self, table: Table, rows: Rows, space: Space, state: RunningMeans, **more: Any
    ) -> Self:
        more |= {"_counts": state.weights, "n_steps_": state.steps}
        if self.compute_labels:
            centres, int32 = Centres(state.centres, space.shift_scale), rows.backend.xp.int32

            def label(block: Block, _: Array | None) -> tuple[Array, Array]:
                return block_inertia(space, centres, block)

            error, labels = rows.sweep(label, operator.add, None)
            more["labels_"] = rows.read_states(labels, lambda each: astype(each, int32))
            more["inertia_"] = float(error)
        return self._adopt(table, rows, space, state.centres, **more)
