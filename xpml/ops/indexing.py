"""Indexed writes, which the standard lacks, and their matching read.

They use each library's own in-place indexing: rebuilding an array through ``where`` would make
linkage cubic. Indices must be distinct and in range, which CuPy does not check.
"""

from typing import Any

import array_api_compat as compat
import numpy as np

from xpml.backend import Array, arange, namespace, to_numpy


def put(x: Array, indices: Array, values: Array, axis: int = 0) -> None:
    """Write `values` to the positions `indices` along `axis`: the inverse of ``take``.

    Of several values for one position, any may stay.
    """
    before: Any = (slice(None),) * axis
    if _lacks_indexed_writes(x):
        for source, target in enumerate(to_numpy(indices).tolist()):
            x[(*before, target, ...)] = values[(*before, source, ...)]
    else:
        key: Any = (*before, indices)
        x[key] = values


def _lacks_indexed_writes(x: Array) -> bool:
    return not isinstance(x, np.ndarray) and compat.is_array_api_strict_namespace(namespace(x))


def put_along(x: Array, indices: Array, values: Array) -> None:
    """Set x[b, indices[b, j]] = values[b, j]: the inverse of `take_along`."""
    if isinstance(x, np.ndarray):  # on small arrays, the wrappers cost more than the work
        x[np.arange(len(x))[:, None], np.asarray(indices)] = values
    elif _lacks_indexed_writes(x):
        for b in range(x.shape[0]):
            put(x[b, :], indices[b, :], values[b, :])
    else:
        key: Any = arange(x, x.shape[0])[:, None], indices
        x[key] = values


def take_along(x: Array, indices: Array) -> Array:
    """x[b, indices[b, j], ...] for x of shape (batch, n, ...): whole trailing rows, by one take."""
    batch, n, *rest = x.shape
    flat = indices if batch == 1 else indices + n * arange(x, batch)[:, None]
    if isinstance(x, np.ndarray):  # on small arrays, the wrappers cost more than the work
        return x.reshape(batch * n, *rest).take(np.asarray(flat), axis=0)
    xp = namespace(x)
    taken = xp.take(xp.reshape(x, (batch * n, *rest)), xp.reshape(flat, (-1,)), axis=0)
    return xp.reshape(taken, (*indices.shape, *rest))
