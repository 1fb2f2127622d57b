"""The record of a kernel SVM: what it shows, what it refuses, and how old ones are upgraded."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import xpml
from tests.support import labelled, normal, sparse_rows
from xpml import ops
from xpml.ops.runtime.registry import Primitive

X, y = labelled()
PUBLIC = """support_ support_vectors_ n_support_ dual_coef_ intercept_ gamma_ objective_ kkt_gap_
    n_iter_ fit_status_ shape_fit_ n_features_in_ coef_ classes_ class_weight_ probA_ probB_"""


def values(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.mark.parametrize("kernel", ["rbf", "linear", rbf_kernel])
@pytest.mark.parametrize(
    "rows", [sparse.csr_array(X), sparse_rows(len(X), 3000)], ids=["full", "thin"]
)
def test_support_vectors_are_sparse_after_any_sparse_fit(device, rows, kernel):
    model = xpml.SVC(kernel=kernel, backend=device).fit(rows, y)
    vectors = model.support_vectors_
    assert isinstance(vectors, sparse.csr_matrix)
    assert_array_equal(vectors.toarray(), rows.toarray()[model.support_])
    assert not vectors.data.flags.writeable
    assert kernel != "linear" or isinstance(model.coef_, np.ndarray)


def test_a_float32_model_shows_float32_and_keeps_its_digits():
    rows = (X + 1e4).astype(np.float32)
    narrow, wide = (
        xpml.SVR(kernel="linear", tol=1e-9).fit(a, y) for a in (rows, rows.astype(float))
    )
    assert {narrow.coef_.dtype, narrow.intercept_.dtype, narrow.dual_coef_.dtype} == {rows.dtype}
    assert_allclose(narrow.predict(rows), wide.predict(rows), atol=1e-6)


def test_a_precomputed_model_does_not_keep_the_matrix_alive():
    assert xpml.SVC(kernel="precomputed").fit(X @ X.T, y)._fitted.support_vectors_.base is None


def as_version_1(model, **changes):
    """The model after a passage through the fields that version 1 gave it."""
    record = model._fitted
    state = {name: getattr(model, name) for name in PUBLIC.split() if hasattr(model, name)}
    state |= {
        "support_vectors_": ops.as_dense(record.support_vectors_),
        "_coef": record.dual_coef,
        "_intercept": record.intercept,
        "_form": tuple(record.kernel),
        "_counts": tuple(model.n_support_.tolist()) if "classes_" in state else None,
    }
    if "classes_" in state:
        state["_sigmoids"] = record.sigmoids
    if "coef_" in state:
        state |= {"_w": record.normals, "_origin": record.origin}
    old = object.__new__(type(model))
    old.__setstate__(model.__getstate__() | {"version": 1, "state": state | changes, "sparse": {}})
    return old


@pytest.mark.parametrize("kernel", ["rbf", "linear", rbf_kernel])
@pytest.mark.parametrize("kind", [xpml.SVC, xpml.SVR])
def test_version_1_stored_full_sparse_rows_densely(kind, kernel):
    model = kind(kernel=kernel).fit(sparse.csr_array(X), y)
    function = {"_kernel": kernel} if callable(kernel) else {}
    with ops.host_job():
        old = as_version_1(model, _was_sparse=True, **function)
    assert_array_equal(old.support_vectors_.toarray(), X[model.support_])
    assert_array_equal(values(old, X), values(model, X))
    assert all(old._fitted.rules().values())


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (xpml.SVC, {"_counts": (1, 2, 3)}),
        (xpml.SVC, {"shape_fit_": (60, 99)}),
        (xpml.SVR, {"_counts": (1,)}),
        (xpml.SVR, {"n_support_": np.int32([0])}),
    ],
)
def test_a_dropped_field_of_version_1_must_agree_with_the_rest(kind, changes):
    with pytest.raises(ValueError, match="not those of format version 1"):
        as_version_1(kind().fit(X, y), **changes)


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"kernel": ops.KernelForm("cubic")}, "kernel is known"),
        ({"kernel": ops.KernelForm("callable")}, "kernel is known"),
        ({"kernel": ops.KernelForm("rbf", -1.0)}, "finite numbers"),
        ({"kernel": ops.KernelForm("rbf", 1.0, np.inf)}, "finite numbers"),
        ({"kernel": ops.KernelForm("linear")}, "just the linear kernel"),
        ({"kernel": ops.KernelForm("precomputed")}, "suit the kernel"),
        ({"works_sparsely": True}, "sparse vectors"),
        ({"one_vs_one": False}, "machines suit"),
        ({"n_support_": np.int32([1, 1, 1])}, "sums to"),
        ({"sigmoids": np.ones((2, 2))}, "have a sigmoid"),
    ],
)
def test_fields_that_do_not_fit_each_other_are_refused(changes, rule, tmp_path):
    model = xpml.SVC().fit(X, y)
    model._fitted = replace(model._fitted, **changes)
    with pytest.raises(ValueError, match=rule):
        xpml.save(model, tmp_path / "model.xpml")


def test_no_twin_is_chosen_in_the_solvers_loop(monkeypatch):
    monkeypatch.delenv("XPML_TUNED", raising=False)
    choices = []
    choose = Primitive.current_twin
    monkeypatch.setattr(Primitive, "current_twin", lambda self: choices.append(1) or choose(self))

    def count(max_iter):
        choices.clear()
        with pytest.warns(xpml.ConvergenceWarning):
            xpml.SVC(max_iter=max_iter).fit(normal(3000, 4), normal(3000, seed=1) > 0)
        return len(choices)

    assert count(2) == count(6)
