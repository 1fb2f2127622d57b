"""What all neighbours estimators share: keeping the training rows, and reading queries."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import ArrayLike, Backend, Matrix
from xpml.core.attributes import Attribute
from xpml.core.data.sparse_input import is_sparse
from xpml.core.estimator import Estimator
from xpml.core.fitted import Fields, Record
from xpml.core.parameters import check_choice
from xpml.core.rowwise import map_rows, to_input_device
from xpml.core.validation import Table, read_graph, read_table, with_known_length
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.names import read_metric
from xpml.metrics.pairwise.precomputed import check_distances
from xpml.neighbors.fitted import TrainingRows
from xpml.neighbors.search.streaming import should_stream
from xpml.neighbors.storage import own_rows, own_table

MODES = ("connectivity", "distance")
MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}  # by the exponent


class Queries(NamedTuple):
    """Rows whose neighbours are wanted, as floats on the model's backend."""

    rows: Matrix
    # Set if they are consecutive training rows, each of which is left out of its own neighbours.
    first_training_row: int | None = None

    @classmethod
    def of(cls, rows: Matrix, are_training_rows: bool) -> "Queries":
        """New rows, or all the training rows."""
        return cls(rows, 0 if are_training_rows else None)

    @property
    def are_training_rows(self) -> bool:
        return self.first_training_row is not None

    def part(self, span: slice) -> "Queries":
        """Some consecutive queries."""
        if self.first_training_row is None:
            return Queries(self.rows[span, :])
        return Queries(self.rows[span, :], self.first_training_row + span.start)


class NeighborsBase(Estimator):
    """Keeps the training rows."""

    algorithm: str
    metric: str | Callable[..., float]
    p: float
    metric_params: dict[str, Any] | None
    _fitted: TrainingRows

    n_samples_fit_ = Attribute()
    effective_metric_ = Attribute()
    effective_metric_params_ = Attribute()

    def _check_parameters(self) -> Metric:
        check_choice("algorithm", self.algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
        return read_metric(self.metric, self.p, self.metric_params)

    def _read_training_rows(self, X: ArrayLike) -> Table:
        if self._check_parameters().is_precomputed:
            table = read_table(read_graph(X) if is_sparse(X) else X)
            check_distances(table.load(table.input_device), square=True)
        else:
            table = read_table(X)
        return table._replace(values=with_known_length(table.values))

    def _row_fields(self, table: Table) -> Fields:
        """The fields of `TrainingRows` for this table."""
        backend = ops.current_job().backend
        metric = self._check_parameters().fitted(table)
        is_streamed = should_stream(table, backend, metric)
        name, options = _effective_metric(metric)
        return {
            "rows": own_table(table) if is_streamed else own_rows(table, backend),
            "effective_metric_": self.metric if callable(self.metric) else name,
            "metric_options": options,
        }

    def _wrap(self, record: Record, backend: Backend, input_device: Backend) -> None:
        """Build the searcher now, so that `fit` or `load` fails if the metric refuses the rows."""
        assert isinstance(record, TrainingRows)
        with ops.job(backend):
            _ = record.searcher
        super()._wrap(record, backend, input_device)

    def _holds_dask_array(self) -> bool:
        rows = self._fitted.rows
        return isinstance(rows, Table) and rows.is_dask

    def _takes_pairs(self) -> bool:
        return self.metric == "precomputed"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self._takes_pairs()
        return tags

    def _read_query(self, X: ArrayLike) -> Table:
        self._check_fitted()
        metric = self._fitted.metric
        if metric.is_precomputed and is_sparse(X):
            X = read_graph(X)
        table = super()._read_query(X)
        metric.check_rows(table)
        return table

    def _as_queries(self, rows: Matrix) -> Matrix:
        """Given distances keep their form, since a sparse graph lists only the near rows."""
        return rows if self._fitted.metric.is_precomputed else super()._as_queries(rows)

    def _query_table(self, X: ArrayLike) -> Table:
        """X, or for None the training rows. A table has been checked already."""
        if X is None:
            return self._training_table()
        return X if isinstance(X, Table) else self._read_query(X)

    def _training_table(self) -> Table:
        self._check_fitted()
        rows = self._fitted.rows
        return rows if isinstance(rows, Table) else Table(rows, self._input_device)

    def _batch_rows(self) -> int | None:
        """The most queries whose neighbours a prediction may hold at once, if there is a limit."""
        return None

    def _graph(
        self, distances: np.ndarray, indices: np.ndarray, indptr: np.ndarray, mode: str
    ) -> Any:
        """A SciPy matrix with a row for each query and a column for each training row."""
        from scipy.sparse import csr_matrix

        data = distances if mode == "distance" else np.ones(len(indices))
        shape = len(indptr) - 1, self._fitted.n_samples_fit_
        return csr_matrix((data, indices, indptr), shape=shape)


def _effective_metric(metric: Metric) -> tuple[str, dict[str, Any]]:
    """The name and options that scikit-learn reports for this metric."""
    if metric.name != "minkowski":
        return metric.name, dict(metric.options)
    if not metric.options and metric.p in MINKOWSKI_NAMES:
        return MINKOWSKI_NAMES[metric.p], {}
    return "minkowski", {"p": metric.p, **metric.options}


N = TypeVar("N", bound=NeighborsBase)
Prediction = Callable[[N, Queries], ArrayLike]


def querywise(method: Prediction[N]) -> Callable[[N, ArrayLike], ArrayLike]:
    """As `rowwise`, for a method that takes `Queries`. X may be None, for the training rows."""

    def public(self: N, X: ArrayLike) -> ArrayLike:
        with self._job():
            table = self._query_table(X)
            if X is not None:
                return map_rows(self, table, functools.partial(_in_batches, method, False))
            result = _in_batches(method, True, self, table.load(self._backend))
            return to_input_device(result, self._input_device)

    # Not functools.wraps, which would show users the signature of `method`.
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(public, name, getattr(method, name))
    return public


def _in_batches(
    method: Prediction[N], are_training_rows: bool, model: N, rows: Matrix
) -> ArrayLike:
    queries = Queries.of(rows, are_training_rows)
    count = rows.shape[0]
    height = model._batch_rows()
    if height is None or count <= height:
        return method(model, queries)
    # One batch at a time, since each is searched by all the threads.
    return ops.map_tiles(lambda span: method(model, queries.part(span)), count, height, at_once=1)
