"""Twins of `xpml.ops.kernels` for the RBF kernel, with an exponential that vectorises."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled
from xpml.ops.kernels import LOWEST_EXPONENT, KernelForm
from xpml.ops.registry import decline

# exp(x) = 2^n exp(r) with |r| <= ln(2)/2, where this many Taylor terms reach the type's precision.
_TERMS_32 = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_TERMS_64 = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
# ln(2) in two parts, the first so short that its product with n is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058277e-4
_LOG2_E = 1 / math.log(2)
f32 = np.float32


@ops.kernel_values.twin("cpu")
def kernel_values(products: Array, form: KernelForm) -> Array:
    """In place, in one pass."""
    if form.name != "rbf":
        decline()
    values = np.ascontiguousarray(products)
    loop = _rbf_32 if values.dtype == np.float32 else _rbf_64
    loop(values.reshape(-1), values.dtype.type(-form.gamma))
    return values


@compiled("contract", "nnan", "nsz")
def _rbf_32(values: Array, factor: float) -> None:
    for i in range(len(values)):
        x = max(min(values[i] * factor, f32(0)), f32(LOWEST_EXPONENT))
        n = np.rint(x * f32(_LOG2_E))
        r = (x - n * f32(_LN2_HIGH)) - n * f32(_LN2_LOW)
        total = f32(0)
        for term in _TERMS_32:
            total = total * r + term
        values[i] = total * np.int32((np.int32(n) + 127) << 23).view(f32)


@compiled("contract", "nnan", "nsz")
def _rbf_64(values: Array, factor: float) -> None:
    for i in range(len(values)):
        x = max(min(values[i] * factor, 0.0), LOWEST_EXPONENT)
        n = np.rint(x * _LOG2_E)
        r = (x - n * _LN2_HIGH) - n * _LN2_LOW
        total = 0.0
        for term in _TERMS_64:
            total = total * r + term
        values[i] = total * np.int64((np.int64(np.int32(n)) + 1023) << 52).view(np.float64)
