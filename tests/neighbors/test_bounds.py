"""No bound passes the true distance, whatever the rows' scale, offset or outliers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.neighbors.test_search import KINDS
from tests.support import host, plain_distances
from xpml import ops
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search.exact import nearest, pairs_within
from xpml.neighbors.search.screens import MinkowskiScreen, ProductScreen, TreeScreen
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
def test_a_screens_scores(quick_device, rows, p):
    queries, points = (Points(quick_device.asarray(a)) for a in rows)
    screen = MinkowskiScreen(points, p)
    if p == 2:
        screen = ProductScreen(points, ShiftScale.around(points.X), quick_device.xp.float32, True)
    scores, columns = (host(a, quick_device) for a in screen.lowest(queries, 6))
    true = (plain_distances(*rows, p) * screen.scale) ** screen.power
    assert (scores <= np.take_along_axis(true, columns, 1)).all()
    np.put_along_axis(true, columns, np.inf, 1)
    assert (scores.max(axis=1) <= true.min(axis=1)).all()


@pytest.mark.parametrize("run", [45, 7])
def test_bounds_on_the_centres(quick_device, rows, run):
    centres, X = rows[0].astype(np.float64), rows[1]
    shift, scale = ShiftScale.around(quick_device.asarray(X))
    arrays = map(quick_device.asarray, (X, centres))
    found = ops.nearest_centres(*arrays, ops.Forms(), shift, scale, run)
    labels, upper, lower = (host(a, quick_device) for a in found)
    true, every = plain_distances(X, centres) * scale, np.arange(len(X))
    assert (true[every, labels] <= upper).all()
    true[every, labels] = np.inf
    assert (lower[:, np.arange(45) // run] <= true).all()


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_a_tree_lists_all_within_a_limit(quick_device, rows, p):
    queries, points = (Points(quick_device.asarray(a)) for a in rows)
    true = plain_distances(*rows, p)
    limits, listed = np.sort(true)[:, 9], np.zeros(true.shape, bool)
    screen = TreeScreen(ops.Tree.on(points, p))
    for i, j, _ in pairs_within(screen, queries, quick_device.asarray(limits)):
        listed[host(i, quick_device), host(j, quick_device)] = True
    assert listed[true <= limits[:, None]].all()


def test_a_tree_skips_the_own_group_and_finds_all_within_reach(quick_device, rows):
    groups, true = rows[1][:, 0] >= np.median(rows[1][:, 0]), plain_distances(*rows[1:] * 2)
    true[groups[:, None] == groups] = np.inf
    reach = true.min(axis=1) * (1 + 1e-12)
    points = Points(quick_device.asarray(rows[1]), quick_device.asarray(groups.astype(np.int64)))
    queries = points._replace(reach=quick_device.asarray(reach))
    found = nearest(TreeScreen(ops.Tree.on(points, 2.0)), queries, 1).columns
    assert_array_equal(host(found, quick_device)[:, 0], true.argmin(axis=1))
