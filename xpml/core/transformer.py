"""What transformers share: names for their output columns, and frames as output."""

import importlib
import sys
from typing import Any, ClassVar, Self

import numpy as np

from xpml.backend import Array, ArrayLike, to_numpy
from xpml.core.data.frames import collected
from xpml.core.estimator import Estimator
from xpml.core.parameters import check_choice
from xpml.core.rowwise import map_rows
from xpml.core.validation import already_checked


class NamedOutput(Estimator):
    """Has names for the columns that it returns, and a choice of frames."""

    def _n_features_out(self) -> int | None:
        """How many columns come out; None if they are the columns that went in."""
        raise NotImplementedError

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` return ``"pandas"`` or ``"polars"`` frames, or ``"default"`` arrays."""
        if transform is not None:
            check_choice("transform", transform, ("default", "pandas", "polars"))
            # Under this name, scikit-learn's clone carries the choice over.
            self._sklearn_output_config = {"transform": transform}
        return self

    def _output_library(self) -> str:
        if hasattr(self, "_sklearn_output_config"):
            return self._sklearn_output_config["transform"]
        sklearn = sys.modules.get("sklearn")
        return str(sklearn.get_config()["transform_output"]) if sklearn else "default"

    def _refuse_frames(self) -> None:
        """Before a sparse result."""
        if (library := self._output_library()) != "default":
            raise ValueError(
                f"{library.capitalize()} output does not support sparse data. "
                'Use set_output(transform="default")'
            )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names of the columns that `transform` returns."""
        self._check_fitted()
        names = getattr(self, "feature_names_in_", None)
        if input_features is not None:
            given = np.asarray(input_features, dtype=object)
            if names is not None and not np.array_equal(names, given):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(given)}"
                )
            names = given
        count = self._n_features_out()
        if count is None and names is not None:
            return np.array(names, dtype=object)
        prefix = "x" if count is None else type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(count or self.n_features_in_)], dtype=object)


class Transformer(NamedOutput):
    """Maps rows to rows. A subclass gives ``_transform`` and ``_n_features_out``."""

    fit: Any
    _is_tiled: ClassVar[bool] = False  # whether `_transform` makes nothing large but its result

    def _transform(self, X: Array) -> Array:
        raise NotImplementedError

    def transform(self, X: ArrayLike) -> ArrayLike:
        """The new columns for each row of X."""
        X = collected(X)
        with self._job():
            table = self._read_query(X)
            result = map_rows(self, table, type(self)._transform, self._is_tiled)
        library = self._output_library()
        if library == "default" or table.is_dask:
            return result
        frame = importlib.import_module(library).DataFrame
        values = to_numpy(result)
        names = list(self.get_feature_names_out())
        if library == "polars":
            return frame(values, schema=names, orient="row")
        index = X.index if hasattr(X, "iloc") else None
        return frame(values, columns=names, index=index)

    def fit_transform(self, X: ArrayLike, y: ArrayLike = None, **fit_params: Any) -> ArrayLike:
        """Fit, then transform the same rows."""
        X = collected(X)
        with self._job_for(X):
            self.fit(X, y, **fit_params)
            with already_checked(X):
                return self.transform(X)
