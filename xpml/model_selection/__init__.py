"""Cross-validation and grid search, in which an estimator may share work between its fits."""

from xpml.model_selection.search import GridSearchCV
from xpml.model_selection.validation import cross_val_predict, cross_val_score

__all__ = ["GridSearchCV", "cross_val_predict", "cross_val_score"]
