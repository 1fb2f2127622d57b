"""How the twins are compiled."""

import functools
import gc
import hashlib
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

from xpml.ops.runtime.registry import CompileError

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

Array: TypeAlias = Any  # a NumPy array, which compiled code sees through Numba's own types
Loop = Callable[..., Any]

# Sums may be reordered, which lets them vectorise. Nothing is fused, since a^2 + b^2 must equal
# b^2 + a^2 for ties to stay ties.
REORDER = ("reassoc", "nsz")
# For loops whose result is only a bound or is verified later. Infinities still work.
FAST = (*REORDER, "contract", "nnan", "arcp")
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@functools.cache
def _source_digest() -> str:
    """Of all that a loop can inline or take a constant from: the primitives and their twins."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _DispensableCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache on disk, except that a damaged file or a full disk costs only time."""

    def __init__(self, function: Loop) -> None:
        super().__init__(function)
        # Numba's own stamp covers only the file that holds the loop.
        self._cache_file._source_stamp = _source_digest()

    def load_overload(self, types: Any, context: Any) -> Any:
        try:
            loaded = super().load_overload(types, context)
        except Exception:  # unpickling a damaged file can raise anything
            _warn_once(self.cache_path)
            with suppress(OSError):
                self.flush()  # an empty index, to which this compilation is then added
            return None
        # Two processes that save one loop at once can leave the code for other types in its place.
        if loaded is None or loaded.signature.args != tuple(types):
            _announce_compiling()
            return None
        return loaded

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except Exception:
            _warn_once(self.cache_path)


@functools.cache
def _announce_compiling() -> None:
    """Only where a person is waiting: on a terminal, or in a notebook."""
    if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
        print(
            "xpml is compiling for this machine, which takes some seconds. It happens once for "
            "each method; `xpml warmup` does it for all.",
            file=sys.stderr,
        )


@functools.cache
def _warn_once(folder: str) -> None:
    message = (
        f"Numba's cache in {folder} is damaged or its disk is full, so xpml compiles anew; "
        "if this recurs, free some space or set NUMBA_CACHE_DIR"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _naming_failures(compile_for: Loop) -> Loop:
    """Numba's compiler can raise anything. As a `CompileError`, it makes the twin stand down."""

    def attempt(*arguments: Any) -> Any:
        try:
            with _without_garbage_collection():
                return compile_for(*arguments)
        except Exception as error:
            raise CompileError(str(error).strip()[:200] or repr(error)) from error

    return attempt


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The compiler makes many objects, and searching them for cycles adds 7% to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compiled(*fastmath: str) -> Callable[[Loop], Loop]:
    """Compile on first use, without the GIL, and keep the result on disk if any folder allows.

    The loop cannot allocate arrays. In return, views of arrays cost no reference counting.
    """

    def decorate(function: Loop) -> Loop:
        loop: Any = numba.njit(function, nogil=True, fastmath=set(fastmath), **_OPTIONS)
        # With no writable cache folder this raises, and each process compiles for itself.
        with suppress(RuntimeError):
            loop._cache = _DispensableCache(function)
        loop._compile_for_args = _naming_failures(loop._compile_for_args)
        return cast(Loop, loop)

    return decorate


def helper(*fastmath: str) -> Callable[[Loop], Loop]:
    """For a function that only compiled loops call, and into which it is inlined."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "fastmath": set(fastmath)}
    return lambda function: cast(Loop, numba.njit(function, **options, **_OPTIONS))


def frozen(x: Array) -> Array:
    """x in C order and read-only, so that each loop is compiled for one kind of input."""
    view = np.ascontiguousarray(x).view()
    view.flags.writeable = False
    return view
