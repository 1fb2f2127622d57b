"""The models under fixtures/, which every later release must open.

``python -m tests.saving.released`` adds the model files and pickles that the current format's
folders lack. A file that is there already stands for the files that users have, and is never
written again.
"""

import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import xpml
from tests.support import answers, every_estimator, labelled, name_of, sparse_rows
from xpml.core.estimator import clone
from xpml.core.stored import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"


def models_and_queries():
    """Each class, and then the fields and the types of value that those leave out."""
    import pandas as pd

    X, y = labelled(24, 3)
    for estimator in every_estimator():
        yield name_of(estimator), estimator.fit(X, y), X[::4] + 0.1
    text = np.array(["ant", "bee", "čmelák"], dtype=object)[y]
    grid = [{"C": np.array([0.5, 2.0]), "degree": range(2, 4)}, {"kernel": ("linear", "rbf")}]
    search = xpml.GridSearchCV(xpml.SVC(kernel="poly"), grid, cv=np.int64(2))
    linear = xpml.SVC(kernel="linear", multiclass="ovr", class_weight={0: 2.0})
    stages = xpml.AgglomerativeClustering(2, n_micro_clusters=5, random_state=0)
    nearest = xpml.KNeighborsRegressor(2, p=np.inf)
    yield "GridSearchCV", search.fit(pd.DataFrame(X, columns=[*"abc"]), text), X[::4]
    yield "SVC-linear", linear.fit(X.astype(np.float32), y), X[::4]
    yield "SVC-precomputed", xpml.SVC(kernel="precomputed").fit(X @ X.T, y > 0), X[::4] @ X.T
    yield "KMeans-cosine", xpml.KMeans(2, init=X[:2], metric="cosine").fit(X), X[::4]
    yield "AgglomerativeClustering-two-stage", stages.fit(X), X[::4]
    yield "KNeighborsRegressor-targets", nearest.fit(X, X[:, :2]), X[::4]
    steps = make_pipeline(xpml.StandardScaler(), "passthrough", xpml.Ridge())
    folds = KFold(2, shuffle=True, random_state=0)
    yield "Pipeline", clone(steps).fit(X, y), X[::4]
    yield (
        "GridSearchCV-pipeline",
        xpml.GridSearchCV(steps, {"ridge__alpha": [1, 9]}, cv=folds).fit(X, y),
        X[::4],
    )
    yield (
        "KNeighborsClassifier-labels",
        xpml.KNeighborsClassifier(2, metric="mahalanobis").fit(X, np.column_stack([y, 2 - y])),
        X[::4],
    )
    yield "StandardScaler-missing", xpml.StandardScaler().fit(np.where(X > 1, np.nan, X)), X[::4]
    yield "PCA-whitened", xpml.PCA(whiten=True).fit(X), X[::4]
    rows = sparse_rows(24, 12)
    scaler = xpml.StandardScaler(with_mean=False)
    yield "StandardScaler-sparse-output", scaler.fit(rows), rows.toarray()[::4]
    wide = scipy.sparse.csr_array((rows.data, rows.indices * 9, rows.indptr), (24, 108))
    for estimator in [*every_estimator(), clone(linear).set_params(class_weight=None)]:
        name = name_of(estimator) + "-linear" * (getattr(estimator, "kernel", "") == "linear")
        with mock.patch("xpml.linear_model.iterative.MAX_FACTOR", 0):
            estimator.fit(wide, y)
        yield f"{name}-sparse", estimator, wide.toarray()[::4] + 0.1


def plain_answers(model, X):
    """Text labels as fixed-width text, which needs no pickle."""
    found = {name: np.asarray(a) for name, a in answers(model, X).items()}
    return {name: a.astype(str) if a.dtype == object else a for name, a in found.items()}


def dump(model, path):
    path.write_bytes(pickle.dumps(model))


if __name__ == "__main__":
    for name, model, X in models_and_queries():
        writers = {FIXTURES / f"v{FORMAT_VERSION}" / f"{name}.xpml": xpml.save}
        if b"sklearn." not in pickle.dumps(model):  # whose pickles hold for one release only
            writers[FIXTURES / f"pickles-v{FORMAT_VERSION}" / f"{name}.pickle"] = dump
        for path, write in writers.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write(model, path)
                np.savez(path.with_suffix(".npz"), X=X, **plain_answers(model, X))
