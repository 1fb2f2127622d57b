"""Linear support vector machines at any size, by Newton's method on the primal."""

from xpml.linear_svm import sharing as sharing
from xpml.linear_svm.svc import LinearSVC
from xpml.linear_svm.svr import LinearSVR

__all__ = ["LinearSVC", "LinearSVR"]
