"""Twins of `xpml.ops.kernels`."""

import math

from xpml import ops
from xpml.backend import Array, Matrix, contiguous, namespace
from xpml.ops.cuda.launching import (
    DOUBLE,
    FULL_CARD,
    NARROW,
    THREADS,
    empty,
    row_size_for,
    start,
    twin,
)
from xpml.ops.kernels import MIN_EXPONENT, OF_DISTANCES, KernelForm
from xpml.ops.runtime.registry import decline

KINDS = {"rbf": 0, "poly": 1, "sigmoid": 2}  # as in forms.cuh
MIN_PART_ROWS = 256  # of B, for one block; fewer would not repay summing the parts


def _form_arguments(form: KernelForm) -> tuple[int, float, float, int, float]:
    kind = KINDS.get(form.name, -1)
    return kind, float(form.gamma), float(form.coef0), int(form.degree), MIN_EXPONENT


@twin(ops.kernel_values)
def kernel_values(products: Array, form: KernelForm) -> Array:
    """In place, in one pass."""
    values = contiguous(products)
    count = math.prod(products.shape)
    start("kernel_values", values.dtype, count / THREADS, values, count, *_form_arguments(form))
    return values


@twin(ops.kernel_sums)
def kernel_sums(products: Array, weights: Array, form: KernelForm) -> Array:
    """One read of the products, for one vector of weights."""
    if weights.shape[2] > 1:
        decline()
    batch, rows, _ = products.shape
    out = empty(products, batch, rows, 1, dtype=DOUBLE)
    arguments = products, weights, out, *products.shape, *_form_arguments(form)
    start("kernel_sums", products.dtype, batch * rows, *arguments)
    return out


@twin(ops.kernel_times)
def kernel_times(A: Matrix, B: Matrix, weights: Array, form: KernelForm) -> Array:
    """For narrow rows and one vector of weights: no product is stored."""
    batch, c, n_sums = weights.shape
    m, width = A.shape[1:]
    if width > NARROW or n_sums > 1 or form.name in OF_DISTANCES:
        decline()
    bands = batch * math.ceil(m / THREADS)
    n_parts = max(1, min(FULL_CARD // max(bands, 1), c // MIN_PART_ROWS))
    out = empty(weights, n_parts, batch, m, 1, dtype=DOUBLE)
    arguments = A, B, weights, out, batch, m, c, width, n_parts, *_form_arguments(form)
    start("kernel_times", A.dtype, bands * n_parts, *arguments, row_size=row_size_for(width))
    return out[0, ...] if n_parts == 1 else namespace(A).sum(out, axis=0)
