"""A named set of features."""

from collections.abc import Iterable, Mapping
from typing import Any

from muntin.errors import DeclarationError
from muntin.features.checks import declared_types, declaring, topic_safe
from muntin.features.groups import Features, Grouping, Role
from muntin.features.streams import Stream
from muntin.planner.building import build


class Pipeline:
    """Groups, dimensions, roles and derived values that are kept and served together. Making one checks all of it.

    `request` gives the types of the query columns that derived values read, where no source has such a column.
    """

    def __init__(
        self, name: str, features: Iterable[Features | Role], *, request: Mapping[str, Any] | None = None
    ) -> None:
        self.name = topic_safe(name, "pipeline")
        self.items = tuple(features if isinstance(features, Iterable) else [features])
        with declaring(f"pipeline {name!r}"):
            for item in self.items:
                if isinstance(item, Stream | Grouping):
                    raise DeclarationError("a stream has no features yet; list its .by(...).aggregate(...) instead")
                if not isinstance(item, Features | Role):
                    raise DeclarationError(f"it lists groups, dimensions, roles and mt.Derived values, not {item!r}")
            self.request = declared_types(request, "request")
        self.plans: dict[Any, Any] = {}
        build(self, labels=True)

    def __repr__(self) -> str:
        return f"Pipeline({self.name!r})"
