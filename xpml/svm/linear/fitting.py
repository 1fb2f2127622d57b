"""From a training set to weights: the batches of machines, and where each starts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, full, to_numpy
from xpml.core.data.blocks import ArrayRows, Block, Rows
from xpml.core.data.medians import SAMPLE_ROWS, column_offsets
from xpml.core.data.shift_scale import central_row
from xpml.core.layout import State
from xpml.core.progress import Report, silent
from xpml.core.validation import Table
from xpml.svm.linear.bases import Columns, SpanOfRows
from xpml.svm.linear.directions import MAX_FORMED, loss_diagonal
from xpml.svm.linear.losses import RowLoss
from xpml.svm.linear.newton import Solution, minimise
from xpml.svm.linear.penalties import Lasso, Ridge
from xpml.svm.linear.shapes import Margins, Problem

BATCH_TILES = 16  # that one vector for each machine of a batch may fill; a solve holds some ten
ABREAST = 4  # machines; a product takes as long for fewer
SIDE_BY_SIDE = 4
ROWS_PER_COLUMN, FEW_COLUMNS, ROUGH_TOL = 8, 64, 1e-2  # of a rehearsal
# The span of the rows has no preconditioner, so it serves only rows of at most this squared length.
WELL_SCALED = 100

Pose = Callable[[slice, Block], Margins]  # of some machines on some rows, for C = 1


class Settings(NamedTuple):
    """An estimator's parameters, as far as the solver needs them."""

    C: float
    squared: bool
    lasso: bool
    free_intercept: bool
    bias: float  # the constant column of a penalised intercept, or 0
    tol: float
    max_iter: int


class Plan(NamedTuple):
    """The machines of one fit."""

    machines: int
    pose: Pose
    state: State  # the fitted attributes that are known already
    level: float = 0.0  # which `pose` has taken off the targets, and the intercept gets back
    typical: float = 1.0  # the size of a violation where all scores are 0


class Solver:
    """Solves machines on one set of rows. Each solve starts where the last for its batch ended."""

    def __init__(self, rows: Rows, plan: Plan, settings: Settings, warm: bool = False) -> None:
        """Only a `warm` one keeps those ends. Of the settings, just C may differ between solves."""
        self.origin = _origin_of(rows) if settings.free_intercept else None
        self.columns = Columns(settings.bias)
        if isinstance(self.origin, CSR):
            rows = _about(rows, self.origin)
        elif self.origin is not None:
            self.columns = Columns(settings.bias, self.origin[0, :])
        self.row_square = 0.0 if settings.lasso else _row_square(rows)
        self.rows, self.plan, self.warm = rows, plan, warm
        self.ends: dict[int, Array] = {}
        self.span = None
        if isinstance(rows, ArrayRows) and _suits_span(rows, settings):
            self.rows = rows.as_one_block()
            self.span = SpanOfRows(rows.backend.place(rows.X), settings.bias)

    @property
    def at_once(self) -> int:
        """Batches to solve side by side. In the span, one is too small for many threads."""
        return 1 if self.span is None else SIDE_BY_SIDE

    def batches(self, machines: int) -> list[slice]:
        """As many machines at once as memory allows."""
        room = BATCH_TILES * ops.tile_rows(1) // max(self.rows.n_rows, self.rows.n_features)
        size = room - room % ABREAST or room or 1
        return [slice(first, min(first + size, machines)) for first in range(0, machines, size)]

    def solve(self, batch: slice, settings: Settings, report: Report) -> Solution:
        """The weights come in the basis of columns, in which the gap is always measured last."""
        loss, steps = self._loss(self.rows, batch, settings), np.zeros(1, np.int64)
        W = self.ends.pop(batch.start) if batch.start in self.ends else self._start(batch, settings)
        if self.span is not None:
            columns, loss.basis = loss.basis, self.span
            W, *_, steps = minimise(
                loss, Ridge(self.span), W, settings.tol, settings.max_iter, report
            )
            self.ends |= {batch.start: W} if self.warm else {}
            W, loss.basis = self.span.in_columns(W), columns
        penalty = Lasso(loss_diagonal(loss)) if settings.lasso else Ridge(loss.basis)
        found = minimise(loss, penalty, W, settings.tol, settings.max_iter - steps, report)
        self.ends |= {batch.start: found.W} if self.warm and self.span is None else {}
        intercept = found.intercept + settings.bias * found.W[-1, :] + self.plan.level
        if self.origin is not None:
            intercept -= ops.times(self.origin, found.W[:-1, :])[0, :]
        return found._replace(intercept=intercept, steps=found.steps + steps)

    def _loss(self, rows: Rows, batch: slice, settings: Settings) -> RowLoss:
        pose, C = self.plan.pose, settings.C

        def margins(block: Block) -> Margins:
            low, high, cost = pose(batch, block)
            return Margins(low, high, C * cost * block.row_weights()[:, None])

        problem = Problem(
            settings.squared, settings.free_intercept, self.plan.typical, self.row_square
        )
        return RowLoss(rows, margins, problem, self.columns)

    def _start(self, batch: slice, settings: Settings) -> Array:
        """Zero; or where that repays, the solution for a sample of the rows.

        At zero all rows are curved, so the first Newton matrices are by far the dearest.
        """
        rows, d = self.rows, self.rows.n_features
        length, size = d + 1 if self.span is None else 2 * rows.n_rows, ROWS_PER_COLUMN * d
        zero = full(rows.backend.asarray(np.empty(0)), (length, batch.stop - batch.start), 0.0)
        smooth = settings.squared and not settings.lasso
        if not (smooth and FEW_COLUMNS < d < MAX_FORMED and rows.n_present >= 4 * size):
            return zero
        chosen = np.sort(np.random.default_rng(0).choice(rows.n_present, size, replace=False))
        X, y, weights, _ = rows.pick_present(chosen)
        on_host = None if weights is None else to_numpy(weights)
        loss = self._loss(
            ArrayRows(Table(X, rows.backend), rows.backend, y, on_host), batch, settings
        )
        return minimise(loss, Ridge(loss.basis), zero, ROUGH_TOL, settings.max_iter, silent).W


def _origin_of(rows: Rows) -> Matrix | None:
    """One row of the columns' offsets, which a free intercept absorbs; None if none has one."""
    offsets = column_offsets(rows.sample(SAMPLE_ROWS).X, least=1.0)  # the penalty's unit
    if isinstance(offsets, CSR):
        return offsets if offsets.nnz else None
    return offsets[None, :] if bool(rows.backend.xp.any(offsets != 0)) else None


def _row_square(rows: Rows) -> float:
    """Of a row whose entries all have the size of a middling one of the columns that count.

    With fewer rows than columns, only as many of the largest count.
    """
    X = rows.sample(SAMPLE_ROWS).X
    X, shares = ops.minus(X, central_row(X)), full(X, (X.shape[0], 1), 1 / X.shape[0])
    squares = to_numpy(ops.transposed_times(X, shares, ops.Forms(), True))[:, 0]
    counted = np.sort(squares[squares > 0])[-rows.n_present :]
    return float(counted[(len(counted) - 1) // 2] * len(counted)) if len(counted) else 0.0


def _about(rows: Rows, origin: CSR) -> Rows:
    assert isinstance(rows, ArrayRows)
    X = ops.minus(rows.backend.place(rows.X), origin)
    return ArrayRows(Table(X, rows.backend), rows.backend, rows.y, rows.weights)


def _suits_span(rows: ArrayRows, settings: Settings) -> bool:
    wide = rows.n_features >= max(MAX_FORMED, rows.n_rows)
    if settings.lasso or not (wide and isinstance(rows.X, CSR)):
        return False
    return float(rows.backend.xp.max(ops.squared_norms(rows.X))) + settings.bias**2 <= WELL_SCALED
