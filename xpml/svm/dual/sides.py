"""Problems in which the multipliers of each sign have a fixed sum of their own: the nu-SVMs'.

Each such side is one row of the `Dual`, so a problem takes two adjacent rows. The projection, the
KKT gap, the working set and shrinking then go row by row as ever. Only K joins the two.
"""

import functools
from collections.abc import Callable

from xpml import ops
from xpml.backend import Array, namespace
from xpml.svm.dual.gram import Gram


class TwoSidedGram(Gram):
    """Takes row numbers and weights by side, (2 batch, m). A block is (batch, 2m, 2m)."""

    n_sides = 2

    def __init__(self, gram: Gram) -> None:
        super().__init__(gram.dtype, gram.max_value, gram.rounding, gram.width)
        self.gram = gram

    @functools.cached_property
    def exact(self) -> Gram:
        return TwoSidedGram(self.gram.exact)

    @property
    def joined(self) -> Gram:
        return self.gram

    def block(self, rows: Array) -> Array:
        return self.gram.block(by_problem(rows, 2))

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        return by_side(self.gram.times(*[by_problem(x, 2) for x in (rows, columns, weights)]), 2)

    def times_nonzero(self, rows: Array, columns: Array, weights: Array) -> Array:
        joined = [by_problem(x, 2) for x in (rows, columns, weights)]
        return by_side(self.gram.times_nonzero(*joined), 2)


def by_problem(x: Array, n_sides: int) -> Array:
    """From a row for each side to a row for each problem, whose sides follow one another."""
    return x if n_sides == 1 else namespace(x).reshape(x, (-1, n_sides * x.shape[1]))


def by_side(x: Array, n_sides: int) -> Array:
    """The inverse of `by_problem`."""
    return x if n_sides == 1 else namespace(x).reshape(x, (n_sides * x.shape[0], -1))


def sum_of_sides(column: Array, n_sides: int) -> Array:
    """For a number from each side, (rows, 1): their sum over each problem, in all its rows."""
    if n_sides == 1:
        return column
    return for_each_side(column[::2, :] + column[1::2, :], n_sides)


def problem_dot(n_sides: int) -> Callable[[Array, Array], Array]:
    """The inner product over all sides of each problem."""
    if n_sides == 1:
        return ops.batch_dot
    return lambda u, v: sum_of_sides(ops.batch_dot(u, v), n_sides)


def largest_of_sides(column: Array, n_sides: int) -> Array:
    """As `sum_of_sides`, for their largest."""
    if n_sides == 1:
        return column
    return for_each_side(namespace(column).maximum(column[::2, :], column[1::2, :]), n_sides)


def for_each_side(column: Array, n_sides: int) -> Array:
    """A number for each problem, (batch, 1), repeated in the rows of its sides."""
    return by_side(namespace(column).concat([column] * n_sides, axis=1), n_sides)
