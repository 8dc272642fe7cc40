"""From queries to feature values. Online reads and simulation differ only in the history that they pass in."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from muntin.errors import StateError, TooEarlyError
from muntin.features.measures import Aggregate, Measure, Span
from muntin.state import items as item
from muntin.state import results
from muntin.state.aggregates import Asked, Definition, define
from muntin.state.edges import Edges, trim_to_sessions
from muntin.state.families.base import Family, Input
from muntin.state.keys import Keys, in_order, inverse
from muntin.state.layout import Series, family_of, find, session_clock
from muntin.state.results import Column, Columns
from muntin.state.spec import StateSpec
from muntin.state.words.encoding import decode
from muntin.state.words.jit import Ints, zeros
from muntin.state.words.ragged import Ragged

NO_PROBES: Mapping[str, pl.Series] = MappingProxyType({})


def check_frontier(frontier: int, measures: Sequence[Measure], times: Ints) -> None:
    if len(times) and times[times.argmin()] < frontier and any(measure.span.kind != "versions" for measure in measures):
        since = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=frontier)).isoformat()
        raise TooEarlyError(
            f"features can be read as of {since} or later, which is the newest event less the grace; "
            "for an earlier time, use simulate"
        )


def series_for(kept: Sequence[Series], spec: StateSpec, measure: Measure) -> int:
    if (index := find(kept, spec, measure)) is None:
        raise StateError("the stored state lacks the history of a feature that was asked for: replay it first")
    return index


class Queries(NamedTuple):
    """Queries by (entity, time). `order` gives the place at which each was asked, and `bounds` each entity's."""

    keys: Keys
    bounds: Ints
    entities: Ints
    times: Ints
    order: Ints

    @classmethod
    def of(cls, keys: Keys, times: Ints) -> "Queries":
        times = np.asarray(times, np.int64)
        if len(times) == 1:
            return cls(keys, np.arange(2), zeros(1), times.copy(), zeros(1))
        entities, distinct = keys.distinct()
        order, bounds = in_order(entities, len(distinct), times)
        return cls(distinct, bounds, entities[order], times[order], order)

    def of_entities(self, first: int, end: int) -> tuple["Queries", Ints]:
        """Some entities' queries, as if asked in this order, and the places at which they really were."""
        bounds, keys = self.bounds[first : end + 1], self.keys.take(np.arange(first, end))
        rows = slice(bounds[0], bounds[-1])
        order = np.arange(bounds[-1] - bounds[0])
        return Queries(keys, bounds - bounds[0], self.entities[rows] - first, self.times[rows], order), self.order[rows]


class Selection(NamedTuple):
    """`items[lo:hi]` make up each of some windows, which are numbered span by span and then query by query.

    Under `per`, a window appears once for each category that has items in it.
    """

    items: Ragged
    lo: Ints
    hi: Ints
    windows: Ints
    categories: Ragged | None = None


class History(Protocol):
    def select(self, series: int, spans: Sequence[Span], lo: Ints, hi: Ints, gap: int = 0) -> Iterator[Selection]:
        """The windows `[lo, hi)`, given with a row for each span, in one or more parts; without `per`, in order.

        With `gap`, only the items' times matter: they are sorted, and show every pause of that length.
        """


class _Step(NamedTuple):
    """Aggregates that are wanted over the same spans of one series."""

    series: int
    per: Input | None
    family: Family
    edges: Edges
    definitions: dict[Aggregate, Definition]
    sessions: list[tuple[int, int]]
    """The rows of the spans that are sessions, each with the series that has all the events."""


class Reading:
    """How to answer some measures from some series. Worth keeping: making one costs more than a small read."""

    def __init__(self, spec: StateSpec, kept: Sequence[Series], measures: Sequence[Measure]) -> None:
        place = partial(series_for, kept, spec)
        wanted: dict[tuple[int, Span], dict[Aggregate, None]] = {}
        for measure in measures:
            wanted.setdefault((place(measure), measure.span), {})[measure.aggregate] = None
        together: dict[tuple[int, frozenset[Aggregate]], list[Span]] = {}
        for (index, span), aggregates in wanted.items():
            together.setdefault((index, frozenset(aggregates)), []).append(span)
        self._steps = []
        for (index, group), spans in together.items():
            definitions = {aggregate: define(aggregate, spec.types) for aggregate in group}
            family = family_of(
                kept[index], spec.customs, {lane for each in definitions.values() for lane in each.lanes}
            )
            sessions = [(row, place(session_clock(span))) for row, span in enumerate(spans) if span.kind == "session"]
            self._steps.append(_Step(index, kept[index].per, family, Edges(spans), definitions, sessions))
        wholes = [(aggregate, step.edges.spans) for step in self._steps for aggregate in step.definitions]
        blocks = {
            (aggregate, span): (whole, block)
            for whole, (aggregate, spans) in enumerate(wholes)
            for block, span in enumerate(spans)
        }
        self._blocks = [blocks[measure.aggregate, measure.span] for measure in measures]

    def answer(self, history: History, queries: Queries, probes: Mapping[str, pl.Series]) -> Columns:
        """One column for each measure, in the order in which the queries were asked."""
        count = len(queries.times)
        places = None if count == 1 or (queries.order[1:] > queries.order[:-1]).all() else inverse(queries.order)
        asked = Asked(queries.times if places is None else queries.times[places], probes, queries.order)
        wholes = [column for step in self._steps for column in _values(step, history, queries, asked)]
        return Columns(wholes, self._blocks, count, places)


def _values(step: _Step, history: History, queries: Queries, asked: Asked) -> list[Column]:
    """Each aggregate's value for every window."""
    spans, times = step.edges.spans, queries.times
    lo, hi = step.edges.at(times)
    for row, clock in step.sessions:
        gap, one = spans[row].gap, slice(row, row + 1)
        for part in history.select(clock, spans[one], lo[one].copy(), hi[one], gap):
            starts = lo[row, part.windows]
            trim_to_sessions(item.times_of(part.items), part.lo, part.hi, times[part.windows], gap, starts)
            lo[row, part.windows] = starts
    parts, categories = [], []
    for part in history.select(step.series, spans, lo, hi):
        slid = step.family.slide(part.items, part.lo, part.hi)
        asked = Asked(asked.times, asked.probes, queries.order[part.windows % max(len(times), 1)])
        parts.append([definition.finish(slid, asked) for definition in step.definitions.values()])
        if step.per and part.categories is not None:
            names = decode(part.categories.words, part.categories.starts.copy(), step.per.type)
            categories.append(pl.DataFrame({"window": part.windows, "key": names}))
    columns = parts[0] if len(parts) == 1 else list(map(results.concat, zip(*parts, strict=True)))
    if not categories:
        return columns
    listed = pl.concat(categories).with_row_index().sort("window", "key")
    return [_maps(column, listed, lo.size) for column in columns]


def _maps(column: Column, listed: pl.DataFrame, count: int) -> Column:
    """For each window, a map from its categories, in order, to their values."""
    column, windows = column.take(listed["index"].to_numpy()), listed["window"].to_numpy()
    maps = results.maps(listed["key"], column.to_series(), windows.searchsorted(np.arange(count + 1)))
    return Column(maps, None, None if column.overflowed is None else np.bincount(windows, column.overflowed, count) > 0)
