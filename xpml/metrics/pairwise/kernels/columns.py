"""Kernel values between any rows and a fixed set of vectors: support vectors, or landmarks."""

import math
from collections.abc import Callable
from typing import Any, Protocol

from xpml import ops
from xpml.backend import Array, Backend, DType, Matrix, as_float64, astype, namespace
from xpml.metrics.pairwise.kernels.embedding import Embedding
from xpml.metrics.pairwise.kernels.forms import call_kernel

# From a span of the vectors, and weights (vectors, t) for them, to K @ weights in float64.
Times = Callable[[slice, Array], Array]


class Columns(Protocol):
    """The columns of a kernel matrix whose rows are yet to come."""

    def error(self, dtype: DType) -> float:
        """How far rounding in `dtype` moves a value."""

    def values(self, X: Array) -> Array:
        """All values for these rows, in float64."""

    def times(self, X: Array, dtype: DType) -> Times:
        """Products for these rows, with values taken in `dtype`."""


class NamedColumns:
    """Of a kernel that xpml computes."""

    def __init__(self, vectors: Matrix, form: ops.KernelForm) -> None:
        self.vectors, self.embedding, self.forms = vectors, Embedding(vectors, form), ops.Forms()

    def error(self, dtype: DType) -> float:
        return self.embedding.error(dtype)

    def _factors(self, X: Matrix, dtype: DType) -> tuple[Matrix, Matrix]:
        right = self.forms.get(dtype, lambda: self.embedding.right(self.vectors, dtype))
        return self.embedding.left(self.embedding.right(X, dtype)), right

    def values(self, X: Array) -> Array:
        left, right = map(ops.batch_of_one, self._factors(X, namespace(X).float64))
        return ops.kernel_tile(left, right, self.embedding.function)[0, ...]

    def times(self, X: Array, dtype: DType) -> Times:
        (left, right), function = self._factors(X, dtype), self.embedding.function

        def product(span: slice, weights: Array) -> Array:
            A, B, vectors = map(ops.batch_of_one, (left, right[span, :], astype(weights, dtype)))
            return ops.kernel_times(A, B, vectors, function)[0, ...]

        return product


class GivenColumns:
    """Of a kernel that the user computes: beforehand, or by a function."""

    def __init__(
        self, chosen: Array, function: Callable[..., Any] | None, input_device: Backend
    ) -> None:
        """`chosen` are the function's second argument, or else the columns that are read."""
        self.chosen, self.function, self.input_device = chosen, function, input_device

    def error(self, dtype: DType) -> float:
        return math.inf  # unknown, so that sums are taken in float64

    def values(self, X: Array) -> Array:
        if self.function is None:
            return as_float64(namespace(X).take(X, self.chosen, axis=1))
        return as_float64(call_kernel(self.function, X, self.chosen, self.input_device))

    def times(self, X: Array, dtype: DType) -> Times:
        values = self.values(X)
        return lambda span, weights: values[:, span] @ weights


def kernel_columns(
    vectors: Array, form: ops.KernelForm, function: Any, input_device: Backend
) -> Columns:
    """`function` is the user's kernel if the form calls for one, and sees arrays of `home`."""
    if form.name == "callable":
        return GivenColumns(vectors, function, input_device)
    return NamedColumns(vectors, form)
