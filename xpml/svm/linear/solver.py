"""From a training set to weights: the batches of machines, their basis, and where each starts."""

import functools
from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, full, namespace, require_memory, to_numpy
from xpml.core.data.blocks import ArrayRows, Block, Rows
from xpml.core.data.medians import FAR, SAMPLE_ROWS, column_offsets
from xpml.core.data.shift_scale import central_row
from xpml.core.progress import Report, silent
from xpml.core.validation import Table
from xpml.ops import Margins, UnitLoss
from xpml.svm.linear import directions
from xpml.svm.linear.active_sets import active_set_start
from xpml.svm.linear.bases import Basis, ColumnBasis, Recode, SpanOfRows
from xpml.svm.linear.blocks import BlockLoss
from xpml.svm.linear.loss import Loss
from xpml.svm.linear.newton import minimise
from xpml.svm.linear.penalties import L1Penalty, L2Penalty, Penalty
from xpml.svm.linear.problems import Machines, Settings, Solution
from xpml.svm.linear.row_systems import RowSystems
from xpml.svm.linear.stiffness import LossSpec

BATCH_TILES = 16  # that one vector for each machine of a batch may fill; a solve holds about ten
SIMD_WIDTH = 4  # machines; a product takes as long for fewer
PARALLEL_BATCHES = 4  # in the span of the rows, where one batch is too small for many threads
# The span of the rows has no diagonal preconditioner, so it serves only rows of at most this
# squared length.
MAX_SPAN_SQUARE = 100

# For each column. With more rows, the support vectors seldom are fewer than the columns.
MAX_SEPARABLE_ROWS = 8
# With more than FEW_COLUMNS columns and many rows, a solve starts from the solution for a sample.
FEW_COLUMNS = 64
SAMPLE_ROWS_PER_COLUMN = 8
MAX_SAMPLE_FRACTION = 0.25
SAMPLE_TOL = 1e-2
ROW_BYTES = 64  # for each machine: bounds, cost, score, slope, curvature, multiplier and step
MATRIX_COPIES = 5  # of Newton's matrix, while it is scaled and factorised


class Solver:
    """Solves batches of machines on one set of rows."""

    def __init__(
        self,
        rows: Rows,
        machines: Machines,
        settings: Settings,
        warm_start: bool = False,
        recode: Recode | None = None,
    ) -> None:
        """With `warm_start`, each solve starts where the last for its batch ended.

        Of the settings, only C may differ between solves. All rows pass through `recode`.
        """
        _require_room(rows)
        self.machines = machines
        self.warm_start = warm_start
        self.last_weights: dict[int, Array] = {}  # by the batch's first machine

        if recode is not None and rows.is_sparse:
            rows = _mapped_rows(rows, recode)
            recode = None
        sample = rows.sample(SAMPLE_ROWS).X
        if recode is not None:
            sample = recode(sample)
        self.origin = _column_offsets(sample) if settings.free_intercept else None
        self.columns = ColumnBasis(settings.bias, None, recode)
        if isinstance(self.origin, CSR):  # subtracting takes a sort, so it is done once
            rows = _mapped_rows(rows, functools.partial(ops.minus, row=self.origin))
            sample = ops.minus(sample, self.origin)
        elif self.origin is not None:
            self.columns = ColumnBasis(settings.bias, self.origin[0, :], recode)

        row_square = 0.0 if settings.l1_penalty else _row_square(sample, rows.n_present)
        self.spec = LossSpec(
            settings.squared,
            settings.free_intercept,
            machines.typical_violation,
            row_square,
            directions.is_formed(rows.n_features),
        )
        self.span = _span_if_suited(rows, settings)
        self.rows = rows
        if self.span is not None:
            assert isinstance(rows, ArrayRows)
            self.rows = rows.as_one_block()
        self.parallel_batches = 1 if self.span is None else PARALLEL_BATCHES

    def batches(self) -> list[slice]:
        """As many machines in each as memory allows."""
        count = self.machines.count
        size = max(1, BATCH_TILES * ops.tile_rows(1) // max(self.rows.n_rows, self.rows.n_features))
        if size > SIMD_WIDTH:
            size -= size % SIMD_WIDTH
        return [slice(first, min(first + size, count)) for first in range(0, count, size)]

    def solve(self, batch: slice, settings: Settings, report: Report) -> Solution:
        """The last gap is always measured in the basis of columns."""
        loss = self._loss(self.rows, batch, settings.C, self.span or self.columns)
        by_rows = _row_systems(loss, settings)
        steps = np.zeros(1, np.int64)
        if batch.start in self.last_weights:
            W = self.last_weights.pop(batch.start)
        elif by_rows is not None and loss.schedule.is_exact and self._is_wide():
            W, steps = loss.blocks.each(active_set_start, by_rows, settings.max_iter)
        else:
            W = self._first_weights(batch, settings)

        if self.span is not None:
            penalty = _penalty(loss, W, settings)
            in_span = minimise(loss, penalty, W, settings.tol, settings.max_iter, report)
            if self.warm_start:
                self.last_weights[batch.start] = in_span.W
            steps = in_span.steps
            W = self.span.in_columns(in_span.W)
            loss.use_columns(self.columns)

        penalty = _penalty(loss, W, settings)
        found = minimise(loss, penalty, W, settings.tol, settings.max_iter - steps, report, by_rows)
        if self.warm_start and self.span is None:
            self.last_weights[batch.start] = found.W

        coef = found.W[:-1, :]
        intercept = loss.intercept + settings.bias * found.W[-1, :] + self.machines.target_offset
        if self.origin is not None:
            intercept -= ops.times(self.origin, coef)[0, :]
        return Solution(coef, intercept, found.objective, found.gap, found.steps + steps, loss)

    def _is_wide(self) -> bool:
        return self.rows.n_present <= MAX_SEPARABLE_ROWS * self.rows.n_features

    def _loss(self, rows: Rows, batch: slice, C: float, basis: Basis) -> Loss:
        margins_of = functools.partial(weighted_margins, self.machines, batch, C)
        return Loss(rows, margins_of, self.spec, basis)

    def _first_weights(self, batch: slice, settings: Settings) -> Array:
        """Zero; or where that saves time, the solution for a sample of the rows.

        At zero all rows are curved, so the first Newton matrices take by far the longest.
        """
        rows = self.rows
        backend = rows.backend
        d = rows.n_features
        length = d + 1 if self.span is None else 2 * rows.n_rows
        zeros = full(backend.asarray(np.empty(0)), (length, batch.stop - batch.start), 0.0)

        size = SAMPLE_ROWS_PER_COLUMN * d
        is_smooth = settings.squared and not settings.l1_penalty
        is_large = d > FEW_COLUMNS and size <= MAX_SAMPLE_FRACTION * rows.n_present
        if not (is_smooth and is_large and directions.is_formed(d)):
            return zeros
        chosen = np.sort(np.random.default_rng(0).choice(rows.n_present, size, replace=False))
        block = rows.pick_present(chosen)
        weights = None if block.weights is None else to_numpy(block.weights)
        sample = ArrayRows(Table(block.X, backend), backend, block.y, weights)
        loss = self._loss(sample, batch, settings.C, self.columns)
        penalty = _penalty(loss, zeros, settings)
        return minimise(loss, penalty, zeros, SAMPLE_TOL, settings.max_iter, silent).W


def weighted_margins(machines: Machines, batch: slice, C: float, block: Block) -> Margins:
    """Those of a batch of machines, with C and the rows' weights in their costs."""
    low, high, cost = machines.margins(batch, block)
    by_machine = C * cost.T  # CuPy's results are in C order, and a machine's rows must lie together
    if block.weights is not None:
        by_machine = by_machine * block.weights
    return Margins(low, high, by_machine.T)


def _row_systems(loss: Loss, settings: Settings) -> RowSystems | None:
    if settings.l1_penalty or not directions.suits_row_systems(loss):
        return None
    assert isinstance(loss.blocks, BlockLoss)
    return RowSystems(loss.blocks.columns, settings.free_intercept)


def _penalty(loss: Loss, like: Array, settings: Settings) -> Penalty:
    if settings.l1_penalty:
        return L1Penalty(loss.blocks.each(_hessian_diagonal_at_zero, loss.unit_loss))
    return L2Penalty(loss.basis.bind_dots(like), like)


def _require_room(rows: Rows) -> None:
    """For what one machine keeps of each row, and for Newton's matrix where it may be formed."""
    rows.require_state(ROW_BYTES, "a linear SVM", "fit on a sample of them")
    n, d = rows.n_rows, rows.n_features
    if directions.is_formed(d) or n <= directions.MAX_FORMED_ROWS:
        size = MATRIX_COPIES * 8 * min(n, d) ** 2
        require_memory(rows.backend, size, f"Newton's matrix for {n:,} x {d:,} values", "use fewer")


def _hessian_diagonal_at_zero(block: BlockLoss, unit_loss: UnitLoss) -> Array:
    margins = block.margins
    violations = margins.violations(namespace(margins.cost).zeros_like(margins.cost))
    return block.columns.squares_transposed_times(margins.cost * unit_loss.curvatures(violations))


def _column_offsets(sample: Matrix) -> Matrix | None:
    """One row of the columns' offsets, which a free intercept absorbs; None if none has one."""
    if not isinstance(sample, CSR):  # a count spares most tables the sorting
        xp = namespace(sample)
        n_far = full(sample, sample.shape[0], 1.0) @ as_float64(xp.abs(sample) > FAR)
        if 2 * float(xp.max(n_far)) < sample.shape[0]:
            return None
    offsets = column_offsets(sample, least=1.0)  # the penalty's unit
    has_any = ops.n_stored(offsets) > 0 and bool(namespace(offsets).any(ops.entries(offsets) != 0))
    return ops.as_row(offsets) if has_any else None


def _mapped_rows(rows: Rows, function: Callable[[Matrix], Matrix]) -> Rows:
    assert isinstance(rows, ArrayRows)
    X = function(rows.backend.place(rows.X))
    return ArrayRows(Table(X, rows.backend), rows.backend, rows.y, rows.weights)


def column_mean_squares(X: Matrix) -> np.ndarray:
    """On the host."""
    fractions = full(X, (X.shape[0], 1), 1 / X.shape[0])
    return to_numpy(ops.transposed_times(X, fractions, squares=True))[:, 0]


def _row_square(sample: Matrix, n_rows: int) -> float:
    """The squared length of a centred row, if each column that varies were like the median one.

    With fewer rows than columns, only as many of the largest columns count.
    """
    squares = column_mean_squares(ops.minus(sample, central_row(sample)))
    counted = np.sort(squares[squares > 0])[-n_rows:]
    if not len(counted):
        return 0.0
    return float(counted[(len(counted) - 1) // 2] * len(counted))


def _span_if_suited(rows: Rows, settings: Settings) -> SpanOfRows | None:
    """It suits wide sparse rows of moderate length, under the L2 penalty."""
    is_wide = rows.n_features >= rows.n_rows and not directions.is_formed(rows.n_features)
    if settings.l1_penalty or not (is_wide and rows.is_sparse):
        return None
    assert isinstance(rows, ArrayRows)
    X = rows.backend.place(rows.X)
    longest = float(rows.backend.xp.max(ops.squared_norms(X))) + settings.bias**2
    return SpanOfRows(ops.as_sparse(X), settings.bias) if longest <= MAX_SPAN_SQUARE else None
