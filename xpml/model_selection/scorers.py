"""Scorers by scikit-learn's names. Higher is always better.

The common ones are here, for arrays on a device, for leave-one-out from one fit, and for use
without scikit-learn. All else is left to scikit-learn's own.
"""

import functools
import importlib.util
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpml.backend import NUMPY, backend_of, to_numpy
from xpml.core.estimator import Estimator
from xpml.core.labels import read_labels
from xpml.core.parameters import check_choice
from xpml.core.routing import routing_enabled
from xpml.core.scores import correct_rows, paired_targets, r_squared
from xpml.model_selection.fits import call_with_target, is_pipeline

ScoreFunction = Callable[..., Any]  # of (model, X, y); gives a number, or a dict of them
Weights = np.ndarray | None
Measure = Callable[[Any, np.ndarray, Any, Weights], float]  # y, output, classes, weights
RowMeasure = Callable[[Any, np.ndarray, Any], np.ndarray]


@dataclass(frozen=True)
class Scorer:
    """Judges the output of one of a model's methods."""

    methods: tuple[str, ...]  # the first that the model has is used
    measure: Measure
    each_row: RowMeasure | None = None  # the score of each row as a test set of its own

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        name = next((m for m in self.methods if hasattr(model, m)), self.methods[-1])
        weights = None if sample_weight is None else to_numpy(sample_weight)
        output = to_numpy(getattr(model, name)(X))
        return float(self.measure(y, output, getattr(model, "classes_", None), weights))


def _averaged(each_row: RowMeasure, method: str = "predict") -> Scorer:
    return Scorer((method,), functools.partial(_mean, each_row), each_row)


def _mean(each_row: RowMeasure, y: Any, output: np.ndarray, classes: Any, w: Weights) -> float:
    return float(np.average(each_row(y, output, classes), weights=w))


def _hits(y: Any, output: np.ndarray, classes: Any) -> np.ndarray:
    return correct_rows(y, output).astype(np.float64)


def _errors(power: int, y: Any, output: np.ndarray, classes: Any) -> np.ndarray:
    truth, guess = paired_targets(y, output)
    return np.asarray(-np.mean(np.abs(truth - guess) ** power, axis=1))


def _root_error(y: Any, output: np.ndarray, classes: Any, weights: Weights) -> float:
    truth, guess = paired_targets(y, output)
    return -float(np.mean(np.sqrt(np.average((truth - guess) ** 2, axis=0, weights=weights))))


def _r_squared(y: Any, output: np.ndarray, classes: Any, weights: Weights) -> float:
    return r_squared(y, output, weights)


def _log_likelihoods(y: Any, output: np.ndarray, classes: np.ndarray) -> np.ndarray:
    probabilities = np.sum(output * (read_labels(y, len(output))[:, None] == classes), axis=1)
    eps = np.finfo(output.dtype).eps
    return np.asarray(np.log(np.clip(probabilities, eps, 1 - eps), dtype=np.float64))


def _by_class(kind: str, average: str, y: Any, output: np.ndarray, _: Any, w: Weights) -> float:
    """Precision, recall or F1; a ratio with nothing to count is 0."""
    truth = read_labels(y, len(output))
    labels, codes = np.unique(np.concatenate([truth, output]), return_inverse=True)
    weights = np.ones(len(truth)) if w is None else w
    sides = codes.reshape(2, -1)
    actual, predicted = (np.bincount(side, weights, len(labels)) for side in sides)
    hits = np.bincount(sides[0], weights * (truth == output), len(labels))
    totals = {"precision": predicted, "recall": actual, "f1": (actual + predicted) / 2}[kind]
    scores = hits / np.where(totals > 0, totals, 1)
    if average == "binary":
        if len(labels) > 2 or (len(labels) == 2 and 1 not in labels.tolist()):
            raise ValueError(
                f"scoring={kind!r} needs two classes, of which 1 is the positive, but they are "
                f"{labels.tolist()}; use '{kind}_macro' or '{kind}_weighted'"
            )
        return float(np.sum(scores[labels == 1]))
    class_weights = {"macro": None, "weighted": actual, "micro": totals, "balanced": actual > 0}[
        average
    ]
    return float(np.average(scores, weights=class_weights))


def _roc_area(y: Any, output: np.ndarray, classes: np.ndarray, weights: Weights) -> float:
    """The chance that a row of the second class outscores one of the first; ties count half."""
    if len(classes) != 2:
        raise ValueError(f"scoring='roc_auc' needs two classes, not {len(classes)}")
    positive = read_labels(y, len(output)) == classes[1]
    ranks = np.unique(output if output.ndim == 1 else output[:, 1], return_inverse=True)[1]
    weights = np.ones(len(ranks)) if weights is None else weights
    above, below = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
    if not (above.any() and below.any()):
        raise ValueError("scoring='roc_auc' needs both classes in each fold; use fewer folds")
    return float(above @ (np.cumsum(below) - below / 2) / (above.sum() * below.sum()))


SCORERS = {
    "accuracy": _averaged(_hits),
    "balanced_accuracy": Scorer(("predict",), functools.partial(_by_class, "recall", "balanced")),
    **{
        f"{kind}_{average}".removesuffix("_binary"): Scorer(
            ("predict",), functools.partial(_by_class, kind, average)
        )
        for kind in ("f1", "precision", "recall")
        for average in ("binary", "macro", "micro", "weighted")
    },
    "roc_auc": Scorer(("decision_function", "predict_proba"), _roc_area),
    "neg_log_loss": _averaged(_log_likelihoods, "predict_proba"),
    "r2": Scorer(("predict",), _r_squared),
    "neg_mean_squared_error": _averaged(functools.partial(_errors, 2)),
    "neg_mean_absolute_error": _averaged(functools.partial(_errors, 1)),
    "neg_root_mean_squared_error": Scorer(("predict",), _root_error, functools.partial(_errors, 1)),
}


@dataclass(frozen=True)
class NamedScorer:
    """The scorer of this name: the one above where that is needed, else scikit-learn's."""

    name: str

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        on_device = backend_of(X) != NUMPY or backend_of(y) != NUMPY
        # scikit-learn's log loss refuses test rows that lack a class.
        needed = on_device or _ends_in_ours(model) or self.name == "neg_log_loss"
        several = self.name != "accuracy" and isinstance(getattr(model, "classes_", None), list)
        if self.name in SCORERS and not several and (needed or not _has_sklearn()):
            return SCORERS[self.name](model, X, y, sample_weight)
        from sklearn.metrics import get_scorer

        scorer = get_scorer(self.name)
        X, y = (a if backend_of(a) == NUMPY else to_numpy(a) for a in (X, y))
        if sample_weight is None:
            return float(scorer(model, X, y))
        if routing_enabled():
            scorer.set_score_request(sample_weight=True)
        return float(scorer(model, X, y, sample_weight=to_numpy(sample_weight)))

    def get_metadata_routing(self) -> Any:
        """Like xpml's estimators, it takes ``sample_weight`` without being asked to."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=self.name)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def takes_weights(scorer: ScoreFunction) -> bool:
    """Whether it can be given ``sample_weight``. For scikit-learn's, its metric decides."""
    if isinstance(scorer, NamedScorer) and scorer.name not in SCORERS:
        from sklearn.metrics import get_scorer

        scorer = get_scorer(scorer.name)
    return "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def _ends_in_ours(model: Any) -> bool:
    model = getattr(model, "best_estimator_", model)
    return _ends_in_ours(model[-1]) if is_pipeline(model) else isinstance(model, Estimator)


def _has_sklearn() -> bool:
    return importlib.util.find_spec("sklearn") is not None


def own_score(model: Any, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
    """The model's own ``score``."""
    if sample_weight is not None:
        params["sample_weight"] = sample_weight
    return float(call_with_target(model.score, (X,), y, params))


def read_scorer(scoring: Any) -> ScoreFunction:
    """The function that a user's ``scoring`` stands for."""
    if scoring is None:
        return own_score
    if isinstance(scoring, str) and scoring in SCORERS:
        return NamedScorer(scoring)
    if (isinstance(scoring, str) or callable(scoring)) and _has_sklearn():
        from sklearn.metrics import check_scoring

        check_scoring(None, scoring)  # refuses an unknown name, and a metric that is no scorer
    elif not callable(scoring):
        check_choice("scoring", scoring, SCORERS, "a function; scikit-learn brings other names")
    return NamedScorer(scoring) if isinstance(scoring, str) else scoring


def read_scorers(scoring: Any) -> dict[str, ScoreFunction]:
    """Scorers by name; a single one is named "score"."""
    if isinstance(scoring, list | tuple | set) and scoring:
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        return {name: read_scorer(each) for name, each in scoring.items()}
    return {"score": read_scorer(scoring)}
