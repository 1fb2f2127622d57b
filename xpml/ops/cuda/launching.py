"""Compiling and starting a kernel through CuPy."""

import functools
import logging
import math
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xpml.backend import Array, DType, contiguous, namespace
from xpml.ops.boxes import FAN
from xpml.ops.runtime.registry import P, Primitive, R
from xpml.ops.selfcheck.checking import CheckedTwin

# The sizes that launchers and kernels both use.
THREADS = 256
NARROW = 68  # entries of a row that a thread keeps in registers; cuBLAS takes wider products
MAX_LISTED = 32  # scores that a thread keeps in order
LARGEST_PROBLEM = 4 * THREADS  # whose projected steps fit a block's registers and shared memory
MINKOWSKI_SIDE = 64  # of a block's tile of distances
SIZES = f"{THREADS=}, {NARROW=}, {MAX_LISTED=}, {LARGEST_PROBLEM=}, {MINKOWSKI_SIDE=}, {FAN=}"

# A kernel that keeps rows in registers is compiled for one of these sizes, so that its products
# have no branch. They hold augmented rows of 2, 8, 16, 32, 48 and 64 columns.
ROW_SIZES = (4, 12, 20, 36, 52, NARROW)

FULL_CARD = 1024  # blocks that keep a large GPU busy
MAX_BLOCKS = 2**20  # kernels stride over any more work
# Nothing is fused unasked, since a^2 + b^2 must equal b^2 + a^2 for ties to stay ties.
OPTIONS = ("--std=c++17", "--fmad=false")
CACHED_SECONDS = 0.1  # a kernel that takes longer to load was not in CuPy's cache
DOUBLE = np.dtype(np.float64)  # for a kernel that has no type T, so that it is compiled once


def twin(primitive: Primitive[P, R]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that enters a launcher, to be checked on first use."""
    return lambda launcher: primitive.twin("cuda")(CheckedTwin(primitive, launcher))


def empty(like: Array, *shape: int, dtype: DType = None) -> Array:
    """An empty array for a kernel to fill, by default of `like`'s type."""
    return namespace(like).empty(shape, dtype=like.dtype if dtype is None else dtype)


def floats(x: Array) -> tuple[Array, int]:
    """The two arguments for an array that a kernel reads in either precision: see `Floats`."""
    return x, x.dtype.itemsize


def row_size_for(width: int) -> int:
    """The least `row_size` that holds rows of this width."""
    return min(size for size in ROW_SIZES if size >= width)


def start(name: str, dtype: DType, blocks: float, *arguments: Any, **variant: int) -> None:
    """An int goes as a 64-bit integer, a float as a double, and None as a null pointer."""
    forms: dict[type, Any] = {int: np.int64, float: np.float64, type(None): lambda null: null}
    passed = [forms.get(type(argument), contiguous)(argument) for argument in arguments]
    if blocks > 0:
        launch(name, np.dtype(dtype), min(math.ceil(blocks), MAX_BLOCKS), passed, **variant)


def launch(name: str, dtype: DType, blocks: int, arguments: Sequence[Any], **variant: int) -> None:
    """Start a kernel on the current device and stream. CuPy does not check the arguments."""
    passed = tuple(np.uintp(0) if argument is None else argument for argument in arguments)
    _compiled(name, dtype, **variant)((blocks,), (THREADS,), passed)


def source(name: str, dtype: DType, row_size: int = NARROW) -> str:
    """The whole text of a kernel for one type of data, and one of ROW_SIZES.

    Headers are pasted in, so that CuPy's cache, which goes by the text, notices a change to one.
    """

    def read(file: str) -> str:
        text = Path(__file__).with_name(file).read_text(encoding="utf-8")
        return re.sub(r'#include "(.+)"', lambda found: read(found[1]), text)

    number = "float" if dtype == np.float32 else "double"
    constants = f"typedef {number} T;\nconst int {SIZES}, ROW_SIZE={row_size};\n"
    return constants + read("common.cuh") + read(f"{name}.cu")


@functools.cache
def _compiled(name: str, dtype: DType, **variant: int) -> Any:
    import cupy

    kernel = cupy.RawKernel(source(name, dtype, **variant), name, options=OPTIONS)
    began = time.monotonic()
    kernel.compile()
    if time.monotonic() - began > CACHED_SECONDS:
        _announce_compiling()
    return kernel


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("xpml").warning(
        "xpml is compiling GPU kernels, so this call may take some seconds longer. "
        "CuPy keeps them for later runs, in CUPY_CACHE_DIR or ~/.cupy."
    )
