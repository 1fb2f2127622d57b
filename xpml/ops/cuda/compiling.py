"""Compiling and starting a kernel through CuPy."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xpml.backend import DType

THREADS = 256
MOST_BLOCKS = 2**20  # kernels stride over any more work
# Nothing is fused, since a^2 + b^2 must equal b^2 + a^2 for ties to stay ties.
OPTIONS = ("--std=c++17", "--fmad=false")


def source(name: str, dtype: DType) -> str:
    """The whole text of a kernel for one type of data."""
    number = "float" if dtype == np.float32 else "double"
    files = (Path(__file__).with_name(file) for file in ("common.cuh", f"{name}.cu"))
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    return f"typedef {number} T;\nconst int THREADS = {THREADS};\n{text}"


@functools.cache
def _compiled(name: str, dtype: DType) -> Any:
    import cupy

    return cupy.RawKernel(source(name, dtype), name, options=OPTIONS)


def launch(name: str, dtype: DType, blocks: int, arguments: Sequence[Any]) -> None:
    """Start a kernel on the current device and stream. CuPy does not check the arguments."""
    _compiled(name, dtype)((blocks,), (THREADS,), tuple(arguments))
