"""An estimator's side of scikit-learn's metadata routing, which is imported only on use."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

ROUTED_METHODS = ("fit", "partial_fit", "score")


def routing_enabled() -> bool:
    """Whether the user has switched on scikit-learn's metadata routing."""
    sklearn = sys.modules.get("sklearn")
    return bool(sklearn and sklearn.get_config().get("enable_metadata_routing"))


def metadata_names(estimator: Any, method: str) -> list[str]:
    """What a method takes by name beside X and y."""
    function = getattr(type(estimator), method, None)
    parameters = inspect.signature(function).parameters.values() if function else ()
    named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return [name for name in named if name not in ("self", "X", "y")]


def metadata_request(estimator: Any) -> Any:
    """What the user has set. Until then, ``sample_weight`` is taken wherever it exists."""
    from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

    if hasattr(estimator, "_metadata_request"):  # under this name, scikit-learn's clone copies it
        return get_routing_for_object(estimator._metadata_request)
    request = MetadataRequest(owner=type(estimator).__name__)
    for method in ROUTED_METHODS:
        for name in metadata_names(estimator, method):
            getattr(request, method).add_request(param=name, alias=name == "sample_weight" or None)
    return request


class RequestSetter:
    """``set_fit_request`` and its like, which exist where the method takes any metadata."""

    def __init__(self, method: str) -> None:
        self.method = method

    def __get__(self, estimator: Any, owner: type) -> Callable[..., Any]:
        names = metadata_names(estimator, self.method)
        if not names or hasattr(estimator, "estimator"):  # a search only passes metadata on
            raise AttributeError(f"{owner.__name__}.{self.method} takes no metadata")

        def set_request(**aliases: bool | str | None) -> Any:
            """For each piece of metadata: True, False, None, or the name under which it comes."""
            from sklearn.utils._metadata_requests import RequestMethod

            return RequestMethod(self.method, names).__get__(estimator, owner)(**aliases)

        return set_request
