"""The sweep on its own: result types, and events that became known late."""

import random

import numpy as np
import polars as pl
import pytest

from muntin.columns import AVAILABLE
from muntin.features.binding import result_type
from muntin.features.measures import Span
from muntin.state.sweep import sweep
from tests.state.support import Host, batch, exact, keys_of, measure, spec_of, stepped

AGGREGATES = [
    *((kind, column, {}) for kind in ("count", "sum", "mean", "min", "var") for column in "vx"),
    *((kind, "s", {}) for kind in ("max", "first", "distinct")),
    ("since_last", None, {}),
    ("decayed_sum", "v", {"half_life": 10}),
    ("last", "s", {"n": 3, "distinct": True}),
    ("sample", "x", {"n": 2}),
    ("approx_distinct", "s", {"error": 0.1}),
    ("frequency", "s", {"error": 0.1, "confidence": 0.9, "weight": "x"}),
    ("contains", "s", {"error": 0.1, "capacity": 10}),
    ("top_k", "s", {"error": 0.1, "n": 2}),
    ("quantile", "x", {"error": 0.1, "q": 0.5}),
    ("quantile", "v", {"error": 0.1, "q": (0.1, 0.9)}),
]


def events(rng, count):
    values = [rng.randrange(9) for _ in range(count)]
    columns = {"v": values, "x": [value / 4 for value in values], "s": rng.choices("pqrs", k=count)}
    return batch(rng.choices("ab", k=count), [rng.randrange(300) for _ in range(count)], **columns)


@pytest.mark.parametrize(("count", "queries"), [(0, 0), (0, 2), (9, 0), (9, 2)])
@pytest.mark.parametrize("per", [None, "v"])
def test_columns_have_their_declared_type_even_with_no_events_or_queries(count, queries, per):
    measures = [measure(kind, column, per=per, **options) for kind, column, options in AGGREGATES]
    frame, host = events(random.Random(0), count), Host(*measures)
    asked = keys_of(*"ab"[:queries]), np.full(queries, 300), {"s": batch("a", range(queries))["s"]}
    expected = [(queries, result_type(each.aggregate, host.spec.types, {})) for each in measures]
    for columns in sweep(host.spec, measures, frame, *asked), host.ingest(frame).engine.read("s", measures, *asked):
        assert [(len(column.to_list()), column.to_series().dtype) for column in columns] == expected


@pytest.mark.parametrize("span", [exact(40), stepped(90, 20), Span("lifetime"), Span("session", 100, gap=8)])
@pytest.mark.parametrize("per", [None, "s"])
def test_late_known_events_give_what_a_sweep_of_only_the_known_ones_gives(span, per, monkeypatch):
    monkeypatch.setattr("muntin.state.availability._PART", 500)
    rng = random.Random(3)
    exact_ones = [each for each in AGGREGATES if each[0] in ("sum", "last", "distinct", "approx_distinct", "top_k")]
    measures = [measure(kind, column, span, per=per, **options) for kind, column, options in exact_ones]
    spec, frame = spec_of(*measures), events(rng, 150)
    known = frame["__time"] + np.array([rng.choice([0, 0, 3, 30, 100]) for _ in range(150)])
    keys, times = rng.choices("abc", k=30), np.array([rng.randrange(350) for _ in range(30)])
    columns = sweep(spec, measures, frame.with_columns(known.alias(AVAILABLE)), keys_of(*keys), times)
    for row, (key, time) in enumerate(zip(keys, times, strict=True)):
        expected = sweep(spec, measures, frame.filter(known <= time), keys_of(key), np.array([time]))
        assert [column.to_list()[row] for column in columns] == [column.to_list()[0] for column in expected]


@pytest.mark.parametrize("entities", [1, 3, 200])
def test_a_batch_swept_in_parts_gives_what_it_gives_whole(entities, monkeypatch):
    rng, names = random.Random(4), [f"k{i}" for i in range(entities)]
    measures = [measure(kind, column, exact(90), **options) for kind, column, options in AGGREGATES[:-1]]
    measures = [each for each in measures if each.aggregate.kind not in ("var", "decayed_sum")]
    frame = events(rng, 2000).with_columns(__key0=np.array(rng.choices(names, k=2000)), __id=pl.col("v"))
    asked = keys_of(*rng.choices(names, k=150)), np.array(rng.choices(range(300), k=150)), {"s": frame["s"][:150]}
    whole = [column.to_list() for column in sweep(spec_of(*measures, ids=True), measures, frame, *asked)]
    monkeypatch.setattr("muntin.state.sweep._CHUNK", 170)
    monkeypatch.setattr("muntin.state.sweep._PART", 300)
    assert [column.to_list() for column in sweep(spec_of(*measures, ids=True), measures, frame, *asked)] == whole
