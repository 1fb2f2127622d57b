"""The centres of a fitted K-means: editing them, storing them, and going on from them."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import xpml
from tests.support import normal
from xpml import ops
from xpml.backend import NUMPY
from xpml.cluster.kmeans.fitted import FittedKMeans, FittedMiniBatchKMeans
from xpml.core.stored import build_record, upgrade_state

X = normal(60, 4) + 3 * (np.arange(60) % 3)[:, None]
EDITABLE = pytest.mark.parametrize("kind", [xpml.KMeans, xpml.MiniBatchKMeans])
METRICS = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def sparse_rows(width, offset=0.0):
    """X in the first of so many columns, of which the last holds a constant."""
    rows = sp.lil_array((60, width))
    rows[:, :4] = X
    rows[:, -1] = offset
    return rows.tocsr()


@EDITABLE
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("rows", [X.astype("f4"), sparse_rows(300)], ids=["dense", "sparse"])
def test_a_centre_that_is_not_finite_is_named(device, kind, value, rows):
    model = kind(3, random_state=0, backend=device).fit(rows)
    model.cluster_centers_[1, 2] = value
    for method in {"predict", "transform", "score", "partial_fit"} & set(dir(model)):
        with pytest.raises(ValueError, match=r"cluster_centers_ contains .* row 1, column 2"):
            getattr(model, method)(rows)


@METRICS
@pytest.mark.parametrize("width", [6, 300])
def test_an_edit_may_use_columns_that_sparse_rows_did_not(device, always_sparse, metric, width):
    rows = sparse_rows(width, offset=1e3)
    model = xpml.KMeans(3, metric=metric, random_state=0, backend=device).fit(rows)
    model.cluster_centers_[0, 4] = 5
    model.cluster_centers_[2] *= 1.001
    queries = rows.toarray()
    queries[::2, 4] = 5
    queries[::3, width - 2] += 1
    expected = cdist(queries, model.cluster_centers_, metric)
    assert_array_equal(model.predict(sp.csr_array(queries)), expected.argmin(axis=1))
    assert_allclose(model.transform(sp.csr_array(queries)), expected, atol=1e-9)
    errors = expected.min(axis=1) ** (2 if metric == "euclidean" else 1)
    assert model.score(sp.csr_array(queries)) == pytest.approx(-errors.sum())


@EDITABLE
def test_very_wide_centres_stay_sparse_when_they_are_read(kind, monkeypatch):
    monkeypatch.setattr("xpml.core.attributes.MAX_DENSE", 100)
    rows = sparse_rows(300).astype("f4")
    model = kind(3, random_state=0).fit(rows)
    record = model._fitted
    centres = model.cluster_centers_
    assert model._fitted is record
    assert (centres.shape, centres.dtype, centres.flags.writeable) == ((3, 300), "f4", False)
    assert_array_equal(model.predict(rows), model.labels_)
    model.cluster_centers_ = centres[::-1]
    assert not model.cluster_centers_.flags.writeable
    assert_array_equal(model.predict(rows), 2 - model.labels_)


@EDITABLE
def test_a_stored_sparse_fit_is_small_and_can_be_edited_in_place(kind):
    rows = sparse_rows(50_000).astype("f4")
    model = kind(3, random_state=0).fit(rows)
    pickled = pickle.dumps(model)
    assert len(pickled) < 5000
    opened = pickle.loads(pickled)
    assert_array_equal(opened.transform(rows), model.transform(rows))
    opened.cluster_centers_[:] = model.cluster_centers_[::-1]
    assert_array_equal(opened.predict(rows), 2 - model.labels_)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_partial_fit_goes_on_from_an_edit(device, dtype):
    model = xpml.MiniBatchKMeans(1, backend=device)
    model.partial_fit(np.array([[4096.1], [4096.2], [4096.4]], dtype))
    model.cluster_centers_[0, 0] = 1
    assert model.partial_fit(np.array([[5]], dtype)).cluster_centers_[0, 0] == 2
    model.cluster_centers_ = [[0], [10]]
    model.partial_fit(np.array([[1], [12]], dtype))
    assert_array_equal(model.cluster_centers_, np.array([[1], [12]], dtype), strict=True)


def test_partial_fit_under_the_cosine_keeps_the_columns(device, tmp_path):
    model = xpml.MiniBatchKMeans(3, metric="cosine", random_state=0, backend=device)
    model.partial_fit(X[:30]).partial_fit(X[30:])
    assert model.cluster_centers_.shape == (3, 4)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    xpml.save(model, tmp_path / "model.xpml")


def test_partial_fit_warns_of_weights_in_another_order():
    pd = pytest.importorskip("pandas")
    model = xpml.MiniBatchKMeans(3, random_state=0)
    for _ in ("the first batch", "a later one"):
        with pytest.warns(UserWarning, match="sample_weight"):
            model.partial_fit(pd.DataFrame(X), sample_weight=pd.Series(np.arange(60.0))[::-1])


def test_sparse_float32_rows_with_an_offset_get_the_labels_of_the_public_centres(always_sparse):
    rows = np.float32(1e6 + normal(400, 2))
    model = xpml.KMeans(9, random_state=0).fit(sp.csr_array(rows))
    assert_array_equal(model.labels_, cdist(rows, model.cluster_centers_).argmin(axis=1))


def test_the_centres_of_a_tree_cannot_be_changed(device):
    model = xpml.BisectingKMeans(3, random_state=0).fit(device.asarray(X))
    expected = model.transform(X)
    with pytest.raises(AttributeError, match="cannot be edited"):
        model.cluster_centers_ = X[:3]
    if device != NUMPY:
        model.cluster_centers_[...] = 0.0
    assert_array_equal(model.transform(X), expected)


def version_1(centres, form, metric="euclidean"):
    return {
        "n_features_in_": centres.shape[1],
        "cluster_centers_": form(centres.astype("f4")),
        "_centres": form(centres),
        "_metric": metric,
        "labels_": np.zeros(1, np.int32),
        "inertia_": 0.0,
        "n_iter_": 1,
    }


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_digits_that_version_1_kept_beyond_float32_still_count(is_sparse):
    centres = 1e6 + X[:3]
    with ops.job(NUMPY):
        state = version_1(centres, ops.as_sparse if is_sparse else np.asarray)
        if is_sparse:
            state["_shift"] = ops.as_sparse(np.zeros((1, 4)))
        record = build_record(FittedKMeans, upgrade_state(FittedKMeans, 1, state))
        for each in (record, record.placed(NUMPY, NUMPY)):
            assert all(each.rules().values())
            assert each.cluster_centers_.dtype == np.float32
            assert_array_equal(each.codebook().centres[:, :4], centres)


def test_version_1_could_show_a_column_too_many():
    units = np.eye(2, 4)
    state = version_1(units, np.asarray, "cosine")
    state |= {"n_features_in_": 3, "n_steps_": 2, "_counts": np.ones(2), "_seed": 5}
    upgraded = upgrade_state(FittedMiniBatchKMeans, 1, state)
    assert_array_equal(upgraded["cluster_centers_"], units[:, :3])
    with pytest.raises(ValueError, match="suit the metric"):
        upgrade_state(FittedMiniBatchKMeans, 1, state | {"_metric": "euclidean"})
