"""What will not fit is done in tiles or refused with its size, and Ctrl-C ends any wait."""

import signal
import sys
import threading
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import xpml
from tests.support import normal, run_python
from xpml.ops import edges, linalg


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("xpml.backend.memory.free_memory", lambda backend: 2 * 10**8)


@contextmanager
def at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def text(n=2000, d=2**20):
    return sp.random_array((n, d), density=50 / d, format="csr", rng=0)


def test_too_many_directions_or_targets_are_refused(quick_device, little_memory):
    with pytest.raises(MemoryError, match=r"2,000 directions.*GB.*smaller n_components"):
        xpml.PCA(backend=quick_device).fit(text())
    with pytest.raises(MemoryError, match=r"1,000 targets.*GB"):
        xpml.Ridge(backend=quick_device).fit(text(), normal(2000, 1000))


def test_targets_are_solved_in_batches(quick_device, small_tiles, monkeypatch):
    X, y, alpha = text(60, 4000), normal(60, 20), np.arange(1.0, 21)
    expected = xpml.Ridge(alpha).fit(X, y).predict(X)
    monkeypatch.setattr("xpml.linear_model.iterative.MAX_FACTOR", 0)
    model = xpml.Ridge(alpha, tol=1e-9, backend=quick_device).fit(X, y)
    assert_allclose(model.predict(X), expected, atol=1e-7)


def test_a_radius_classifier_with_many_classes(quick_device, little_memory):
    X, y = np.arange(15_000.0)[:, None], np.arange(15_000)
    model = xpml.RadiusNeighborsClassifier(0.5, backend=quick_device).fit(X, y)
    model.predict(X[:9])  # compiles
    with at_most(2 * 10**8):
        assert_array_equal(model.predict(X[:5000]), y[:5000])
    with pytest.raises(MemoryError, match=r"\(5000, 15000\)"):
        model.predict_proba(X[:5000])


def test_hamming_neighbours_stream_or_are_refused(quick_device, little_memory, tune):
    X = np.random.default_rng(0).integers(1, 5, (30_000, 100), np.uint8)
    model = xpml.NearestNeighbors(n_neighbors=1, metric="hamming", backend=quick_device)
    with pytest.raises(MemoryError, match="3,000,000 entries"):
        xpml.pairwise_distances(X[:1], X, "hamming", backend=quick_device)
    tune(block_rows=5000)
    assert_array_equal(model.fit(X).kneighbors(X[-3:])[1][:, 0], [29997, 29998, 29999])


@pytest.mark.parametrize(
    ("model", "shape"),
    [(xpml.SpectralClustering(3), (40, 2)), (xpml.RidgeCV(), (30, 40)), (xpml.PCA(), (40, 30))],
    ids=["spectral", "ridge", "pca"],
)
def test_ctrl_c_does_not_wait_for_a_factorisation(model, shape, monkeypatch):
    released, ended = threading.Event(), threading.Event()

    def endless(*_):
        """Like LAPACK, it heeds no interrupt."""
        try:
            signal.raise_signal(signal.SIGINT)
            released.wait(60)
        finally:
            ended.set()

    monkeypatch.setattr(linalg, "BRIEF_WORK", 0)
    monkeypatch.setattr("array_api_compat.numpy.linalg.eigh", endless)
    with pytest.raises(KeyboardInterrupt):
        model.fit(normal(*shape), normal(shape[0]))
    assert not ended.is_set()
    released.set()


@pytest.mark.processes
@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_an_exit_after_a_handled_interrupt_is_clean():
    code = """
import os, signal, threading, numpy as np, xpml
A = np.random.default_rng(0).standard_normal((1200, 1200))
threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    with xpml.ops.host_job():
        xpml.ops.decompose(np.linalg.svd, A)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_python(code) == "interrupted"


def test_linkage_along_a_graph_looks_for_ctrl_c_every_few_merges(monkeypatch):
    looks, X = [], normal(1000, 2)
    monkeypatch.setattr(edges, "stop_if_cancelled", lambda: looks.append(1))
    xpml.AgglomerativeClustering(connectivity=sp.eye_array(1000, k=1)).fit(X)
    assert len(looks) >= 10
