"""The checked arguments of a ridge fit, and the choice of a method that suits their shape."""

import numpy as np

from xpml.backend import ArrayLike
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.sources import open_rows
from xpml.core.fitted import Fields
from xpml.core.validation import is_narrow, read_table, require_target
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linear_model.coefficients import coefficient_fields
from xpml.linear_model.iterative import is_factor_large
from xpml.linear_model.paths.base import Path
from xpml.linear_model.paths.compressed import CompressedPath
from xpml.linear_model.paths.dual import DualPath
from xpml.linear_model.paths.primal import PrimalPath
from xpml.linear_model.rank import RankRule

MIN_COMPRESSION = 3  # columns for each row, beyond which compressing them saves time


class TrainingData:
    """X, y and sample_weight."""

    def __init__(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike) -> None:
        self.y = y
        self.sample_weight = sample_weight
        self.table = read_table(X)
        require_target(y)
        self.rows = open_rows(self.table, y, sample_weight)
        self.compaction = ColumnCompaction.of(self.table.values)
        self.is_flat = not self.rows.target_shape  # whether y is a vector
        self.n_targets = 1 if self.is_flat else self.rows.target_shape[0]
        self.shape = (self.rows.n_present, self.compaction.n_columns)  # of what is used
        self.rank_rule = RankRule.default(self.table, *self.shape)

    @property
    def needs_iteration(self) -> bool:
        """Whether the rows are sparse, and any factor of them would be large."""
        return self.table.is_sparse and is_factor_large(*self.shape)

    def path(self, fit_intercept: bool, alphas: np.ndarray) -> Path:
        """The quickest path that is accurate for these penalties."""
        n, d = self.shape
        rows = self.rows
        if 1 < n <= d + 1:
            dual = DualPath(rows, fit_intercept, alphas)
            if dual.is_accurate():
                return dual
            if d > MIN_COMPRESSION * n:
                return CompressedPath(rows, dual.problem, fit_intercept, alphas, self.rank_rule)
        return self.primal_path(fit_intercept, alphas)

    def primal_path(self, fit_intercept: bool, alphas: np.ndarray) -> PrimalPath:
        """The path from the factor of the columns that are used."""
        rows = self.rows
        if self.table.is_sparse:
            rows = self.compaction.open(self.table, self.y, self.sample_weight)
        return PrimalPath(rows, self.compaction, fit_intercept, alphas, self.rank_rule)

    def coefficient_fields(self, functions: LinearFunctions) -> Fields:
        """A fit as the fields of a record, in the precision of X and the shape of y."""
        return coefficient_fields(functions, is_narrow(self.table.values), self.is_flat)
