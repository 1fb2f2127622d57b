"""Sparse rows: three arrays on any backend."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, final

from xpml.backend.protocols import Array, DType


@final
@dataclass(frozen=True, eq=False)
class CSR:
    """Compressed sparse rows, named as in SciPy. Within a row the indices strictly ascend.

    It has an array's `shape`, `dtype` and `device`, and ``X[span, :]`` cuts out consecutive rows.
    """

    data: Array  # (nnz,) float32 or float64
    indices: Array  # (nnz,) int32: the column of each entry
    indptr: Array  # (rows + 1,) int64: row i has the entries from indptr[i] to indptr[i + 1]
    width: int
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.indptr.shape[0]) - 1, self.width

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def device(self) -> Any:
        return self.data.device

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """``data``, ``indices`` and ``indptr``."""
        return self.data, self.indices, self.indptr

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return int(self.data.shape[0])

    @property
    def row_size(self) -> int:
        """The mean number of entries in a row, and at least 1."""
        return 1 + self.nnz // max(self.shape[0], 1)

    @property
    def lengths(self) -> Array:
        """How many entries each row has."""
        return self.indptr[1:] - self.indptr[:-1]

    def with_data(self, data: Array) -> Self:
        """Other data in the same places."""
        return replace(self, data=data)

    def __getitem__(self, key: tuple[slice, Any]) -> "CSR":
        start, stop, step = key[0].indices(self.shape[0])
        assert (step, key[1]) in ((1, slice(None)), (1, ...)), "only whole, consecutive rows"
        if stop - start == self.shape[0]:
            return self
        indptr = self.indptr[start : stop + 1]
        first = int(indptr[0])
        last = int(indptr[-1])
        own = slice(first, last) if last > first else slice(0, 0)
        return CSR(self.data[own], self.indices[own], indptr - first, self.width)


Matrix: TypeAlias = Array | CSR
