"""Lloyd's step for two centres, where a row's cluster is its side of the plane between them."""

import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from xpml.backend import Array, as_float64, astype, full, namespace, upload
from xpml.ops.augmented import CLAMP
from xpml.ops.label_sums import segment_sums
from xpml.ops.rows import take_rows
from xpml.ops.runtime.jobs import current_job
from xpml.ops.runtime.registry import step
from xpml.ops.runtime.tiling import map_tiles, spans, tile_rows

TILES_PER_TASK = 8  # with fewer, threads spend their time being handed work


class Segments(NamedTuple):
    """Dense rows, cut into consecutive segments that are each clustered on their own."""

    X: Array
    weights: Array | None
    bounds: tuple[int, ...]  # segment s has the rows from bounds[s] to bounds[s + 1]
    of_rows: Array  # (n,) the segment of each
    shifts: Array  # (segments, d)
    scales: Array  # (segments,)

    def spans(self) -> list[slice]:
        """The rows of each segment."""
        return [slice(*ends) for ends in itertools.pairwise(self.bounds)]


class Halves(NamedTuple):
    """The state of 2-means in every segment."""

    centres: Array  # (segments, 2, d)
    sums: Array  # (segments, 2, d + 2): tables of `SegmentSums`, each about its segment's shift
    sides: Array | None  # (n,) 0 or 1; None before the first step, which all segments take


Bisect: TypeAlias = Callable[[Halves, tuple[int, ...]], tuple[Halves, Array]]


@step
def bisector_step(segments: Segments) -> Bisect:
    """``advance(halves, running)`` is one iteration in those segments. It may overwrite `halves`.

    A row's side is the sign of one product in low precision, whose rounding may misplace a row at
    the plane. Each centre then moves to its rows' mean, or stays if they have no weight.

    The second result has a row for each running segment: the number of rows in its smaller half,
    and after its scale, the centres' squared move and their weighted scatter about its shift.
    """
    X, _, _, _, shifts, scales = segments
    xp = namespace(X)
    shifts = shifts[:, None, :]
    scales = scales[:, None, None]
    dtype = current_job().product_dtype
    columns = _homogeneous_columns(segments)
    rows_of = segments.spans()
    width = TILES_PER_TASK * tile_rows(X.shape[1])

    def heights_above(plane: Array, points: Array) -> Array:
        return map_tiles(lambda span: plane @ points[:, span], points.shape[1], width)

    def assign(halves: Halves, running: tuple[int, ...]) -> Array:
        normals = (halves.centres[:, 1, :] - halves.centres[:, 0, :]) * segments.scales[:, None]
        midpoints = xp.mean((halves.centres - shifts) * scales, axis=1)
        offsets = xp.sum(normals * midpoints, axis=1, keepdims=True)
        planes = astype(xp.concat([normals, -offsets], axis=1), dtype)
        heights: Array = xp.empty(X.shape[0], dtype=dtype, device=X.device)
        if halves.sides is not None and len(running) < len(rows_of):
            heights[:] = astype(halves.sides, dtype)  # so that the others keep their sides
        for s in running:
            heights[rows_of[s]] = heights_above(planes[s, :], columns[:, rows_of[s]])
        sides: Array = astype(heights > 0, xp.int64)
        return sides

    def advance(halves: Halves, running: tuple[int, ...]) -> tuple[Halves, Array]:
        sides = assign(halves, running)
        sums = halves.sums + _change_in_sums(segments, sides, halves.sides)
        weights = sums[:, :, -2:-1]
        means = xp.where(weights > 0, sums[:, :, :-2] / weights, 0.0)
        centres = xp.where(weights > 0, means + shifts, halves.centres)
        statistics = [
            xp.min(sums[:, :, -1], axis=1),
            xp.sum(((centres - halves.centres) * scales) ** 2, axis=(1, 2)),
            xp.sum(weights * (means * scales) ** 2, axis=(1, 2)),
        ]
        wanted = take_rows(xp.stack(statistics, axis=1), upload(X, running))
        return Halves(centres, sums, sides), wanted

    return advance


def _homogeneous_columns(segments: Segments) -> Array:
    """(d + 1, n): each row after its segment's shift and scale, and a 1.

    BLAS multiplies a vector by long columns up to twice as fast as by short rows.
    """
    X, _, _, of_rows, shifts, scales = segments
    xp = namespace(X)
    n, d = X.shape
    columns = full(X, (d + 1, n), 1.0, current_job().product_dtype)
    for span in spans(n, tile_rows(4 * d, at_least=64)):
        Z = as_float64(X[span, :]) - take_rows(shifts, of_rows[span])
        Z *= take_rows(scales, of_rows[span])[:, None]
        columns[:d, span] = astype(xp.minimum(xp.maximum(Z, -CLAMP), CLAMP), columns.dtype).T
    return columns


def _change_in_sums(segments: Segments, sides: Array, before: Array | None) -> Array:
    """From the rows that have changed sides, which at first are all."""
    X, weights, _, of_rows, shifts, _ = segments
    xp = namespace(X)
    count, d = shifts.shape
    if count == 1:  # the rows need not be gathered to get their shift
        return segment_sums(X, shifts[0, :], sides, weights, 2, before).table[None, ...]

    moved = xp.nonzero(sides != (-1 if before is None else before))[0]
    origin = full(X, d, 0.0)
    table = full(X, (2 * count, d + 2), 0.0)
    for span in spans(moved.shape[0], tile_rows(2 * d, at_least=64)):
        rows = moved[span]
        own = take_rows(of_rows, rows)
        shifted = as_float64(take_rows(X, rows)) - take_rows(shifts, own)
        joined = 2 * own + take_rows(sides, rows)
        left = None if before is None else 2 * own + take_rows(before, rows)
        own_weights = None if weights is None else take_rows(weights, rows)
        table += segment_sums(shifted, origin, joined, own_weights, 2 * count, left).table
    return xp.reshape(table, (count, 2, d + 2))
