"""One read plan per request, for the embedded store and the fleet alike.

    rows -> Reader.prepare -> Read.lookups -> answer, wherever the state is -> Read.finish -> rows of features

Identical lookups are made once, and all the features of a state are one lookup. It is plain Python, because most
requests are a row or two; a frame is built only for derived values.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from muntin.columns import DTYPES, TIME
from muntin.errors import InputError
from muntin.features.measures import Measure
from muntin.inputs import convert
from muntin.planner.plan import Feature
from muntin.state.engine import shards
from muntin.state.keys import Keys
from muntin.state.results import Columns
from muntin.state.spec import StateSpec

if TYPE_CHECKING:
    from muntin.planner.plan import Plan
    from muntin.planner.request import Request
    from muntin.state.engine import Engine

Row = Mapping[str, Any]
Partitions = Callable[[str], int]


@dataclass
class Reading:
    """Features of one state that take their key, and the values they probe for, from the same query columns."""

    state: str
    keys: tuple[str, ...]
    probes: dict[str, str] = field(default_factory=dict)
    """The query column for each probed expression."""
    features: list[Feature] = field(default_factory=list)

    @property
    def measures(self) -> list[Measure]:
        return list(dict.fromkeys(feature.measure for feature in self.features))


def readings(features: Iterable[Feature]) -> list[Reading]:
    """Group features into as few readings as possible. A state has several if it is read under several roles."""
    found: dict[tuple[str, tuple[str, ...]], list[Reading]] = {}
    for feature in features:
        probe = {} if feature.probe is None else {feature.measure.aggregate.columns[0]: feature.probe}
        alike = found.setdefault((feature.state, tuple(feature.keys)), [])
        reading = next((each for each in alike if (probe | each.probes).items() >= probe.items()), None)
        if reading is None:
            alike.append(reading := Reading(feature.state, tuple(feature.keys)))
        reading.probes |= probe
        reading.features.append(feature)
    return [reading for alike in found.values() for reading in alike]


class Lookup(Struct, frozen=True, dict=True):
    """One read of one state in one partition. Send it as MessagePack, which keeps the types of keys.

    It names no feature, since a name may mean something else to a worker that runs another declaration.
    """

    state: str
    measures: tuple[Measure, ...]
    key_types: tuple[str, ...]
    keys: list[tuple[Any, ...]]
    probes: dict[str, tuple[str, list[Any]]]
    """For each probed expression, its type and a value for each key."""
    at: int
    partition: int = 0
    shards: int = 1
    """With more than one, the partition has only part of each key's events, and gives a partial."""

    @cached_property
    def encoded(self) -> Keys:
        return Keys.from_rows(self.keys, self.key_types)

    def arguments(self) -> tuple[tuple[Measure, ...], Keys, np.ndarray, dict[str, pl.Series]]:
        """The measures, keys, times and probes, as the engine takes them."""
        probes = {name: pl.Series(values, dtype=DTYPES[kind]) for name, (kind, values) in self.probes.items()}
        return self.measures, self.encoded, np.array([self.at] * len(self.keys), np.int64), probes


class Answer(Struct, frozen=True):
    """For each of a lookup's measures, its values and how many of them came from an overfull sketch."""

    columns: list[list[Any]]
    overflows: list[int]
    partial: bytes = b""
    """What a shard gives instead."""

    @classmethod
    def of(cls, columns: Columns) -> "Answer":
        return cls(columns.to_lists(), columns.overflows())


def answer(engine: "Engine", lookup: Lookup, cached: bool = False) -> Answer:
    measures, keys, times, probes = lookup.arguments()
    if lookup.shards > 1:
        return Answer([], [], engine.partial(lookup.state, measures, keys, lookup.at, cached))
    return Answer.of(engine.read(lookup.state, measures, keys, times, probes, cached))


def by_shard(plan: "Plan", lookup: Lookup, partitions: int) -> list[Lookup]:
    """A lookup for each partition that has events of its keys."""
    holders = shards.holders(lookup.partition, plan.shards.get(lookup.state, 1), partitions)
    return [replace(lookup, partition=partition, shards=len(holders)) for partition in holders]


def merged(plan: "Plan", lookup: Lookup, answers: Sequence[Answer]) -> Answer:
    """A lookup's answer, from those to its `by_shard`."""
    if len(answers) == 1:
        return answers[0]
    return Answer.of(shards.read(plan.states[lookup.state], [each.partial for each in answers], *lookup.arguments()))


class _Group:
    """The readings of a state that one lookup serves: its roles, unless they probe for different things."""

    def __init__(self, spec: StateSpec, members: list[Reading]) -> None:
        self.state = spec.id
        self.key_types = tuple(spec.key_types)
        self.probes = {name: spec.types[name] for name in members[0].probes}
        self.measures = tuple(dict.fromkeys(measure for each in members for measure in each.measures))
        place = {measure: index for index, measure in enumerate(self.measures)}
        self.columns = [(*each.keys, *(each.probes[name] for name in self.probes)) for each in members]
        self.outputs = [[(it.name, place[it.measure], it.field) for it in each.features] for each in members]

    def lookup(self, asked: list[tuple[Any, ...]], at: int, partition: int) -> Lookup:
        """`asked` holds each key's parts followed by its probes."""
        width = len(self.key_types)
        probes = {
            name: (kind, [each[index] for each in asked])
            for index, (name, kind) in enumerate(self.probes.items(), width)
        }
        keys = [each[:width] for each in asked]
        return Lookup(self.state, self.measures, self.key_types, keys, probes, at, partition)


class Read:
    """One request on its way: have each of `lookups` answered, in any order and anywhere, then `finish`."""

    def __init__(
        self, request: "Request", groups: list[_Group], rows: Sequence[Row], at: int, partitions: Partitions
    ) -> None:
        self._request, self._groups, self._count, self._at = request, groups, len(rows), at
        self._columns = {name: _column(rows, name, kind) for name, kind in request.columns.items()}
        self.lookups: list[Lookup] = []
        self._places: list[tuple[slice, list[list[int]]]] = []
        for group in groups:
            self._look_up(group, partitions(group.state))

    def _look_up(self, group: _Group, partitions: int) -> None:
        width = len(group.key_types)
        asked = [
            list(zip(*(self._columns[name] for name in names), strict=True)) if names else [()] * self._count
            for names in group.columns
        ]
        distinct = [each for each in dict.fromkeys(chain.from_iterable(asked)) if None not in each[:width]]
        shares, start = {0: distinct} if distinct else {}, len(self.lookups)
        keys = Keys.from_rows(distinct, group.key_types) if distinct and partitions > 1 else None
        if keys is not None:
            shares = {}
            for each, partition in zip(distinct, keys.partitions(partitions).tolist(), strict=True):
                shares.setdefault(partition, []).append(each)
        self.lookups += [group.lookup(share, self._at, partition) for partition, share in shares.items()]
        if keys is not None and len(shares) == 1:
            vars(self.lookups[-1])["encoded"] = keys
        place = {each: index for index, each in enumerate(chain.from_iterable(shares.values()))}
        self._places.append((slice(start, len(self.lookups)), [[place.get(it, -1) for it in role] for role in asked]))

    def finish(self, answers: Sequence[Answer]) -> list[dict[str, Any]]:
        """The requested features of each row, given an answer to each lookup, in the order of `lookups`."""
        request, values = self._request, dict(self._columns)
        in_order = list(range(self._count))
        if not (request.names and in_order):
            return [{} for _ in in_order]
        for group, (mine, places) in zip(self._groups, self._places, strict=True):
            columns = _joined(answers[mine], len(group.measures))
            for outputs, rows in zip(group.outputs, places, strict=True):
                straight = rows == in_order and len(columns[0]) == self._count
                for name, index, part in outputs:
                    column = columns[index]
                    if not straight:
                        column = [None if row < 0 else column[row] for row in rows]
                    values[name] = column if part is None else [each and each[part] for each in column]
        if request.derived:
            values[TIME] = [self._at] * self._count
            values |= request.derive_lists({name: values[name] for name in request.inputs}, self._count)
        table = zip(*(values[name] for name in request.names), strict=True)
        return [dict(zip(request.names, row, strict=True)) for row in table]

    def overflows(self, answers: Sequence[Answer]) -> Counter[str]:
        """For each feature that has any, the number of values read from a sketch past its capacity."""
        counts: Counter[str] = Counter()
        for group, (mine, _) in zip(self._groups, self._places, strict=True):
            for each in answers[mine]:
                if any(each.overflows):
                    counts += Counter({name: each.overflows[index] for name, index, _ in chain(*group.outputs)})
        return counts


class Reader:
    """Turns requests into reads. Make one for a plan and keep it; any thread may use it.

    `partitions` gives the number of partitions of a state.
    """

    def __init__(self, plan: "Plan", partitions: Partitions = lambda state: 1) -> None:
        self._plan = plan
        self._partitions = partitions
        self._route = lru_cache(maxsize=256)(self._find_route)

    def prepare(self, rows: Sequence[Row], features: Sequence[str] | None, at: int) -> Read:
        """Check a request and plan its lookups. `at` is in microseconds. Raises `InputError`."""
        if not isinstance(rows, (list, tuple)) or not all(isinstance(row, (dict, Mapping)) for row in rows):
            raise InputError('rows must be a list of dicts, such as [{"user": "u1"}]')
        return Read(*self._route(feature_names(features)), rows, at, self._partitions)

    def _find_route(self, names: tuple[str, ...] | None) -> tuple["Request", list[_Group]]:
        request = self._plan.request(names)
        grouped: dict[tuple[str, ...], list[Reading]] = {}
        for reading in readings(request.features):
            grouped.setdefault((reading.state, *sorted(reading.probes)), []).append(reading)
        return request, [_Group(self._plan.states[state], members) for (state, *_), members in grouped.items()]


def overflow_warning(feature: str) -> str:
    return f"{feature} has held more distinct values than its capacity, so it may err more often than declared"


def feature_names(features: Sequence[str] | None) -> tuple[str, ...] | None:
    if features is None:
        return None
    names = tuple(features) if isinstance(features, Iterable) else (features,)
    if isinstance(features, str) or not all(issubclass(kind, str) for kind in set(map(type, names))):
        raise InputError('features must be a list of names, such as ["spend_1h"]')
    return names


def _column(rows: Sequence[Row], name: str, kind: str | None) -> list[Any]:
    """One column of the request, in its declared type."""
    values: list[Any] = []
    try:
        for row in rows:
            value = row[name]
            values.append(value if kind is None or value is None else convert(value, kind))
    except KeyError:
        has = ", ".join(map(repr, row)) or "no columns"
        cause = f"lacks {name!r}, which a requested feature needs (it has {has})"
        raise InputError(
            f"row {len(values) + 1} {cause}: give it, as null if unknown, or ask for fewer features"
        ) from None
    except InputError as error:
        raise InputError(f"row {len(values) + 1}, column {name!r}: {error}") from None
    return values


def _joined(answers: Sequence[Answer], width: int) -> list[list[Any]]:
    if len(answers) == 1:
        return answers[0].columns
    return [[value for each in answers for value in each.columns[index]] for index in range(width)]
