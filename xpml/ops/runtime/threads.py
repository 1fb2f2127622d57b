"""Tiles run on threads while BLAS is held to one, so results do not depend on the thread count.

A job that needs threads starts its own and ends them, since a pool would hang after a fork.
"""

import atexit
import functools
import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

WAKE_SECONDS = 0.1  # on Windows, a wait without a time limit ignores Ctrl-C
LONG_CALL = "xpml-long-call"  # the name of a thread of `interruptibly`
# Read where threadpoolctl sees no BLAS, as with Apple's Accelerate. joblib sets them for workers.
LIMIT_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _Task(Generic[R]):
    """One call, which any thread may run, in the context of the thread that made the task."""

    result: R

    def __init__(self, function: Callable[..., R], *arguments: Any) -> None:
        self._call = functools.partial(copy_context().run, function, *arguments)
        self.error: BaseException | None = None
        self.is_done = False
        self._unfinished = threading.Lock()  # far cheaper than a Future
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            self.result = self._call()
        except BaseException as error:
            self.error = error
        self.is_done = True
        self._unfinished.release()

    def outcome(self) -> R:
        """Wait for the call to end. Return what it returned, or raise what it raised."""
        while not self.is_done:
            stop_if_cancelled()
            self._unfinished.acquire(timeout=WAKE_SECONDS)
        if self.error is not None:
            raise self.error
        return self.result


class Workers:
    """The threads of one job. While it is entered, BLAS is held to one thread.

    `parallel_map` then gets as many threads as BLAS was allowed, within the CPU affinity.
    The calling thread is one of them.
    """

    def __init__(self) -> None:
        self.size = 1
        self.is_cancelled = False
        self._threads: list[threading.Thread] = []
        self._queue: SimpleQueue[_Task[Any] | None] = SimpleQueue()  # None ends a thread

    def __enter__(self) -> None:
        self.size, self._limits_before = _blas_hold.acquire()
        self._token = _workers.set(self)

    def __exit__(self, *exception: object) -> None:
        self.is_cancelled = True  # after Ctrl-C or an error, running tasks stop at their next tile
        _workers.reset(self._token)
        try:
            for _ in self._threads:
                self._queue.put(None)
            for thread in self._threads:
                thread.join()
        finally:
            _blas_hold.release(self._limits_before)

    def submit(self, task: _Task[R]) -> _Task[R]:
        """Queue the task. Each of the first tasks starts one more thread."""
        self._queue.put(task)
        if len(self._threads) < self.size - 1:
            thread = threading.Thread(target=self._serve, name="xpml")
            thread.start()
            self._threads.append(thread)
        return task

    def _serve(self) -> None:
        _limit_blas()
        while (task := self._queue.get()) is not None:
            task.run()
            del task  # or its arrays would stay alive while this thread waits

    def work_until_done(self, awaited: _Task[Any]) -> None:
        """Run queued tasks on the calling thread, until `awaited` is done or none is left."""
        while not awaited.is_done:
            try:
                task = self._queue.get_nowait()
            except Empty:
                return
            assert task is not None
            task.run()
            if isinstance(task.error, KeyboardInterrupt):
                raise task.error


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
    task = _Task(function)
    threading.Thread(target=task.run, name=LONG_CALL, daemon=True).start()
    return task.outcome()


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

    def call(item: T) -> R:
        _is_serial.set(True)
        stop_if_cancelled()
        return function(item)

    ahead = at_once if at_once is not None and at_once < workers.size else 4 * workers.size
    submitted = (workers.submit(_Task(call, item)) for item in items)
    pending = deque(itertools.islice(submitted, ahead))
    while pending:
        workers.work_until_done(pending[0])
        result = pending.popleft().outcome()
        pending.extend(itertools.islice(submitted, 1))
        yield result
