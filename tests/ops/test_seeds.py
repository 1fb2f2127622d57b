import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support import host
from xpml import ops


@pytest.fixture(autouse=True)
def _in_job(device):
    with ops.job(device):
        yield


@pytest.mark.parametrize("n", [1, 3, 256, 1000])
def test_a_row_takes_the_marks_within_its_odds(device, n):
    weights = np.arange(n) % 3.0
    weights[n // 2] += 2048 - weights.sum()  # so that the marks are exact
    places = np.append(np.arange(0, 2048, 31), 2047)
    marks = device.asarray(places / 2048)
    rows = ops.draw_rows(device.asarray(weights), device.asarray(np.full(n, 4.0)), marks)
    assert_array_equal(host(rows, device), np.repeat(np.arange(n), weights.astype(int))[places])


def test_each_seed_is_chosen_after_the_last_and_the_first_among_equals(device):
    squares = np.array([[9.0, 9, 0], [0, 1, 9], [0, 1, 9], [0, 0, 9], [9, 9, 7], [9, 9, 7]])
    arguments = np.ones(3), np.full(3, 9.0), np.arange(10, 16), squares
    seeds, to_nearest = ops.choose_seeds(*map(device.asarray, arguments), 3)
    assert_array_equal(host(seeds, device), [11, 14])
    assert_array_equal(host(to_nearest, device), [0, 1, 7])
