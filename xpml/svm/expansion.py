"""Evaluating a fitted machine: kernel values of its support vectors, each taken once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, Backend, DType, cast, full, namespace, upload
from xpml.svm.kernels import Embedding, call_kernel

FLOAT32_ERROR = 1e-4  # the most that float32 may move a decision value, whose margin is 1
# Wide rows want many queries at once, so that packing the support vectors costs a product little.
QUERY_ROWS, WIDE_QUERY_ROWS, WIDE = 256, 1024, 128

Columns = Callable[[slice], Array]  # kernel values between some queries and a span of the vectors


class KernelColumns:
    """Kernel values between any rows and a fixed set of vectors."""

    def __init__(self, vectors: Array, form: ops.KernelForm) -> None:
        self.vectors, self.embedding = vectors, Embedding(vectors, form)
        self._embedded: dict[DType, Array] = {}

    def error(self, dtype: DType) -> float:
        """How far rounding in `dtype` moves a value."""
        return self.embedding.error(dtype)

    def __call__(self, X: Array, dtype: DType) -> Columns:
        if dtype not in self._embedded:
            self._embedded[dtype] = self.embedding.right(self.vectors, dtype)
        left, right = self.embedding.left(self.embedding.right(X, dtype)), self._embedded[dtype]
        products, function = self.embedding.products, self.embedding.function
        return lambda span: ops.kernel_values(products(left, right[span, :].T), function)


class GivenColumns:
    """Kernel values that the user computes: beforehand, or by a function."""

    def __init__(self, chosen: Array, function: Callable[..., Any] | None, home: Backend) -> None:
        """`chosen` are the function's second argument, or else the columns that are read."""
        self.chosen, self.function, self.home = chosen, function, home

    def error(self, dtype: DType) -> float:
        """Unknown, so that sums are taken in float64."""
        return math.inf

    def __call__(self, X: Array, dtype: DType) -> Columns:
        if self.function is None:
            return lambda span: cast(namespace(X).take(X, self.chosen[span], axis=1), dtype)
        values = call_kernel(self.function, X, self.chosen, self.home)
        return lambda span: cast(values[:, span], dtype)


class Expansion:
    """Sums of kernel values times coefficients (outputs, vectors), without the intercept.

    With `counts`, the vectors come by class and the coefficients are in LIBSVM's one-vs-one
    layout. There is then one output for each pair of classes.
    """

    def __init__(self, coef: Array, counts: tuple[int, ...] | None) -> None:
        self.coef = coef
        self.edges = [0, coef.shape[1]] if counts is None else [0, *np.cumsum(counts).tolist()]
        self.pairs = None
        if counts is not None:
            k = len(counts)
            i, j = np.triu_indices(k, 1)
            self.pairs = upload(coef, i * (k - 1) + j - 1), upload(coef, j * (k - 1) + i)

    def __call__(self, columns: Columns, rows: int, dtype: DType) -> Array:
        """The outputs for `rows` queries whose kernel values `columns` gives, in float64."""
        xp, width = namespace(self.coef), ops.tile_rows(rows, at_least=256)
        sums = []
        for start, stop in zip(self.edges, self.edges[1:], strict=False):
            total = full(self.coef, (rows, self.coef.shape[0]), 0.0)
            for part in ops.spans(stop - start, width) if stop > start else ():
                ops.stop_if_cancelled()
                span = slice(start + part.start, start + part.stop)
                total += cast(columns(span) @ cast(self.coef[:, span], dtype).T)
            sums.append(total)
        if self.pairs is None:
            return sums[0]
        every = xp.concat(sums, axis=1)
        return xp.take(every, self.pairs[0], axis=1) + xp.take(every, self.pairs[1], axis=1)


class KernelMachine:
    """Decision values of a machine with any kernel."""

    def __init__(
        self, columns: KernelColumns | GivenColumns | None, expansion: Expansion, intercept: Array
    ) -> None:
        """`columns` is None if there are no support vectors."""
        self.columns, self.expansion, self.intercept = columns, expansion, intercept
        xp, coef = namespace(intercept), expansion.coef
        weight = float(xp.max(xp.sqrt(xp.sum(coef * coef, axis=1))))
        self.narrow = columns is not None and columns.error(xp.float32) * weight < FLOAT32_ERROR

    def is_narrow(self, X: Array) -> bool:
        """Whether these rows are evaluated in float32."""
        return self.narrow and bool(X.dtype == namespace(X).float32)

    def tile_rows(self, width: int) -> int:
        """How many rows of this width to pass at once."""
        least = QUERY_ROWS if width < WIDE else WIDE_QUERY_ROWS
        per_row = max(self.expansion.coef.shape[1], 8 * self.intercept.shape[0])
        most = 8 * ops.tile_rows(8 * self.intercept.shape[0])
        return min(most, ops.tile_rows(per_row, at_least=least))

    def __call__(self, X: Array) -> Array:
        xp = namespace(X)
        if self.columns is None:
            return full(X, (X.shape[0], 1), 0.0) + self.intercept
        dtype = ops.current_job().product_dtype if self.is_narrow(X) else xp.float64
        return self.expansion(self.columns(X, dtype), X.shape[0], dtype) + self.intercept


class LinearMachine:
    """Decision values (x - origin) . w + intercept."""

    def __init__(self, w: Array, origin: Array, intercept: Array) -> None:
        self.w, self.origin, self.intercept = w, origin, intercept

    def tile_rows(self, width: int) -> int:
        """How many rows of this width to pass at once."""
        return ops.tile_rows(max(width, self.w.shape[0]), at_least=16)

    def __call__(self, X: Array) -> Array:
        return (cast(X) - self.origin) @ self.w.T + self.intercept

    def is_narrow(self, X: Array) -> bool:
        """Never, since one product is cheap in float64."""
        return False
