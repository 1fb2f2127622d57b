"""One call of the public API is a job, which fixes the device, twins, tuning and threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from xpml.backend import NUMPY, Backend, DType, Tuning, tuning_of
from xpml.ops.runtime.threads import worker_threads

TWIN_PACKAGES = {"numpy": "cpu", "cupy": "cuda"}  # by the backend's library


class Job(NamedTuple):
    """What the primitives need to know about the call that they serve."""

    backend: Backend
    twins: str | None  # their package in `xpml.ops`
    tuning: Tuning
    product_dtype: DType  # the cheapest type whose matrix products keep all their digits
    uses_tf32: bool  # whether float32 products may cut their operands to 10 bits, and no further
    thread: int  # that opened it


_job: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job:
    """The job that this thread works for."""
    if (found := _job.get()) is None:
        raise RuntimeError("no job is open; call primitives inside `with ops.job(backend)`")
    return found


def tuning() -> Tuning:
    """The current job's."""
    return current_job().tuning


def job(backend: Backend) -> AbstractContextManager[None]:
    """Run the body on `backend`. A call made by another on the same backend joins its job."""
    outer = _job.get()
    # Dask's threads inherit the context, but not the current GPU, so they open their own.
    if outer is not None and (outer.backend, outer.thread) == (backend, threading.get_ident()):
        return nullcontext()
    return _new_job(backend)


@contextmanager
def _new_job(backend: Backend) -> Iterator[None]:
    threads = worker_threads() if backend == NUMPY else nullcontext()
    twins = None if os.environ.get("XPML_TUNED") == "0" else TWIN_PACKAGES.get(backend.library)
    # Infinities are masks here, and results are checked where they can overflow.
    with backend.current(), threads, np.errstate(all="ignore"):
        tuning = tuning_of(backend)
        mode = backend.product_mode()
        dtype = backend.xp.float32 if mode == "float32" else backend.xp.float64
        token = _job.set(Job(backend, twins, tuning, dtype, mode == "tf32", threading.get_ident()))
        try:
            yield
        finally:
            _job.reset(token)


def host_job() -> AbstractContextManager[None]:
    """For bookkeeping and small matrices: a job on NumPy, inside one on any backend."""
    return job(NUMPY)


@contextmanager
def definitions_on_host() -> Iterator[None]:
    """Inside a job: only the portable definitions run, on NumPy, with the job's tuning."""
    token = _job.set(
        current_job()._replace(backend=NUMPY, twins=None, product_dtype=np.float32, uses_tf32=False)
    )
    try:
        yield
    finally:
        _job.reset(token)
