"""Which lanes and windows are kept together, and whether what is stored can answer a feature."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import mmh3
import msgspec
from msgspec import Struct

from muntin.columns import ID
from muntin.features.measures import Aggregate, Custom, Measure, Span
from muntin.state.aggregates import define
from muntin.state.edges import covers
from muntin.state.families import lists, scalars, sketches, tallies
from muntin.state.families.base import Family, Input, Lane
from muntin.state.families.custom import Folded, Unknown
from muntin.state.spec import StateSpec


class Series(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """Lanes that share their rows and panes, folded so that each of the spans can be answered.

    All of a state's fixed-width lanes form one series; any other lane is a series of its own. With `per`, each category
    is kept as an entity of its own, under its entity's hash.
    """

    keys: tuple[Input, ...]
    lanes: tuple[Lane, ...]
    spans: tuple[Span, ...]
    per: Input | None = None
    ids: Input | None = None
    """Set on the series that has no lanes and remembers the ids of the events after the frontier."""
    retired: frozenset[Lane] = frozenset()
    """Lanes that have missed events, so can never be read again."""

    @property
    def live(self) -> tuple[Lane, ...]:
        return tuple(lane for lane in self.lanes if lane not in self.retired)

    @property
    def unused(self) -> bool:
        return not (self.live or self.ids)


def family_of(series: Series, customs: Mapping[str, Custom], lanes: Collection[Lane] | None = None) -> Family:
    """What keeps the series' live lanes, or only the given ones."""
    lane = series.lanes[0] if series.lanes else None
    if lane is None or lane.op in scalars.OPS:
        return scalars.Scalars(series.lanes, set(series.live) if lanes is None else lanes)
    if lane.op in sketches.OPS:
        return sketches.Sketch(lane)
    if lane.op in tallies.OPS:
        return tallies.Tally(lane)
    if lane.op in lists.OPS:
        return lists.Best(lane)
    return Folded(lane, customs[lane.custom]) if lane.custom in customs else Unknown()


def session_clock(span: Span) -> Measure:
    """A session is made of all of an entity's events, whichever of them a feature counts."""
    return Measure(Aggregate("count"), span)


def _with_clocks(measures: Iterable[Measure]) -> list[Measure]:
    measures = list(measures)
    return measures + [session_clock(measure.span) for measure in measures if measure.span.kind == "session"]


def _keys(spec: StateSpec) -> tuple[Input, ...]:
    return tuple(map(Input, spec.keys, spec.key_types))


def _per(spec: StateSpec, aggregate: Aggregate) -> Input | None:
    return Input(aggregate.per, spec.types[aggregate.per]) if aggregate.per else None


def online(spec: StateSpec) -> list[Measure]:
    """Labels exist only in simulation."""
    return [measure for measure in spec.measures if measure.span.kind != "ahead"]


def arrange(spec: StateSpec, measures: Iterable[Measure] | None = None) -> tuple[Series, ...]:
    """The series for some measures: by default, all that are served."""
    groups: dict[tuple[Input | None, object], tuple[set[Lane], set[Span]]] = {}
    for measure in _with_clocks(online(spec) if measures is None else measures):
        lanes, per = define(measure.aggregate, spec.types).lanes, _per(spec, measure.aggregate)
        # Under `per`, an item's presence says that its category is present, so its lanes must count the same events.
        apart = lanes[0] if lanes[0].op not in scalars.OPS else lanes[0].condition if per else None
        group = groups.setdefault((per, apart), (set(), set()))
        group[0].update(lanes)
        group[1].add(measure.span)
    arranged = [Series(_keys(spec), _sorted(lanes), _sorted(spans), per) for (per, _), (lanes, spans) in groups.items()]
    return _sorted(arranged)


def id_series(spec: StateSpec) -> Series | None:
    return Series(_keys(spec), (), (Span("sliding"),), ids=Input(ID, spec.types[ID])) if ID in spec.types else None


def _sorted(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(sorted(values, key=msgspec.msgpack.encode))


def find(kept: Sequence[Series], spec: StateSpec, measure: Measure) -> int | None:
    """The first series that can answer a measure."""
    lanes, per = define(measure.aggregate, spec.types).lanes, _per(spec, measure.aggregate)
    for index, series in enumerate(kept):
        same = series.per == per and tuple(key.type for key in series.keys) == spec.key_types
        if same and set(lanes) <= set(series.lanes) - series.retired and covers(series.spans, measure.span):
            return index
    return None


def lacking(kept: Mapping[str, Sequence[Series]], specs: Iterable[StateSpec]) -> dict[str, list[Measure]]:
    """For each state that has any, the declared measures that its kept series cannot answer."""

    def answered(spec: StateSpec, measure: Measure) -> bool:
        return all(find(kept.get(spec.id, ()), spec, each) is not None for each in _with_clocks([measure]))

    missing = {spec.id: [measure for measure in online(spec) if not answered(spec, measure)] for spec in specs}
    return {state: measures for state, measures in missing.items() if measures}


def describe(specs: Iterable[StateSpec]) -> Any:
    """What these states keep, as plain values that are equal for declarations that keep the same."""
    return msgspec.json.decode(msgspec.json.encode({spec.id: arrange(spec) for spec in specs}, order="sorted"))


def uncovered(described: Any, specs: Iterable[StateSpec]) -> dict[str, list[Measure]]:
    """`lacking`, for what `describe` gave."""
    return lacking(msgspec.convert(described, dict[str, tuple[Series, ...]]), specs)


def lane_id(state: str, series: Series, lane: Lane) -> int:
    return mmh3.hash64(msgspec.msgpack.encode((state, [key.type for key in series.keys], series.per, lane)))[0]


def lane_ids(specs: Iterable[StateSpec]) -> tuple[int, ...]:
    """Names for the lanes that a declaration's batches feed."""
    lanes = {lane_id(spec.id, series, lane) for spec in specs for series in arrange(spec) for lane in series.lanes}
    return tuple(sorted(lanes))
