"""What every feature should be, by brute force. It shares no code and no arithmetic with the product.

Declarations are spelled as in Muntin, so one function can declare a feature for both:

    user = Group(events, "user", unit="ms", spend=sum("amount").over("1h", Tumbling("1d")))
    assert served == user.at({"user": "u1"}, when)

Where the manual allows a range of answers (floats, sketches), the expected value equals any answer within it.
`where=` is the name of a boolean column or a Python function of the event.
"""

import builtins
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

from tests.support.oracle_windows import Ahead, Hopping, Lifetime, Session, Sliding, Tumbling, duration, instant, micros

__all__ = ["Ahead", "Hopping", "Lifetime", "Session", "Sliding", "Tumbling", "duration", "instant", "micros"]

TOLERANCE = 1e-9


class Allowed:
    """Equal to every answer that passes a test."""

    def __init__(self, description, test):
        self.description, self.test = description, test

    def __eq__(self, answer):
        return answer is not None and self.test(answer)

    def __repr__(self):
        return f"<{self.description}>"


def between(low, high):
    return Allowed(f"{low} to {high}", lambda answer: low <= answer <= high)


def near(value, slack):
    return between(value - slack, value + slack)


def present(value):
    return value is not None and value == value


def in_order(value):
    """A sort key for any value: nulls first, structs field by field."""
    if isinstance(value, dict):
        return [in_order(field) for field in value.values()]
    return (True, value) if present(value) else (False, 0)


@dataclass(frozen=True)
class Seen:
    """One event as an aggregate sees it."""

    time: int
    id: object
    value: object
    weight: object


@dataclass(frozen=True)
class Aggregate:
    """`finish(seen, now, probe)` gives the value of the counted events, oldest first."""

    finish: object
    column: object = None
    where: object = None
    per: str | None = None
    weight: str | None = None
    sketch: bool = False
    windows: tuple = ()

    def over(self, *windows):
        return replace(self, windows=tuple(self._stepped(Sliding(w) if isinstance(w, str) else w) for w in windows))

    def _stepped(self, window):
        if not (self.sketch and isinstance(window, Sliding)) or window.step:
            return window
        fitting = [step for step in ("1m", "1h", "1d") if 24 * duration(step) <= duration(window.length)]
        return replace(window, step=["1s", *fitting][-1])

    def of(self, events, now, query):
        categories = defaultdict(list)
        for time, id_, event in events:
            if isinstance(self.column, list):
                value = {name: event.get(name) if present(event.get(name)) else None for name in self.column}
            else:
                value = event.get(self.column) if self.column else True
            weight = event.get(self.weight) if self.weight else 1
            category = event.get(self.per) if self.per else "all"
            wanted = self.where is None or (self.where(event) if callable(self.where) else event.get(self.where))
            if wanted and present(value) and present(weight) and present(category):
                categories[category].append(Seen(time, id_, value, weight))
        for seen in categories.values():
            seen.sort(key=lambda each: (each.time, in_order(each.id), in_order(each.value)))
        probe = query.get(self.column) if isinstance(self.column, str) else None
        if self.per:
            return {category: self.finish(seen, now, probe) for category, seen in categories.items()}
        return self.finish(categories["all"], now, probe)


class Group:
    """Features of `events` (dicts) under the key columns `by`. Each keyword is an aggregate with its windows."""

    def __init__(self, events, *by, time="ts", unit="us", id=None, available=None, **aggregates):
        self.by, self.aggregates, self.unit, self.available = by, aggregates, unit, available
        entities = defaultdict(dict)
        for number, event in enumerate(events):
            at, id_ = micros(event[time], unit), event.get(id)
            entities[self._key(event)][number if id_ is None else (at, id_)] = (at, id_, event)
        self.entities = {key: sorted(each.values(), key=lambda row: row[0]) for key, each in entities.items()}

    def _key(self, row):
        return tuple(row.get(column) for column in self.by)

    def at(self, query, when):
        """Every feature of the query row's entity. `when` is a datetime, ISO text or a number of the group's unit."""
        now, key = micros(when, self.unit), self._key(query)
        events = self.entities.get(key, [])
        if self.available:
            events = [row for row in events if micros(row[2][self.available], self.unit) <= now]
        times = [time for time, _, _ in events]
        features = {}
        for name, aggregate in self.aggregates.items():
            for window in aggregate.windows:
                start, end = window.covers(now, times)
                value = aggregate.of([row for row in events if start <= row[0] < end], now, query)
                features[f"{name}_{window.name or window.length}"] = value if all(map(present, key)) else None
        return features


def version(rows, key, value, when, time="ts", unit="us"):
    """A dimension's latest row at or before `when` whose `key` column is `value`, or None."""
    known = [row for row in rows if row[key] == value and micros(row[time], unit) <= micros(when, unit)]
    return builtins.max(known, key=lambda row: micros(row[time], unit), default=None)


def _of_values(function, column, empty=None, **options):
    return Aggregate(lambda seen, *_: function([each.value for each in seen]) if seen else empty, column, **options)


def _total(values):
    return builtins.sum(map(Fraction, values))


def _slack(values):
    return TOLERANCE * builtins.max(map(abs, values))


def _spread(values, power):
    """The standard deviation, or its square."""
    if len(values) < 2:
        return None
    centre = _total(values) / len(values)
    deviation = math.sqrt(_total((Fraction(value) - centre) ** 2 for value in values) / (len(values) - 1))
    return between(builtins.max(deviation - _slack(values), 0) ** power, (deviation + _slack(values)) ** power)


def _weights(seen):
    weights = Counter()
    for each in seen:
        weights[each.value] += each.weight
    return weights


def count(column=None, **options):
    return _of_values(len, column, 0, **options)


def sum(column, **options):
    def add(values):
        if isinstance(values[0], float):
            return near(math.fsum(values), TOLERANCE * math.fsum(map(abs, values)))
        return builtins.sum(values)

    return _of_values(add, column, 0, **options)


def min(column, **options):
    return _of_values(builtins.min, column, **options)


def max(column, **options):
    return _of_values(builtins.max, column, **options)


def mean(column, **options):
    return _of_values(lambda values: near(float(_total(values) / len(values)), _slack(values)), column, **options)


def var(column, **options):
    return _of_values(lambda values: _spread(values, 2), column, **options)


def std(column, **options):
    return _of_values(lambda values: _spread(values, 1), column, **options)


def first(column, n=None, **options):
    return _of_values(lambda values: values[:n] if n else values[0], column, [] if n else None, **options)


def last(column, n=None, distinct=False, **options):
    def newest(values):
        chosen = []
        for value in reversed(values):
            if len(chosen) < (n or 1) and not (distinct and value in chosen):
                chosen.append(value)
        return chosen if n else chosen[0]

    return _of_values(newest, column, [] if n else None, **options)


def largest(column, n, **options):
    return _of_values(lambda values: sorted(values, reverse=True)[:n], column, [], **options)


def smallest(column, n, **options):
    return _of_values(lambda values: sorted(values)[:n], column, [], **options)


def distinct(column, **options):
    return _of_values(lambda values: len(set(values)), column, 0, **options)


def since_last(**options):
    def finish(seen, now, _):
        seconds = (now - seen[-1].time) / 10**6 if seen else None
        return seconds and near(seconds, TOLERANCE * abs(seconds))

    return Aggregate(finish, **options)


def decayed_sum(column, half_life, **options):
    def finish(seen, now, _):
        terms = [each.value * 0.5 ** ((now - each.time) / duration(half_life)) for each in seen]
        return near(math.fsum(terms), TOLERANCE * math.fsum(map(abs, terms)) + 1e-280) if seen else 0

    return Aggregate(finish, column, **options)


def custom(column, lift, merge, finish, **options):
    return _of_values(lambda values: finish(reduce(merge, map(lift, values))), column, **options)


def approx_distinct(column, error=0.02, **options):
    """Within five standard errors, and one collision."""

    def estimate(values):
        exact = len(set(values))
        return near(exact, 5 * error * exact + (exact > 1))

    return _of_values(estimate, column, 0, sketch=True, **options)


def frequency(column, weight=None, error=0.001, confidence=0.99, **options):
    def finish(seen, _, probe):
        weights = _weights(seen)
        return between(weights[probe] * (1 - TOLERANCE), weights[probe] + error * weights.total())

    return Aggregate(finish, column, weight=weight, sketch=True, **options)


def contains(column, capacity, error=0.01, **options):
    """A false positive is allowed only once the filter is a tenth full: before, it is all but impossible."""

    def finish(seen, _, probe):
        values = {each.value for each in seen}
        if probe in values or 10 * len(values) <= capacity:
            return probe in values
        return Allowed("true or false", lambda answer: isinstance(answer, bool))

    return Aggregate(finish, column, sketch=True, **options)


def top_k(column, k, weight=None, error=0.001, **options):
    def finish(seen, *_):
        weights = _weights(seen)
        slack = error * weights.total()

        def test(answer):
            counts = {entry["value"]: entry["count"] for entry in answer}
            cut = answer[-1]["count"] if len(answer) == k else 0
            return (
                len(counts) == len(answer) <= k
                and answer == sorted(answer, key=lambda entry: (-entry["count"], entry["value"]))
                and all(value in weights and abs(weights[value] - counts[value]) <= slack for value in counts)
                and all(weights[value] <= cut + slack for value in weights if value not in counts)
            )

        best = sorted(weights.items(), key=lambda item: (-item[1], item[0]))[:k]
        if slack < 1 and isinstance(weights.total(), int):
            return [{"value": value, "count": total} for value, total in best]
        return Allowed(f"{best} within {slack}", test)

    return Aggregate(finish, column, weight=weight, sketch=True, **options)


def quantile(column, q, error=0.01, **options):
    def rank(values, share):
        value = sorted(values)[builtins.max(math.ceil(Fraction(str(share)) * len(values)), 1) - 1]
        return near(value, (error + TOLERANCE) * abs(value))

    if isinstance(q, list):
        return _of_values(lambda values: [rank(values, share) for share in q], column, [], sketch=True, **options)
    return _of_values(lambda values: rank(values, q), column, sketch=True, **options)


def sample(column, n, **options):
    def drawn(values):
        size = builtins.min(n, len(values))
        return Allowed(f"{size} of {values[:20]}", lambda got: len(got) == size and Counter(got) <= Counter(values))

    return _of_values(drawn, column, [], sketch=True, **options)
