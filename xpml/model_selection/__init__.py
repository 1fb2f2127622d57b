"""Cross-validation and grid search, in which an estimator may share work between its fits."""

from xpml.model_selection.ridge import RidgeCV
from xpml.model_selection.search import GridSearchCV
from xpml.model_selection.validation import cross_val_predict, cross_val_score

__all__ = ["GridSearchCV", "RidgeCV", "cross_val_predict", "cross_val_score"]
