"""From an estimator's parameters to a kernel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    Backend,
    Matrix,
    as_float64,
    full,
    namespace,
    upload,
)
from xpml.core.parameters import check_choice, check_integer, check_number, plain_number
from xpml.core.validation import as_floats, read_table

NAMES = ("linear", "poly", "rbf", "sigmoid", "laplacian", "exponential", "precomputed")
KERNEL_NUMBERS = ("nonnegative", "finite", "count")  # a saved form's gamma, coef0 and degree
OVERFLOW = (
    "the kernel's values overflow; scale the columns of X, for instance with StandardScaler, "
    "or lower gamma or degree"
)


def read_kernel(kernel: Any, gamma: float, coef0: Any, degree: Any) -> ops.KernelForm:
    """The kernel that an estimator's parameters describe."""
    name = "callable" if callable(kernel) else check_choice("kernel", kernel, NAMES, "a function")
    coef0, degree = check_number("coef0", coef0, -math.inf), check_integer("degree", degree, 0)
    return ops.KernelForm(name, gamma, coef0, degree)


def plain_kernel(kernel: Any, gamma: float, coef0: Any, degree: Any) -> ops.KernelForm:
    """The same where the values themselves matter: an SVM's linear kernel may move the origin."""
    if kernel == "linear":
        return ops.KernelForm("poly")
    return read_kernel("poly" if kernel == "polynomial" else kernel, gamma, coef0, degree)


def gamma_of_sigma(sigma: Any, kernel: Any, gamma: Any, default_gamma: Any) -> float:
    """The gamma for which the RBF kernel is exp(-|x - y|^2 / (2 sigma^2))."""
    if kernel != "rbf" or plain_number(gamma) != default_gamma:
        raise ValueError(
            f"sigma={sigma} replaces gamma for the RBF kernel; "
            f"it cannot go with gamma={gamma!r} and kernel={kernel!r}"
        )
    return 0.5 / check_number("sigma", sigma, strictly=True) ** 2


def typical_argument(name: str, columns: int, variance: float) -> float:
    """The size of what gamma multiplies, for entries of this variance."""
    if name == "laplacian":
        return columns * math.sqrt(variance)
    return math.sqrt(columns * variance) if name == "exponential" else columns * variance


def entry_variance(X: Matrix, weights: np.ndarray) -> float:
    """The variance of all of X's entries, with each row counted by its weight."""
    xp, shares = namespace(X), upload(X, weights / weights.sum())
    heaviest = int(np.argmax(weights))
    origin = 0.0 if isinstance(X, CSR) else as_float64(X[heaviest, 0])

    def average(term: Callable[[Array], Array]) -> Array:
        def tile(span: slice) -> Array:
            if isinstance(rows := as_float64(X[span, :]), CSR):
                zeros = as_float64(rows.width - rows.lengths) * term(full(X, 1, 0.0))
                values = (ops.segment_totals(term(rows.data), rows.indptr) + zeros) / rows.width
            else:
                values = xp.mean(term(rows - origin), axis=1)
            return xp.sum(xp.where(shares[span] > 0, shares[span] * values, 0.0))

        return ops.sum_tiles(tile, X.shape[0], ops.tile_rows(ops.row_size(X)))

    mean = average(lambda entries: entries)
    return float(average(lambda entries: (entries - mean) ** 2))


def call_kernel(function: Callable[..., Any], A: Matrix, B: Matrix, input_device: Backend) -> Array:
    """A user's kernel, which sees dense rows in the kind of array that the user passed."""
    A, B = ops.as_dense(A), ops.as_dense(B)
    with input_device.current():
        result = function(input_device.asarray(A), input_device.asarray(B))
        values = read_table(result, "the kernel's result").dense().values
    if values.shape != (A.shape[0], B.shape[0]):
        raise ValueError(
            f"the kernel function returned shape {tuple(values.shape)} for {A.shape[0]} and "
            f"{B.shape[0]} rows; it must return one value for each pair of rows"
        )
    floats: Array = as_floats(values, ops.current_job().backend)
    return floats
