"""Twins of `xpml.ops.residuals`."""

from xpml.backend import CSR, Array, Matrix
from xpml.ops import residuals
from xpml.ops.augmented import CLAMP_64
from xpml.ops.cuda.launching import DOUBLE, THREADS, empty, floats, start, twin


def _lanes(d: int) -> int:
    """The threads that share a row."""
    return THREADS if d > 2048 else 32 if d > 64 else 8 if d > 8 else 1


@twin(residuals.squared_residuals)
def squared_residuals(X: Matrix, centres: Array, labels: Array) -> Array:
    """In one pass."""
    assert not isinstance(X, CSR)
    n, d = X.shape
    lanes = _lanes(d)
    out = empty(X, n, dtype=DOUBLE)
    arrays = *floats(X), *floats(centres), labels, out
    start("squared_residuals", DOUBLE, n * lanes / THREADS, *arrays, n, d, lanes)
    return out


@twin(residuals.shifted_norms)
def shifted_norms(X: Matrix, shift: Array, scale: float) -> Array:
    """In one pass, with no float64 copy."""
    assert not isinstance(X, CSR)
    n, d = X.shape
    lanes = _lanes(d)
    out = empty(X, n, dtype=DOUBLE)
    arguments = *floats(X), shift, out, n, d, lanes, float(scale), CLAMP_64**2
    start("shifted_norms", DOUBLE, n * lanes / THREADS, *arguments)
    return out
