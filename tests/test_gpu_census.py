"""Small forms of the GPU census, each held to a budget and to NumPy's answer."""

from contextlib import suppress

import pytest

from benchmarks.gpu_census import cost, measure
from benchmarks.gpu_census.jobs import JOBS, WORKLOADS
from tests.support import every_estimator, normal
from xpml import ops

pytestmark = pytest.mark.usefixtures("plain_card")
FRACTION = 0.04  # of the rows
# Launches and waits. The five main workloads keep the budgets of their full size.
BUDGETS = {name: (job.launches, job.waits) for name, job in WORKLOADS.items()} | {
    "NearestNeighbors-50": (49, 6),
    "NearestNeighbors-200": (70, 6),
    "KNeighborsRegressor": (60, 7),
    "KNeighborsTransformer": (43, 8),
    "RadiusClassifier": (46, 12),
    "RadiusRegressor": (55, 12),
    "RadiusTransformer": (46, 10),
    "sparse-knn": (400, 28),
    "SVC": (150, 13),
    "SVC-mnist-3-5": (250, 19),
    "SVC-moons": (3900, 60),
    "SVR": (210, 16),
    "NuSVC": (260, 21),
    "NuSVR": (280, 21),
    "OneClassSVM": (240, 16),
    "sparse-SVC": (550, 36),
    "LinearSVC-2": (290, 43),
    "LinearSVC-10": (350, 55),
    "LinearSVC-hinge": (1700, 260),
    "LinearSVC-l1": (850, 70),
    "LinearSVR": (1300, 200),
    "sparse-LinearSVC": (1200, 75),
    "OLS": (24, 5),
    "OLS-small": (24, 5),
    "OLS-correlated": (65, 8),
    "OLS-inference": (120, 19),
    "Ridge": (23, 5),
    "Ridge-wide": (80, 6),
    "RidgeCV": (55, 8),
    "PCA": (55, 7),
    "PCA-1000": (95, 11),
    "StandardScaler": (37, 11),
    "Nystroem": (80, 8),
    "sparse-OLS": (1300, 35),
    "sparse-Ridge": (340, 26),
    "sparse-PCA": (480, 38),
    "KMeans": (420, 27),
    "MiniBatch": (1300, 38),
    "Bisecting": (650, 160),
    "sparse-KMeans": (700, 45),
    "GaussianMixture": (800, 55),
    "Spectral-knn": (1100, 120),
    "Spectral-rbf": (1200, 120),
    "Agglomerative": (43, 8),
    "single": (42, 7),
    "average": (42, 7),
    "centroid": (43, 8),
    "silhouette": (75, 8),
}


@pytest.mark.filterwarnings("ignore:K-means stopped at max_iter", "ignore:Graph is not")
@pytest.mark.parametrize("name", JOBS)
def test_a_small_form(mock_gpu, name):
    ops.tuned_status(mock_gpu)  # checks every twin now, and not inside the count
    spent, agrees = measure.count(JOBS[name], mock_gpu, FRACTION)
    launches, waits = BUDGETS[name]
    assert agrees
    assert len(spent.launches) <= launches
    assert spent.waits.total() <= waits


def test_every_estimator_is_in_the_census(mock_gpu, monkeypatch):
    missing = {type(model) for model in every_estimator()}

    def note_and_stop(model, *arguments):
        missing.discard(type(model))
        raise StopIteration

    for kind in missing:
        monkeypatch.setattr(kind, "fit", note_and_stop)
    for job in JOBS.values():
        with suppress(StopIteration):
            job.run(mock_gpu, *job.data(0))
    assert not missing


def test_the_price_of_a_product_a_thin_launch_and_a_wait(mock_gpu):
    X = mock_gpu.asarray(normal(100_000, 8))
    with cost.counting() as spent:
        float((X.T @ X)[0, 0])
        mock_gpu.xp.sum(X, axis=0)  # in one block
    product = 2 * X.nbytes / 3e12 + 2 * 100_000 * 8 * 8 / 60e12
    expected = 2 * 10e-6 + 20e-6 + product + X.nbytes / 25e9
    assert spent.seconds(cost.H100) == pytest.approx(expected, rel=1e-3)
