"""From a solver's weights to the public coefficients and back, with no digit lost to an offset."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import host, normal
from xpml import ops
from xpml.backend import CSR, NUMPY
from xpml.linalg.linear_functions import EditableLinearFunctions, public_coefficients

ORIGIN = np.array([[1.7e12, 0, -3e9, 1, 0]])
W = normal(2, 5)
LEVEL = normal(2, seed=1)
OFFSETS = np.round(normal(9, 5, seed=2))


def editable(public, origin=None):
    coef, intercept, remainder, coef_remainder = public
    return EditableLinearFunctions(coef, intercept, remainder, origin, coef_remainder)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("form", ["dense", "sparse rows", "sparse weights"])
def test_an_offset_costs_no_digits(device, dtype, form, monkeypatch):
    if form == "sparse weights":
        monkeypatch.setattr("xpml.core.attributes.is_affordable_densely", lambda X: False)
    with ops.job(device):
        xp = device.xp
        store = ops.as_dense if form == "dense" else ops.as_sparse
        w, origin, X = (store(device.asarray(a)) for a in (W, ORIGIN, ORIGIN + OFFSETS))
        public = public_coefficients(w, origin, device.asarray(LEVEL), getattr(xp, dtype))
        assert isinstance(public.coef, CSR) == (form == "sparse weights")
        assert public.coef.dtype == public.intercept.dtype == getattr(xp, dtype)
        found = host(editable(public, origin).values(X, xp.float64), device)
    assert_allclose(found, OFFSETS @ W.T + LEVEL, atol=1e-14 if dtype == "float64" else 1e-10)


def test_the_order_of_adding_changes_nothing():
    w, origin = normal(3, 200), np.round(1e12 * normal(1, 200, seed=1))
    order = np.argsort(normal(200, seed=2))
    with ops.job(NUMPY):
        public = public_coefficients(w, origin, np.ones(3), np.float64)
        shuffled = editable(public._replace(coef=w[:, order]), origin[:, order])
        assert_allclose(shuffled.values(origin[:, order], np.float64), 1, atol=1e-14)


@pytest.mark.parametrize("store", [ops.as_dense, ops.as_sparse])
@pytest.mark.parametrize("origin", [None, ORIGIN])
def test_an_edit_in_place_drops_the_remainders(store, origin):
    with ops.job(NUMPY):
        origin = None if origin is None else store(origin)
        public = public_coefficients(W, origin, LEVEL, np.float32)
        functions = editable(public, origin)
        X = store(ORIGIN + OFFSETS)
        assert functions.values(X, np.float64).all()
        public.coef[...] = 0
        public.intercept[...] = 0
        assert not functions.values(X, np.float64).any()


@pytest.mark.parametrize(("scale", "level"), [(1e-50, 1.0), (1e50, 1.0), (1.0, 1e50)])
def test_what_float32_cannot_hold_stays_in_float64(scale, level):
    with ops.job(NUMPY):
        public = public_coefficients(scale * W, None, level * LEVEL, np.float32)
    assert_array_equal(public.coef, scale * W)
    assert_array_equal(public.intercept, level * LEVEL)


def test_sparse_rows_cost_only_their_entries(device):
    width = 2**20
    with ops.job(device):
        w = device.asarray(np.full((2, width), 0.1))
        public = public_coefficients(w, None, device.asarray(LEVEL), device.xp.float32)
        entries = np.ones(2), np.array([3, width - 1], np.int32), np.array([0, 2, 2])
        X = device.place(CSR(*entries, width))
        editable(public).values(X, device.xp.float64)
        tracemalloc.start()
        found = editable(public).values(X, device.xp.float64)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert_allclose(host(found, device), np.array([[0.2], [0]]) + LEVEL, rtol=1e-15)
    assert peak < width
