"""The docstrings, from which the reference is made, describe all that is public."""

import dataclasses
import inspect
import re

import pytest

import xpml
from tests.support import ROOT, every_estimator, labelled, name_of
from xpml import plot

PUBLIC = [getattr(module, name) for module in (xpml, plot) for name in module.__all__]


def described(thing, section):
    """The names in that section of a numpydoc docstring that have a description below them."""
    found = re.search(rf"^{section}\n-+\n(.*?)(?:\n\n|\Z)", inspect.getdoc(thing), re.S | re.M)
    entries = re.findall(r"^(\S[^:\n]*).*\n    \S", found[1] if found else "", re.M)
    return {name for entry in entries for name in re.findall(r"\w+", entry)}


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_every_parameter_is_described(thing):
    assert re.search(
        rf"^ +{thing.__name__}$", (ROOT / "docs/reference.md").read_text("utf-8"), re.M
    )
    if inspect.isfunction(thing) or hasattr(thing, "fit"):
        assert not inspect.signature(thing).parameters.keys() - described(thing, "Parameters")
    elif dataclasses.is_dataclass(thing) or hasattr(thing, "_fields"):
        fields = {name for name in inspect.signature(thing).parameters if name[0] != "_"}
        assert not fields - described(thing, "Attributes")
    for name, member in inspect.getmembers(thing, inspect.isfunction):
        assert name[0] == "_" or inspect.getdoc(member), name


@pytest.mark.parametrize(
    "model", [*every_estimator(), xpml.GridSearchCV(xpml.SVC(), {"C": [1]}, cv=2)], ids=name_of
)
def test_every_fitted_attribute_is_described(model):
    X, y = labelled()
    model.fit(pytest.importorskip("pandas").DataFrame(X, columns=[*"abcd"]), y)
    fitted = {
        name for name in dir(model) if re.fullmatch("[a-z].*_", name) and hasattr(model, name)
    }
    assert not fitted - described(type(model), "Attributes")
