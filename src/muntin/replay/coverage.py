"""What a simulation's history covers, and what follows for queries that reach beyond it."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.errors import InputError
from muntin.features.measures import Span
from muntin.planner import Plan
from muntin.planner.plan import Feature
from muntin.replay.history import Extent, Period, sources_of
from muntin.state.edges import DAY, Edges

log = logging.getLogger(__name__)

DECADES = 20 * 365 * DAY


class Coverage:
    """`seen` has the times of each source's events, whether or not they were within `period`."""

    def __init__(self, plan: Plan, features: Iterable[Feature], seen: Mapping[str, Extent], period: Period) -> None:
        self._plan = plan
        self._seen = {name: extent for name, extent in seen.items() if name not in plan.dimensions}
        self._since = period.since
        self._labels: dict[str, pl.Expr] = {}
        self._starts: dict[Span, int] = {}
        for feature in features:
            span = feature.measure.span
            sources = sources_of(plan, [feature.state])
            extents = [period.narrow(self._seen[name]) for name in sources if name in self._seen]
            if span.kind == "ahead":
                self._labels[feature.name] = self._covers(span, extents)
            if span.kind != "lifetime" and extents:
                start = max(extent.first for extent in extents)
                self._starts[span] = max(start, self._starts.get(span, start))

    def _covers(self, span: Span, extents: list[Extent]) -> pl.Expr:
        if not extents:
            return pl.lit(False)
        covered = pl.col(TIME) <= min(extent.last for extent in extents) + 1 - span.length
        return covered if self._since is None else covered & (pl.col(TIME) >= self._since)

    def check_units(self, queries: Extent | None, unit: str | None) -> None:
        """Numbers read in the wrong unit land decades away, and would give a table of zeros."""
        for name, events in self._seen.items():
            source_unit = self._plan.sources[name].shape.unit
            if not (queries and (unit or source_unit)):
                continue
            if max(events.first - queries.last, queries.first - events.last) > DECADES:
                raise InputError(
                    f"the events of {name!r} ({events}) are decades from every query ({queries}): "
                    f"check unit=, which is {source_unit!r} for the source and {unit!r} for the queries"
                )

    def without_unknown_labels(self, values: pl.DataFrame) -> pl.DataFrame:
        """A label whose window runs past the history is not a zero: nobody knows it yet."""
        return values.with_columns(pl.when(covered).then(name).alias(name) for name, covered in self._labels.items())

    def count_early(self, times: np.ndarray) -> int:
        """How many of these queries have a window that begins before the history does."""
        early, times = np.zeros(len(times), bool), times.copy()
        for span, start in self._starts.items():
            early |= Edges([span]).at(times)[0][0] < start
        return int(early.sum())

    def report(self, early: int, count: int) -> None:
        if early:
            log.warning(
                f"{early:,} of {count:,} queries have a window that begins before the history does, "
                "so their values count only the events since then"
            )
