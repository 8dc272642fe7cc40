"""One read plan per request, for the embedded store and the fleet alike.

    rows -> Reader.prepare -> Read.lookups -> answer, wherever the state is -> Read.finish -> rows of features

Identical lookups are made once, and all the features of a state are one lookup. It is plain Python, because most
requests are a row or two; a frame is built only for derived values.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from msgspec import Struct

from muntin.columns import DTYPES
from muntin.errors import InputError, UnavailableError, nearest
from muntin.features.measures import Measure
from muntin.inputs import convert
from muntin.state.aggregates import result_type
from muntin.state.keys import Keys

if TYPE_CHECKING:
    from muntin.planner import Feature, Plan
    from muntin.state.engine import Engine

Row = Mapping[str, Any]


@dataclass
class Reading:
    """Features of one state that take their key, and the values they probe for, from the same query columns."""

    state: str
    keys: tuple[str, ...]
    probes: dict[str, str] = field(default_factory=dict)
    """The query column for each probed expression."""
    features: list["Feature"] = field(default_factory=list)


def readings(features: Iterable["Feature"]) -> list[Reading]:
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


def feature_type(plan: "Plan", feature: "Feature") -> pl.DataType:
    dtype = result_type(feature.measure.aggregate, plan.states[feature.state])
    return dtype if feature.field is None else pl.Schema(dtype.to_schema())[feature.field]


class Lookup(Struct, frozen=True):
    """One read of one state in one partition. Send it as MessagePack, which keeps the types of keys."""

    state: str
    features: Sequence[str]
    """One name for each distinct measure."""
    keys: list[tuple[Any, ...]]
    probes: dict[str, list[Any]]
    at: int
    partition: int = 0


class Answer(Struct, frozen=True):
    """A column of values for each of a lookup's features, and how many of them came from an overfull sketch."""

    columns: list[list[Any]]
    overflows: dict[str, int] = {}


def arguments(plan: "Plan", lookup: Lookup) -> tuple[list[Measure], Keys, np.ndarray, dict[str, pl.Series]]:
    """A lookup as the engine takes it: measures, keys, times and probes."""
    features = [plan.features.get(name) for name in lookup.features]
    measures = [feature.measure for feature in features if feature and feature.state == lookup.state]
    if len(measures) < len(features):
        raise UnavailableError("the worker that owns the key runs a declaration without these features")
    spec = plan.states[lookup.state]
    probes = {name: pl.Series(values, dtype=DTYPES[spec.types[name]]) for name, values in lookup.probes.items()}
    return measures, Keys.from_rows(lookup.keys, spec.key_types), np.full(len(lookup.keys), lookup.at, np.int64), probes


def answer(engine: "Engine", plan: "Plan", lookup: Lookup) -> Answer:
    columns = engine.read(lookup.state, *arguments(plan, lookup))
    overflows = {name: each.overflows for name, each in zip(lookup.features, columns, strict=True) if each.overflows}
    return Answer([column.to_list() for column in columns], overflows)


class _Group:
    """The readings of a state that one lookup serves: its roles, unless they probe for different things."""

    def __init__(self, members: list[Reading]) -> None:
        self.state = members[0].state
        self.width = len(members[0].keys)
        self.probes = sorted(members[0].probes)
        first: dict[Measure, str] = {}
        for reading in members:
            for feature in reading.features:
                first.setdefault(feature.measure, feature.name)
        self.features = tuple(first.values())
        place = {measure: index for index, measure in enumerate(first)}
        self.columns = [(*each.keys, *(each.probes[name] for name in self.probes)) for each in members]
        self.outputs = [[(it.name, place[it.measure], it.field) for it in each.features] for each in members]


class _Route:
    """What depends only on the names asked for, and so is worked out once."""

    def __init__(self, plan: "Plan", names: tuple[str, ...] | None) -> None:
        self.request = plan.request(names)
        features = [plan.features[name] for name in self.request.features]
        if labels := [feature.name for feature in features if feature.measure.span.kind == "ahead"]:
            raise InputError(f"{labels[0]!r} looks ahead of the query's time, so only simulate can compute it")
        grouped: dict[tuple[str, ...], list[Reading]] = {}
        for reading in readings(features):
            grouped.setdefault((reading.state, *sorted(reading.probes)), []).append(reading)
        self.groups = [_Group(members) for members in grouped.values()]
        self.derived = [name for name in self.request.names if name not in plan.features]
        types = {name: DTYPES[kind] if kind else None for name, kind in self.request.columns.items()}
        types |= {feature.name: feature_type(plan, feature) for feature in features}
        self.derive_from = {name: types[name] for name in self.request.derive_from}


class Read:
    """One request on its way: have each of `lookups` answered, in any order and anywhere, then `finish`."""

    def __init__(self, plan: "Plan", route: _Route, rows: Sequence[Row], at: int, partitions: int) -> None:
        self._route = route
        self._count = len(rows)
        self._columns = {name: _column(rows, name, kind) for name, kind in route.request.columns.items()}
        self.lookups: list[Lookup] = []
        self._places: list[tuple[slice, list[list[int]]]] = []
        for group in route.groups:
            self._look_up(plan, group, at, partitions)

    def _look_up(self, plan: "Plan", group: _Group, at: int, partitions: int) -> None:
        width = group.width
        asked = [
            list(zip(*(self._columns[name] for name in names), strict=True)) if names else [()] * self._count
            for names in group.columns
        ]
        distinct = [each for each in dict.fromkeys(it for role in asked for it in role) if None not in each[:width]]
        shares = {0: distinct} if distinct else {}
        if distinct and partitions > 1:
            keys = Keys.from_rows([each[:width] for each in distinct], plan.states[group.state].key_types)
            shares = {}
            for each, partition in zip(distinct, keys.partitions(partitions).tolist(), strict=True):
                shares.setdefault(partition, []).append(each)
        start = len(self.lookups)
        for partition, share in shares.items():
            probes = {name: [each[index] for each in share] for index, name in enumerate(group.probes, width)}
            self.lookups.append(
                Lookup(group.state, group.features, [it[:width] for it in share], probes, at, partition)
            )
        place = {each: index for index, each in enumerate(it for share in shares.values() for it in share)}
        self._places.append((slice(start, len(self.lookups)), [[place.get(it, -1) for it in role] for role in asked]))

    def finish(self, answers: Sequence[Answer]) -> list[dict[str, Any]]:
        """The requested features of each row, given an answer to each lookup, in the order of `lookups`."""
        values = dict(self._columns)
        in_order = list(range(self._count))
        for group, (mine, places) in zip(self._route.groups, self._places, strict=True):
            columns = _joined(answers[mine], len(group.features))
            for outputs, rows in zip(group.outputs, places, strict=True):
                straight = rows == in_order and len(columns[0]) == self._count
                for name, index, part in outputs:
                    column = columns[index]
                    if not straight:
                        column = [None if row < 0 else column[row] for row in rows]
                    values[name] = column if part is None else [each and each[part] for each in column]
        if self._route.derived and self._count:
            values |= self._derive(values)
        names = self._route.request.names
        if not (names and self._count):
            return [{} for _ in in_order]
        return [dict(zip(names, row, strict=True)) for row in zip(*(values[name] for name in names), strict=True)]

    def _derive(self, values: dict[str, list[Any]]) -> dict[str, list[Any]]:
        inputs = [_series(name, values[name], dtype) for name, dtype in self._route.derive_from.items()]
        frame = self._route.request.derive(pl.DataFrame(inputs, height=self._count))
        return {name: frame.get_column(name).to_list() for name in self._route.derived}


class Reader:
    """Turns requests into reads. Make one for a plan and keep it; any thread may use it."""

    def __init__(self, plan: "Plan") -> None:
        self._plan = plan
        self._route = lru_cache(maxsize=256)(lambda names: _Route(plan, names))

    def prepare(self, rows: Sequence[Row], features: Sequence[str] | None, at: int, partitions: int = 1) -> Read:
        """Check a request and plan its lookups. `at` is in microseconds. Raises `InputError`."""
        if not isinstance(rows, list | tuple) or not all(isinstance(row, dict | Mapping) for row in rows):
            raise InputError('rows must be a list of dicts, such as [{"user": "u1"}]')
        if isinstance(features, str):
            raise InputError(f"features must be a list of names, such as [{features!r}]")
        return Read(self._plan, self._route(None if features is None else tuple(features)), rows, at, partitions)


def _column(rows: Sequence[Row], name: str, kind: str | None) -> list[Any]:
    """One column of the request, in its declared type."""
    values: list[Any] = []
    try:
        for row in rows:
            value = row[name]
            values.append(value if kind is None or value is None else convert(value, kind))
    except KeyError:
        has = f"of its columns, {nearest(name, map(str, row))}" if row else "it is empty"
        raise InputError(f"row {len(values) + 1} lacks {name!r}, which a requested feature needs; {has}") from None
    except InputError as error:
        raise InputError(f"row {len(values) + 1}, column {name!r}: {error}") from None
    return values


def _joined(answers: Sequence[Answer], width: int) -> list[list[Any]]:
    if len(answers) == 1:
        return answers[0].columns
    return [[value for each in answers for value in each.columns[index]] for index in range(width)]


def _series(name: str, values: list[Any], dtype: pl.DataType | None) -> pl.Series:
    try:
        return pl.Series(name, values, dtype=dtype, strict=False)
    except (TypeError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"column {name!r} cannot be read: {error}") from None
