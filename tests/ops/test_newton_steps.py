"""The steps of the linear SVMs' Newton method, or their twins, each against its own certificate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import host, normal
from xpml import ops, to_numpy

ROWS, MACHINES = 130, 3
STIFFNESS = np.array([0.5, 2.0, 40.0])
LOW = np.where(np.arange(ROWS)[:, None] % 3 == 0, -np.inf, normal(ROWS, MACHINES))
HIGH = np.where(np.arange(ROWS)[:, None] % 3 == 1, np.inf, normal(ROWS, MACHINES) + 0.5)
COST = normal(ROWS, MACHINES, seed=1) ** 2
SCORES = normal(ROWS, MACHINES, seed=2)
both_losses = pytest.mark.parametrize("squared", [True, False])


@pytest.fixture(autouse=True)
def _in_a_job(device):
    with ops.job(device):
        yield


def loss_on(device, squared):
    margins = ops.Margins(*map(device.asarray, (LOW, HIGH, COST)))
    return margins, ops.UnitLoss(squared, device.asarray(STIFFNESS))


def slopes(scores, squared):
    unclipped = STIFFNESS * (scores - np.clip(scores, LOW, HIGH))
    return COST * (unclipped if squared else np.clip(unclipped, -1, 1))


def curvatures(scores, squared):
    return (slopes(scores + 1e-7, squared) - slopes(scores - 1e-7, squared)) / 2e-7


@both_losses
def test_the_loss_less_its_smoothing_is_the_lagrangian(device, squared):
    intercept, offsets = normal(MACHINES), normal(ROWS, MACHINES, seed=3) / 4
    point = map(device.asarray, (SCORES - intercept, intercept, offsets))
    found = ops.loss_terms(*loss_on(device, squared), *point, 0.5)
    shifted, g, second, sums = (host(a, device) for a in found)
    assert_allclose(shifted, SCORES + offsets, atol=1e-14)
    assert_allclose(g, slopes(shifted, squared), atol=1e-14)
    assert_allclose(second, curvatures(shifted, squared), atol=1e-5)

    loss, capped_loss, smoothing, linear, quadratic = sums
    sizes = np.abs(SCORES - np.clip(SCORES, LOW, HIGH))
    power = 2 if squared else 1
    assert_allclose(loss, (COST * sizes**power).sum(axis=0))
    assert_allclose(capped_loss, (COST * np.minimum(sizes, 0.5) ** power).sum(axis=0))
    assert_allclose(loss - smoothing, (g * (SCORES - intercept)).sum(axis=0) + linear - quadratic)


@both_losses
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_best_shift_balances_the_slopes(device, squared, offset):
    shift = ops.best_shift(*loss_on(device, squared), device.asarray(SCORES + offset))
    g = slopes(SCORES + offset + host(shift, device), squared)
    assert_allclose(g.sum(axis=0) / np.abs(g).sum(axis=0), 0, atol=1e-12 + 1e-14 * offset)


@both_losses
@pytest.mark.parametrize("free_intercept", [True, False])
@pytest.mark.parametrize("size", [1e-6, 1.0, 1e6])
def test_a_line_search_ends_where_the_slope_vanishes(device, squared, free_intercept, size):
    """The last machine's direction is uphill."""
    change = -size * slopes(SCORES, squared) * [1, 1, -1]
    weights = curvatures(SCORES, squared)
    drift = -np.average(change, 0, weights) if free_intercept else np.zeros(MACHINES)
    first, second = np.full(MACHINES, 0.1 * size), np.full(MACHINES, size**2)

    def derivative(lengths):
        g = slopes(SCORES + lengths * (change + drift), squared)
        return (g * (change + drift)).sum(axis=0) + first + lengths * second

    margins, unit_loss = loss_on(device, squared)
    line = map(device.asarray, (SCORES, weights, change))
    parabola = device.asarray(first), device.asarray(second)
    step = ops.line_search(margins, free_intercept, unit_loss, *line, parabola, derivative(0))
    lengths, taken, found_drift, shift = map(to_numpy, step)
    assert lengths.tolist() == taken.tolist()
    assert lengths[2] == 0
    assert (np.abs(derivative(lengths)) <= 1e-4 * np.abs(derivative(0)))[:2].all()
    assert_allclose(found_drift, drift)
    if free_intercept:
        g = slopes(SCORES + lengths * (change + drift) + shift, squared)
        assert_allclose(g.sum(axis=0), 0, atol=1e-9)


def directions(device, X, weights, gradient, bias, free_intercept):
    machines = list(range(weights.shape[1]))
    grams = ops.weighted_grams.bind(device.asarray(X), None)(device.asarray(weights), machines)
    systems = grams, device.asarray(np.ones((1, len(machines)))), device.asarray(gradient)
    found, is_accurate = ops.solve_newton_systems(bias, free_intercept, *systems, machines)
    return host(found, device), is_accurate


@pytest.mark.parametrize(("bias", "free_intercept"), [(0.0, True), (0.0, False), (3.0, False)])
@pytest.mark.parametrize("d", [1, 7, 22])
def test_newtons_system_is_solved_in_any_units(device, bias, free_intercept, d):
    units = np.append(10.0 ** (np.arange(d) % 9), 1)
    X = (normal(ROWS, d) + 1) * units[:d]
    weights = np.maximum(SCORES, 0)
    gradient = normal(d + 1, MACHINES, seed=4) * units[:, None]
    found, is_accurate = directions(device, X, weights, gradient, bias, free_intercept)
    assert is_accurate.all()
    for direction, w, g in zip(found, weights.T, gradient.T, strict=True):
        A = np.column_stack([X, np.full(ROWS, bias)])
        A -= np.average(A, 0, w) if free_intercept else 0
        assert_allclose(direction + A.T @ (w * (A @ direction)), -g, rtol=1e-9)


def test_a_solution_that_the_jitter_decides_is_flagged(device):
    X = np.repeat(1e12 * normal(ROWS, 1), 2, axis=1)
    gradient = np.array([[1.0], [-1.0], [0.0]])
    assert not directions(device, X, np.ones((ROWS, 1)), gradient, 0.0, False)[1].any()
