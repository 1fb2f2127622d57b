"""How the twins are compiled."""

import functools
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

Array: TypeAlias = Any  # a NumPy array, which compiled code sees through Numba's own types
Loop = Callable[..., Any]

# Sums may be reordered, which lets them vectorise. Nothing is fused, since a^2 + b^2 must equal
# b^2 + a^2 for ties to stay ties.
REORDER = ("reassoc", "nsz")
# For loops whose result is only a bound or is verified later. Infinities still work.
FAST = (*REORDER, "contract", "nnan", "arcp")


class _DispensableCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache on disk, except that a damaged file or a full disk costs only time."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling a damaged file can raise anything
            _warn_once(self.cache_path)
            with suppress(OSError):
                self.flush()  # an empty index, to which this compilation is then added
            return None

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except Exception:
            _warn_once(self.cache_path)


@functools.cache
def _warn_once(folder: str) -> None:
    message = (
        f"Numba's cache in {folder} is damaged or its disk is full, so xpml compiles anew; "
        "if this recurs, free some space or set NUMBA_CACHE_DIR"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def compiled(*fastmath: str, inline: bool = False) -> Callable[[Loop], Loop]:
    """Compile on first use, without the GIL, and keep the result on disk if any folder allows."""

    def decorate(function: Loop) -> Loop:
        loop: Any = numba.njit(
            function,
            nogil=True,
            error_model="numpy",
            fastmath=set(fastmath),
            inline="always" if inline else "never",
        )
        # With no writable cache folder this raises, and each process compiles for itself.
        with suppress(RuntimeError):
            loop._cache = _DispensableCache(function)
        return cast(Loop, loop)

    return decorate


def frozen(x: Array) -> Array:
    """x in C order and read-only, so that each loop is compiled for one kind of input."""
    view = np.ascontiguousarray(x).view()
    view.flags.writeable = False
    return view
