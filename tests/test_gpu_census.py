"""Small forms of the GPU census, each held to a budget and to NumPy's answer."""

import pytest

from benchmarks.gpu_census import cost, measure
from benchmarks.gpu_census.jobs import JOBS, WORKLOADS
from tests.support import normal
from xpml import ops

FRACTION = 0.04  # of the rows
BUDGETS = {name: (job.launches, job.waits) for name, job in WORKLOADS.items()}


@pytest.mark.filterwarnings("ignore:K-means stopped at max_iter", "ignore:Graph is not")
@pytest.mark.parametrize("name", BUDGETS)
def test_a_small_form(mock_gpu, name):
    ops.tuned_status(mock_gpu)  # checks every twin now, and not inside the count
    spent, agrees = measure.count(JOBS[name], mock_gpu, FRACTION)
    launches, waits = BUDGETS[name]
    assert agrees
    assert len(spent.launches) <= launches
    assert spent.waits.total() <= waits


def test_the_price_of_a_product_a_thin_launch_and_a_wait(mock_gpu):
    X = mock_gpu.asarray(normal(100_000, 8))
    with cost.counting() as spent:
        float((X.T @ X)[0, 0])
        mock_gpu.xp.sum(X, axis=0)  # in one block
    product = 2 * X.nbytes / 3e12 + 2 * 100_000 * 8 * 8 / 60e12
    expected = 2 * 10e-6 + 20e-6 + product + X.nbytes / 25e9
    assert spent.seconds(cost.H100) == pytest.approx(expected, rel=1e-3)
