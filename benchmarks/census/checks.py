"""Whether xpml's answers are as good as a peer's. Each check gets one answer for each seed."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import mode


def same_labels(table, ours, theirs):
    """A row within the solver's tolerance of a boundary may differ."""
    return np.mean(ours[0] == theirs[0]) >= 0.98


def same_votes(table, ours, theirs):
    """The peer breaks ties between neighbours in no set way. Then every vote must be exact."""
    if same_labels(table, ours, theirs):
        return True
    distances = cdist(table.X[: len(ours[0])], table.X)
    neighbours = np.argsort(distances, axis=1, stable=True)[:, :5]
    return np.array_equal(ours[0], mode(table.labels[neighbours], axis=1).mode)


def same_or_more_accurate(table, ours, theirs):
    """Where nu leaves no margin, LIBSVM's answer is arbitrary, and xpml raises nu."""
    truth = table.labels[: len(ours[0])]
    is_better = np.mean(ours[0] == truth) > np.mean(theirs[0] == truth)
    return is_better or same_labels(table, ours, theirs)


def close(tolerance):
    """As a fraction of the largest value."""

    def check(table, ours, theirs):
        return np.abs(ours[0] - theirs[0]).max() <= tolerance * np.abs(theirs[0]).max()

    return check


def no_more(loss, slack):
    """Our mean loss is at most the peer's, plus this fraction of it."""

    def check(table, ours, theirs):
        mine, peers = (np.mean([loss(table, answer) for answer in side]) for side in (ours, theirs))
        return mine <= peers + slack * abs(peers) + 1e-6

    return check


def squared_hinge_objective(table, model):
    classes = model.classes_[1:] if len(model.classes_) == 2 else model.classes_
    signs = np.where(table.labels[:, None] == classes, 1, -1)
    scores = table.X @ np.float64(model.coef_).T + model.intercept_
    return np.sum(np.float64(model.coef_) ** 2) / 2 + np.sum(np.maximum(1 - signs * scores, 0) ** 2)


def absolute_objective(table, model):
    coef = np.float64(model.coef_)
    return coef @ coef / 2 + np.abs(table.X @ coef + model.intercept_ - table.targets).sum()


def squared_error(table, predicted):
    return np.mean((table.targets - predicted) ** 2)


def minus_variance(table, scores):
    return -np.float64(scores).var(axis=0).sum()


def inertia(table, model):
    return np.sum((table.X - np.float64(model.cluster_centers_)[model.labels_]) ** 2)


def inverse_density(table, model):
    """The geometric mean over rows and columns."""
    return np.exp(-model.score(table.X) / table.X.shape[1])


def kept_edges(table, model):
    """Minus the clusters' mean fraction of edges that stay inside: the normalised cut, shifted."""
    graph = model.affinity_matrix_
    members = np.eye(model.labels_.max() + 1)[model.labels_]
    inside = np.sum(members * (graph @ members), axis=0)
    return -np.mean(inside / np.maximum(graph.sum(axis=0) @ members, 1e-300))
