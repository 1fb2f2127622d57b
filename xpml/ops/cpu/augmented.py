"""Twin of `xpml.ops.augmented`."""

import math

import numpy as np

from xpml import ops
from xpml.backend import DType
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen
from xpml.ops.runtime.registry import decline

FEW_ENTRIES = 2**10  # NumPy takes some microseconds longer over these, which never repays compiling


@ops.augment.twin("cpu")
def augment(
    X: Array,
    shift: Array,
    scale: float,
    dtype: DType,
    shrink: float = 1.0,
    floor: float = 0.0,
    limit: float = math.inf,
) -> Array:
    """In one pass, with no float64 copy."""
    if X.size <= FEW_ENTRIES:
        decline()
    augmented = np.empty((len(X), X.shape[1] + 2), dtype)
    _augment(frozen(X), frozen(shift), scale, shrink, floor, limit, augmented)
    return augmented


@compiled(*FAST)
def _augment(
    X: Array, shift: Array, scale: float, shrink: float, floor: float, limit: float, out: Array
) -> None:
    d = X.shape[1]
    for i in range(X.shape[0]):
        norm = 0.0
        for j in range(d):
            z = min(max((X[i, j] - shift[j]) * scale, -limit), limit)
            out[i, j] = z
            norm += z * z
        out[i, d] = norm * shrink - floor
        out[i, d + 1] = 1
