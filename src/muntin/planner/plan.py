"""What a pipeline comes to: states, the steps that feed them, and the way to each feature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from typing import NamedTuple

import polars as pl

from muntin.columns import DTYPES
from muntin.errors import InputError, nearest
from muntin.features.binding import result_type
from muntin.features.expressions.nodes import Node
from muntin.features.measures import Measure
from muntin.features.steps import Call, Join
from muntin.features.streams import Dimension, Source
from muntin.inputs import parse_instant
from muntin.planner.derived import Formula
from muntin.planner.flow import Flow, Flowed, Lookup, Run, Watch
from muntin.planner.request import Request
from muntin.planner.rules import Firing
from muntin.planner.tree import Emit, Forest, steps_of
from muntin.state.spec import StateSpec

__all__ = ["Feature", "Flowed", "Plan", "Publication"]


class Feature(NamedTuple):
    """A value that is read from a state."""

    name: str
    state: str
    keys: tuple[str, ...]
    """The query column for each part of the state's key."""
    probe: str | None
    """The query column whose value `frequency` or `contains` asks about."""
    measure: Measure
    description: str = ""
    field: str | None = None
    """The field to take from the measure's struct: a dimension's column."""


class Publication(NamedTuple):
    """A group whose changes go to a topic."""

    topic: str
    every: int
    sketches: bool
    state: str
    keys: tuple[str, ...]
    features: tuple[str, ...]


@dataclass(eq=False, repr=False)
class Plan:
    """Made by `build`, and not changed afterwards."""

    name: str
    sources: dict[str, Source | Dimension] = field(default_factory=dict)
    """Dimensions come first, as events may need them."""
    states: dict[str, StateSpec] = field(default_factory=dict)
    dimensions: dict[str, str] = field(default_factory=dict)
    features: dict[str, Feature] = field(default_factory=dict)
    formulas: dict[str, Formula] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    descriptions: dict[str, str] = field(default_factory=dict)
    pools: dict[str, str] = field(default_factory=dict)
    """For each isolated state, the name of the workers that keep it."""
    shards: dict[str, int] = field(default_factory=dict)
    """For each state that a fleet aggregates in two phases, the partitions that one key is spread over."""
    publications: tuple[Publication, ...] = ()
    steps: dict[str, Forest] = field(default_factory=dict)
    needed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    query_columns: dict[str, pl.DataType] = field(default_factory=dict)
    scope: dict[str, Node] = field(default_factory=dict)
    """The derived values, and all that they read."""
    firings: list[Firing] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._request = lru_cache(maxsize=256)(lambda names: Request(self, names))

    @cached_property
    def first_source(self) -> Source | Dimension:
        """Queries spell their times like it, and any time that is asked about without a zone is in its zone."""
        return self.sources[min(self.sources, key=lambda name: name in self.dimensions)]

    def instant(self, when: datetime | str) -> int:
        return parse_instant(when, self.first_source.shape.tz)

    def columns(self, source: str) -> tuple[str, ...]:
        """The declared columns of a source that `flow` reads."""
        return self.needed[self._known(source)]

    def check_input(self, source: str) -> None:
        """Refuses a source that does not exist, or that cannot be given events."""
        if parents := self.sources[self._known(source)].made_from:
            names = " and ".join(repr(parent.name) for parent in parents)
            raise InputError(f"{source!r} takes no events: its rows are made from those of {names}")

    def feeds(self, source: str) -> tuple[str, ...]:
        """The states that a source feeds."""
        return tuple(state for state, sources in self.fed_by.items() if self._known(source) in sources)

    @cached_property
    def fed_by(self) -> Mapping[str, tuple[str, ...]]:
        """The sources of each state."""
        fed = {name: {it.state for it in steps_of(steps) if isinstance(it, Emit)} for name, steps in self.steps.items()}
        return {state: tuple(name for name in self.sources if state in fed[name]) for state in self.states}

    def is_emitted(self, state: str) -> bool:
        """Whether a state takes rows that users' logic makes."""
        return any(self.sources[name].made_from for name in self.fed_by[state])

    def joins(self, source: str) -> tuple[str, ...]:
        """The dimensions that `flow` looks up for a source."""
        steps = steps_of(self.steps[self._known(source)])
        return tuple(dict.fromkeys(step.dimension.name for step in steps if isinstance(step, Join)))

    def runs_users_code(self, source: str) -> bool:
        """Whether a source's events go through a Python function or a custom aggregate, which may fail on them."""
        calls = any(isinstance(step, Call) for step in steps_of(self.steps[self._known(source)]))
        return calls or any(self.states[state].customs for state in self.feeds(source))

    def unshardable(self, state: str) -> str | None:
        """Why one partition must see all of a key's events, if it must."""
        for name, feature in self.features.items():
            if feature.state == state and feature.measure.span.kind == "session":
                return f"{name!r} is over a session, and no shard can tell a pause from another shard's events"
        for each in self.publications:
            if each.state == state:
                return f"publish({each.topic!r}) needs each value whole in one partition"
        return None

    def flow(
        self,
        source: str,
        frame: pl.DataFrame,
        lookup: Lookup | None = None,
        carry: Sequence[str] = (),
        watch: Watch | None = None,
    ) -> Flowed:
        """A batch for each state that the source feeds. The `carry` columns ride along."""
        return self._flows[self._known(source)](frame, Run(lookup, carry, watch))

    def request(self, names: Sequence[str] | None = None) -> Request:
        """What it takes to answer for these features, or for all."""
        return self._request(self.outputs if names is None else tuple(names))

    def dtype(self, name: str) -> pl.DataType:
        """The type of a feature or a derived value."""
        if name not in self.features:
            return self.scope[name].dtype
        feature = self.features[name]
        spec, aggregate = self.states[feature.state], feature.measure.aggregate
        if feature.field is not None:
            return DTYPES[spec.types[aggregate.columns[aggregate.fields.index(feature.field)]]]
        return result_type(aggregate, spec.types, spec.customs)

    @cached_property
    def _flows(self) -> dict[str, Flow]:
        dimensions = {name: self.states[state] for name, state in self.dimensions.items()}
        return {name: Flow(steps, dimensions) for name, steps in self.steps.items()}

    def _known(self, source: str) -> str:
        if not isinstance(source, str):
            raise InputError(f"give a source by its name, such as {self.first_source.name!r}, not {source!r:.60}")
        if source not in self.sources:
            raise InputError(f"the pipeline {self.name!r} has no source {source!r}; {nearest(source, self.sources)}")
        return source
