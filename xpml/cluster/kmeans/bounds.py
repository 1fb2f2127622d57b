"""Skipping the rows whose centre cannot have changed, by the triangle inequality (Hamerly, 2010).

A row keeps an upper bound on the distance to its centre, and lower bounds on those to the others.
A centre that moves by m changes any distance to it by at most m.
"""

from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, astype, full, namespace
from xpml.cluster.kmeans.centres import Centres
from xpml.ops import Assignment

SLACK = 1e-6  # covers the float32 rounding of a stored bound


class MovingCentres(NamedTuple):
    """The centres, and how far they have moved since the start, in the coordinates' units.

    A row's bounds are stored as if they had been taken at the start, so a row that is skipped
    needs no update.
    """

    now: Centres
    last_moves: Array  # (k,)
    travelled: Array  # (k,) the sum of each centre's moves
    group_travelled: Array  # (groups,) the sum, over the iterations, of the group's longest move

    @classmethod
    def starting_at(cls, centres: Centres) -> "MovingCentres":
        """Centres that have not moved yet."""
        still = full(centres.values, centres.values.shape[0], 0.0)
        return cls(centres, still, still, full(still, centres.groups, 0.0))

    def moved_to(self, values: Array) -> "MovingCentres":
        """After one more move."""
        shift_scale = self.now.shift_scale
        moves = ops.move_lengths(self.now.values, values, shift_scale.scale)
        new = Centres(values, shift_scale, self.now.most_groups)
        longest = new.largest_by_group(moves)
        return MovingCentres(new, moves, self.travelled + moves, self.group_travelled + longest)

    def assign(self, X: Array) -> Assignment:
        """Each row's nearest centre, with bounds to store."""
        labels, upper, lower = self.now.assign(X)
        upper = upper * (1 + SLACK) - namespace(X).take(self.travelled, labels)
        lower = lower + astype(self.group_travelled * (1 - SLACK), lower.dtype)
        return Assignment(labels, upper, lower)

    def unsure_rows(self, stored: Assignment) -> Array:
        """The rows whose stored bounds no longer show that their centre is the nearest."""
        xp = namespace(stored.labels)
        lower = stored.lower - astype(self.group_travelled * (1 + SLACK), stored.lower.dtype)
        to_others = lower[:, 0] if lower.shape[1] == 1 else xp.min(lower, axis=1)
        to_own = stored.upper + xp.take(self.travelled, stored.labels)
        return xp.nonzero(~(to_own < as_float64(to_others)))[0]
