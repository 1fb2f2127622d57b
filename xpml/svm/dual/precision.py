"""Solving with float32 kernel values, and making sure of the gap in float64."""

from xpml import ops
from xpml.backend import Array, namespace
from xpml.svm.dual.gram import Gram, first_where, kernel_sum
from xpml.svm.dual.problem import Dual
from xpml.svm.dual.solver import Run, descend

AIM = 0.9  # of the tolerance, which leaves room for float32's rounding
DOUBT = 10  # a gradient within this many typical rounding errors of violating is computed again
CORRECTIONS = 3  # each gains about a digit in float32; float64, at half the speed, does the rest


def solve_dual(gram: Gram, dual: Dual, linear: Array, tol: Array, run: Run) -> None:
    """Bring `dual`, whose linear term is `linear`, to a float64 gap of at most `tol`, in place.

    There is one tolerance for each problem, (batch, 1).
    """
    xp, exact, goal = namespace(linear), gram.exact(), AIM * tol
    descend(gram, dual, goal, run)
    if gram.rounding == exact.rounding:
        return
    _recompute_doubtful(gram, dual, linear)
    failed = xp.nonzero((dual.gap() > tol)[:, 0])[0]
    if not failed.shape[0]:
        return
    rest, goal = dual.problems(failed), xp.take(goal, failed, axis=0)
    products = kernel_sum(exact, rest.rows, rest.rows, rest.coef)
    rest = rest._replace(gradient=products + xp.take(linear, failed, axis=0))
    for _ in range(CORRECTIONS):
        if bool(xp.any(rest.gap() > goal)):
            _correct(gram, rest, goal, run)
    descend(exact, rest, goal, run)
    dual.set_problems(failed, rest)


def gradient_rounding(gram: Gram, dual: Dual) -> Array:
    """The typical error that the kernel's rounding leaves in a gradient, (batch, 1)."""
    xp = namespace(dual.coef)
    return gram.rounding * xp.sqrt(xp.sum(dual.coef * dual.coef, axis=1, keepdims=True))


def _recompute_doubtful(gram: Gram, dual: Dual, linear: Array) -> None:
    """Take in float64 each gradient that could decide the gap."""
    least, largest = dual.extremes()
    slack = dual.slack(least, largest) - namespace(least).maximum(least - largest, 0.0)
    doubtful = first_where(slack <= DOUBT * gradient_rounding(gram, dual))
    products = kernel_sum(gram.exact(), ops.take_along(dual.rows, doubtful), dual.rows, dual.coef)
    ops.put_along(dual.gradient, doubtful, products + ops.take_along(linear, doubtful))


def _correct(gram: Gram, dual: Dual, goal: Array, run: Run) -> None:
    """Solve for the move from an exact gradient. float32's error then grows only with the move."""
    move = dual.displacement()
    descend(gram, move, goal, run)
    coef = dual.moved(move.coef)
    dual.gradient[...] += kernel_sum(gram.exact(), dual.rows, dual.rows, coef - dual.coef)
    dual.coef[...] = coef
