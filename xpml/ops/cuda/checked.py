"""A CUDA twin must agree with its definition on a small input before it is trusted."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from xpml.backend import Array, Backend, DType, backend_of, to_numpy
from xpml.ops import distances, kernels, projection, segments, selection
from xpml.ops.cuda import launchers
from xpml.ops.cuda.kernels import Launch

DEFINITIONS: dict[str, Any] = {
    "keep_smallest": selection.keep_smallest,
    "nearest_centres": segments.nearest_centres,
    "segment_sums": segments.segment_sums,
    "minkowski_tile": distances.minkowski_tile,
    "pair_distances": distances.pair_distances,
    "kernel_times": kernels.kernel_times,
    "project": projection.project,
}


class CheckedTwins(dict[str, Callable[..., Any]]):
    """The twins by name. One that fails to compile or differs warns once, and then declines."""

    def __init__(self, launch: Launch) -> None:
        super().__init__({name: functools.partial(self._call, name) for name in DEFINITIONS})
        self.launch, self.lock = launch, threading.Lock()
        self.passed: set[tuple[str, str, DType]] = set()
        self.faults: dict[tuple[str, str], str] = {}  # by the twin's name and the device's

    def _call(self, name: str, *arguments: Any) -> Any:
        data = arguments[1 if name == "keep_smallest" else 0]
        if not self._trusted(name, backend_of(data), data.dtype):
            return NotImplemented
        return getattr(launchers, name)(self.launch, *arguments)

    def _trusted(self, name: str, backend: Backend, dtype: DType) -> bool:
        place = name, backend.name
        with self.lock:
            if place not in self.faults and (*place, dtype) not in self.passed:
                if fault := self._fault(name, backend, dtype):
                    self.faults[place] = fault
                    message = f"the CUDA twin {name} {fault}; the slower portable form stands in"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
                else:
                    self.passed.add((*place, dtype))
        return place not in self.faults

    def _fault(self, name: str, backend: Backend, dtype: DType) -> str:
        for arguments in _samples(name, backend, dtype):
            try:
                found = _flat(getattr(launchers, name)(self.launch, *arguments))
            except MemoryError:
                raise
            except Exception as error:
                return f"failed to compile or run ({str(error).strip()[:200]})"
            expected = _flat(DEFINITIONS[name].__wrapped__(*arguments))
            tolerance = 1000 * np.finfo(dtype).eps
            if not np.allclose(found, expected, rtol=tolerance, atol=tolerance):
                return "differs from its definition"
        return ""

    def status(self, backend: Backend) -> str:
        """Check every twin now, and say which have stood down."""
        with backend.current(), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            for name in self:
                for dtype in map(np.dtype, ["f8"] if name == "project" else ["f4", "f8"]):
                    self._trusted(name, backend, dtype)
        down = [
            f"{k} {fault}" for (k, place), fault in self.faults.items() if place == backend.name
        ]
        return "; ".join([f"on ({len(self) - len(down)} of {len(self)} CUDA twins)", *down])


def _flat(result: Any) -> np.ndarray:
    parts = result if isinstance(result, tuple) else (result,)
    return np.concatenate([to_numpy(part).ravel() for part in parts])


def _samples(name: str, backend: Backend, dtype: DType) -> list[tuple[Any, ...]]:
    """Ragged sizes that cross the border of a block."""
    random = np.random.default_rng(0)

    def normal(*shape: int, dtype: DType = dtype) -> Array:
        return backend.asarray(random.standard_normal(shape).astype(dtype))

    def whole(below: int, *shape: int) -> Array:
        return backend.asarray(random.integers(below, size=shape, dtype=np.int64))

    match name:
        case "keep_smallest":
            return [(selection.Ranked(normal(2, 3) - 2, whole(9, 2, 3)), normal(2, 301), 9)]
        case "nearest_centres":
            return [(normal(12, 301), 3)]
        case "segment_sums":
            shift, weights = normal(5, dtype=np.float64), normal(301, dtype=np.float64) ** 2
            return [(normal(301, 5), shift, whole(7, 301), weights, 7)]
        case "minkowski_tile":
            return [(normal(3, 19), normal(67, 19), p) for p in (1.0, 2.0, np.inf)]
        case "pair_distances":
            return [(normal(3, 301), normal(5, 301), whole(3, 9), whole(5, 9), p) for p in (1, 2)]
        case "kernel_times":
            forms = (kernels.KernelForm(kind, 0.25, 0.5, 3) for kind in launchers.KINDS)
            return [(normal(2, 2, 301), normal(2, 301), form) for form in forms]
    return [(normal(2, 301) + 1, -(normal(2, 301) ** 2), normal(2, 301) ** 2)]
