"""Choosing the screen. The choice changes the time that a search takes, and never its result."""

import functools
import math
from collections.abc import Callable

from xpml import ops
from xpml.backend import CSR, Array, as_float64
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search.exact import nearest
from xpml.neighbors.search.principal import PrincipalScreen, principal_directions
from xpml.neighbors.search.screens import MinkowskiScreen, ProductScreen, Screen, TreeScreen
from xpml.ops import Points

# Applying the principal directions to a row costs as much as scoring 400 pairs.
PRINCIPAL_ROWS, PRINCIPAL_COLUMNS = 2000, 192
PROBE_QUERIES, PROBE_POINTS = 32, 1000
MAX_SURVIVORS = 0.02  # of the points; an exact distance costs some 15 times a product's share
STORE_QUERIES = 256  # more queries than one block augment the points more than once, unless stored
MAX_STORED = 2**27  # entries; more are augmented as they are needed, so that a memory map streams


class Index:
    """A set of points, with the screens that have been built on it so far."""

    def __init__(
        self, points: Points, p: float, reused: bool = False, shift_scale: ShiftScale | None = None
    ) -> None:
        """An index that will be `reused` builds its screens even for a few queries."""
        self.is_sparse = isinstance(points.X, CSR)
        # Margins for rounding grow with the columns, which may be too many for float32.
        points = points._replace(X=as_float64(points.X)) if self.is_sparse else points
        self.points, self.p, self.reused = points, p, reused
        if shift_scale is not None:
            self.shift_scale = shift_scale
        self._screens: dict[str, Screen | None] = {}
        self._tree_verdicts: dict[tuple[int, int], bool] = {}

    @functools.cached_property
    def shift_scale(self) -> ShiftScale:
        """ShiftScale that suit the points, unless some were given."""
        return ShiftScale.around(self.points.X)

    def search(self, queries: Points, k: int) -> ops.Ranked:
        """The k nearest points to each query."""
        return nearest(self.screen_for(queries, k), queries, k)

    def regrouped(self, groups: Array) -> "Index":
        """The same rows in other groups, keeping what was learnt about the rows."""
        points = self.points._replace(groups=groups)
        index = Index(points, self.p, self.reused)
        index._tree_verdicts = self._tree_verdicts
        for name, screen in self._screens.items():
            index._screens[name] = None if screen is None else screen.on(points)
        return index

    def screen_for(self, queries: Points, k: int) -> Screen:
        """The quickest screen for these queries, built if it is not there yet."""
        (n, d), count = self.points.X.shape, queries.X.shape[0]
        job, screens = ops.current_job(), self._screens
        storable = n * d <= max(MAX_STORED, 16 * job.tuning.tile)
        if self.is_sparse and self.p == 2:
            options = self.points, self.shift_scale, self.points.X.dtype
            return self._kept("product", lambda: ProductScreen(*options, store=True))
        if storable and not self.is_sparse and self._tree_pays(queries, k):
            return self._kept("tree", lambda: TreeScreen(ops.Tree.on(self.points, self.p)))
        if self.p != 2:
            return self._kept("minkowski", lambda: MinkowskiScreen(self.points, self.p))
        large = count * n >= job.tuning.principal_pairs and min(count, n) >= PRINCIPAL_ROWS
        large = large and d >= PRINCIPAL_COLUMNS
        if "principal" not in screens and large and storable:
            screens["principal"] = self._try_principal(queries, k)
        if k <= MAX_SURVIVORS * n / 4 and (principal := screens.get("principal")):
            return principal
        stored = screens.get("product")
        if isinstance(stored, ProductScreen) and stored.dtype == job.product_dtype:
            return stored
        store = storable and (self.reused or count > STORE_QUERIES)
        screen = ProductScreen(self.points, self.shift_scale, job.product_dtype, store)
        if store:
            screens["product"] = screen
        return screen

    def _kept(self, name: str, make: Callable[[], Screen]) -> Screen:
        self._screens[name] = screen = self._screens.get(name) or make()
        return screen

    def _tree_pays(self, queries: Points, k: int) -> bool:
        """Asked once for each doubling of k and of the number of queries."""
        count = queries.X.shape[0]
        key = k.bit_length(), count.bit_length()
        if key not in self._tree_verdicts:
            expected = math.inf if self.reused else count
            self._tree_verdicts[key] = ops.tree_pays(self.points, queries, expected, k, self.p)
        return self._tree_verdicts[key]

    def _try_principal(self, queries: Points, k: int) -> Screen | None:
        """The principal screen, if it rules out enough of a sample for a few of the queries."""
        basis = principal_directions(self.points.X, self.shift_scale)
        if basis is None:
            return None
        step = len(self) // PROBE_POINTS
        sample = PrincipalScreen(self.points.take(slice(None, None, step)), self.shift_scale, basis)
        probe = queries.take(slice(None, None, queries.X.shape[0] // PROBE_QUERIES))
        limits = nearest(sample, probe, -(-k // step)).values[:, -1]
        survivors = sum(rows.shape[0] for rows, _ in sample.within(probe, limits))
        if survivors > MAX_SURVIVORS * PROBE_QUERIES * PROBE_POINTS:
            return None
        return PrincipalScreen(self.points, self.shift_scale, basis)

    def __len__(self) -> int:
        return int(self.points.X.shape[0])
