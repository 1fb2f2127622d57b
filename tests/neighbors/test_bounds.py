"""No bound passes the true distance, whatever the rows' scale, offset or outliers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.neighbors.test_search import KINDS, search_tree, trees_on
from tests.support import host, plain_distances
from xpml import ops
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search.exact import pairs_within
from xpml.neighbors.search.filters import MinkowskiFilter, ProductFilter
from xpml.ops import Points


@pytest.fixture(params=[(kind, seed) for kind in KINDS for seed in range(2)], ids=str)
def rows(request, quick_device):
    """Queries, some of them far outside or equal to a point, and points; inside a job."""
    kind, seed = request.param
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    X = KINDS[kind](random.standard_normal((700, random.integers(1, 32))), random)
    X[:5] *= 30
    X = X.astype([np.float32, np.float64][seed])
    with ops.job(quick_device):
        yield X[:45], X[35:]


@pytest.mark.parametrize("p", [1, 2])
def test_a_filters_scores(quick_device, rows, p):
    queries, points = (Points(quick_device.asarray(a)) for a in rows)
    bounds = MinkowskiFilter(points, p)
    if p == 2:
        bounds = ProductFilter(points, ShiftScale.around(points.X), quick_device.xp.float32)
    scores, columns = (host(a, quick_device) for a in bounds.lowest_scores(queries, 6))
    true = (plain_distances(*rows, p) * bounds.scale) ** bounds.power
    assert (scores <= np.take_along_axis(true, columns, 1)).all()
    np.put_along_axis(true, columns, np.inf, 1)
    assert (scores.max(axis=1) <= true.min(axis=1)).all()


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_a_tree_lists_all_within_a_limit(quick_device, rows, p):
    queries, points = (Points(quick_device.asarray(a)) for a in rows)
    true = plain_distances(*rows, p)
    limits = np.sort(true)[:, 9]
    for tree in trees_on(points, p, quick_device):
        listed = np.zeros(true.shape, bool)
        for i, j, _ in pairs_within(tree, queries, quick_device.asarray(limits)):
            listed[host(i, quick_device), host(j, quick_device)] = True
        assert listed[true <= limits[:, None]].all()


def test_a_tree_skips_the_own_group_and_finds_all_within_reach(quick_device, rows):
    X = rows[1][:300]
    groups = X[:, 0] >= np.median(X[:, 0])
    true = plain_distances(X, X)
    true[groups[:, None] == groups] = np.inf
    reach = true.min(axis=1) * (1 + 1e-12)
    points = Points(quick_device.asarray(X))
    grouped = points._replace(groups=quick_device.asarray(groups.astype(np.int64)))
    queries = grouped._replace(reach=quick_device.asarray(reach)).take(slice(None, None, 5))
    for tree in trees_on(points, 2.0, quick_device):
        found = search_tree(tree.regrouped(grouped), queries, 1).columns
        assert_array_equal(host(found, quick_device)[:, 0], true.argmin(axis=1)[::5])
