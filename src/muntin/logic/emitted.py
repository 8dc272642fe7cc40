"""A source whose events are made from another stream's. Downstream, it is a source like any other."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import polars as pl

from muntin.columns import DTYPES, TIME
from muntin.errors import DeclarationError
from muntin.features.checks import topic_safe
from muntin.features.functions import digest
from muntin.features.groups import Group
from muntin.features.streams import Source
from muntin.inputs import parse_duration
from muntin.logic.records import Records
from muntin.planner import Pipeline, Plan, build

SOURCE, PLACE = "__source", "__place"
"""Where a waiting row came from: its source's name and, if it was read from a topic, its place there."""


class Failure(NamedTuple):
    """An event or a timer that could not be processed, and that changed nothing."""

    stream: str
    time: int
    record: dict[str, Any]
    cause: str
    source: str | None = None
    place: int | None = None


Fail = Callable[[Failure], None]


class Stage(Protocol):
    """What makes an emitted source's rows."""

    def ripe(self, until: int) -> int:
        """The time before which rows are handed to `run` for good, once all those before `until` have come."""

    def run(self, rows: pl.DataFrame | None, since: int, until: int, fail: Fail) -> pl.DataFrame | None:
        """The rows emitted from `since` up to `until`. `rows` are those from `ripe(since)` up to `until`."""

    def is_due(self, since: int, until: int) -> bool:
        """Whether `run` needs the rows, or can wait for a later time."""

    def erase(self, entity: Mapping[str, Any]) -> None: ...


class Upstream:
    """A private plan with one state, which shapes the rows that a stage takes."""

    def __init__(self, name: str, group: Group) -> None:
        self.plan = build(Pipeline(topic_safe(name, "stream"), [group]), labels=True, off=["infer_filter"])
        [self.spec] = (spec for spec in self.plan.states.values() if spec.id not in self.plan.dimensions.values())
        self.sources = self.plan.fed_by[self.spec.id]
        for source in self.sources:
            if self.plan.sources[source].shape.available:
                raise DeclarationError(f"{source!r} has available=, so its events are not known in the order of time")


class Emitted(Source):
    """Its rows have the key's columns, the declared ones and the time `ts`."""

    columns: Mapping[str, str]
    """For each column of the events that it takes, the name that it has in the waiting rows."""

    def __init__(self, name: str, upstream: Upstream, types: Mapping[str, str], wait: str, meaning: object) -> None:
        keys = dict(zip(upstream.spec.keys, upstream.spec.key_types, strict=True))
        for column in types.keys() & {*keys, "ts"} | keys.keys() & {"ts"}:
            raise DeclarationError(f"{column!r} is taken: every row has the key's columns and the time, 'ts'")
        self.upstream, self.wait, self.types = upstream, parse_duration(wait), keys | dict(types)
        self.identity = digest(repr([name, upstream.spec.id, sorted(upstream.spec.types.items()), self.types, meaning]))
        self.made_from = {table: upstream.plan.columns(table.name) for table in upstream.plan.sources.values()}
        super().__init__(name, self.types, time="ts", unit="us", topic=f"muntin.emitted.{self.identity}")

    @property
    def dtypes(self) -> dict[str, pl.DataType]:
        return {TIME: pl.Int64()} | {name: DTYPES[kind] for name, kind in self.types.items()}

    def failure(self, row: Mapping[str, Any], cause: str) -> Failure:
        """That of a waiting row."""
        record = {name: row[column] for name, column in self.columns.items()}
        return Failure(self.name, row[TIME], record, cause, row[SOURCE], row[PLACE])

    def start(self, records: Records) -> Stage:
        raise NotImplementedError


def emitted_by(plan: Plan) -> list[Emitted]:
    """A plan's emitted sources, each after those that it is made from."""
    return [source for source in plan.sources.values() if isinstance(source, Emitted)]


def inputs_of(plan: Plan) -> list[str]:
    """The sources from outside that any emitted source is made from."""
    names = {name for emitted in emitted_by(plan) for name in emitted.upstream.sources}
    return [name for name, source in plan.sources.items() if name in names and not isinstance(source, Emitted)]
