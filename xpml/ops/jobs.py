"""One call of the public API is a job, which fixes the device, twins, tile size and threads."""

import functools
import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from xpml.backend import NUMPY, Backend, DType, free_memory
from xpml.ops.threads import worker_threads

P = ParamSpec("P")
R = TypeVar("R")
Twins = Mapping[str, Callable[..., Any]]

# Loading Numba takes about half a second, which the portable forms spend on some 5e7 entries.
# The choice rests on the size alone, so that a job always takes the same path.
NUMBA_WORK = 5e7
CACHE_TILE = 2**18  # entries: 1 MB of float32 stays in a core's cache between passes
TORCH_TILE = 2**21  # torch splits each call over its own threads, so it wants more per call
DEVICE_TILE = 2**27  # 512 MB of float32 keeps a large GPU busy for about a millisecond a pass
BYTES_PER_ENTRY = 128  # the most that the temporaries of one tile take, with room to spare


class Job(NamedTuple):
    """What the primitives need to know about the call that they serve."""

    backend: Backend
    twins: Twins
    tile: int  # entries in one tile of work
    product_dtype: DType  # the cheapest type whose matrix products keep all their digits


_job: ContextVar[Job] = ContextVar("job")
_NO_JOB = Job(NUMPY, {}, CACHE_TILE, np.float32)


def current_job() -> Job:
    """The job that this thread works for."""
    return _job.get(_NO_JOB)


@contextmanager
def job(backend: Backend, work: float = 0) -> Iterator[None]:
    """Run the body on `backend`. `work` is roughly how many entries its primitives will visit."""
    outer = _job.get(None)
    if outer is not None and outer.backend == backend and outer.twins:
        yield
        return
    threads = worker_threads() if backend == NUMPY else nullcontext()
    # Infinities are masks here, and results are checked where they can overflow.
    with backend.current(), threads, np.errstate(all="ignore"):
        worthwhile = work >= NUMBA_WORK or not backend.on_host
        twins = _load_twins(backend)[0] if worthwhile else {}
        token = _job.set(Job(backend, twins, _tile_size(backend), backend.product_dtype()))
        try:
            yield
        finally:
            _job.reset(token)


def primitive(definition: Callable[P, R]) -> Callable[P, R]:
    """Let the job's twin of the same name answer first. It declines with NotImplemented."""
    name = definition.__name__

    @functools.wraps(definition)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
        twin = _job.get(_NO_JOB).twins.get(name)
        if twin is not None:
            result: R = twin(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return definition(*args, **kwargs)

    return dispatch


def tuned_status(backend: Backend) -> str:
    """Whether this backend's twins are on, and if not, why."""
    twins, status = _load_twins(backend)
    return str(twins.status(backend)) if hasattr(twins, "status") else status


def _load_twins(backend: Backend) -> tuple[Twins, str]:
    if os.environ.get("XPML_TUNED") == "0":
        return {}, "off (XPML_TUNED=0)"
    if backend == NUMPY:
        return _numba_twins()
    if backend.library == "cupy":
        return importlib.import_module("xpml.ops.cuda").TWINS, "on"
    return {}, "none for this backend"


@functools.cache
def _numba_twins() -> tuple[Twins, str]:
    try:
        cpu = importlib.import_module("xpml.ops.cpu")
    except Exception as error:  # a broken install can raise anything
        return {}, f"off (Numba cannot be imported: {error})"
    return cpu.TWINS, f"on (Numba {cpu.NUMBA_VERSION})"


def _tile_size(backend: Backend) -> int:
    if backend.on_host:
        return CACHE_TILE if backend == NUMPY else TORCH_TILE
    # A power of two, so that small changes in free memory leave the order of sums as it was.
    fits = max(free_memory(backend) // BYTES_PER_ENTRY, CACHE_TILE)
    return min(DEVICE_TILE, 1 << (fits.bit_length() - 1))
