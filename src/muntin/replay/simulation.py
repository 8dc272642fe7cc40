"""Point-in-time training data: for each query, the features as they were at its time."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from muntin.logic.runner import Runner, stop
from muntin.planner import Pipeline, build
from muntin.replay.coverage import Coverage
from muntin.replay.emitting import Spool
from muntin.replay.history import Batches, Extent, History, Instant, Period, open_rejects, sources_of
from muntin.replay.shelf import Shelf
from muntin.replay.sweeps import Answers, Sweeps
from muntin.replay.table import Queries, Table
from muntin.sizes import DEFAULT_MEMORY, parse_size


def simulate(
    pipeline: Pipeline,
    events: Mapping[str, Any],
    queries: Any,
    *,
    time: str = "ts",
    unit: str | None = None,
    format: str | None = None,
    tz: str | None = None,
    features: Sequence[str] | None = None,
    since: Instant | None = None,
    until: Instant | None = None,
    sample: float | None = None,
    rejects: str | Path | None = None,
    memory: str | int = DEFAULT_MEMORY,
) -> pl.DataFrame:
    """Every query row, in order and with all its columns, and each feature as it was at the row's time.

    `events` maps each source's name to its history. That and `queries` are paths or globs, Polars, pandas or Arrow
    tables, or lists of dicts. `time` names the queries' time column, which is read like the first source's unless
    `unit`, `format` or `tz` is given. `since` and `until` bound the events, and `sample` keeps the queries of that
    share of the entities. The first bad event raises `InputError`, unless `rejects` names a file for them. Work past
    `memory` goes through disk.
    """
    plan = build(pipeline, labels=True)
    budget = parse_size(memory)
    with open_rejects(rejects) as rejected, Shelf(budget // 8) as shelf:
        history = History(plan, events, Period.parse(plan, since, until), rejected)
        table = Table(plan, Queries(queries, time, unit, format, tz), shelf, features, sample)
        return pl.concat(run(history, table, budget))


class Sweeper(Protocol):
    """Whatever answers questions from events: `Sweeps` in this process, or a fleet."""

    def add_queries(self, reading: int, questions: pl.DataFrame) -> None: ...
    def add_events(self, state: str, batch: pl.DataFrame) -> None: ...
    def answers(self) -> Iterator[Answers]: ...


def run(history: History, table: Table, memory: int, sweeper: Sweeper | None = None) -> Iterator[pl.DataFrame]:
    """Yield the finished rows in order, in at least one frame."""
    plan = table.plan
    states = {reading.state for reading in table.readings}
    history.require(sources_of(plan, states))
    with Shelf() as shelf:
        sweeper = sweeper or Sweeps(plan.states, table.readings, shelf, memory)
        for reading, questions in table.asked():
            sweeper.add_queries(reading, questions)
        for batches in all_batches(history, states, table.extent, shelf):
            for state, batch in batches.items():
                if state in states:
                    sweeper.add_events(state, table.needed(state, batch))
        history.check_empty(sources_of(plan, states))
        coverage = Coverage(plan, table.request.features, history.seen, history.period)
        coverage.check_units(table.extent, table.queries.spelling(plan)["unit"])
        for reading, answers in sweeper.answers():
            table.add(reading, answers)
    yield from table.rows(coverage)


def all_batches(history: History, states: set[str], queries: Extent | None, shelf: Shelf) -> Iterator[Batches]:
    """The history's, and then those of users' logic, whose time runs on to the last query or event."""
    plan = history.plan
    if any(map(plan.is_emitted, states)):
        history.spool = Spool(plan, shelf, history.lookup)
    yield from history.batches(sources_of(plan, states))
    if history.spool and queries:
        until = history.period.narrow(queries._replace(last=max([queries.last, *history.spool.newest.values()])))
        yield from history.emitted(history.spool, Runner(plan, history.lookup, stop, {}), until.last + 1)
