"""K-means from small random batches (Sculley, 2010)."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, Backend, cast, full, namespace, to_numpy, upload
from xpml.cluster.base import BaseKMeans, block_inertia, spread
from xpml.cluster.centres import Centres, Space
from xpml.cluster.seeding import spread_rows
from xpml.core.blocks import Block, Rows
from xpml.core.errors import ConvergenceWarning, warn
from xpml.core.parameters import check_flag, check_integer, check_number, random_generator
from xpml.core.progress import Report, progress
from xpml.core.sources import open_rows
from xpml.core.validation import Table, read_table

ROWS_PER_REVIEW = 10  # for each centre; after so many, centres that attract next to none restart
BATCHES_PER_FETCH = 16  # fetched together, since each fetch may cross a network


class _Stream(NamedTuple):
    """The state between two batches."""

    centres: Array
    counts: Array  # the weight that each centre has absorbed
    steps: int


class _Options(NamedTuple):
    """The estimator's parameters, checked."""

    max_iter: int
    batch_size: int
    tol: float
    reassignment_ratio: float
    max_no_improvement: int | None
    init_size: int


def _draw_batches(rows: Rows, count: int, size: int, random: np.random.Generator) -> list[Block]:
    """Rows drawn with replacement and by weight, each standing for the mean weight."""
    marks: np.ndarray
    if rows.whole_weights and rows.total_weight < 2**53:  # the very draws of repeated rows
        marks = random.integers(int(rows.total_weight), size=(count, size))
    else:
        marks = random.random((count, size)) * rows.total_weight
    distinct, places = np.unique(marks, return_inverse=True)
    fetched = rows.pick_by_weight(distinct)
    if fetched.weights is not None:
        mean = rows.total_weight / max(rows.n_present, size)
        fetched = fetched._replace(weights=full(fetched.X, len(distinct), mean))
    return [fetched.take(upload(fetched.X, each)) for each in places.reshape(marks.shape)]


class MiniBatchKMeans(BaseKMeans):
    """K-means in which each centre is the running mean of the rows that batches gave it.

    It is quicker than `KMeans` on very many rows, at a slightly higher inertia.

    Parameters
    ----------
    batch_size : int, default 1024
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
    cluster_centers_, labels_, inertia_, n_iter_, n_steps_, n_features_in_, feature_names_in_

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

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array = "k-means++",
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

    def _options(self) -> _Options:
        check_flag("compute_labels", self.compute_labels)
        batch_size, patience = check_integer("batch_size", self.batch_size), self.max_no_improvement
        return _Options(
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
        self, rows: Rows, space: Space, options: _Options, random: np.random.Generator
    ) -> _Stream:
        k, size = self._k, max(options.init_size, 3 * self._k)
        plus_plus = isinstance(self.init, str) and self.init == "k-means++"
        starts = [
            spread_rows(rows, space, k, random, size)
            if plus_plus
            else self._start(rows, space, random)
            for _ in range(self._count_starts(3))
        ]
        if len(starts) > 1:
            trial = _draw_batches(rows, 1, size, random)[0]
            starts.sort(
                key=lambda c: float(block_inertia(space, Centres(c, space.frame), trial)[0])
            )
        return _Stream(starts[0], full(starts[0], k, 0.0), 0)

    def _step(
        self,
        space: Space,
        options: _Options,
        state: _Stream,
        batch: Block,
        random: np.random.Generator,
    ) -> tuple[_Stream, Array]:
        """The state after one batch, and the batch's error before it."""
        xp, (centres, counts, steps) = namespace(batch.X), state
        error, labels = block_inertia(space, Centres(centres, space.frame), batch)
        X, k = space.metric.prepare(batch.X), centres.shape[0]
        sums = space.sums(X, labels, batch.counts(), k)
        sums += counts[:, None] * xp.concat(
            [centres - space.frame.shift, full(X, (k, 1), 1.0)], axis=1
        )
        centres, counts = space.means(sums, centres), sums[:, -1]
        if (steps + 1) % math.ceil(ROWS_PER_REVIEW * k / X.shape[0]) == 0:
            weights = to_numpy(counts).copy()
            starved = weights < min(options.reassignment_ratio, 1) * weights.max()
            chosen = np.argsort(weights, kind="stable")[: min(starved.sum(), X.shape[0] // 2)]
            if len(chosen):
                # Exponential waiting times, the shortest of which are a draw by weight.
                waits = random.exponential(size=X.shape[0]) / to_numpy(batch.counts())
                places = upload(X, np.argsort(waits)[: len(chosen)])
                ops.put(centres, upload(X, chosen), cast(xp.take(X, places, axis=0)))
                weights[chosen] = weights[~starved].min()
                counts = upload(X, weights)
        return _Stream(centres, counts, steps + 1), error

    def _run(
        self,
        rows: Rows,
        space: Space,
        options: _Options,
        random: np.random.Generator,
        report: Report,
    ) -> _Stream:
        xp, state = rows.backend.xp, self._begin(rows, space, options, random)
        # A few rows of large weight stand for many, so they too fill a batch.
        size = min(options.batch_size, max(rows.n_present, int(rows.total_weight)))
        n = max(rows.n_present, size)
        limit = options.tol and options.tol * spread(rows, space)[0]
        memory, smoothed, least, idle = min(1, 2 * size / (n + 1)), math.nan, math.inf, 0
        for step in range(options.max_iter * n // size):
            if step % BATCHES_PER_FETCH == 0:
                batches = _draw_batches(rows, BATCHES_PER_FETCH, size, random)
            batch, before = batches[step % BATCHES_PER_FETCH], state.centres
            state, error = self._step(space, options, state, batch, random)
            moved = xp.sum(((state.centres - before) * space.frame.scale) ** 2)
            error, weight, moved = to_numpy(xp.stack([error, xp.sum(batch.counts()), moved]))
            if step == 0:  # the first error is that of the start
                continue
            error /= weight
            smoothed = error if math.isnan(smoothed) else smoothed + memory * (error - smoothed)
            least, idle = (smoothed, 0) if smoothed < least else (least, idle + 1)
            report(f"mean error {smoothed:.5g}", 1)
            patient = options.max_no_improvement is None or idle < options.max_no_improvement
            if not patient or moved < limit:
                return state
        if options.max_no_improvement is not None or options.tol:  # else max_iter is the rule
            warn(
                f"mini-batch K-means stopped at max_iter={self.max_iter} while its error was still "
                "falling; raise max_iter, or lower max_no_improvement",
                ConvergenceWarning,
            )
        return state

    def _finish(self, table: Table, rows: Rows, space: Space, state: _Stream, **more: Any) -> Self:
        xp, values = rows.backend.xp, state.centres
        if self.compute_labels:
            centres = Centres(values, space.frame)

            def label(block: Block, _: None) -> tuple[Array, Array]:
                return block_inertia(space, centres, block)

            error, notes = rows.sweep(label, lambda a, b: a + b, None)
            more["labels_"] = rows.read_notes(notes, lambda labels: cast(labels, xp.int32))
            more["inertia_"] = float(error)
        return self._adopt(
            table, rows, space, values, _counts=state.counts, n_steps_=state.steps, **more
        )

    def fit(self, X: Array, y: None = None, sample_weight: Array = None) -> Self:
        """Take random batches until the inertia stops falling."""
        options = self._options()
        random, table = random_generator(self.random_state), read_table(X)
        rows = self._open(table, sample_weight)
        work = 4 * rows.n_rows * (self._k + rows.n_features)
        with ops.job(rows.backend, work), progress(self.verbose, "K-means", "batches") as report:
            space = self._space(rows)
            state = self._run(rows, space, options, random, report)
            passes = math.ceil(state.steps * min(options.batch_size / rows.n_present, 1))
            seed = int(random.integers(2**63))
            return self._finish(table, rows, space, state, n_iter_=passes, _seed=seed)

    def partial_fit(self, X: Array, y: None = None, sample_weight: Array = None) -> Self:
        """Update the centres with X as one batch. ``labels_`` are then those of this batch."""
        options = self._options()
        if resumed := self.__sklearn_is_fitted__():
            table = self._read_query(X)
            rows = open_rows(table, self._backend, None, sample_weight)
        else:
            table = read_table(X)
            rows = self._open(table, sample_weight)
        random = random_generator(self._seed if resumed else self.random_state)
        with ops.job(rows.backend, rows.n_rows * (self._k + rows.n_features)):
            if resumed:
                space, state = self._engine, _Stream(self._centres, self._counts, self.n_steps_)
            else:
                space = self._space(rows)
                state = self._begin(rows, space, options, random)
            state = self._step(space, options, state, rows.sample(rows.n_rows), random)[0]
            return self._finish(table, rows, space, state, _seed=int(random.integers(2**63)))
