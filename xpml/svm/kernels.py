"""Kernels: a function of one matrix product of suitably embedded rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, Backend, DType, cast, full, namespace, to_numpy, upload
from xpml.core.parameters import check_choice, check_integer, check_number, plain_number
from xpml.core.validation import as_floats, read_table
from xpml.distance.frame import CLAMP, partner, sample_median

NAMES = ("linear", "poly", "rbf", "sigmoid", "precomputed")
IDLE_SHARE = 0.05  # constant columns are left out of the products once they are this common
# With a row this many squared kernel widths from the centre, a product would cancel too many
# digits even in float64, and the RBF kernel is taken from plain differences.
FAR = 1e6
OVERFLOW = (
    "the kernel's values overflow; scale the columns of X, for instance with StandardScaler, "
    "or lower gamma or degree"
)


def read_kernel(kernel: Any, gamma: float, coef0: Any, degree: Any) -> ops.KernelForm:
    """The kernel that an estimator's parameters describe."""
    name = "callable" if callable(kernel) else check_choice("kernel", kernel, NAMES, "a function")
    coef0, degree = check_number("coef0", coef0, -math.inf), check_integer("degree", degree, 0)
    return ops.KernelForm(name, gamma, coef0, degree)


def gamma_of_sigma(sigma: Any, kernel: Any, gamma: Any, default_gamma: Any) -> float:
    """The gamma for which the RBF kernel is exp(-|x - y|^2 / (2 sigma^2))."""
    if kernel != "rbf" or plain_number(gamma) != default_gamma:
        raise ValueError(
            f"sigma={sigma} replaces gamma for the RBF kernel; "
            f"it cannot go with gamma={gamma!r} and kernel={kernel!r}"
        )
    return 0.5 / check_number("sigma", sigma, strictly=True) ** 2


def entry_variance(X: Array, weights: np.ndarray) -> float:
    """The variance of all of X's entries, with each row counted by its weight."""
    xp, shares = namespace(X), upload(X, weights / weights.sum())
    origin = cast(X[int(np.argmax(weights)), 0])
    parts = ops.spans(X.shape[0], ops.tile_rows(X.shape[1]))

    def average(term: Callable[[Array], Array]) -> Array:
        def tile(span: slice) -> Array:
            values = xp.mean(term(cast(X[span, :]) - origin), axis=1)
            return xp.sum(xp.where(shares[span] > 0, shares[span] * values, 0.0))

        return sum(ops.parallel_map(tile, parts))

    mean = average(lambda entries: entries)
    return float(average(lambda entries: (entries - mean) ** 2))


def call_kernel(function: Callable[..., Any], A: Array, B: Array, home: Backend) -> Array:
    """A user's kernel, which sees the kind of array that the user passed."""
    with home.current():
        values = read_table(
            function(home.asarray(A), home.asarray(B)), "the kernel's result"
        ).values
    if values.shape != (A.shape[0], B.shape[0]):
        raise ValueError(
            f"the kernel function returned shape {tuple(values.shape)} for {A.shape[0]} and "
            f"{B.shape[0]} rows; it must return one value for each pair of rows"
        )
    return as_floats(values, ops.current_job().backend)


class Embedding:
    """k(x, y) = function(left(x) . right(y)), for any x and any row y of the X it was made for.

    The linear kernel is taken about a central row. Multipliers sum to zero, so that changes
    only the intercept, and an offset in the data then costs no digits.
    """

    def __init__(self, X: Array, form: ops.KernelForm) -> None:
        xp, (n, d) = namespace(X), X.shape
        self.form = form
        self.shift = sample_median(X) if form.name in ("rbf", "linear") else full(X, d, 0.0)
        parts = ops.spans(n, ops.tile_rows(d))

        def survey(span: slice) -> tuple[Array, Array]:
            z = cast(X[span, :]) - self.shift
            return xp.any(z != 0, axis=0), xp.max(xp.sum(z * z, axis=1))

        varied, longest = map(xp.stack, zip(*ops.parallel_map(survey, parts), strict=True))
        self.longest = float(xp.max(longest))  # squared
        used = np.flatnonzero(to_numpy(xp.any(varied, axis=0)))
        self.columns = None
        self.by_differences = form.name == "rbf" and not form.gamma * self.longest < FAR
        if not self.by_differences and 0 < len(used) < (1 - IDLE_SHARE) * d:
            self.columns = upload(X, np.append(used, [d, d + 1]) if form.name == "rbf" else used)

    def right(self, X: Array, dtype: DType) -> Array:
        """Rows for the right side of the product."""
        if self.by_differences:
            return cast(X, dtype)

        def tile(span: slice) -> Array:
            if self.form.name == "rbf":  # a row far enough to be clamped has kernel values of 0
                rows = ops.lift(
                    X[span, :], self.shift, math.sqrt(self.form.gamma), dtype, limit=CLAMP
                )
            else:
                rows = cast(cast(X[span, :]) - self.shift, dtype)
            return rows if self.columns is None else namespace(X).take(rows, self.columns, axis=1)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(X.shape[1]))

    def left(self, right: Array) -> Array:
        """The same rows for the left side."""
        return partner(right) if self.form.name == "rbf" and not self.by_differences else right

    def products(self, A: Array, B: Array) -> Array:
        """Between the rows A of one side and the columns B of the other, batched or not."""
        if not self.by_differences:
            return A @ B
        if A.ndim == 3:
            each = [self.products(A[i, ...], B[i, ...]) for i in range(A.shape[0])]
            return namespace(A).stack(each)
        return ops.minkowski_tile(A, B.T, 2.0) ** 2 * self.form.gamma

    @property
    def function(self) -> ops.KernelForm:
        """What turns the products into kernel values."""
        return self.form._replace(gamma=1.0) if self.form.name == "rbf" else self.form

    @property
    def size(self) -> float:
        """A bound on the kernel's values."""
        name, gamma, coef0, degree = self.form
        if name == "poly":
            return float(np.float64(gamma * self.longest + abs(coef0)) ** degree) or 1.0
        return (self.longest or 1.0) if name == "linear" else 1.0

    def error(self, dtype: DType) -> float:
        """How far rounding in `dtype` typically moves the worst kernel value."""
        name, gamma, _, degree = self.form
        limits = namespace(self.shift).finfo(dtype)
        if self.by_differences:
            return float(limits.eps) if limits.bits == 64 else math.inf
        reach = math.sqrt(float(limits.max))
        if not all(1 / reach < (value or 1) < reach for value in (self.size, self.longest)):
            return math.inf
        growth = {"linear": 1.0, "poly": 1.0 + degree}.get(name, 1 + gamma * self.longest)
        return float(limits.eps) * self.size * growth
