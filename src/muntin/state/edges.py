"""Where windows begin and end: at a query's time, and at any time that can still be asked about."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from muntin.features.measures import Span
from muntin.state.items import FAR
from muntin.state.words.jit import Ints, brief_kernel, kernel, let_go, take_back

DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_MONDAY = 4
_CALENDAR = (-719_000, 2_932_800)
"""The days, counted from the epoch, that a `date` can hold with room to spare."""


class Edges:
    """The `[lo, hi)` of some spans. A session's is the furthest that it may reach."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self._terms = np.array([_terms(span) for span in spans], np.int64)
        self._tumbling = [(row, span) for row, span in enumerate(spans) if span.kind == "tumbling"]

    def at(self, times: Ints) -> tuple[Ints, Ints]:
        """One row for each span, one column for each time."""
        lo, hi = np.empty((2, len(self.spans), len(times)), np.int64)
        _edges(self._terms, times, lo, hi)
        for row, span in self._tumbling:
            lo[row] = period_starts(span, times)
        return lo, hi


def _terms(span: Span) -> tuple[int, int, int, int, int]:
    """`(a, step, b, c, grid)`, for a window from `floor(T - a, step) - b` to `floor(T - c, grid)`."""
    match span.kind:
        case "hopping":
            return 0, span.step, span.length, 0, span.step
        case "ahead":
            return 0, 1, 0, -span.length, 1
        case "lifetime":
            return 0, 1, FAR, 0, 1
        case "versions":
            return 0, 1, FAR, -1, 1
    return span.offset + span.length, span.step, 0, span.offset, 1


@brief_kernel
def _edges(terms: Ints, times: Ints, lo: Ints, hi: Ints) -> None:
    gil = let_go(lo.size)
    for row in range(len(terms)):
        step, grid = terms[row, 1], terms[row, 4]
        for i in range(len(times)):
            start, end = times[i] - terms[row, 0], times[i] - terms[row, 3]
            lo[row, i] = (start - start % step if step > 1 else start) - terms[row, 2]
            hi[row, i] = end - end % grid if grid > 1 else end
    take_back(gil)


def period_starts(span: Span, times: Ints) -> Ints:
    """The start of each time's period. Whole days follow the zone's calendar; other lengths count from the epoch."""
    if not span.months and span.length % DAY:
        return times - times % span.length
    days = np.unique(times // DAY).clip(*_CALENDAR).tolist()
    starts = np.array(sorted({_period_start(span, day + near) for day in days for near in (-2, -1, 0, 1)}), np.int64)
    return starts[starts.searchsorted(times, "right") - 1]


@lru_cache(maxsize=1 << 14)
def _period_start(span: Span, local_day: int) -> int:
    if span.months:
        today = _EPOCH + timedelta(local_day)
        month = (today.year - 1970) * 12 + today.month - 1
        year, month = divmod(month - month % span.months, 12)
        first = date(max(1970 + year, 2), month + 1, 1)
    else:
        days = span.length // DAY
        origin = 0 if days % 7 else _FIRST_MONDAY
        first = _EPOCH.date() + timedelta(max(local_day - (local_day - origin) % days, _CALENDAR[0]))
    return (datetime.combine(first, time(), ZoneInfo(span.tz)) - _EPOCH) // timedelta(microseconds=1)


@kernel
def trim_to_sessions(moments: Ints, lo: Ints, hi: Ints, times: Ints, gap: int, starts: Ints) -> None:
    """Move each start up to its session's. `moments[lo:hi]` are the sorted times of the events within its reach."""
    first = seen = begun = 0
    for query in range(len(times)):
        if not first <= lo[query] < seen <= hi[query]:
            seen = begun = lo[query]
        first = lo[query]
        while seen < hi[query]:
            if seen > begun and moments[seen] - moments[seen - 1] >= gap:
                begun = seen
            seen += 1
        alive = seen > first and times[query] - moments[seen - 1] < gap
        starts[query] = moments[max(begun, first)] if alive else times[query]


class Zone(NamedTuple):
    """Up to `reach` behind the frontier, a window's edge can fall on any multiple of `grid`."""

    reach: int
    grid: int


def zones(span: Span) -> tuple[Zone, ...]:
    """Leaves out the start of a tumbling window's current period, and the start of time."""
    match span.kind:
        case "versions":
            return (Zone(FAR, 1),)
        case "sliding" | "hopping" | "session":
            grid = math.gcd(span.step, span.length) if span.kind == "hopping" else span.step
            return Zone(span.offset, 1), Zone(span.offset + span.length + span.step - 1, grid)
    return (Zone(0, 1),)


def reach(span: Span) -> int:
    """How far behind a query's time the window can begin."""
    if span.kind == "tumbling":
        return (span.months * 31 * DAY or span.length) + (DAY if span.length >= DAY or span.months else 0)
    return FAR if span.kind == "lifetime" else zones(span)[-1].reach


def covers(kept: Sequence[Span], span: Span) -> bool:
    """Whether history that was folded for the `kept` spans can answer this one."""
    if span in kept:
        return True
    have = [zone for other in kept for zone in zones(other)]
    needed = (Zone(reach(span), 1),) if span.kind in ("tumbling", "lifetime") else zones(span)
    return all(any(zone.reach >= need.reach and need.grid % zone.grid == 0 for zone in have) for need in needed)


def possible_edges(spans: Iterable[Span], frontier: int) -> Ints:
    """Rows of `(since, grid)`: an edge can fall on each multiple of `grid` from `since`, or with 0 on `since` alone."""
    edges = set()
    for span in spans:
        edges |= {(-FAR if zone.reach == FAR else frontier - zone.reach, zone.grid) for zone in zones(span)}
        if span.kind == "lifetime":
            edges.add((-FAR, 0))
        elif span.kind == "tumbling":
            edges.add((int(period_starts(span, np.array([frontier]))[0]), 0))
    return np.array(sorted(edges), np.int64)
