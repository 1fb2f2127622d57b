"""Principal components on every route, against scikit-learn's full SVD."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import decomposition

import xpml
from benchmarks import datasets
from tests.support import normal, sparse_rows
from xpml import ops
from xpml.decomposition import components
from xpml.linalg.lanczos import lanczos

FIELDS = "components_ mean_ explained_variance_ explained_variance_ratio_ singular_values_"


def assert_like_sklearn(model, X, tolerance=1e-8):
    theirs = decomposition.PCA(model.n_components, whiten=model.whiten, svd_solver="full").fit(X)
    for name in [*FIELDS.split(), "noise_variance_"]:
        assert_allclose(
            xpml.to_numpy(getattr(model, name)),
            getattr(theirs, name),
            1e-9,
            tolerance,
            err_msg=name,
        )
    assert_allclose(Z := model.transform(X), theirs.transform(X), 1e-9, 100 * tolerance)
    assert_allclose(model.inverse_transform(Z), theirs.inverse_transform(Z), 1e-9, 100 * tolerance)
    return theirs


@pytest.mark.parametrize("shape", [(50, 9), (12, 40)], ids=["tall", "wide"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("params", [{"n_components": 3}, {"n_components": 0.8, "whiten": True}])
def test_like_sklearn(shape, sparse, params, device, always_sparse):
    X = sparse_rows(*shape).toarray()
    X[:, 2] += 100
    model = xpml.PCA(backend=device, **params).fit(scipy.sparse.csr_array(X) if sparse else X)
    theirs = assert_like_sklearn(model, X)
    theirs.whiten = False  # which in scikit-learn wrongly changes the covariance
    assert_allclose(model.score_samples(X), theirs.score_samples(X))
    assert_allclose(model.get_covariance(), theirs.get_covariance(), atol=1e-10)
    assert_allclose(model.get_precision(), theirs.get_precision(), atol=1e-8)


@pytest.mark.parametrize("shape", [(260, 200), (200, 260)], ids=["tall", "wide"])
@pytest.mark.parametrize("sparse", [False, True])
def test_few_directions_by_iteration(shape, sparse, quick_device, always_sparse, monkeypatch):
    for name in ("MAX_DENSE", "MAX_SPARSE"):
        monkeypatch.setattr(components, name, 0)
    X = sparse_rows(*shape)
    model = xpml.PCA(5, backend=quick_device).fit(X if sparse else X.toarray())
    assert_like_sklearn(model, X.toarray(), 1e-7)


@pytest.mark.parametrize("shape", [(30, 8), (8, 30), (30, 30)])
@pytest.mark.parametrize("sparse", [False, True])
def test_all_directions_are_orthonormal_whatever_the_rank(shape, sparse, device, always_sparse):
    X = normal(shape[0], 3) @ normal(3, shape[1], seed=1) * (np.arange(shape[1]) < 5)
    model = xpml.PCA(backend=device).fit(scipy.sparse.csr_array(X) if sparse else X)
    assert_allclose(model.components_ @ model.components_.T, np.eye(min(shape)), atol=1e-12)
    assert model.singular_values_[3:].max() < 1e-12
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12)
    with pytest.raises(ValueError, match="singular"):
        model.score(X)


@pytest.mark.parametrize("shape", [(200, 6), (7, 200)], ids=["tall", "wide"])
def test_small_variances_keep_their_digits(shape):
    U, V = (np.linalg.qr(A - A.mean(axis=0))[0] for A in (normal(shape[0], 5), normal(shape[1], 5)))
    singular = np.array([1, 1e-2, 1e-4, 1e-6, 1e-7])
    assert_allclose(xpml.PCA(5).fit(U * singular @ V.T).singular_values_, singular, rtol=1e-3)


@pytest.mark.parametrize(
    "spectrum",
    [
        np.linspace(1, 0, 300),
        np.repeat([3, 2, 0], [4, 4, 292]),
        np.zeros(300),
        np.minimum(np.linspace(1.05, 0, 300), 1),
    ],
    ids=["flat", "repeated", "zero", "often-repeated"],
)
def test_lanczos(spectrum):
    with ops.job(xpml.get_backend("numpy")):
        values, V = lanczos(lambda V: spectrum[:, None] * V, spectrum, 300, 12, 1e-10)
    assert_allclose(values, spectrum[:12], atol=1e-12)
    assert_allclose(V.T @ V, np.eye(12), atol=1e-12)
    assert_allclose(spectrum[:, None] * V, V * values, atol=1e-9)


def test_dask_and_memory_maps(tmp_path, small_tiles):
    X = normal(400, 7) * np.arange(1, 8)
    np.save(tmp_path / "X.npy", X)
    lazy = pytest.importorskip("dask.array").from_array(X, (90, 7))
    for rows in (np.load(tmp_path / "X.npy", mmap_mode="r"), lazy):
        model = xpml.PCA(3).fit(rows)
        assert_allclose(
            np.asarray(model.transform(rows)), assert_like_sklearn(model, X).transform(X)
        )


def test_edits_are_followed():
    model, X = xpml.PCA(2), normal(30, 4)
    before = model.fit_transform(X)
    model.components_[0] *= -1
    model.mean_ = model.mean_ + 1
    assert_allclose(model.transform(X + 1), before * [-1, 1])


@pytest.mark.data
def test_public_sets():
    for X in (
        datasets.mnist("t10k")[0][:3000].astype(float),
        np.load(datasets.ROOT / "nci60/NCI60data.npy"),
    ):
        assert_like_sklearn(xpml.PCA(20).fit(X), X, 1e-7)
    text = datasets.reuters()[0]
    expected = decomposition.PCA(20, random_state=0).fit(text).components_
    assert_allclose(xpml.PCA(20).fit(text).components_, expected, atol=1e-7)


@pytest.mark.parametrize("shape", [(60, 4), (6, 40)])
def test_the_noise_beside_a_dominant_column(shape):
    X = normal(*shape) * np.r_[1e9, np.ones(shape[1] - 1)]
    expected = decomposition.PCA(1, svd_solver="full").fit(X).noise_variance_
    assert xpml.PCA(1).fit(X).noise_variance_ == pytest.approx(expected, rel=1e-5)
