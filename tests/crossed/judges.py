"""Each judge fits a table, and holds the result to plain code, a certificate or an invariance."""

import warnings

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import xpml
from tests.crossed import plain
from xpml.core.estimator import clone

K = 3  # neighbours, clusters and directions


def spread(values):
    return np.median(np.abs(values - np.median(values)))


def assert_fits(found, expected, table, share):
    """To within a share of the targets' typical spread, or the rounding of the largest."""
    allowed = share * max(spread(table.targets), spread(expected))
    assert_allclose(found, expected, rtol=0, atol=allowed + 1e-9 * np.ptp(table.targets))


def least_squares(model, table):
    given, X, y, _ = table
    expected = plain.ridge(X, y, getattr(model, "alpha", 0.0))(X)
    assert_fits(model.fit(given, y).predict(given), expected, table, 1e-3)


def ridge_cv(model, table):
    given, X, y, _ = table
    model.set_params(store_cv_results=True).fit(given, y)
    assert_fits(model.predict(given), plain.ridge(X, y, model.alpha_)(X), table, 1e-5)
    for row in (0, 3, 5, len(X) - 1):
        errors = np.abs([plain.left_out(X, y, alpha, row) for alpha in model.alphas])
        assert_allclose(model.cv_results_[row] ** 0.5, errors, rtol=1e-4, atol=1e-5 * spread(y))


def pca(model, table):
    given, X, *_ = table
    Z, expected, k = model.fit_transform(given), plain.variances(X), model.n_components_
    real = expected[:k] > 1e-20 * X.var(axis=0)[X.var(axis=0) > 0].min()
    real[len(X) - 1 :] = False
    assert_allclose(model.explained_variance_[real], expected[:k][real], rtol=1e-6)
    assert_allclose(np.atleast_2d(np.corrcoef(Z[:, real].T)), np.eye(sum(real)), atol=1e-4)
    assert_allclose(Z[:, real].var(axis=0, ddof=1), expected[:k][real], rtol=1e-5)
    assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-7)
    if k < min(len(X) - 1, X.shape[1]):
        noise = expected[k:].sum() / (min(X.shape) - k)
        assert model.noise_variance_ == pytest.approx(noise, rel=1e-5)


def _slack(model):
    """A kernel machine's tolerance is one of the scores; otherwise there is only their rounding."""
    return model.tol if hasattr(model, "kernel") else 1e-12


def linear_classifier(model, table):
    given, X, _, labels = table
    signs = np.where(labels == 0, 1.0, -1.0)
    model.fit(given, signs)
    hinges = plain.Hinges(
        X, signs, signs, 2 if getattr(model, "loss", "") == "squared_hinge" else 1
    )
    assert hinges.shortfall(model.coef_[0], model.decision_function(given), _slack(model)) < 2e-4


def linear_regressor(model, table):
    given, X, y, _ = table
    level, signs = np.median(y), np.repeat([1.0, -1.0], len(X))
    edges = np.tile(y - level, 2) - signs * model.epsilon
    hinges = plain.Hinges(np.vstack([X, X]), signs, edges, 1)
    scores = np.tile(model.fit(given, y).predict(given) - level, 2)
    slack = _slack(model) + 1e-15 * abs(level) / spread(y)
    assert hinges.shortfall(model.coef_.ravel(), scores, slack) < 2e-4


def _dual(model, X):
    """Each row's multiplier and decision value, from the public attributes."""
    coef = np.zeros(len(X))
    coef[model.support_] = model.dual_coef_[0]
    return coef, plain.rbf(X, X, model.gamma_) @ coef + model.intercept_[0]


def _assert_kkt(sizes, limit, slack, tol):
    """A multiplier is above 0 only without slack, and below its limit only without violation."""
    assert sizes.min() >= 0
    assert sizes.max() <= limit * (1 + 1e-9)
    assert (slack[sizes > 0] < tol).all()
    assert (slack[sizes < limit * (1 - 1e-9)] > -tol).all()


def kernel_classifier(model, table):
    given, X, _, labels = table
    signs = np.where(labels == 0, 1.0, -1.0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", ".*leaves no margin")
        warnings.filterwarnings("always", "rounding in the kernel")
        coef, values = _dual(model.fit(given, signs), X)
    rounding = 1e-15 * np.abs(coef).sum()
    if any("rounding" in str(warning.message) for warning in caught):
        # gamma="scale" has made the kernel 1 to ten digits, so that float64 holds no such model.
        assert model.gamma_ * np.median(cdist(X, X, "sqeuclidean")) < 1e-10
        assert rounding > 1e-4
        return
    limit = np.abs(coef).max() if hasattr(model, "nu") else model.C
    _assert_kkt(signs * coef, limit, signs * values - 1, 1.1e-3 + rounding)
    if hasattr(model, "nu"):
        share = np.abs(coef).mean() / limit
        assert share > model.nu * (1 + 1e-6 if caught else 1 - 1e-6)
        assert caught or np.mean(signs * values < 0.99) <= model.nu


def probabilities(model, table):
    given, _, _, labels = table
    without = clone(model).set_params(probability=False).fit(given, labels).score(given, labels)
    assert (model.fit(given, labels).probA_ < 0).all()
    held_out = xpml.cross_val_score(xpml.SVC(), given, labels, cv=2).mean()
    assert model.score(given, labels) >= min(without, held_out) - 0.15


def kernel_regressor(model, table):
    given, X, y, _ = table
    coef, values = _dual(model.fit(given, y), X)
    errors = y - values
    tol = 1.1e-3 * min(1, 10 * spread(y)) + 1e-15 * abs(np.median(y))
    epsilon = getattr(model, "epsilon", None)
    if epsilon is None:  # the widest tube that no support vector lies within
        epsilon, tol = np.min(errors * np.sign(coef), where=coef != 0, initial=np.inf), 2 * tol
    for sign in (1, -1):
        _assert_kkt(np.maximum(sign * coef, 0), model.C, epsilon - sign * errors, tol)


def one_class(model, table):
    given, X, *_ = table
    coef, values = _dual(model.fit(given), X)
    assert coef.sum() == pytest.approx(model.nu * len(X))
    distances = 2 - 2 * plain.rbf(X, X, model.gamma_)
    _assert_kkt(coef, 1, values, 1e-2 * np.median(distances) + 1e-12 + 1e-14 * len(X))
    assert np.mean(model.predict(given) < 0) <= model.nu


def _nearest(table):
    distances = cdist(table.X, table.X)
    return distances, np.sort(distances, axis=1)[:, :K]


def nearest(model, table):
    distances, expected = _nearest(table)
    found, rows = model.fit(table.given, table.labels).kneighbors(table.given, K)
    assert_allclose(found, expected, rtol=1e-12)
    assert_allclose(np.take_along_axis(distances, rows, 1), expected, rtol=1e-12)
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(table.given)[:, 0], (table.labels[rows] == 0).mean(1))
    elif hasattr(model, "predict"):
        assert_allclose(model.predict(table.given), table.labels[rows].mean(axis=1))


def within_radius(model, table):
    distances, near = _nearest(table)
    radius = 1.0001 * np.median(near[:, -1])
    model.set_params(radius=radius).fit(table.given, table.labels)
    inside = 1.0 * (distances <= radius)
    assert_array_equal(model.radius_neighbors_graph(table.given).toarray(), inside)
    if hasattr(model, "predict_proba"):
        expected = inside @ (table.labels == 0) / inside.sum(axis=1)
        assert_allclose(model.predict_proba(table.given)[:, 0], expected)
    elif hasattr(model, "predict"):
        assert_allclose(model.predict(table.given), inside @ table.labels / inside.sum(axis=1))


def centres(model, table):
    """For K-means, a further step of Lloyd's must gain next to nothing."""
    given, X, *_ = table
    squares = cdist(X, model.fit(given).cluster_centers_, "sqeuclidean")
    own = squares[np.arange(len(X)), model.labels_]
    assert model.inertia_ == pytest.approx(own.sum(), rel=1e-6)
    assert_array_equal(model.predict(given), model.labels_)
    if not isinstance(model, xpml.BisectingKMeans):
        assert_allclose(own, squares.min(axis=1), rtol=1e-6)
    if type(model) is xpml.KMeans:
        means = [X[model.labels_ == j].mean(axis=0) for j in range(model.n_clusters)]
        assert cdist(X, means, "sqeuclidean").min(axis=1).sum() > 0.99 * own.sum()


def tree(model, table):
    expected = hierarchy.linkage(table.X, model.linkage)[:, 2]
    assert_allclose(model.fit(table.given).distances_, expected, rtol=1e-6)


def mixture(model, table):
    given, X, *_ = table
    model.set_params(covariance_type="full" if len(X) > 4 * X.shape[1] else "diag")
    if len(np.unique(X, axis=0)) < len(X):
        warnings.filterwarnings("ignore", ".*collapsed onto equal rows")
    logs, roots = [], model.fit(given).precisions_cholesky_
    for weight, mean, root in zip(model.weights_, model.means_, roots, strict=True):
        root = root if root.ndim == 2 else np.diag(root)
        squares = np.sum(((X - mean) @ root) ** 2, axis=1)
        logs.append(
            np.log(weight) + np.log(root.diagonal() / (2 * np.pi) ** 0.5).sum() - squares / 2
        )
    assert model.score(given) == pytest.approx(logsumexp(logs, axis=0).mean(), abs=1e-3)
    rescaled = clone(model).fit(given / 1024)
    assert_allclose(rescaled.covariances_ * 1024**2, model.covariances_, rtol=1e-4)


def spectral(model, table):
    """Its normalised cut is no worse than that of plain eigenvectors, unless those isolate rows."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Graph is not fully connected: it falls")
        labels = model.fit_predict(table.given)
    A = model.affinity_matrix_ * (1 - np.eye(len(labels)))
    degrees = A.sum(axis=1) + 1e-300
    values, vectors = np.linalg.eigh(A / np.outer(degrees**0.5, degrees**0.5))
    assert np.median(degrees) > 0.01
    assert not (caught and values[-2] < 1 - 1e-7)

    def cut(labels):
        return sum(1 - A[np.ix_(c, c)].sum() / degrees[c].sum() for c in labels == np.c_[0:K])

    assert len(set(labels)) == K
    pivots = scipy.linalg.qr(vectors[:, -K:].T, pivoting=True)[2][:K]
    theirs = np.abs(vectors[:, -K:] @ scipy.linalg.polar(vectors[pivots, -K:].T)[0]).argmax(axis=1)
    if np.bincount(theirs, minlength=K).min() > max(5, len(labels) // 100):
        assert cut(labels) < 2 * cut(theirs) + 0.01


def scaler(model, table):
    X = plain.centred(table.X)
    deviations = np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    assert_allclose(model.fit_transform(table.given), X / deviations, atol=1e-7)


def landmarks(model, table):
    given, X, *_ = table
    features, chosen = model.fit_transform(given), model.component_indices_
    expected = plain.rbf(X, X[chosen], 1 / X.shape[1])
    assert_allclose(features @ features[chosen].T, expected, atol=1e-5)


JUDGES = {
    "ols": (xpml.LinearRegression(), least_squares),
    "ridge": (xpml.Ridge(), least_squares),
    "ridge-cv": (xpml.RidgeCV(), ridge_cv),
    "pca": (xpml.PCA(K), pca),
    "pca-all": (xpml.PCA(), pca),
    "linear-svc": (xpml.LinearSVC(), linear_classifier),
    "linear-hinge": (xpml.LinearSVC(loss="hinge"), linear_classifier),
    "linear-svr": (xpml.LinearSVR(), linear_regressor),
    "svc-linear": (xpml.SVC(kernel="linear"), linear_classifier),
    "svr-linear": (xpml.SVR(kernel="linear"), linear_regressor),
    "svc": (xpml.SVC(), kernel_classifier),
    "svc-chances": (xpml.SVC(probability=True, random_state=0), probabilities),
    "nu-svc": (xpml.NuSVC(nu=0.4), kernel_classifier),
    "svr": (xpml.SVR(), kernel_regressor),
    "nu-svr": (xpml.NuSVR(), kernel_regressor),
    "one-class": (xpml.OneClassSVM(nu=0.2), one_class),
    "nearest": (xpml.NearestNeighbors(), nearest),
    "knn-classes": (xpml.KNeighborsClassifier(K), nearest),
    "knn-targets": (xpml.KNeighborsRegressor(K), nearest),
    "knn-graph": (xpml.KNeighborsTransformer(), nearest),
    "radius-classes": (xpml.RadiusNeighborsClassifier(), within_radius),
    "radius-targets": (xpml.RadiusNeighborsRegressor(), within_radius),
    "radius-graph": (xpml.RadiusNeighborsTransformer(), within_radius),
    "k-means": (xpml.KMeans(5, random_state=0), centres),
    "mini-batch": (xpml.MiniBatchKMeans(K, random_state=0), centres),
    "bisecting": (xpml.BisectingKMeans(K, random_state=0), centres),
    "ward": (xpml.AgglomerativeClustering(), tree),
    "single": (xpml.AgglomerativeClustering(linkage="single"), tree),
    "mixture": (xpml.GaussianMixture(2, random_state=0), mixture),
    "spectral": (xpml.SpectralClustering(K, random_state=0), spectral),
    "scaler": (xpml.StandardScaler(), scaler),
    "nystroem": (xpml.Nystroem(n_components=8, random_state=0), landmarks),
}
