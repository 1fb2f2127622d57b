"""How much of a device's bandwidth and arithmetic a job reaches, which says what to tune.

A job's work is that of its textbook method, so a method that prunes can reach over 100%. A device's
peaks are measured, with its own library's matrix product and addition.
"""

import functools
import operator
from typing import Any, NamedTuple

from xpml import ops
from xpml.backend import Array, Backend, DType
from xpml.cluster import KMeans
from xpml.compare.timing import time_in_turn
from xpml.linear_model import LinearRegression
from xpml.neighbors import KNeighborsClassifier
from xpml.svm import SVC

MIN_SIDE = 1024  # of the matrices that are multiplied; a GPU gets larger ones
STREAMED_ENTRIES = 2**24  # of float64 in each of two arrays, which no cache holds


class Peaks(NamedTuple):
    """For each second."""

    bytes: float
    single: float  # operations in float32
    double: float


class Work(NamedTuple):
    """The least that the textbook method reads and computes."""

    bytes: float
    single: float = 0
    double: float = 0


@functools.cache
def peaks_of(backend: Backend) -> Peaks:
    """What this backend reaches on large arrays."""
    xp = backend.xp
    with ops.job(backend):
        side = max(MIN_SIDE, round(8 * ops.tuning().tile ** (1 / 3)))

    def seconds(size: tuple[int, ...], dtype: DType, operation: Any) -> float:
        with backend.current():
            a, b = (xp.ones(size, dtype=dtype, device=backend.device) for _ in range(2))
            return time_in_turn({"": lambda: operation(a, b)}, 3, backend)[""].warm

    stream = 3 * 8 * STREAMED_ENTRIES / seconds((STREAMED_ENTRIES,), xp.float64, operator.iadd)
    products = (seconds((side, side), dtype, xp.matmul) for dtype in (xp.float32, xp.float64))
    return Peaks(stream, *(2 * side**3 / time for time in products))


def work_of(model: Any, X: Array, n_queries: int) -> Work:
    """Of fitting `model`, which is one of the five families, to X, and answering so many rows."""
    n, d = X.shape
    row_bytes = d * X.dtype.itemsize
    once = (n + n_queries) * row_bytes
    kind = type(model)
    if kind is KNeighborsClassifier:
        return Work(once, single=2 * n * n_queries * d)
    if kind is SVC:  # each support vector meets each row
        return Work(once, single=2 * (n + n_queries) * model.support_.shape[0] * d)
    if kind is LinearRegression:  # half of X'X
        return Work(once, double=n * d * d)
    if kind is KMeans:
        passes = model.n_iter_ + 1
        return Work(passes * n * row_bytes, single=passes * 2 * n * model.n_clusters * d)
    return Work(n * row_bytes, single=n * n * d)  # linkage takes each pair once


def shares(work: Work, seconds: float, backend: Backend) -> dict[str, float]:
    """The shares of the backend's two peaks, for work that took so long."""
    peaks = peaks_of(backend)
    return {
        "bandwidth_share": work.bytes / peaks.bytes / seconds,
        "arithmetic_share": (work.single / peaks.single + work.double / peaks.double) / seconds,
    }
