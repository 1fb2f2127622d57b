"""The interior point method, for whole problems whose kernel matrix has a low rank.

With few columns and a large C, working sets undo each other's work for thousands of rounds.
Mehrotra's predictor and corrector take some twenty Newton steps whatever C is. With K = F'F, each
costs the rows times the square of the rank (Ferris and Munson, 2002).
"""

from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, arange, as_float64, namespace
from xpml.linalg.cholesky import diagonal_of, plus_diagonal
from xpml.svm.dual.gram import Gram
from xpml.svm.dual.low_rank import pivoted_cholesky
from xpml.svm.dual.problem import Dual

MAX_RANK = 768
MAX_FACTOR_ENTRIES = 2**22  # 32 MB
ERROR_FRACTION = 0.1  # of the goal: the most that F's error in one entry may add to a gradient
MIN_ERROR = 1e-13  # in units of |K|; a smaller one is lost in the rounding of F
MAX_STEPS = 80
TASK_MULTIPLIERS = 1024  # with fewer, adding up the tasks' matrices takes a large part of the time
JITTER = 1e-15  # of the normal equations' diagonal, so that rounding cannot make them singular
TO_BOUNDARY = 0.995  # the fraction of the way to the nearest bound that a step may go
VIOLATION_FRACTION = 0.02  # of the goal; the last step, onto the bounds, adds many of these up


class Point(NamedTuple):
    """Or a direction. Both fields are (2, m): for the lower bounds, and for the upper."""

    slacks: Array  # the distances from the bounds
    prices: Array  # the bounds' Lagrange multipliers

    def plus(self, length: Array, direction: "Point") -> "Point":
        """The point so far along a direction."""
        return Point(*[own + length * step for own, step in zip(self, direction, strict=True)])

    def max_length(self, direction: "Point") -> Array:
        """The longest step, up to 1, that keeps all entries positive."""
        xp = namespace(self.slacks)
        rates = xp.maximum(-direction.slacks / self.slacks, -direction.prices / self.prices)
        return 1 / xp.maximum(xp.max(rates) / TO_BOUNDARY, 1.0)

    def complementarity(self) -> Array:
        """The mean product of a slack and its price, which is 0 at the optimum."""
        return namespace(self.slacks).mean(self.slacks * self.prices)


class Quadratic(NamedTuple):
    """Minimise |factor @ x|² / 2 + linear @ x over low <= x <= high, with sides @ x = 0."""

    factor: Array  # (rank, m)
    sides: Array  # (sides, m): 1 at the entries of each
    linear: Array
    low: Array
    high: Array


class NewtonSystem:
    """At one point. Eliminating x and the prices leaves the normal equations, for the move of u."""

    def __init__(
        self,
        A: Array,
        is_factor: Array,
        point: Point,
        reduced: Array,
        residual: Array,
        ridge: float,
    ) -> None:
        """The ridge bounds the weights, and does not move the optimum."""
        xp = namespace(A)
        self.A = A
        self.point = point
        self.reduced = reduced
        self.residual = residual
        self.weights = 1 / (xp.sum(point.prices / point.slacks, axis=0) + ridge)

        def part_of_matrix(span: slice) -> Array:
            scaled = A[:, span] * xp.sqrt(self.weights[span])
            return scaled @ scaled.T

        matrix = ops.sum_tiles(part_of_matrix, A.shape[1], TASK_MULTIPLIERS)
        self.matrix = plus_diagonal(matrix, is_factor + JITTER * diagonal_of(matrix))

    def direction(self, products: Array | float) -> tuple[Point, Array]:
        """To where each slack times its price is as given. Returns the move of u too."""
        xp = namespace(self.A)
        slacks, prices = self.point
        pulls = products / slacks
        right = pulls[0, :] - pulls[1, :] - self.reduced
        du = xp.linalg.solve(self.matrix, self.A @ (self.weights * right) + self.residual)
        dx = self.weights * (right - du @ self.A)
        d_slacks = xp.stack([dx, -dx])
        return Point(d_slacks, pulls - prices - prices / slacks * d_slacks), du


def interior_solution(gram: Gram, dual: Dual, linear: Array, goal: float) -> Dual | None:
    """A better point of one problem, near its optimum; None if K's rank is too high for that.

    `gram` is in float64, and takes all sides of the problem in one row.
    """
    xp = namespace(linear)
    whole = Dual(*[xp.reshape(field, (1, -1)) for field in dual])
    used = xp.nonzero(whole.low[0, :] < whole.high[0, :])[0][None, :]
    rows, low, high, coef, _ = whole.entries(used)
    max_error = ERROR_FRACTION * goal / float(xp.max(high - low))
    max_rank = min(MAX_RANK, MAX_FACTOR_ENTRIES // rows.shape[1])
    if max_error < MIN_ERROR * gram.max_value:
        return None
    factor = pivoted_cholesky(gram, rows, max_error, max_rank)
    if factor is None:
        return None

    def gradient_at(point: Array) -> Array:
        products = gram.times_nonzero(whole.rows, whole.rows, xp.reshape(point, (1, -1)))
        return xp.reshape(products, linear.shape) + linear

    n_sides, side_size = linear.shape
    sides = as_float64(used // side_size == arange(used, n_sides)[:, None])
    gradient = gradient_at(dual.coef)  # exact, so that F's error counts only for the move
    used_gradient = ops.take_along(xp.reshape(gradient, (1, -1)), used)
    vectors = [vector[0, :] for vector in (used_gradient, low - coef, high - coef)]
    move, reduced = _newton_steps(
        Quadratic(factor, sides, *vectors), max_error, gram.max_value, VIOLATION_FRACTION * goal
    )

    # One projected gradient step puts the multipliers that are all but at a bound onto it.
    target = xp.zeros_like(whole.coef)
    ops.put_along(target, used, (move - reduced / gram.max_value)[None, :])
    target = xp.reshape(target, linear.shape)
    found = dual.moved(ops.project(target, dual.low - dual.coef, dual.high - dual.coef))
    new_gradient = gradient_at(found)
    is_better = float(xp.sum((found - dual.coef) * (gradient + new_gradient))) < 0
    return dual._replace(coef=found, gradient=new_gradient) if is_better else None


def _newton_steps(
    problem: Quadratic, ridge: float, max_value: float, max_violation: float
) -> tuple[Array, Array]:
    """The minimum x, and the reduced gradient there: the gradient less each side's constant."""
    factor, sides, linear, low, high = problem
    xp = namespace(factor)
    A = xp.concat([factor, sides])
    is_factor = as_float64(arange(A, A.shape[0]) < factor.shape[0])

    x = (low + high) / 2
    u = xp.zeros_like(is_factor)  # it becomes factor @ x, followed by the sides' constants
    slacks = xp.stack([x - low, high - x])
    point = Point(slacks, xp.ones_like(slacks) * (xp.mean(xp.abs(linear)) + max_violation))
    for _ in range(MAX_STEPS):
        ops.stop_if_cancelled()
        reduced = linear + u @ A
        residual = A @ x - is_factor * u
        room = max_value * point.slacks
        projected_gradient = xp.minimum(xp.maximum(reduced, -room[1, :]), room[0, :])
        violation = xp.max(xp.maximum(xp.abs(projected_gradient), xp.abs(residual @ A)))
        if not float(violation) > max_violation:
            break

        system = NewtonSystem(A, is_factor, point, reduced, residual, ridge)
        predictor, _ = system.direction(0.0)
        mu = point.complementarity()
        predicted = point.plus(point.max_length(predictor), predictor).complementarity()
        centre = mu * (predicted / mu) ** 3
        step, du = system.direction(centre - predictor.slacks * predictor.prices)
        length = point.max_length(step)
        point = point.plus(length, step)
        x = x + length * step.slacks[0, :]
        u = u + length * du
    return x, linear + u @ A
