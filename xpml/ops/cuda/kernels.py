"""Twins of `xpml.ops.kernels`."""

import math
from typing import Any

from xpml import ops
from xpml.backend import Array, contiguous, namespace
from xpml.ops import OF_DISTANCES, KernelForm, kernels
from xpml.ops.cuda.launching import DOUBLE, FULL_CARD, NARROW, THREADS, room, start, twin
from xpml.ops.runtime.registry import decline

KINDS = {"rbf": 0, "poly": 1, "sigmoid": 2}
SHARE_ROWS = 256  # a smaller share would not repay summing its results


def _of_form(form: KernelForm) -> tuple[Any, ...]:
    numbers = float(form.gamma), float(form.coef0), int(form.degree), kernels.LOWEST_EXPONENT
    return KINDS.get(form.name, -1), *numbers


@twin(ops.kernel_values)
def kernel_values(products: Array, form: KernelForm) -> Array:
    """In place, in one pass."""
    values, count = contiguous(products), math.prod(products.shape)
    start("kernel_values", values.dtype, count / THREADS, values, count, *_of_form(form))
    return values


@twin(kernels.kernel_sums)
def kernel_sums(products: Array, weights: Array, form: KernelForm) -> Array:
    """One read of the products, for one vector of weights."""
    if weights.shape[2] > 1:
        decline()
    batch, rows, _ = products.shape
    out = room(products, batch, rows, 1, dtype=DOUBLE)
    arguments = products, weights, out, *products.shape, *_of_form(form)
    start("kernel_sums", products.dtype, batch * rows, *arguments)
    return out


@twin(ops.kernel_times)
def kernel_times(A: Array, B: Array, weights: Array, form: KernelForm) -> Array:
    """For narrow rows and one vector of weights: no product is stored."""
    (batch, m, width), (_, c, outputs) = A.shape, weights.shape
    if width > NARROW or outputs > 1 or form.name in OF_DISTANCES:
        decline()
    bands = batch * math.ceil(m / THREADS)
    shares = max(1, min(FULL_CARD // max(bands, 1), c // SHARE_ROWS))
    out = room(A, shares, batch, m, 1, dtype=DOUBLE)
    arguments = A, B, weights, out, batch, m, c, width, shares, *_of_form(form)
    start("kernel_times", A.dtype, bands * shares, *arguments)
    return out[0, ...] if shares == 1 else namespace(A).sum(out, axis=0)
