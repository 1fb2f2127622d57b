"""cuBLAS, cuSOLVER, CUB and Thrust, served by NumPy and SciPy, with the C API's parameters.

They differ from NumPy where NVIDIA's may: in the order of sums, and in the signs of vectors.
"""

import ctypes
import functools
import inspect
import math
import re
import traceback

import numpy as np
from scipy.linalg import get_lapack_funcs

CUDA_TYPES = {0: np.dtype("f4"), 1: np.dtype("f8")}
CUB_TYPES = [np.dtype(code) for code in "bBhHiIqQefdFD?"]
INT, POINTER, INTERNAL_ERROR = np.dtype("i4"), np.dtype("u8"), 7
COMPUTE_TF32 = 77  # CUBLAS_COMPUTE_32F_FAST_TF32
launched = None  # launched(name, bytes) counts a call; the package sets it


@functools.cache
def find(name):
    """A C function pointer that serves this name, or None. `i` marks the 32-bit parameters."""
    if name.endswith("_get_workspace_size"):
        return ctypes.CFUNCTYPE(ctypes.c_size_t)(lambda: 512)
    short = re.sub("^cublas|^cusolverDn|_v2$", "", name)
    if short in ("Create", "CreateParams", "cusparseCreateMatDescr"):
        return _pointer(lambda out: _write(out, 1, POINTER))
    if short.endswith("_bufferSize"):
        return _pointer(BUFFERS[short[1:6]]) if short[1:6] in BUFFERS else None
    if short[0] in "SD" and short[1:] in globals():
        return _pointer(functools.partial(globals()[short[1:]], CUDA_TYPES[short[0] == "D"]))
    return _pointer(globals()[short]) if short in globals() else None


class i:
    """Annotates an ``int``. All else is 64 bits wide: a pointer, a size or a stride."""


def _pointer(function):
    def guarded(*arguments):
        try:
            with np.errstate(all="ignore"):
                return function(*arguments) or 0
        except Exception:
            traceback.print_exc()
            return INTERNAL_ERROR

    parameters = inspect.signature(function).parameters.values()
    types = (ctypes.c_int if p.annotation is i else ctypes.c_int64 for p in parameters)
    return ctypes.CFUNCTYPE(ctypes.c_int, *types)(guarded)


def _view(address, dtype, shape, strides=None):
    shape = shape if isinstance(shape, tuple) else (shape,)
    memory = (ctypes.c_char * 2**46).from_address(address or 1)
    strides = strides and [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, memory, strides=strides)


def _matrices(address, dtype, rows, columns, lead, batch=1, stride=0, transposed=False):
    if transposed:
        return _matrices(address, dtype, columns, rows, lead, batch, stride).mT
    if lead < max(1, rows):
        raise ValueError(f"CUDA refuses a leading dimension of {lead} for {rows} rows")
    return _view(address, dtype, (batch, rows, columns), (stride, 1, lead))


def _matrix(*layout):
    return _matrices(*layout)[0]


def _write(address, value, dtype=INT):
    _view(address, dtype, np.size(value))[:] = value


# cuBLAS


def _multiply(A, B, out):
    """As a split-K product does: each half of the terms is summed alone."""
    half = A.shape[-1] // 2
    np.matmul(B[..., half:, :].mT, A[..., half:].mT, out=out.mT)
    if half:
        out += (B[..., :half, :].mT @ A[..., :half].mT).mT


def _as_tf32(A):
    """Truncated to 10 bits of mantissa, which is the worst that a tensor core may do."""
    return (A.view("u4") & np.uint32(0xFFFFE000)).view("f4")


def GetMathMode(_, mode):
    _write(mode, 0)


def GemmStridedBatchedEx(
    _, ta: i, tb: i, m: i, n: i, k: i, alpha, a, kind: i, lda: i, sa, b, _b, ldb: i, sb,
    beta, c, _c, ldc: i, sc, batch: i, compute: i,
):  # fmt: skip
    t = CUDA_TYPES[kind]
    A, B = _matrices(a, t, m, k, lda, batch, sa, ta), _matrices(b, t, k, n, ldb, batch, sb, tb)
    C = _matrices(c, t, m, n, ldc, batch, sc)
    assert (_view(alpha, t, ()), _view(beta, t, ())) == (1, 0)
    precision = t.name
    if compute == COMPUTE_TF32:
        A, B, precision = _as_tf32(A), _as_tf32(B), "tf32"
    launched(f"gemm {precision} {batch} {m} {n} {k}", A.nbytes + B.nbytes + C.nbytes)
    _multiply(A, B, C)


def GemmEx(
    _, ta: i, tb: i, m: i, n: i, k: i, alpha, a, t: i, lda: i, b, _b, ldb: i, beta, c, _c, ldc: i,
    compute: i,
):  # fmt: skip
    GemmStridedBatchedEx(
        _, ta, tb, m, n, k, alpha, a, t, lda, 0, b, t, ldb, 0, beta, c, t, ldc, 0, 1, compute
    )


def gemmBatched(
    t, _, ta: i, tb: i, m: i, n: i, k: i, alpha, a, lda: i, b, ldb: i, beta, c, ldc: i, batch: i
):
    launched(f"gemm {t.name} {batch} {m} {n} {k}", batch * (m * k + k * n + m * n) * t.itemsize)
    for A, B, C in zip(*(_view(x, POINTER, batch).tolist() for x in (a, b, c)), strict=True):
        factors = _matrices(A, t, m, k, lda, 1, 0, ta), _matrices(B, t, k, n, ldb, 1, 0, tb)
        _multiply(*factors, _matrices(C, t, m, n, ldc))


def geam(t, _, ta: i, tb: i, m: i, n: i, alpha, a, lda: i, beta, b, ldb: i, c, ldc: i):
    assert (_view(alpha, t, ()), _view(beta, t, ())) == (1, 0)  # CuPy's way to transpose
    launched("geam", 2 * m * n * t.itemsize)
    _matrices(c, t, m, n, ldc)[:] = _matrices(a, t, m, n, lda, 1, 0, ta)


def getrfBatched(t, _, n: i, a, lda: i, pivots, info, batch: i):
    launched(f"getrfBatched {t.name} {batch} {n}", batch * n * n * t.itemsize)
    for j, address in enumerate(_view(a, POINTER, batch).tolist()):
        _factor(_matrix(address, t, n, n, lda), pivots + 4 * n * j, info + 4 * j)


def getrsBatched(t, _, trans: i, n: i, sides: i, a, lda: i, pivots, b, ldb: i, info, batch: i):
    launched(f"getrsBatched {t.name} {batch} {n}", batch * n * n * t.itemsize)
    for j, (A, B) in enumerate(
        zip(*(_view(x, POINTER, batch).tolist() for x in (a, b)), strict=True)
    ):
        _solve(_matrix(A, t, n, n, lda), pivots + 4 * n * j, _matrix(B, t, n, sides, ldb), trans)
    _write(info, 0)


# cuSOLVER. Like it, these report a singular matrix only through `info`.

BUFFERS = {
    "geqrf": lambda _, m, n, a, lda, size: _write(size, 1),
    "getrf": lambda _, m, n, a, lda, size: _write(size, 1),
    "orgqr": lambda _, m, n, k, a, lda, tau, size: _write(size, 1),
    "potrf": lambda _, uplo, n, a, lda, size: _write(size, 1),
    "gesvd": lambda _, m, n, size: _write(size, 1),
    "syevd": lambda _, p, job, uplo, n, ta, a, lda, tw, w, tc, device, host: (
        _write(device, 1, POINTER) or _write(host, 1, POINTER)
    ),
}


def _lapack(name, A, *arguments, **options):
    launched(f"{name} {A.dtype.name} {A.shape[0]} {A.shape[1]}", A.nbytes)
    return get_lapack_funcs(name, [A])(A, *arguments, **options)


def _factor(A, pivots, info):
    A[:], order, status = get_lapack_funcs("getrf", [A])(A)
    _write(pivots, order + 1), _write(info, status)


def _solve(A, pivots, B, trans):
    B[:] = get_lapack_funcs("getrs", [A])(A, _view(pivots, INT, len(A)) - 1, B, trans=trans)[0]


def getrf(t, _, m: i, n: i, a, lda: i, work, pivots, info):
    launched(f"getrf {t.name} {m} {n}", m * n * t.itemsize)
    _factor(_matrix(a, t, m, n, lda), pivots, info)


def getrs(t, _, trans: i, n: i, sides: i, a, lda: i, pivots, b, ldb: i, info):
    launched(f"getrs {t.name} {n} {sides}", n * (n + sides) * t.itemsize)
    _solve(_matrix(a, t, n, n, lda), pivots, _matrix(b, t, n, sides, ldb), trans), _write(info, 0)


def potrf(t, _, upper: i, n: i, a, lda: i, work, size, info):
    A = _matrix(a, t, n, n, lda)
    A[:], status = _lapack("potrf", A, lower=not upper, clean=False)
    _write(info, status)


def geqrf(t, _, m: i, n: i, a, lda: i, tau, work, size, info):
    A = _matrix(a, t, m, n, lda)
    A[:], _view(tau, t, min(m, n))[:], _, status = _lapack("geqrf", A, lwork=64 * n)
    _write(info, status)


def orgqr(t, _, m: i, n: i, k: i, a, lda: i, tau, work, size, info):
    A = _matrix(a, t, m, n, lda)
    A[:], _, status = _lapack("orgqr", A, _view(tau, t, k))
    _write(info, status)


def gesvd(
    t, _, job: i, _v, m: i, n: i, a, lda: i, s, u, ldu: i, vt, ldvt: i, work, size, more, info
):
    assert m >= n, "cuSOLVER takes only tall matrices"
    job, A = chr(job & 255), _matrix(a, t, m, n, lda)
    U, S, Vt, status = _lapack("gesvd", A, compute_uv=job != "N", full_matrices=job == "A")
    _write(s, S, t), _write(info, status)
    if job != "N":
        U[:, :n:2] *= -1
        Vt[::2] *= -1
        (A if job == "O" else _matrix(u, t, *U.shape, ldu))[:] = U
        _matrix(vt, t, n, n, ldvt)[:] = Vt


def Xsyevd(_, p, vectors: i, upper: i, n, kind: i, a, lda, _w, w, _c, _1, _2, _3, _4, info):
    A = _matrix(a, CUDA_TYPES[kind], n, n, lda)
    values, V, status = _lapack("syevd", A, compute_v=vectors, lower=not upper)
    A[:] = V if vectors else np.nan
    A[:, ::2] *= -1
    _write(w, values, A.dtype), _write(info, status)


# CUB and Thrust


def _sum(values, axis=None):
    """From the last term to the first."""
    return np.sum(values[..., ::-1].copy(), axis=axis)


CUB_OPERATIONS = _sum, np.min, np.max, np.argmin, np.argmax, np.cumsum, np.cumprod, np.prod


def cub_device_reduce(work, size, x, y, count: i, stream, operation: i, kind: i):
    values, reduce = _view(x, CUB_TYPES[kind], count), CUB_OPERATIONS[operation]
    launched("cub_reduce", values.nbytes)
    _write(y, reduce(values), INT if reduce in (np.argmin, np.argmax) else values.dtype)


def cub_device_segmented_reduce(work, size, x, y, rows: i, width: i, stream, operation: i, kind: i):
    values = _view(x, CUB_TYPES[kind], (rows, width))
    launched(f"cub_segmented_reduce {rows} {width}", values.nbytes)
    _write(y, CUB_OPERATIONS[operation](values, axis=1), values.dtype)


def cub_device_scan(work, size, x, y, count: i, stream, operation: i, kind: i):
    values = _view(x, CUB_TYPES[kind], count)
    launched("cub_scan", 2 * values.nbytes)
    _write(y, CUB_OPERATIONS[operation](values), values.dtype)


def sort(dtype, data, keys, shape):
    values = _view(data, dtype, tuple(shape))
    launched(f"sort {math.prod(shape[:-1])} {shape[-1]}", values.nbytes)
    values.sort(kind="stable")


def argsort(dtype, order, data, keys, shape):
    values = _view(data, dtype, tuple(shape))
    launched(f"argsort {math.prod(shape[:-1])} {shape[-1]}", values.nbytes)
    _view(order, POINTER, values.shape)[:] = values.argsort(kind="stable")
