"""A smooth kernel on few columns has a low numerical rank: K is F'F to within a small error."""

import math

from xpml import ops
from xpml.backend import Array, full, namespace
from xpml.svm.dual.gram import Gram

PIVOTS_BETWEEN_CHECKS = 32  # on a device, each check is a host sync
DIAGONAL_BLOCK = 128  # rows; K's diagonal is read from blocks of this size


def pivoted_cholesky(gram: Gram, rows: Array, max_error: float, max_rank: int) -> Array | None:
    """F (rank, m), with no entry of K[rows, rows] - F'F above `max_error`. `rows` is (1, m).

    None if that takes more than `max_rank` rows, or if K shows that it is indefinite.
    """
    xp = namespace(rows)
    m = rows.shape[1]
    blocks = (gram.block(rows[:, span]) for span in ops.spans(m, DIAGONAL_BLOCK))
    errors = xp.concat([xp.linalg.diagonal(block)[0, :] + 0.0 for block in blocks])
    first_error = float(xp.mean(errors))
    factor = full(errors, (0, m), 0.0)
    one = full(errors, (1, 1), 1.0)
    for span in ops.spans(max_rank, PIVOTS_BETWEEN_CHECKS):
        ops.stop_if_cancelled()
        factor = xp.concat([factor, full(errors, (span.stop - span.start, m), 0.0)])
        for k in range(span.start, span.stop):
            pivot = xp.argmax(errors, keepdims=True)
            column = gram.times(rows, xp.take(rows, pivot, axis=1), one)[0, :]
            column = column - xp.take(factor, pivot, axis=1)[:, 0] @ factor
            error = xp.take(errors, pivot)
            factor[k, :] = xp.where(error > max_error / 2, column / xp.sqrt(error), 0.0)
            errors = errors - factor[k, :] ** 2
        if float(xp.min(errors)) < -max_error:
            return None
        if float(xp.max(errors)) <= max_error:
            return factor
        # The error falls ever more slowly, so one that lags a geometric fall will not arrive.
        on_course = first_error * math.pow(max_error / first_error, span.stop / max_rank)
        if float(xp.mean(errors)) > on_course:
            return None
    return None
