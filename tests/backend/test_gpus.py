"""What only a real CuPy shows: two devices, its allocators, and a missing toolkit."""

import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xpml
from tests import hostcuda
from tests.support import (
    answers,
    assert_same_answers,
    every_estimator,
    labelled,
    name_of,
    run_python,
)
from xpml.core.estimator import clone

X, y = labelled()


def gpus_used(function):
    used = set()
    with hostcuda.counted(lambda name, blocks, size, device: used.add(device)):
        result = function()
    return used, result


@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_all_work_runs_on_the_second_gpu(mock_gpu, model):
    expected = answers(clone(model).fit(X, y), X)
    model = clone(model).set_params(backend="cupy:1")
    used, found = gpus_used(lambda: answers(model.fit(X, y), X))
    assert used == {1}
    assert_same_answers(found, expected, 1e-7)


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_dask_arrays_on_the_second_gpu(mock_gpu, scheduler):
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import dask
    import dask.array as da

    rows = da.from_array(X, (25, 4))
    models = [xpml.KMeans(3, init=X[:3]), xpml.LinearRegression(), xpml.StandardScaler()]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, hostcuda.install) as pool:
        options = {"pool": pool} if scheduler == "processes" else {}
        for model in [*models, xpml.KNeighborsRegressor()]:
            method = "predict" if hasattr(model, "predict") else "transform"
            moved = clone(model).set_params(backend="cupy:1")
            with dask.config.set(scheduler=scheduler, **options):
                used, found = gpus_used(
                    lambda m=moved, name=method: getattr(m.fit(rows, y), name)(rows).compute()
                )
            assert used == {1}
            assert_allclose(found, getattr(model.fit(X, y), method)(X), atol=1e-9)


@pytest.mark.parametrize(
    ("backend", "home", "expected"),
    [("cupy:1", "numpy", {1}), (None, "cupy:1", {1}), ("cupy", "numpy", {0, 1})],
)
def test_a_search_keeps_to_the_gpu_that_was_chosen(mock_gpu, backend, home, expected):
    search = xpml.GridSearchCV(xpml.SVC(backend=backend), {"gamma": [0.1, 1]}, cv=2, n_jobs=2)
    rows = xpml.get_backend(home).asarray(X)
    assert gpus_used(lambda: search.fit(rows, y))[0] == expected


def test_a_pickle_remembers_the_first_gpu(mock_gpu):
    model = xpml.KMeans(2, backend=mock_gpu).fit(mock_gpu.asarray(X))
    with xpml.get_backend("cupy:1").current():
        opened = pickle.loads(pickle.dumps(model))
        assert opened.cluster_centers_.device.id == opened._backend.device.id == 0
        assert opened.fit(X)._backend.device.id == 0


def test_a_driver_without_a_toolkit(mock_gpu):
    code = """
from tests import hostcuda
hostcuda.install()
import cupy, pytest, xpml
def missing(*arguments, **options):
    raise OSError("libnvrtc.so.13: cannot open shared object file")
cupy.cuda.compiler._compile_module_with_cache = missing
with pytest.warns(RuntimeWarning, match="uses NumPy.*libnvrtc.*cuda13 extra"):
    print(xpml.KMeans(1, backend="auto").fit([[0]])._backend.name)
with pytest.raises(xpml.BackendUnavailableError, match="libnvrtc"):
    xpml.get_backend("cupy")
"""
    assert run_python(code) == "numpy"


@pytest.mark.parametrize("opaque", [False, True])
def test_memory_that_the_users_allocator_holds_is_free(mock_gpu, opaque):
    import cupy

    pool = cupy.cuda.MemoryPool()
    cupy.get_default_memory_pool().free_all_blocks()
    hostcuda.set_memory(10**9)
    try:
        pool.malloc(98 * 10**7)
        with cupy.cuda.using_allocator((lambda size: pool.malloc(size)) if opaque else pool.malloc):
            line = np.arange(6000.0)[:, None]
            assert xpml.pairwise_distances(line, backend=mock_gpu)[0, -1] == 5999
            with pytest.raises(MemoryError, match=r"needs 1\.2 GB"):
                xpml.pairwise_distances(np.zeros((12_000, 1)), backend=mock_gpu)
    finally:
        gc.collect()
        pool.free_all_blocks()
        hostcuda.set_memory(hostcuda.MEMORY)
