"""QR and SVD on a GPU, of matrices that are too large for one call.

cuSOLVER counts a matrix's entries and its workspace in 32 bits, and past that it fails or gives a
wrong result. So a tall matrix is cut into blocks of rows, whose triangular factors are stacked and
factorised again (Demmel, Grigori, Hoemmen and Langou, 2012).
"""

from collections.abc import Callable
from typing import Any

import array_api_compat as compat

from xpml.backend import Array, backend_of, namespace
from xpml.ops.runtime.threads import stop_if_cancelled
from xpml.ops.runtime.tiling import spans

# A block of a QR stays far below the limit, since the size of its workspace is not documented.
BLOCK_ROWS = 2**20
BLOCK_ENTRIES = 2**27
MAX_ENTRIES = 2**31 - 1
# The SVD's workspace grows with the square of the longer side in some releases, and a square
# matrix of 19,000 rows has been reported to give wrong singular values.
MAX_SVD_SIDE = 18_000


def is_on_gpu(A: Array) -> bool:
    """Whether the limits hold for this matrix."""
    return A.ndim == 2 and not backend_of(A).on_host


def within_limits(routine: Callable[..., Any], A: Array) -> Callable[..., Any]:
    """For a routine of ``linalg``, one with the same result that is safe for A on a GPU."""
    linalg = namespace(A).linalg
    if routine is linalg.qr:
        return _qr
    if max(A.shape) <= MAX_SVD_SIDE:
        return routine
    if routine is linalg.svd:
        return _svd
    return _singular_values if routine is linalg.svdvals else routine


def r_by_blocks(A: Array) -> Array:
    """R of A = QR."""
    xp = namespace(A)
    blocks = _blocks(A)
    if len(blocks) > 1:
        return r_by_blocks(xp.concat([r_by_blocks(A[rows, :]) for rows in blocks]))
    stop_if_cancelled()
    return r_at_once(A)


def r_at_once(A: Array) -> Array:
    """The same in one call, on any library but NumPy."""
    R: Array
    if compat.is_cupy_array(A):
        import cupy

        R = cupy.linalg.qr(A, mode="r")  # array-api-compat's wrapper fails in this mode
    else:
        mode = "r" if compat.is_torch_array(A) else "reduced"
        _, R = namespace(A).linalg.qr(A, mode=mode)
    return R


def _blocks(A: Array) -> list[slice]:
    """Each of several has at least as many rows as columns, so its factor is square."""
    n, width = A.shape
    height = max(min(BLOCK_ROWS, BLOCK_ENTRIES // max(width, 1)), 2 * width)
    if min(n, height) * width > MAX_ENTRIES:
        raise _too_large("QR", A)
    return spans(n, height)


def _qr(A: Array) -> tuple[Array, Array]:
    """The reduced form."""
    xp = namespace(A)
    blocks = _blocks(A)
    stop_if_cancelled()
    if len(blocks) == 1:
        Q, R = xp.linalg.qr(A)
        return Q, R
    bases, factors = zip(*(_qr(A[rows, :]) for rows in blocks), strict=True)
    rotations, R = _qr(xp.concat(factors))
    own_rows = spans(rotations.shape[0], A.shape[1])
    return xp.concat([Q @ rotations[rows, :] for Q, rows in zip(bases, own_rows, strict=True)]), R


def _svd(A: Array, full_matrices: bool = True) -> tuple[Array, Array, Array]:
    """From the SVD of the longer side's triangular factor."""
    if full_matrices or min(A.shape) > MAX_SVD_SIDE:
        raise _too_large("SVD", A)
    if A.shape[0] < A.shape[1]:
        V, S, Ut = _svd(A.T, full_matrices=False)
        return Ut.T, S, V.T
    Q, R = _qr(A)
    U, S, Vt = namespace(A).linalg.svd(R)
    return Q @ U, S, Vt


def _singular_values(A: Array) -> Array:
    if min(A.shape) > MAX_SVD_SIDE:
        raise _too_large("SVD", A)
    tall = A.T if A.shape[0] < A.shape[1] else A
    values: Array = namespace(A).linalg.svdvals(r_by_blocks(tall))
    return values


def _too_large(name: str, A: Array) -> ValueError:
    return ValueError(
        f"this needs the {name} of a {A.shape[0]:,} x {A.shape[1]:,} matrix, which is too large "
        "for a GPU's solver; use fewer columns, or backend='numpy'"
    )
