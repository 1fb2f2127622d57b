"""Spreading a search over joblib's workers, in tasks that keep the shared work together."""

import importlib
import queue
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Backend,
    backend_of,
    get_backend,
    memory_map_of,
    require_memory,
    survey_backends,
)
from xpml.core.estimator import clone
from xpml.core.sharing import SHARED_WORK, SharedWork
from xpml.model_selection.fits import Data, Params, configured, is_pipeline

R = TypeVar("R")


class Task(NamedTuple):
    """Some candidates on some folds."""

    estimator: Any
    candidates: dict[int, Params]  # by their number in the whole search
    data: Data
    folds: slice


def run_tasks(
    function: Callable[[Task], R],
    estimator: Any,
    candidates: Sequence[Params],
    data: Data,
    n_folds: int,
    n_jobs: int | None,
    pre_dispatch: int | str,
) -> list[R]:
    """function(task) for tasks that cover all candidates on all folds."""
    whole = Task(estimator, dict(enumerate(candidates)), data, slice(0, n_folds))
    if n_jobs in (None, 1):
        return [function(whole)]
    import joblib

    # scikit-learn's wrappers of joblib carry its settings, such as routing, to the workers.
    tools = joblib
    if "sklearn" in sys.modules:
        tools = importlib.import_module("sklearn.utils.parallel")
    workers = joblib.effective_n_jobs(n_jobs)
    devices = _devices(estimator, data.X)
    if not devices:
        tasks = _cut(Task(clone(estimator), *map(_sendable, whole[1:])), workers)
        parallel = tools.Parallel(n_jobs, pre_dispatch=pre_dispatch)
        return list(parallel(tools.delayed(function)(task) for task in tasks))
    if len(devices) == 1:
        return [function(whole)]
    free: queue.SimpleQueue[Backend] = queue.SimpleQueue()
    for device in devices:
        free.put(device)

    def on_a_device(task: Task) -> R:
        device = free.get()
        try:
            moved = configured(estimator, dict.fromkeys(_backend_params(estimator), device))
            return function(task._replace(estimator=moved))
        finally:
            free.put(device)

    workers = min(workers, len(devices))
    parallel = tools.Parallel(workers, require="sharedmem")
    return list(parallel(tools.delayed(on_a_device)(task) for task in _cut(whole, workers)))


def _sendable(value: Any) -> Any:
    """The value, with copies of those views of memory maps that would not reach a worker intact.

    joblib has the worker open the file anew. That loses the edits of a copy-on-write map, and the
    layout of any view but whole rows in the file's order.
    """
    if isinstance(value, Data):
        return Data(*map(_sendable, value))
    if type(value) is dict:
        return {key: _sendable(item) for key, item in value.items()}
    if hasattr(value, "iloc"):  # pandas holds the transpose of the array that it was given
        return value.copy()
    if (mapped := memory_map_of(value)) is None:
        return value
    in_order = value.flags.c_contiguous and (value.ndim == 1 or not mapped.flags.f_contiguous)
    if in_order and mapped.mode != "c":
        return value
    require_memory(NUMPY, value.nbytes, "a copy of a mapped view for the workers", "use n_jobs=1")
    return np.ma.copy(value) if np.ma.isMaskedArray(value) else np.array(value)


def _cut(whole: Task, workers: int) -> list[Task]:
    """Candidates that differ only in what the estimator shares across stay in one task."""
    final = whole.estimator
    prefix = ""
    n_folds = whole.folds.stop
    if is_pipeline(final):
        name, final = final.steps[-1]
        prefix = f"{name}__"
    shared = {prefix + name for name in SHARED_WORK.get(type(final), SharedWork()).across}
    groups: dict[tuple[Any, ...], dict[int, Params]] = {}
    for i, params in whole.candidates.items():
        key = tuple((name, id(value)) for name, value in params.items() if name not in shared)
        groups.setdefault(key, {})[i] = params
    # Folds share a kernel too, so they are split only as far as it takes to occupy the workers.
    spans = ops.spans(n_folds, max(1, n_folds * len(groups) // workers))
    return [whole._replace(candidates=each, folds=s) for each in groups.values() for s in spans]


def _backend_params(estimator: Any) -> Params:
    return {k: v for k, v in estimator.get_params().items() if k.rpartition("__")[2] == "backend"}


def _devices(estimator: Any, X: Any) -> list[Backend]:
    """The GPUs that the work may run on: all of a library's, unless the user has chosen one."""
    for given in _backend_params(estimator).values():
        backend = backend_of(X) if given is None else get_backend(given)
        if backend.on_host:
            continue
        if given not in ("auto", "cupy", "torch:cuda"):
            return [backend]
        found = (each for each in survey_backends().values() if isinstance(each, Backend))
        return [each for each in found if each.library == backend.library and not each.on_host]
    return []
