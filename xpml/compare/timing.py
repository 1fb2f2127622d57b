"""The clock behind `compare_backends`, ``xpml bench`` and the benchmarks."""

import importlib.metadata
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_info

from xpml.backend import NUMPY, Backend, survey_backends, watch_memory
from xpml.version import VERSION


class Timing(NamedTuple):
    """Seconds, and what the first call returned."""

    first: float
    warm: float  # the median of the later calls
    result: Any


def timed(function: Callable[[], Any], backend: Backend = NUMPY) -> tuple[float, Any]:
    """The seconds until the device has finished, and the result."""
    backend.synchronize()
    start = time.perf_counter()
    result = function()
    backend.synchronize()
    return time.perf_counter() - start, result


def time_in_turn(
    functions: Mapping[str, Callable[[], Any]], repeats: int, backend: Backend = NUMPY
) -> dict[str, Timing]:
    """One first call each, then rounds in which they alternate, so that drift hits all alike."""
    firsts = {name: timed(function, backend) for name, function in functions.items()}
    rounds = [{k: timed(f, backend)[0] for k, f in functions.items()} for _ in range(repeats)]
    return {
        name: Timing(first, statistics.median([r[name] for r in rounds] or [first]), result)
        for name, (first, result) in firsts.items()
    }


def peak_memory(function: Callable[[], Any], backend: Backend = NUMPY) -> int | None:
    """Bytes that one more call allocates at most. Counting slows it, so it is never timed."""
    with watch_memory(backend) as peak:
        if peak() is None:
            return None
        function()
        return peak()


def _versions(packages: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Of those that are installed. An interrupted install leaves a folder without metadata."""
    for name in packages:
        for found in importlib.metadata.distributions(name=name):
            with suppress(FileNotFoundError):
                if "Version" in found.metadata:
                    yield name, found.version
                    break


def describe_machine(packages: tuple[str, ...] = ()) -> dict[str, Any]:
    """The hardware and versions that a timing depends on."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    installed = dict(_versions(("numpy", "numba", "scikit-learn", *packages)))
    backends = [b for b in survey_backends().values() if isinstance(b, Backend)]
    kept = ("internal_api", "version", "architecture", "num_threads")
    return {
        "cpu": next(models, platform.processor()),
        "cores": os.cpu_count(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "versions": {"xpml": VERSION} | installed,
        "backends": {backend.name: backend.describe() for backend in backends},
        "blas": [{k: b.get(k) for k in kept} for b in threadpool_info() if b["user_api"] == "blas"],
    }
