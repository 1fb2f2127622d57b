"""Tiles run on threads while BLAS is held to one, so results do not depend on the thread count.

A job that needs a pool starts its own and ends it, since a pool would hang after a fork.
"""

import atexit
import functools
import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

WAKE_SECONDS = 0.1  # on Windows, a wait without a time limit ignores Ctrl-C
LONG_CALL = "xpml-long-call"  # the name of a thread of `interruptibly`
# Read where threadpoolctl sees no BLAS, as with Apple's Accelerate. joblib sets them for workers.
LIMIT_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Workers:
    """The threads of one job. While it is entered, BLAS is held to one thread.

    `parallel_map` then gets as many threads as BLAS was allowed, within the CPU affinity.
    """

    def __init__(self) -> None:
        self.size = 1
        self.is_cancelled = False
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> None:
        self.size, self._limits_before = _blas_hold.acquire()
        self._token = _workers.set(self)

    def __exit__(self, *exception: object) -> None:
        self.is_cancelled = True  # after Ctrl-C or an error, running tasks stop at their next tile
        _workers.reset(self._token)
        try:
            if self._pool is not None:
                self._pool.shutdown()
        finally:
            _blas_hold.release(self._limits_before)

    def pool(self) -> ThreadPoolExecutor:
        """Started on first need."""
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.size, "xpml", _limit_blas)
        return self._pool


_workers: ContextVar[Workers | None] = ContextVar("workers", default=None)
_is_serial: ContextVar[bool] = ContextVar("is_serial", default=False)  # as inside a parallel task


def worker_threads() -> AbstractContextManager[None]:
    """New `Workers`, unless an outer job has them already."""
    return Workers() if _workers.get() is None else nullcontext()


class _BlasHold:
    """Counts the jobs that hold BLAS to one thread.

    Where the limit is shared by all threads, overlapping ``threadpool_limits`` blocks would each
    restore what they found, and the last would leave BLAS at one thread for good.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.first: list[int] = []  # the limits that the first holder found
        self.is_shared = True  # until a later holder finds no hold: MKL has a limit for each thread

    def acquire(self) -> tuple[int, list[int]]:
        """How many threads the user allows, and the limits to pass to `release`."""
        with self.lock:
            found = [library.get_num_threads() for library in _blas().lib_controllers]
            if not self.holders:
                self.first = found
                self.is_shared = True
            elif max(found, default=1) > 1:
                self.is_shared = False
            limits = (self.first if self.is_shared else found) or _limits_in_environment()
            _limit_blas()
            self.holders += 1
            return min([_usable_cores(), *limits]), found

    def release(self, found: list[int]) -> None:
        with self.lock:
            self.holders -= 1
            if not self.is_shared:
                _limit_blas(found)
            elif not self.holders:
                _limit_blas(self.first)

    def forget(self) -> None:
        """In a forked child, the jobs of the parent's other threads never end."""
        self.lock = threading.Lock()
        if self.holders:
            self.holders = 0
            _limit_blas(self.first)


_blas_hold = _BlasHold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_hold.forget)


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _empty_limit() -> AbstractContextManager[Any]:
    """A ``limit`` block over no library, which changes nothing."""
    block: AbstractContextManager[Any] = _blas().select(user_api=[]).limit()
    return block


def _limit_blas(limits: Sequence[int] = ()) -> None:
    """Set each library's number of threads, by default to one."""
    for library, limit in zip(_blas().lib_controllers, limits or itertools.repeat(1), strict=False):
        library.set_num_threads(limit)
    # From 3.8 on, once a thread has set a limit, threadpoolctl ignores other threads' limits until
    # that thread leaves a `limit` block. This empty block lets any thread set the next one.
    with _empty_limit():
        pass


def _limits_in_environment() -> list[int]:
    """OpenMP allows a list, whose first number is for the outermost level."""
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in LIMIT_VARIABLES)
    return [int(value) for value in values if value.isdigit() and int(value) > 0]


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def one_thread() -> Iterator[None]:
    """Inside a job that is itself one of another scheduler's parallel tasks."""
    token = _is_serial.set(True)
    try:
        yield
    finally:
        _is_serial.reset(token)


def stop_if_cancelled() -> None:
    """Long loops on a worker call this, so that they end soon after their job is interrupted."""
    workers = _workers.get()
    if workers is not None and workers.is_cancelled:
        raise CancelledError


def interruptibly(function: Callable[[], R]) -> R:
    """The result of one long call into a library, such as LAPACK, that looks for no Ctrl-C.

    It runs on a thread of its own, which an interrupted job leaves running.
    """
    if _workers.get() is None:  # other backends tie their device and stream to the thread
        return function()
    outcome: Future[R] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], name=LONG_CALL, daemon=True).start()
    while not outcome.done():
        stop_if_cancelled()
        wait([outcome], WAKE_SECONDS)
    return outcome.result()


@atexit.register
def _finish_long_calls() -> None:
    """An orderly exit unloads BLAS, which would crash a call in it. An exit by Ctrl-C does not."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for thread in threading.enumerate():
            if thread.name == LONG_CALL:
                thread.join()


def parallel_map(
    function: Callable[[T], R], items: Sequence[T], at_once: int | None = None
) -> Iterator[R]:
    """Yield function(item) in order, a few items ahead at most. Nested calls run serially."""
    workers = _workers.get()
    if workers is None or _is_serial.get() or 1 in (workers.size, len(items), at_once):
        for item in items:
            stop_if_cancelled()
            yield function(item)
        return

    def task(item: T) -> R:
        _is_serial.set(True)
        stop_if_cancelled()
        return function(item)

    ahead = at_once if at_once is not None and at_once < workers.size else 4 * workers.size
    submitted = (workers.pool().submit(copy_context().run, task, item) for item in items)
    running = deque(itertools.islice(submitted, ahead))
    while running:
        while not running[0].done():
            wait([running[0]], WAKE_SECONDS)
        result = running.popleft().result()
        running.extend(itertools.islice(submitted, 1))
        yield result
