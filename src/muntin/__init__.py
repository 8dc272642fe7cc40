"""Muntin: declare features once, keep them fresh from Kafka, serve them, and replay their history.

Names are imported on first use, so that the command line and the client start without Polars or Numba.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "errors": "MuntinError DeclarationError InputError StateError TooEarlyError UnavailableError",
    "features.streams": "Source Dimension Stream union",
    "features.windows": "Sliding Hopping Tumbling Session Lifetime Ahead",
    "features.aggregates": "count sum min max mean var std first last largest smallest distinct since_last "
    "decayed_sum approx_distinct frequency contains top_k quantile sample custom",
    "features.functions": "function",
    "features.groups": "Derived",
    "planner": "Pipeline load",
    "logic": "Logic Context process closed",
    "embedded": "open Store",
    "replay.simulation": "simulate",
    "serving.client": "Client",
    "topics.replica": "Replica",
    "serving.client.asynchronous": "AsyncClient",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        hint = import_module("muntin.errors").nearest(name, _MODULES)
        raise AttributeError(f"module 'muntin' has no attribute {name!r}; {hint}")
    globals()[name] = value = getattr(import_module(f"muntin.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
