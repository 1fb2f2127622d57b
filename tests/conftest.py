"""One fixture runs a test on every device that works here.

torch on the CPU and array-api-strict only add another library's rules to the portable path, and
are slow. So unless ``--backend`` names them, they get only the tests marked ``every_library``.
"""

import functools
import gc
import os
import signal

import array_api_strict
import numpy as np
import pytest

import xpml
from benchmarks import datasets
from tests import hostcuda
from xpml import ops
from xpml.backend import backend_of
from xpml.ops.runtime import jobs

OTHER_LIBRARIES = ("torch", "strict")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        help='test on these only, and fail if one is missing: a backend, "portable" or "strict"',
    )
    parser.addoption("--hostcuda", action="store_true", help="run CuPy on two mock GPUs")
    parser.addoption("--device-tests", action="store_true", help="only tests that take a device")
    parser.addoption("--slow", action="store_true", help="also run the full-size cases")
    parser.addoption("--failures-at-once", action="store_true", help="print each as it occurs")


class FailurePrinter:
    """A run that is cut short has then already shown what failed."""

    def __init__(self, config):
        self.config = config

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        if report.failed:
            terminal = self.config.pluginmanager.get_plugin("terminalreporter")
            terminal.write_sep("_", report.nodeid)
            terminal.write_line(report.longreprtext)
            terminal.flush()


@functools.cache
def open_device(name):
    """ "portable" is NumPy with its twins off, and "strict" is array-api-strict's second device."""
    if name == "strict":
        return backend_of(array_api_strict.ones(1, device=array_api_strict.Device("device1")))
    return xpml.get_backend("numpy" if name == "portable" else name)


def pytest_configure(config):
    config.addinivalue_line("markers", "data: reads the public data in XPML_DATA")
    config.addinivalue_line("markers", "every_library: also on torch and array-api-strict")
    config.addinivalue_line("markers", "nvrtc: compiles the CUDA kernels for real cards")
    config.addinivalue_line("markers", "processes: starts other processes")
    config.addinivalue_line("markers", "sanitizer: builds the CUDA kernels with a sanitizer")
    config.addinivalue_line("markers", "slow: a full-size case, run only with --slow")
    if config.getoption("failures_at_once") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(FailurePrinter(config))
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a shell's background job
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("hostcuda"):
        hostcuda.install()
    config.devices = config.getoption("backend") or [
        *xpml.available_backends(),
        "portable",
        "strict",
    ]
    try:
        for name in config.devices:
            open_device(name)
    except (xpml.BackendUnavailableError, ValueError) as error:
        raise pytest.UsageError(f"--backend {name}: {error}") from None


def pytest_report_header(config):
    described = (f"{name} ({open_device(name).describe()[0]})" for name in config.devices)
    return f"devices: {', '.join(described)}"


def pytest_generate_tests(metafunc):
    if "device" not in metafunc.fixturenames:
        return
    devices = metafunc.config.devices
    is_named = metafunc.config.getoption("backend")
    if not is_named and not metafunc.definition.get_closest_marker("every_library"):
        devices = [name for name in devices if name not in OTHER_LIBRARIES]
    metafunc.parametrize("device", devices, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("device_tests"):
        items[:] = [item for item in items if {"device", "mock_gpu"} & set(item.fixturenames)]
    if not config.getoption("slow"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    gc.freeze()  # so that later collections do not walk through all the imported libraries


def pytest_runtest_setup(item):
    if item.get_closest_marker("data") and not datasets.ROOT.is_dir():
        stop = pytest.fail if os.environ.get("XPML_REQUIRE_DATA") else pytest.skip
        stop(f"the public data are not in {datasets.ROOT}; set XPML_DATA")


@pytest.fixture
def device(request, monkeypatch):
    """A backend, with its twins on unless it is "portable". Its own arrays are worked on by it."""
    monkeypatch.setattr(xpml.Backend, "default_worker", property(lambda backend: backend))
    monkeypatch.setenv("XPML_TUNED", "0" if request.param == "portable" else "1")
    backend = open_device(request.param)
    with backend.current():
        yield backend


@pytest.fixture
def quick_device(device):
    """For sizes at which array-api-strict, which scatters one entry at a time, takes too long."""
    if device.library == "array_api_strict":
        pytest.skip("too large for array-api-strict")
    return device


@pytest.fixture
def mock_gpu(request, monkeypatch):
    """The first of hostcuda's devices, on which launches and waits are counted."""
    if not request.config.getoption("hostcuda"):
        pytest.skip("needs --hostcuda")
    monkeypatch.delenv("XPML_TUNED", raising=False)
    return xpml.get_backend("cupy:0")


@pytest.fixture
def switch_tf32(mock_gpu):
    """A function that switches it on or off. It starts on."""
    import cupy

    linalg = cupy._core._routines_linalg
    before = linalg.get_compute_type(np.float32)

    def switch(is_on):
        kind = linalg.COMPUTE_TYPE_TF32 if is_on else linalg.COMPUTE_TYPE_DEFAULT
        linalg.set_compute_type(np.float32, kind)

    switch(True)
    yield switch
    linalg.set_compute_type(np.float32, before)


@pytest.fixture
def plain_card(switch_tf32):
    """The card that the budgets are stated for: 80 GB, with TF32 off."""
    switch_tf32(False)
    hostcuda.set_memory(80 * 10**9)
    yield
    hostcuda.set_memory(hostcuda.MEMORY)


@pytest.fixture
def leave_free(mock_gpu):
    """``leave_free(size)`` shrinks the mock GPU until only so many bytes are free."""
    import cupy

    def shrink(size):
        ops.tuned_status(mock_gpu)  # checks every twin while there is room
        gc.collect()
        cupy.get_default_memory_pool().free_all_blocks()
        free, total = cupy.cuda.runtime.memGetInfo()
        hostcuda.set_memory(total - free + size)

    yield shrink
    hostcuda.set_memory(hostcuda.MEMORY)


@pytest.fixture
def tune(monkeypatch):
    """``tune(tile=...)`` changes these numbers on every backend."""

    def change(**numbers):
        before = jobs.tuning_of
        monkeypatch.setattr(jobs, "tuning_of", lambda backend: before(backend)._replace(**numbers))

    return change


@pytest.fixture
def small_tiles(tune):
    """Small input then crosses the borders of tiles and blocks, and K-means keeps bounds on it."""
    tune(tile=2**10, bounded_work=0)


@pytest.fixture
def always_sparse(monkeypatch):
    """A sparse matrix stays so, however small and full it is."""
    for name in ("HALF_FULL", "PARTLY_FULL"):
        monkeypatch.setattr(f"xpml.core.validation.{name}", 2)
