"""Linear support vector machines at any size, by Newton's method on the primal."""

from xpml.svm.linear import sharing as sharing
from xpml.svm.linear.svc import LinearSVC
from xpml.svm.linear.svr import LinearSVR

__all__ = ["LinearSVC", "LinearSVR"]
