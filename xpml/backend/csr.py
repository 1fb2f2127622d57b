"""Sparse rows: three arrays on any backend."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, final

from xpml.backend.protocols import Array, DType


@final
@dataclass(frozen=True, eq=False)
class SparseRows:
    """A matrix in compressed rows. Within a row the columns ascend, and none is repeated.

    It has an array's `shape`, `dtype` and `device`, and ``X[span, :]`` cuts out a run of rows.
    """

    values: Array  # (entries,) float32 or float64
    columns: Array  # (entries,) int32
    starts: Array  # (rows + 1,) int64: row i has the entries from starts[i] to starts[i + 1]
    width: int
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts.shape[0]) - 1, self.width

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def device(self) -> Any:
        return self.values.device

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """The values, the columns and the starts."""
        return self.values, self.columns, self.starts

    @property
    def entries(self) -> int:
        """How many are stored."""
        return int(self.values.shape[0])

    @property
    def lengths(self) -> Array:
        """How many entries each row has."""
        return self.starts[1:] - self.starts[:-1]

    def with_values(self, values: Array) -> Self:
        """Other values in the same places."""
        return replace(self, values=values)

    def __getitem__(self, key: tuple[slice, Any]) -> "SparseRows":
        start, stop, step = key[0].indices(self.shape[0])
        assert (step, key[1]) in ((1, slice(None)), (1, ...)), "only whole, consecutive rows"
        if stop - start == self.shape[0]:
            return self
        starts = self.starts[start : stop + 1]
        first, last = int(starts[0]), int(starts[-1])
        own = slice(first, last) if last > first else slice(0, 0)
        return SparseRows(self.values[own], self.columns[own], starts - first, self.width)


Matrix: TypeAlias = Array | SparseRows
