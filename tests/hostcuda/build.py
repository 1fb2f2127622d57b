"""Compiling with g++, into a cache that is keyed by the source."""

import functools
import hashlib
import importlib.util
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
FLAGS = ["-std=c++17", "-O2", "-pipe", "-fPIC", "-w", "-mfma", "-fno-strict-aliasing", "-fwrapv"]
FLAGS += [f"-I{HERE}", f"-I{HERE}/include"]
BACKWARDS = "#undef CUPY_FOR\n#define CUPY_FOR(i, n) for (ptrdiff_t i = (n); i--;)\n"


@functools.cache
def _site() -> Path:
    return Path(importlib.util.find_spec("cupy").origin).parents[1]


@functools.cache
def _cache() -> Path:
    """A folder of its own for each version of the headers, ours and CuPy's."""
    headers = sorted(path for path in (HERE / "include").rglob("*.*") if path.name != "threads.h")
    text = b"".join(path.read_bytes() for path in [*headers, _site() / "cupy" / "_version.py"])
    root = Path(os.environ.get("HOSTCUDA_CACHE", Path.home() / ".cache" / "hostcuda"))
    return root / hashlib.sha1(text).hexdigest()[:12]


def _compile(text: str, target: Path, *flags: str) -> Path:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{os.getpid()}-{id(text)}")
        command = ["g++", *FLAGS, f"-I{_site()}/cupy/_core/include", *flags, "-o", partial]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"hostcuda cannot compile:\n{done.stderr[:3000]}\n{text}")
        partial.rename(target)
    return target


def library(text: str, *flags: str) -> Path:
    """A shared library made from C++ text."""
    name = hashlib.sha1(repr((text, flags)).encode()).hexdigest()
    return _compile(text, _cache() / f"{name}.so", "-shared", *flags, "-xc++", "-")


def kernels(source: str, options: tuple[str, ...]) -> Path:
    """A shared library made from CUDA text, with a `Kernel` for each of its kernels."""
    _compile("", _cache() / "compiled.h.gch", "-xc++-header", f"{HERE}/include/shim.h")
    source = re.sub(r"#include <cupy/(complex.cuh|carray.cuh|atomics.cuh)>", "", source)
    source = re.sub(
        r"extern __shared__ (.+) (\w+)\[\];", r"auto \2 = (\1*)cuda_now.shared;", source
    )
    if re.search("__sync|__shfl", source):
        style = "FIBERS"
    elif re.search("threadIdx|blockIdx|return;", source):
        style = "THREADS_IN_TURN"
    else:
        style, source = "LOOP", BACKWARDS + source
    # A card flushes the denormals of float32 alone, but x86 has one switch for both precisions.
    flushes = bool(re.search("typedef float |CArray<float,", source))
    for name in re.findall(r"__global__\s+void\s+(\w+)", source):
        source += f"\nEXPORT({name}, {style}, {flushes:d})"
    flags = [option for option in options if option.startswith("-D")]
    flags += ["-ffp-contract=off"] * ("--fmad=false" in options)
    flags += ["-fwhole-program", "-nostdlib", "-include", str(_cache() / "compiled.h")]
    return library(source, *flags)


def extension(module: str) -> Path:
    """The file of one of CuPy's compiled modules."""
    return next(_site().glob(module.replace(".", "/") + ".*.so"))


@functools.cache
def symbols(path: Path, *flags: str) -> dict[str, int]:
    """The functions in a library, with their offsets; those that it imports have 0."""
    table = subprocess.check_output(["nm", "-P", *flags, path], text=True)
    rows = ([*line.split(), "0"] for line in table.splitlines())
    return {row[0].split("@")[0]: int(row[2], 16) for row in rows if row[1] in "TtU"}
