"""Support vector machines, by projected gradient on the dual."""

from xpml.svm import sharing as sharing
from xpml.svm.linear import LinearSVC, LinearSVR
from xpml.svm.one_class import OneClassSVM
from xpml.svm.svc import SVC, NuSVC
from xpml.svm.svr import SVR, NuSVR

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM"]
