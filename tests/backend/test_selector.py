import sys
from types import SimpleNamespace

import array_api_strict
import numpy as np
import pytest

import xpml
from tests.support import host
from xpml.backend import devices

NO_GPU = pytest.mark.skipif("cupy" in xpml.available_backends(), reason="a GPU works here")


def test_arrays_go_there_and_back(device):
    values = np.arange(6.0).reshape(2, 3)[:, ::-1]
    np.testing.assert_array_equal(host(device.asarray(values), device), values)


def test_auto_follows_the_environment(monkeypatch):
    monkeypatch.setenv("XPML_BACKEND", "numpy")
    assert xpml.get_backend().name == "numpy"
    monkeypatch.setenv("XPML_BACKEND", "jax")
    with pytest.raises(ValueError, match="'jax' is unknown"):
        xpml.get_backend()


@NO_GPU
def test_cupy_without_a_driver(monkeypatch):
    pytest.importorskip("cupy")
    monkeypatch.delenv("XPML_BACKEND", raising=False)
    assert xpml.get_backend("auto").name == "numpy"
    with pytest.raises(xpml.BackendUnavailableError, match=r"no usable GPU.*driver"):
        xpml.KMeans(1, backend="cupy").fit([[0]])


def test_an_old_cupy_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(__version__="14.0.1"))
    with pytest.raises(xpml.BackendUnavailableError, match=r"14\.0\.1 is older than 14\.2"):
        xpml.get_backend("cupy")


@pytest.mark.parametrize(("name", "remedy"), [("cupy:1", "cuda13 extra"), ("torch", "pip install")])
def test_a_missing_library_names_the_remedy(name, remedy, monkeypatch):
    monkeypatch.setitem(sys.modules, name.partition(":")[0], None)
    with pytest.raises(xpml.BackendUnavailableError, match=remedy):
        xpml.get_backend(name)


def test_a_device_without_float64_is_refused():
    place = array_api_strict.Device("no_float64")
    with pytest.raises(ValueError, match="has no float64"):
        xpml.KMeans(1).fit(array_api_strict.ones((2, 2), device=place))


def test_cuda_after_a_fork(monkeypatch):
    monkeypatch.setattr(devices, "_cuda_process", -1)
    with pytest.raises(RuntimeError, match=r"fork.*spawn"):
        devices.claim_cuda()


@pytest.mark.parametrize(
    ("setting", "dtype", "bounds_dtype"),
    [
        ("highest", "float32", "float32"),
        ("high", "float64", "float32"),
        ("medium", "float64", "float64"),
    ],
)
def test_products_widen_when_torch_may_drop_digits(setting, dtype, bounds_dtype):
    torch = pytest.importorskip("torch")
    torch.set_float32_matmul_precision(setting)
    try:
        with xpml.ops.job(xpml.get_backend("torch")):
            assert xpml.ops.current_job().product_dtype == getattr(torch, dtype)
            assert xpml.ops.current_job().uses_tf32 == (setting == "high")
            assert xpml.ops.bounds_dtype(torch.ones(1, 3)) == getattr(torch, bounds_dtype)
    finally:
        torch.set_float32_matmul_precision("highest")
