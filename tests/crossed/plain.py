"""Plain float64 code that holds on columns of any size. It shares nothing with the product."""

import numpy as np
from scipy.linalg.lapack import dgejsv
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import expit


def centred(X):
    X = X - np.median(X, axis=0)
    return X - X.mean(axis=0)


def least_squares(A, b):
    """With the columns scaled alike."""
    norms = np.linalg.norm(A, axis=0)
    norms[norms == 0] = 1
    return np.linalg.lstsq(A / norms, b, rcond=1e-13)[0] / norms


def ridge(X, y, alpha):
    """The fitted function."""
    origin, level, (n, d) = np.median(X, axis=0), np.median(y), X.shape
    A = np.block([[X - origin, np.ones((n, 1))], [alpha**0.5 * np.eye(d), np.zeros((d, 1))]])
    coef = least_squares(A, np.append(y - level, np.zeros(d)))
    return lambda rows: (rows - origin) @ coef[:-1] + coef[-1] + level


def left_out(X, y, alpha, row):
    return y[row] - ridge(np.delete(X, row, 0), np.delete(y, row), alpha)(X[row])


def variances(X):
    """Along the principal directions. Jacobi's SVD finds each to its own precision."""
    A = centred(X)
    A = np.vstack([A, np.zeros((max(A.shape[1] - len(A), 0), A.shape[1]))])
    values, _, _, work, _, _ = dgejsv(A, joba=0, jobu=3, jobv=3, jobr=0, jobt=0, jobp=0)
    return (values * work[0] / work[1]) ** 2 / (len(X) - 1)


def rbf(A, B, gamma):
    return np.exp(-gamma * cdist(A, B, "sqeuclidean"))


class Hinges:
    """|w|^2 / 2 + sum(max(0, sign (edge - x.w - b)) ** power): the problem of every linear SVM."""

    def __init__(self, X, signs, edges, power):
        self.A = np.column_stack([X - np.median(X, axis=0), np.ones(len(X))]) * signs[:, None]
        self.signs, self.edges, self.power = signs, edges, power

    def shortfall(self, w, scores, slack=1e-13):
        """How much Newton's method on a smoothed loss can still gain from there.

        It is a share of the objective, in which no violation counts beyond ten typical ones.
        A gain of `slack` typical violations for each row is put down to the tolerance of a score.
        """
        start = self.signs * (self.edges - scores)
        typical = np.median(np.abs(self.edges - np.median(self.edges))) or 1.0
        scale = w @ w / 2 + np.sum(np.clip(start, 0, 10 * typical) ** self.power)
        move, best = np.zeros(len(w) + 1), 0.0
        for width in typical * np.repeat(np.logspace(-1, -7, 4), 3):
            move += self._step(np.append(w + move[:-1], 0), start - self.A @ move, width)
            change = np.where(start > 0, np.maximum(-self.A @ move, -start), 0.0)
            change += np.where(start > 0, 0.0, np.maximum(start - self.A @ move, 0))
            if self.power == 2:
                change *= 2 * np.maximum(start, 0) + change
            best = max(best, -change.sum() - move[:-1] @ (w + move[:-1] / 2))
        return max(best - len(start) * (slack * typical) ** self.power, 0) / (scale or 1)

    def _derivatives(self, violations, width):
        if self.power == 2:
            return 2 * np.maximum(violations, 0), 2.0 * (violations > 0)
        slopes = expit(violations / width)
        return slopes, slopes * (1 - slopes) / width

    def _step(self, w, violations, width):
        slopes, curvatures = self._derivatives(violations, width)
        roots, penalty = np.sqrt(curvatures + 1e-9), np.eye(len(w))[:-1]
        step = least_squares(
            np.vstack([self.A * roots[:, None], penalty]), np.append(slopes / roots, -w[:-1])
        )
        along = self.A @ step

        def slope(t):
            loss = along @ self._derivatives(violations - t * along, width)[0]
            return (w + t * step)[:-1] @ step[:-1] - loss

        if not slope(0) < 0 or slope(1) <= 0:
            return step * (slope(0) < 0)
        return step * brentq(slope, 0, 1, xtol=1e-300, disp=False)
