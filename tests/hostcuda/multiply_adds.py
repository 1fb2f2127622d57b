"""A kernel of xpml's, run from a copy of its text that counts each block's calls of ``fma``."""

import ctypes
import functools

import numpy as np

from tests.hostcuda import build
from xpml.ops.cuda import launching

COUNTING = f"""
extern "C" {{ __attribute__((externally_visible)) long fma_calls[{launching.MAX_BLOCKS}]; }}
#define fma(a, b, c) (fma_calls[blockIdx.x]++, fma(a, b, c))
"""


@functools.cache
def _compiled(name, dtype):
    import cupy

    path = build.kernels(COUNTING + launching.source(name, dtype), launching.OPTIONS)
    module = cupy.cuda.function.Module()
    module.load(bytes(path))
    counts = (ctypes.c_long * launching.MAX_BLOCKS).in_dll(ctypes.CDLL(path), "fma_calls")
    return module.get_function(name), np.ctypeslib.as_array(counts)


def launch(name, dtype, blocks, arguments):
    """As `launching.launch`, under the mock. Returns the count of each block."""
    kernel, counts = _compiled(name, dtype)
    counts[:blocks] = 0
    passed = tuple(np.uintp(0) if argument is None else argument for argument in arguments)
    kernel((blocks,), (launching.THREADS,), passed)
    return counts[:blocks].copy()
