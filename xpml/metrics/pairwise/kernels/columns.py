"""Kernel values between any rows and a fixed set of vectors: support vectors, or landmarks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from xpml import ops
from xpml.backend import Array, Backend, DType, Matrix, as_float64, astype, namespace
from xpml.metrics.pairwise.kernels.factored import FactoredKernel
from xpml.metrics.pairwise.kernels.forms import KernelFunction, call_kernel


class VectorGroup(NamedTuple):
    """Consecutive vectors, with their weights in some sums."""

    span: slice
    weights: Array  # (vectors in the span, sums)


# From rows to K[rows, span] @ weights in float64, for each group.
GroupSums: TypeAlias = Callable[[Matrix], list[Array]]


class KernelColumns(Protocol):
    """The columns of a kernel matrix, one for each vector. Its rows are given later."""

    def rounding_error(self, dtype: DType) -> float:
        """How far rounding in `dtype` moves a value."""

    def values(self, X: Matrix) -> Array:
        """All values for these rows, in float64."""

    def bind(self, groups: Sequence[VectorGroup], dtype: DType) -> GroupSums:
        """The function that takes these sums, of values in `dtype`. Threads may share it."""


class NamedColumns:
    """Of a kernel that xpml computes."""

    def __init__(self, vectors: Matrix, form: ops.KernelForm) -> None:
        self.vectors = vectors
        self.kernel = FactoredKernel(vectors, form)

    def rounding_error(self, dtype: DType) -> float:
        return self.kernel.rounding_error(dtype)

    @functools.cached_property
    def _float64_right(self) -> Matrix:
        return ops.batch_of_one(self.kernel.right(self.vectors, namespace(self.vectors).float64))

    def values(self, X: Matrix) -> Array:
        left = ops.batch_of_one(self.kernel.left_of(X, namespace(X).float64))
        return ops.kernel_tile(left, self._float64_right, self.kernel.function)[0, ...]

    def bind(self, groups: Sequence[VectorGroup], dtype: DType) -> GroupSums:
        left = self.kernel.left_of(self.vectors, dtype)
        factors = [
            (ops.batch_of_one(left[span, :]), astype(weights, dtype)[None, ...])
            for span, weights in groups
        ]

        def sums(X: Matrix) -> list[Array]:
            right = ops.batch_of_one(self.kernel.right(X, dtype))
            return [
                ops.kernel_times(right, vectors, weights, self.kernel.function)[0, ...]
                for vectors, weights in factors
            ]

        return sums


class _UserColumns:
    """Of a kernel that the user computes."""

    def rounding_error(self, dtype: DType) -> float:
        return math.inf  # unknown, so that sums are taken in float64

    def values(self, X: Matrix) -> Array:
        raise NotImplementedError

    def bind(self, groups: Sequence[VectorGroup], dtype: DType) -> GroupSums:
        def sums(X: Matrix) -> list[Array]:
            values = self.values(X)
            return [values[:, span] @ weights for span, weights in groups]

        return sums


class PrecomputedColumns(_UserColumns):
    """The rows already hold kernel values, of which these columns are read."""

    def __init__(self, indices: Array) -> None:
        self.indices = indices

    def values(self, X: Matrix) -> Array:
        return as_float64(namespace(X).take(X, self.indices, axis=1))


class CallableColumns(_UserColumns):
    """The user's function gives the values. It is passed arrays of `input_device`."""

    def __init__(self, vectors: Matrix, function: KernelFunction, input_device: Backend) -> None:
        self.vectors = vectors
        self.function = function
        self.input_device = input_device

    def values(self, X: Matrix) -> Array:
        return as_float64(call_kernel(self.function, X, self.vectors, self.input_device))


def kernel_columns(
    vectors: Matrix,
    form: ops.KernelForm,
    function: KernelFunction | str | None,
    input_device: Backend,
) -> KernelColumns:
    """`function` is the user's kernel if the form is "callable", and is otherwise ignored."""
    if form.name != "callable":
        return NamedColumns(vectors, form)
    assert callable(function)
    return CallableColumns(vectors, function, input_device)
