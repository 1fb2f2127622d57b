"""Adding rows to a fitted record and removing some. Each function gives the fields that change."""

from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import to_numpy
from xpml.core.fitted import Fields
from xpml.core.validation import Table
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.whitened import Weighted
from xpml.neighbors.fitted import TrainingRows
from xpml.neighbors.storage import (
    KeptRows,
    common_type,
    held_type,
    join_kept,
    stored_type,
    values_of,
)


def check_can_change(record: TrainingRows, method: str) -> None:
    """Refuse a model whose rows cannot be added to or removed."""
    if record.metric.is_precomputed:
        raise ValueError(
            f'{method} cannot change a model with metric="precomputed", whose queries have a '
            "column for each training row; call fit on the new distances"
        )


def with_rows(record: TrainingRows, rows: KeptRows, asked: Metric) -> Fields:
    """The rows come last, under indices that no row has had. `asked` is the parameters' metric."""
    if isinstance(record.metric, Weighted):
        fields = _mapped_anew(record, [(record.first_rows, None), (rows, None)], asked)
    else:
        fields = {"rows": record.segments.adding(rows)}
    if record.indices is not None:
        end = record.index_limit + int(values_of(rows).shape[0])
        indices = np.concatenate([record.indices, np.arange(record.index_limit, end)])
        fields |= {"indices": indices, "n_indices": end}
    return fields


def with_only(record: TrainingRows, kept: np.ndarray, asked: Metric) -> Fields:
    """Only the rows at these ascending positions stay, and they keep their indices."""
    if isinstance(record.metric, Weighted):
        fields = _mapped_anew(record, [(record.first_rows, kept)], asked)
    else:
        fields = {"rows": record.segments.keeping(kept)}
    return fields | {"indices": record.indices_[kept], "n_indices": record.index_limit}


def _mapped_anew(
    record: TrainingRows, parts: list[tuple[KeptRows, np.ndarray | None]], asked: Metric
) -> Fields:
    """For a metric whose map of each row depends on all the rows, through its origin or units."""
    if any(isinstance(rows, Table) and rows.is_dask for rows, _ in parts):
        raise TypeError(
            f"metric={record.effective_metric_!r} with these options maps all rows anew after a "
            "change, and does not take a Dask array for that; pass X.compute(), or call fit"
        )
    dtype = common_type(*(stored_type(rows) for rows, _ in parts))
    rows = join_kept(parts, held_type(dtype))
    is_estimated = isinstance(asked, Weighted) and not asked.options
    if not is_estimated or asked.name != record.metric.name:
        return {"rows": rows}
    metric = asked.fitted(Table(rows, ops.current_job().backend))
    return {"rows": rows, "metric_options": dict(metric.options)}


def remaining_positions(record: TrainingRows, removed: Any) -> np.ndarray:
    """The positions of the rows that are left without those of the indices `removed`."""
    indices = to_numpy(list(removed) if isinstance(removed, set | frozenset) else removed)
    if indices.ndim > 1:
        raise ValueError(f"indices has shape {indices.shape}; use one index, or a list of them")
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(
            f"indices holds {indices.dtype} values; use integers, and for a mask "
            "model.indices_[mask]"
        )
    indices = np.sort(indices.reshape(-1))
    outside = indices[(indices < 0) | (indices >= record.index_limit)]
    if len(outside):
        raise ValueError(
            f"indices includes {outside[0]}, but rows have had the indices 0 to "
            f"{record.index_limit - 1}; use those in indices_"
        )
    indices = indices.astype(np.int64)
    repeated = indices[1:][indices[1:] == indices[:-1]]
    if len(repeated):
        raise ValueError(f"indices includes {repeated[0]} more than once; give each index once")
    present = record.indices_
    positions = np.minimum(np.searchsorted(present, indices), len(present) - 1)
    absent = indices[present[positions] != indices]
    if len(absent):
        raise ValueError(
            f"indices includes {absent[0]}, which is removed already; use those in indices_"
        )
    if len(positions) == len(present):
        raise ValueError(
            f"indices names all {len(present)} rows, but a model needs at least one; add the new "
            "rows first, or call fit"
        )
    return np.delete(np.arange(len(present)), positions)
