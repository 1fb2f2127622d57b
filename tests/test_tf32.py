"""With TF32 switched on, the filters use it and stay exact, and no other product does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xpml
from benchmarks.gpu_census.cost import counting
from tests.support import answers, every_estimator, labelled, normal, plain_distances
from xpml import ops, to_numpy


@pytest.fixture
def gpu(mock_gpu, switch_tf32, tune):
    tune(tile=2**16)  # K-means leaves less work than a tile to float64
    return mock_gpu


def tight_clusters(n, d):
    """The squared distances within each are about what TF32 loses of the squared norms."""
    return np.float32(normal(5, d, seed=1)[np.arange(n) % 5] + 0.005 * normal(n, d))


def neighbours_are_exact(gpu):
    X = tight_clusters(400, 70)
    model = xpml.NearestNeighbors(n_neighbors=3, backend=gpu).fit(X[40:])
    expected = plain_distances(X[:40], X[40:]).argsort(axis=1)[:, :3]
    return np.array_equal(model.kneighbors(X[:40])[1], expected)


def labels_are_exact(gpu):
    X = tight_clusters(300, 70)
    model = xpml.KMeans(20, init=X[:20], backend=gpu).fit(X)
    expected = plain_distances(X, model.cluster_centers_).argmin(axis=1)
    return np.array_equal(model.predict(X), expected)


def ward_is_exact(gpu):
    X = tight_clusters(530, 70)  # fewer rows would merge on the host
    return np.allclose(xpml.linkage(X, "ward", backend=gpu), xpml.linkage(X, "ward"), rtol=1e-6)


@pytest.mark.parametrize("is_exact", [neighbours_are_exact, labels_are_exact, ward_is_exact])
@pytest.mark.filterwarnings("ignore:K-means stopped")
def test_results_are_exact_only_with_the_wider_margin(gpu, is_exact, monkeypatch):
    assert is_exact(gpu)
    for module in (ops, ops.augmented, ops.centres):
        monkeypatch.setattr(module, "tf32_margin", lambda X, dtype: 0.0)
    assert not is_exact(gpu)


@pytest.mark.parametrize("d", [1, 7, 300])
def test_the_bounds_hold_where_truncation_takes_most(gpu, d):
    """Each entry is just below a number that TF32 holds."""
    X = np.outer(np.nextafter(np.float32(1 + np.arange(1, 200) / 1024), 0), np.ones(d, "f4"))
    X = np.concatenate([X, -X[:20]])
    with ops.job(gpu):
        rows = ops.augment_for_bounds(gpu.asarray(X), gpu.asarray(np.zeros(d)), 1.0, X.dtype)
        scores = to_numpy(ops.bounding_factor(rows) @ rows.T)
        margins = ops.augmented.margin(rows, X.dtype) + ops.tf32_margin(rows, X.dtype)
    entries = np.float64(X[:, :1])
    shortfall = d * (entries - entries.T) ** 2 - scores
    assert (shortfall >= 0).all()
    assert (shortfall <= 2 * margins * d * (entries**2 + entries.T**2)).all()


def test_the_bounds_on_centres_hold_after_either_pass(gpu):
    X = np.concatenate([tight_clusters(150, 70), np.float32(normal(150, 70))])
    centres = np.float64(X[::15] + 0.001)
    true = plain_distances(X, centres)
    with ops.job(gpu):
        rows = gpu.asarray(X)
        search = ops.CentreSearch(rows[:1], 20, 5, gpu.asarray(np.zeros(70)), 1.0, 1.0)
        packed = ops.centre_packer(search)(gpu.asarray(centres))
        labels, upper, lower = map(to_numpy, ops.nearest_centres.bind(search)(rows, packed))
    assert_array_equal(labels, true.argmin(axis=1))
    assert (true.min(axis=1) <= upper).all()
    assert (upper < lower.min(axis=1)).all()
    true[np.arange(300), labels] = np.inf
    assert (lower[:, np.arange(20) // 5] <= true).all()


def test_a_model_that_was_used_before_the_switch_stays_exact(gpu, switch_tf32):
    X = tight_clusters(400, 70)
    switch_tf32(False)
    model = xpml.NearestNeighbors(n_neighbors=3, backend=gpu).fit(X)
    before = model.kneighbors(X[:40])[1], model.radius_neighbors_graph(X[:40], 0.06).toarray()
    switch_tf32(True)
    assert_array_equal(model.kneighbors(X[:40])[1], before[0])
    assert_array_equal(model.radius_neighbors_graph(X[:40], 0.06).toarray(), before[1])


def test_only_the_filters_multiply_in_float32(gpu):
    """CuPy keeps the digits of a batched product, but torch would not."""
    X, y = labelled(d=70)
    rows = gpu.asarray(np.float32(X / 4))
    packages, sites = set(), set()
    for model in every_estimator():
        with counting() as cost:
            answers(model.fit(rows, y), rows)
        for launch in cost.launches:
            if launch.name.startswith(("gemm float32", "gemm tf32")):
                packages.add(type(model).__module__.split(".")[1])
                sites.add(launch.site)
    assert packages == {"neighbors"}  # K-means leaves so few rows to float64
    assert sites == {"ops/rows.py:inner_products"}


def test_narrow_rows_stay_in_the_fused_kernels_and_in_float32(gpu):
    X = gpu.asarray(np.float32(normal(2000, 30)))
    models = xpml.KMeans(4, random_state=0).fit(X), xpml.NearestNeighbors().fit(X)
    models[1].kneighbors(X[:40])
    with counting() as cost:
        models[0].predict(X)
        models[1].kneighbors(X[:40])
    products = {(launch.name, launch.dtype) for launch in cost.launches if launch.flops}
    assert products == {("nearest_centres", "float32"), ("lowest_products", "float32")}


@pytest.mark.parametrize("replacement", [None, lambda: 0, lambda dtype: "tf32"])
def test_results_are_exact_if_cupy_cannot_be_asked(gpu, replacement, monkeypatch):
    monkeypatch.setattr("cupy._core._routines_linalg.get_compute_type", replacement)
    assert gpu.product_mode() == "coarser"
    assert neighbours_are_exact(gpu)
    assert labels_are_exact(gpu)
