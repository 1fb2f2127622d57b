"""The merging loop is its own twin, so both forms are held to each method's definition."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from tests.support import normal
from xpml import ops
from xpml.ops import LinkageMethod, dendrogram

X = normal(16, 3)
D = cdist(X, X)


def height(method, a, b):
    """Between two clusters, each of which is a weight for every row. It uses no update rule."""
    distances = D[np.ix_(a > 0, b > 0)]
    between_centres = np.linalg.norm(a @ X - b @ X)
    na, nb = distances.shape
    return {
        "single": distances.min(),
        "complete": distances.max(),
        "average": distances.mean(),
        "weighted": a @ D @ b,
        "ward": between_centres * math.sqrt(2 * na * nb / (na + nb)),
        "centroid": between_centres,
        "median": between_centres,
    }[str(method)]


def union(method, a, b):
    if str(method) in ("weighted", "median"):
        return (a + b) / 2
    return (a + b > 0) / np.count_nonzero(a + b)


def merge_closest(method, ceiling=math.inf):
    with ops.host_job():
        return ops.merge_closest(method, D.copy(), np.ones(len(X)), ceiling)


@pytest.mark.parametrize("method", LinkageMethod, ids=str)
def test_each_merge_joins_the_closest_pair(method, device):
    clusters = dict(enumerate(np.eye(len(X))))
    for (a, b), found in zip(*merge_closest(method), strict=True):
        least = min(height(method, *pair) for pair in itertools.combinations(clusters.values(), 2))
        assert_allclose([found, height(method, clusters[a], clusters[b])], least, rtol=1e-12)
        clusters[a] = union(method, clusters[a], clusters.pop(b))
    assert len(clusters) == 1


def test_merging_stops_above_the_ceiling(device):
    pairs, heights = merge_closest(LinkageMethod.AVERAGE)
    assert_array_equal(merge_closest(LinkageMethod.AVERAGE, heights[5])[0], pairs[:6])


def test_heights_below_zero_are_in_order_too(device):
    """A metric of the user's own may give those."""
    pairs, heights = merge_closest(LinkageMethod.AVERAGE)
    with ops.host_job():
        found = ops.merge_closest(LinkageMethod.AVERAGE, D - 2, np.ones(len(X)), math.inf)
    assert_array_equal(found[0], pairs)
    assert_allclose(found[1], heights - 2)


def test_the_loop_resumes_after_each_check_for_ctrl_c(device, monkeypatch):
    pairs, _ = merge_closest(LinkageMethod.CENTROID)
    checks = []
    monkeypatch.setattr(dendrogram, "ENTRIES_PER_CALL", 0)
    monkeypatch.setattr(dendrogram, "stop_if_cancelled", lambda: checks.append(1))
    assert_array_equal(merge_closest(LinkageMethod.CENTROID)[0], pairs)
    assert len(checks) > len(pairs)


def along_chain(method, matrix):
    with ops.host_job():
        return ops.merge_along_chain(method, matrix.copy(), np.ones(len(matrix)))


@pytest.mark.parametrize("method", sorted(set(LinkageMethod) - set(ops.WITH_INVERSIONS)), ids=str)
def test_the_chain_resumes_and_finds_the_closest_pairs(method, device, monkeypatch):
    monkeypatch.setattr(dendrogram, "ENTRIES_PER_CALL", 0)
    assert_allclose(np.sort(along_chain(method, D)[1]), merge_closest(method)[1], rtol=1e-12)


def test_the_chain_does_not_run_in_a_circle(device):
    """A product's rounding leaves a matrix a little unsymmetric."""
    tiny = 1e-15
    matrix = 1 - tiny * np.array([[0, 1, 0], [0, 0, 2], [3, 0, 0]])
    pairs, heights = along_chain(LinkageMethod.AVERAGE, matrix)
    assert pairs.tolist() == [[2, 1], [2, 0]]
    assert heights[0] <= heights[1]
