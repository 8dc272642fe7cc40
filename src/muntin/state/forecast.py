"""How much a state keeps for one entity, once its runs are merged."""

import math
from collections.abc import Iterator

from muntin.state.edges import reach, zones
from muntin.state.families import lists, sketches, tallies
from muntin.state.families.base import Input
from muntin.state.items import FAR, PANE_HEADER
from muntin.state.layout import Series, arrange, family_of, id_series
from muntin.state.runs.pages import ENTRY_HEADER
from muntin.state.spec import StateSpec

_TEXT = 2
"""Words assumed for a piece of text: up to 14 bytes."""

_DECADES = 12
"""Powers of ten assumed to be spanned by the values of a quantile."""


def entity_bytes(spec: StateSpec, events_per_second: float, seconds: float = math.inf) -> float:
    """The expected size, if events come at random at this rate for this long, all counted and all values different."""
    rate, total = events_per_second / 1e6, 0.0
    for series in filter(None, (*arrange(spec), id_series(spec))):
        event, pane = _event_words(spec, series), _pane_words(spec, series)
        stretches = list(_stretches(series, spec.grace, min(seconds * 1e6, FAR)))
        words = sum(length / grid * _expected(rate * grid, event, pane) for length, grid in stretches)
        entry = ENTRY_HEADER + _words(*series.keys, series.per, series.ids)
        events = rate * sum(length for length, _ in stretches)
        total += words + entry * (events if series.ids else -math.expm1(-events))
    return 8 * total


def ceiling_bytes(spec: StateSpec) -> int | None:
    """The most that the busiest entity keeps from before the frontier, or None if that grows with its events."""
    total = 0.0
    for series in arrange(spec):
        for length, grid in _stretches(series, 0, FAR):
            total += math.inf if grid == 1 or series.per else math.ceil(length / grid) * _pane_words(spec, series)
    return 8 * int(total) if math.isfinite(total) else None


def _stretches(series: Series, grace: int, history: float) -> Iterator[tuple[float, float]]:
    """Back from the newest event: how long each stretch is, and how long its panes are. Rows are 1 long."""
    every = {zone for span in series.spans for zone in zones(span)}
    whole = {reach(span) for span in series.spans if span.kind in ("tumbling", "lifetime")}
    start = 0.0
    for limit in sorted({zone.reach for zone in every} | whole):
        end = min(limit + grace, history)
        if end > start:
            yield end - start, min([zone.grid for zone in every if zone.reach >= limit], default=end - start)
        start = end


def _expected(mean: float, event: float, pane: float) -> float:
    """The words of a Poisson number of events, which become a pane when that is smaller."""
    if mean > 100 or mean * event < pane / 10:
        return min(mean * event, pane)
    chances = ((count, math.exp(count * math.log(mean) - mean - math.lgamma(count + 1))) for count in range(1, 200))
    return sum(chance * min(count * event, max(pane, event)) for count, chance in chances)


def _words(*inputs: Input | None) -> int:
    return sum(_TEXT if each.type == "str" or each.type.startswith("list") else 1 for each in inputs if each)


def _event_words(spec: StateSpec, series: Series) -> int:
    if row_size := family_of(series, spec.customs).row_size:
        return row_size
    lane = series.lanes[0]
    about = 2 if lane.op == "tally" else int(lane.op in ("first", "last", "sample"))
    nulls = len(lane.inputs) * lane.struct + bool(lane.tiebreak)
    return PANE_HEADER + 1 + about + nulls + _words(*lane.inputs, lane.tiebreak)


def _pane_words(spec: StateSpec, series: Series) -> float:
    lane = series.lanes[0] if series.lanes else None
    if lane and lane.op in sketches.OPS:
        body = lane.size * sketches.slot_bits(lane) // 64 or 2 * math.ceil(_DECADES * math.log(10) / lane.scale)
        return PANE_HEADER + 1 + body
    if lane and lane.op in lists.OPS | tallies.OPS:
        return PANE_HEADER + (lane.size or math.inf) * (_event_words(spec, series) - PANE_HEADER)
    return math.inf if lane and lane.custom else family_of(series, spec.customs).least_pane
