"""What a neighbours model knows: its training rows, their metric, and their labels or targets."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    NUMPY,
    Array,
    ArrayLike,
    Backend,
    Matrix,
    lies_on_disk,
    namespace,
    to_numpy,
)
from xpml.core.attributes import read_only
from xpml.core.fields import Size, class_labels, compact, d, float64, int64, real
from xpml.core.fitted import Fields, Fitted, Rules
from xpml.core.labels import decode_labels
from xpml.core.validation import Table, is_compact
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.names import read_metric
from xpml.neighbors import old_formats
from xpml.neighbors.search.results import Searcher
from xpml.neighbors.search.scanning import GivenDistances
from xpml.neighbors.search.segments import Segments
from xpml.neighbors.search.streaming import open_searcher, should_stream
from xpml.neighbors.storage import KeptRows, held_type, stored_type, values_of

n = Size("n")  # training rows
k = Size("k")  # classes
t = Size("t")  # columns of y


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingRows(Fitted):
    """The rows that queries are compared with.

    The searcher, the labels and the targets know a row by its position among the n that there are.
    Users know it by its index, which is the same number until a row before it is removed.
    """

    upgrades: ClassVar = {2: old_formats.from_version_1}
    always_numpy: ClassVar = (*Fitted.always_numpy, "indices")

    # A Table is streamed from where it lies, and Segments follow a change. Both are stored as one
    # matrix.
    rows: Annotated[Matrix | Table | Segments, real(n, d), compact(n, d)]
    effective_metric_: str | Callable[..., float]
    metric_options: dict[str, Any]
    # These two are None until a row is removed.
    indices: Annotated[np.ndarray | None, int64(n)] = None
    n_indices: int | None = None  # that rows have had, the removed ones too

    @property
    def n_samples_fit_(self) -> int:
        if isinstance(self.rows, Segments):
            return self.rows.starts[-1]
        return int(values_of(self.rows).shape[0])

    @property
    def indices_(self) -> np.ndarray:
        return np.arange(self.n_samples_fit_) if self.indices is None else self.indices

    @property
    def index_limit(self) -> int:
        """The index that the next row will get, and the number of columns in a graph."""
        return self.n_samples_fit_ if self.n_indices is None else int(self.n_indices)

    @cached_property
    def indices_on_device(self) -> Array:
        return ops.current_job().backend.asarray(self.indices_)

    @property
    def first_rows(self) -> KeptRows:
        """Those of the first segment. The others are sparse if these are."""
        return self.rows.parts[0].rows if isinstance(self.rows, Segments) else self.rows

    @property
    def dask_table(self) -> Table | None:
        """Any of the rows that are a Dask array."""
        rows = self.rows
        parts = [part.rows for part in rows.parts] if isinstance(rows, Segments) else [rows]
        return next((each for each in parts if isinstance(each, Table) and each.is_dask), None)

    @property
    def segments(self) -> Segments:
        """The rows in the form that can be changed; inside a job."""
        if isinstance(self.rows, Segments):
            return self.rows
        return Segments.of(self.rows, self.searcher, self.metric)

    def all_rows(self) -> ArrayLike:
        """In the order of their indices; inside a job. After a change, that takes a copy."""
        if not isinstance(self.rows, Segments):
            return values_of(self.rows)
        return self.rows.joined(held_type(self.rows.dtype))

    @property
    def effective_metric_params_(self) -> dict[str, Any]:
        return {name: read_only(value) for name, value in self.metric_options.items()}

    @cached_property
    def metric(self) -> Metric:
        return read_metric(self.effective_metric_, options=self.metric_options)

    @cached_property
    def searcher(self) -> Searcher:
        """What answers the queries. It is built inside a job."""
        if self.metric.is_precomputed:
            return GivenDistances()
        if isinstance(self.rows, Segments):
            return self.rows
        return open_searcher(self.rows, self.metric)

    def check_searchable(self) -> None:
        """Raise if the metric refuses the rows. Of a memory map, only one row is read for that."""
        rows = self.rows
        if isinstance(rows, np.ndarray) and lies_on_disk(rows):
            _ = replace(self, rows=np.array(rows[:1])).searcher
        else:
            _ = self.searcher

    def placed(self, backend: Backend, input_device: Backend) -> Self:
        """A memory map is streamed where `fit` would, as are rows of a type that is not held."""
        record = self
        if isinstance(self.rows, np.ndarray):
            table = Table(self.rows, NUMPY)
            dtype = stored_type(table)
            is_mapped = lies_on_disk(self.rows)
            with ops.job(backend):
                if held_type(dtype) != dtype or (
                    is_mapped and should_stream(table, backend, self.metric)
                ):
                    record = replace(self, rows=table)
        return super(TrainingRows, record).placed(backend, input_device)

    def stored(self) -> Fields:
        """Segments become one matrix, without the rows that have been removed."""
        if not isinstance(self.rows, Segments):
            return super().stored()
        with ops.job(NUMPY):
            return replace(self, rows=self.rows.joined(self.rows.dtype)).stored()

    def with_searcher(self, other: Searcher) -> Self:
        """This record, with its queries answered by another searcher of the same rows."""
        record = copy.copy(self)
        vars(record)["searcher"] = other
        return record

    def rules(self) -> Rules:
        metric = self.effective_metric_
        has_units = metric in ("seuclidean", "mahalanobis")
        is_square = self.n_samples_fit_ == self.n_features_in_
        is_sparse_and_compact = isinstance(self.rows, CSR) and is_compact(self.rows)
        return {
            "only minkowski has p": ("p" in self.metric_options) == (metric == "minkowski"),
            "a metric in units has them": bool(self.metric_options) or not has_units,
            "precomputed distances are square": metric != "precomputed" or is_square,
            "sparse rows are float32 or float64": not is_sparse_and_compact,
            "indices ascend, and are below n_indices": self._indices_are_sound(),
        }

    def _indices_are_sound(self) -> bool:
        if self.indices is None or self.n_indices is None:
            return self.indices is None and self.n_indices is None
        return bool((np.diff(self.indices) > 0).all() and self.indices[-1] < self.n_indices)


@dataclass(frozen=True, kw_only=True, eq=False)
class RowsWithTargets(TrainingRows):
    """Training rows, each with one target or several."""

    upgrades: ClassVar = {2: old_formats.regressor_from_version_1}

    targets: Annotated[Array, float64(n), float64(n, t)]


class LabelColumn(NamedTuple):
    """One column of y."""

    classes: np.ndarray
    codes: Array  # (n,) each training row's position among the classes


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelledRows(TrainingRows):
    """Training rows with labels. For several columns of labels, ``classes_`` is a list."""

    upgrades: ClassVar = {2: old_formats.classifier_from_version_1}

    classes_: Annotated[np.ndarray | list[np.ndarray], class_labels(k)]
    codes: Annotated[Array, int64(n), int64(n, t)]

    @property
    def outputs_2d_(self) -> bool:
        return isinstance(self.classes_, list)

    @cached_property
    def label_columns(self) -> list[LabelColumn]:
        return label_columns(self.classes_, self.codes)

    def decode(self, winners: Sequence[Array], labels: Sequence[np.ndarray] = ()) -> ArrayLike:
        """Predictions from each column's winning codes, which index `labels` or the classes."""
        labels = labels or [column.classes for column in self.label_columns]
        decoded = list(map(decode_labels, labels, winners))
        if not self.outputs_2d_:
            return decoded[0]
        is_text = [each.dtype.kind in "OUS" for each in labels]
        if any(is_text) and not all(is_text):
            return np.stack([to_numpy(column).astype(object) for column in decoded], axis=1)
        return namespace(decoded[0]).stack(decoded, axis=1)

    def split_by_column(self, probabilities: ArrayLike) -> ArrayLike:
        """Cut the probabilities of several columns of labels, side by side, into a list."""
        if not self.outputs_2d_:
            return probabilities
        parts = []
        start = 0
        for classes in self.classes_:
            parts.append(probabilities[:, start : start + len(classes)])
            start += len(classes)
        return parts

    def rules(self) -> Rules:
        return super().rules() | {"codes are positions in classes_": self._codes_fit_classes()}

    def _codes_fit_classes(self) -> bool:
        if self.outputs_2d_ != (self.codes.ndim == 2):
            return False
        if self.outputs_2d_ and len(self.classes_) != self.codes.shape[1]:
            return False
        return all(
            isinstance(classes, np.ndarray)
            and classes.ndim == 1
            and to_numpy(codes).max() < len(classes)
            for classes, codes in self.label_columns
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelledRowsWithOutliers(LabelledRows):
    """Labelled rows, and for each column the label of a query that has no neighbour."""

    outlier_label_: list[Any] | None

    def rules(self) -> Rules:
        labels = self.outlier_label_
        n_columns = self.codes.shape[1] if self.codes.ndim == 2 else 1
        is_complete = labels is None or (len(labels) == n_columns and all(map(np.isscalar, labels)))
        return super().rules() | {"outlier_label_ has one label for each column": is_complete}


def label_columns(classes: np.ndarray | list[np.ndarray], codes: Array) -> list[LabelColumn]:
    """What `encode_label_columns` gives, as a list even for one column."""
    if isinstance(classes, list):
        return [LabelColumn(own, codes[:, j]) for j, own in enumerate(classes)]
    return [LabelColumn(classes, codes)]
