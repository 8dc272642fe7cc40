"""The values that a server could have given while an entity's most recent events were still on their way to it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from muntin.columns import AVAILABLE, TIME
from muntin.features.measures import Aggregate, Measure
from muntin.planner.reads import Answer, Lookup, Read, Reader, answer
from muntin.replay.history import Extent, History, no_events
from muntin.replay.shelf import Shelf
from muntin.replay.simulation import all_batches
from muntin.state.engine import Engine
from muntin.state.keys import Keys
from muntin.state.spec import StateSpec
from muntin.state.storage import MemoryStorage
from muntin.state.sweep import sweep

_MOST_CUTS = 64
_MOST_COMBINATIONS = 4096
_ARRIVAL = "__arrival"

Key = tuple[Any, ...]


@dataclass(eq=False)
class Doubt:
    """Features of a query row whose served values differ. Events from `since` on may not have arrived by then."""

    row: Mapping[str, Any]
    features: list[str]
    since: int
    at: int


class Earlier(NamedTuple):
    values: list[Any]
    """The feature, as the recent events arrive in time order."""
    recent_events: int
    """Of the busiest entity."""
    complete: bool
    """False if there were too many recent events to try each step."""


@dataclass
class _Question:
    """One lookup of one key, with its answer at each step through the recent events."""

    lookup: Lookup
    doubt: Doubt
    recent_events: int = 0
    answers: list[Answer] = field(default_factory=list)


class Hindsight:
    """Reads the history once more, keeps the doubted entities' events, and feeds them to the engine step by step."""

    def __init__(self, history: History, doubts: Sequence[Doubt]) -> None:
        self._plan = history.plan
        reader = Reader(self._plan)
        self._reads: dict[tuple[Doubt, str], tuple[Read, list[list[_Question]]]] = {}
        entities: defaultdict[str, defaultdict[Key, list[_Question]]] = defaultdict(lambda: defaultdict(list))
        for doubt in doubts:
            for name in doubt.features:
                read = reader.prepare([doubt.row], [name], doubt.at)
                questions = [[_Question(one, doubt) for one in _by_key(lookup)] for lookup in read.lookups]
                self._reads[doubt, name] = read, questions
                for question in (each for of_lookup in questions for each in of_lookup):
                    entities[question.lookup.state][question.lookup.keys[0]].append(question)
        period = Extent(min(each.at for each in doubts), max(each.at for each in doubts)) if doubts else None
        self._events = _events_of(history, {state: list(keys) for state, keys in entities.items()}, period)
        for state, keys in entities.items():
            for key, asked in keys.items():
                _step_through(self._plan.states[state], self._events[state, key], asked)

    def earlier(self, doubt: Doubt, name: str) -> Earlier:
        """Entities lag apart from each other, so a derived value is tried with every combination of their steps."""
        read, questions = self._reads[doubt, name]
        flat = [each for of_lookup in questions for each in of_lookup]
        combinations = product(*(each.answers[::-1] for each in flat))
        values = []
        for combination in islice(combinations, _MOST_COMBINATIONS):
            parts = iter(combination)
            values.append(read.finish([_joined(list(islice(parts, len(each)))) for each in questions])[0][name])
        complete = next(combinations, None) is None and all(each.recent_events < _MOST_CUTS for each in flat)
        return Earlier(values, max((each.recent_events for each in flat), default=0), complete)

    def slack(self, doubt: Doubt, name: str) -> float | None:
        """For `top_k`, which hosts agree on only within its bound, how far two right counts can be apart."""
        feature = self._plan.features.get(name)
        if feature is None or (aggregate := feature.measure.aggregate).kind != "top_k":
            return None
        weight = Aggregate("sum", (aggregate.weight,)) if aggregate.weight else Aggregate("count")
        measure = Measure(replace(weight, where=aggregate.where), feature.measure.span)
        total = 0.0
        for lookup in self._reads[doubt, name][0].lookups:
            _, keys, times, _ = lookup.arguments()
            events = self._events[lookup.state, lookup.keys[0]].drop(_ARRIVAL)
            total += sweep(self._plan.states[lookup.state], [measure], events, keys, times)[0].to_list()[0]
        return aggregate.error * total


def _by_key(lookup: Lookup) -> list[Lookup]:
    """One row has several keys in a lookup when it reads a group under several roles."""
    return [
        replace(
            lookup, keys=[key], probes={name: (kind, [values[i]]) for name, (kind, values) in lookup.probes.items()}
        )
        for i, key in enumerate(lookup.keys)
    ]


def _joined(answers: Sequence[Answer]) -> Answer:
    columns = zip(*(each.columns for each in answers), strict=True)
    return Answer([[values[0] for values in column] for column in columns], answers[0].overflows)


def _events_of(
    history: History, entities: Mapping[str, list[Key]], period: Extent | None
) -> dict[tuple[str, Key], pl.DataFrame]:
    """Each entity's events, in the order in which they became known."""
    specs = {state: history.plan.states[state] for state in entities}
    wanted = {state: Keys.from_rows(keys, specs[state].key_types) for state, keys in entities.items()}
    found: defaultdict[tuple[str, Key], list[pl.DataFrame]] = defaultdict(list)
    with Shelf() as shelf:
        for batches in all_batches(history, set(entities), period, shelf):
            for state in entities.keys() & batches.keys():
                places = pl.Series("__entity", Keys.of_batch(specs[state], batches[state]).among(wanted[state]))
                for (place,), events in batches[state].with_columns(places).filter(places >= 0).group_by(places.name):
                    found[state, entities[state][place]].append(events.drop(places.name))
    arrival = pl.max_horizontal(pl.selectors.by_name(TIME, AVAILABLE, require_all=False)).alias(_ARRIVAL)
    return {
        (state, key): pl.concat(found[state, key] or [no_events(specs[state])], how="diagonal")
        .with_columns(arrival)
        .sort(_ARRIVAL)
        for state, keys in entities.items()
        for key in keys
    }


def _step_through(spec: StateSpec, events: pl.DataFrame, questions: list[_Question]) -> None:
    """Apply an entity's events in order. A cut is a number of events, after which some questions are answered."""
    arrivals = events[_ARRIVAL].to_numpy()
    due: defaultdict[int, list[_Question]] = defaultdict(list)
    for question in questions:
        first, last = np.searchsorted(arrivals, [question.doubt.since, question.doubt.at + 1]).tolist()
        question.recent_events = last - first
        for cut in set(np.linspace(first, last, min(last - first + 1, _MOST_CUTS)).round().astype(int).tolist()):
            due[cut].append(question)
    engine = Engine(MemoryStorage(), [spec])
    applied = 0
    for cut in sorted(due):
        engine.apply({spec.id: events[applied:cut].drop(_ARRIVAL, AVAILABLE, strict=False)})
        applied = cut
        for question in due[cut]:
            question.answers.append(answer(engine, question.lookup))
