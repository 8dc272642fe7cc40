"""Read the history of a pipeline's sources and turn it into the batches of its states."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.errors import InputError
from muntin.features.measures import Measure
from muntin.inputs import Rejects, read_events
from muntin.inputs.values import format_instant
from muntin.logic.runner import Runner
from muntin.planner import Plan
from muntin.planner.plan import Flowed
from muntin.progress import Task
from muntin.replay.emitting import Spool
from muntin.replay.sweeps import no_events
from muntin.state.keys import Keys
from muntin.state.results import Column
from muntin.state.sweep import sweep

log = logging.getLogger(__name__)

Instant = datetime | str
Batches = dict[str, pl.DataFrame]
DimensionLookup = Callable[[str, Sequence[Measure], Keys, np.ndarray], Sequence[Column]]


class Period(NamedTuple):
    """The times from `since` up to, but without, `until`. Either may be open."""

    since: int | None = None
    until: int | None = None

    @classmethod
    def parse(cls, plan: Plan, since: Instant | None, until: Instant | None) -> "Period":
        period = cls(*(None if each is None else plan.instant(each) for each in (since, until)))
        if period.since is not None and period.until is not None and period.since >= period.until:
            raise InputError(f"since ({since}) must be before until ({until})")
        return period

    def narrow(self, extent: "Extent") -> "Extent":
        first, last = extent
        return Extent(
            first if self.since is None else max(first, self.since),
            last if self.until is None else min(last, self.until - 1),
        )

    def meets(self, extent: "Extent") -> bool:
        first, last = self.narrow(extent)
        return first <= last

    def keep(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.since is not None:
            frame = frame.filter(pl.col(TIME) >= self.since)
        return frame if self.until is None else frame.filter(pl.col(TIME) < self.until)


ALWAYS = Period()


class Extent(NamedTuple):
    """The earliest and the latest of some times."""

    first: int
    last: int

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Extent":
        times = frame[TIME].to_numpy()
        return cls(int(times.min()), int(times.max()))

    def __str__(self) -> str:
        return f"{format_instant(self.first)} to {format_instant(self.last)}"

    def covers(self, other: "Extent") -> bool:
        return self.first <= other.first and other.last <= self.last

    def join(self, other: "Extent | None") -> "Extent":
        return self if other is None else Extent(min(self.first, other.first), max(self.last, other.last))


@dataclass
class Counts:
    """How many events were read, and how many of them no state took, or one skipped for a null key part."""

    events: int = 0
    filtered: int = 0
    null_keys: int = 0

    def add(self, events: int, flowed: Flowed) -> None:
        self.events += events
        self.filtered += flowed.filtered
        self.null_keys += flowed.null_keys


def sources_of(plan: Plan, states: Iterable[str], joined: bool = True) -> list[str]:
    """The sources that feed these states and the dimensions that those join, dimensions first."""
    names = {name for state in states for name in plan.fed_by[state]}
    for name, source in reversed(plan.sources.items()):
        if name in names:
            names |= {parent.name for parent in source.made_from if joined or parent.name not in plan.dimensions}
    if joined:
        names |= {dimension for name in names for dimension in plan.joins(name)}
    return [name for name, source in plan.sources.items() if name in names and not source.made_from]


def joined_by(plan: Plan, sources: Iterable[str]) -> set[str]:
    """The dimensions that are looked up for these sources' events, or for rows that are made from them."""
    names = set(sources)
    for name, source in plan.sources.items():
        if names & (parents := {parent.name for parent in source.made_from}) - plan.dimensions.keys():
            names |= {name, *parents}
    joined = {dimension for name in names for dimension in plan.joins(name)}
    return joined | (names & plan.dimensions.keys()) - set(sources)


class History:
    """One pass over the events given for each source.

    A source's events are whatever `read_events` takes, or a function `(history, source)` that yields frames
    as that does. A dimension that is joined is held in memory; one that is not given is looked up in `stored`.
    """

    def __init__(
        self,
        plan: Plan,
        events: Mapping[str, Any],
        period: Period = ALWAYS,
        rejects: Rejects | None = None,
        stored: DimensionLookup | None = None,
    ) -> None:
        if not isinstance(events, Mapping):
            raise InputError(f"events must be a dict by source, such as {{{list(plan.sources)[-1]!r}: 'events.csv'}}")
        for name in events:
            plan.check_input(name)
        self.plan, self.period = plan, period
        self.sources = [name for name in plan.sources if name in events]
        self.seen: dict[str, Extent] = {}
        """The times of each source's events so far, inside the period or not."""
        self.counts = Counts()
        self._events, self.rejects, self._stored = events, rejects, stored
        self.spool: Spool | None = None
        """If it is set, it is given all that flows."""
        joined = joined_by(plan, (name for name in self.sources if name not in plan.dimensions))
        self._versions: dict[str, list[pl.DataFrame]] = {plan.dimensions[name]: [] for name in joined if name in events}

    def require(self, sources: Iterable[str]) -> None:
        if absent := [name for name in sources if name not in self.sources]:
            options = " ".join(f"--events {name}=PATH" for name in absent)
            raise InputError(f"the features need the history of {' and '.join(map(repr, absent))}: give {options}")

    def check_empty(self, sources: Iterable[str], only_history: bool = True) -> None:
        """Call it after reading. If this is all the history there is, a period that misses it gives only zeros."""
        seen = {name: extent for name, extent in self.seen.items() if name not in self.plan.dimensions}
        missed = [name for name, extent in seen.items() if not self.period.meets(extent)]
        spans = "; ".join(f"those of {name!r} are from {seen[name]}" for name in missed)
        if only_history and missed and len(missed) == len(seen):
            raise InputError(f"since and until leave out every event: {spans}")
        if missed:
            log.warning(f"since and until leave out every event of a source: {spans}")
        for name in sources:
            if name not in self.seen:
                log.warning(f"the history of {name!r} has no events")

    def read(self, source: str, data: Any) -> Iterator[pl.DataFrame]:
        """Some files or tables as a source's typed events."""
        shape, columns = self.plan.sources[source].shape, self.plan.columns(source)
        return read_events(shape, data, columns=columns, rejects=self.rejects)

    def frames(self, source: str) -> Iterator[pl.DataFrame]:
        """A source's typed events within the period. A dimension keeps its earlier rows, which may still hold."""
        data = self._events[source]
        frames = data(self, source) if callable(data) else self.read(source, data)
        period = Period(None, self.period.until) if source in self.plan.dimensions else self.period
        with Task(f"Reading {source}", "events") as task:
            for frame in frames:
                if frame.height:
                    self.seen[source] = Extent.of(frame).join(self.seen.get(source))
                    task.advance(frame.height)
                    if (kept := period.keep(frame)).height:
                        yield kept

    def flow(self, source: str, frame: pl.DataFrame) -> Batches:
        flowed = self.plan.flow(source, frame, self.lookup)
        self.counts.add(frame.height, flowed)
        if self.spool:
            self.spool.add(source, frame)
        for state in self._versions.keys() & flowed.batches.keys():
            self._versions[state].append(flowed.batches[state])
        return flowed.batches

    def batches(self, sources: Iterable[str] | None = None) -> Iterator[Batches]:
        """Each chunk of each source, dimensions first."""
        for source in self.sources if sources is None else sources:
            for frame in self.frames(source):
                yield self.flow(source, frame)

    def emitted(self, spool: Spool, runner: Runner, until: int) -> Iterator[Batches]:
        """The batches of the rows that users' logic makes of what is in the spool, up to a time."""
        for source, rows in spool.drive(runner, until):
            yield self.plan.flow(source, rows, self.lookup).batches

    def lookup(self, state: str, measures: Sequence[Measure], keys: Keys, times: np.ndarray) -> Sequence[Column]:
        """A dimension's rows as of `times`, among those that have flowed so far."""
        if self._stored and not self._versions.get(state):
            return self._stored(state, measures, keys, times)
        spec = self.plan.states[state]
        return sweep(spec, measures, pl.concat(self._versions[state] or [no_events(spec)]), keys, times)


@contextmanager
def open_rejects(path: str | Path | None) -> Iterator[Rejects | None]:
    """The file for bad records, if the user named one. Their number is reported at the end."""
    if path is None:
        yield None
        return
    with Rejects(path) as rejects:
        yield rejects
    if rejects.count:
        log.warning(f"bad records left out and written to {rejects.path}: {rejects.count:,}")
