"""An entity with tens of thousands of events is read from panes and dense sketches, and gives the same answers."""

import random

import pytest

import muntin as mt
from tests.semantics.hosts import served, simulated
from tests.support import oracle, scenarios
from tests.support.scenarios import DAY, SCHEMA, assert_agree


def windows(m):
    return [m.Sliding("2d"), m.Hopping("6h", step="1h"), m.Session(gap="2m", limit="5h"), m.Lifetime()]


@pytest.fixture(scope="module")
def busy():
    rng = random.Random(7)
    start = oracle.micros(scenarios.STARTS[0])
    events = [
        {"k": "a", "id": None, "ts": start + rng.randrange(4 * DAY) // 10**6 * 10**6, **scenarios.values(rng)}
        | {"huge": rng.randrange(2**40), "x": rng.lognormvariate(0, 3), "i": int(rng.paretovariate(0.7)) % 10**6}
        for _ in range(20_000)
    ]
    last = max(event["ts"] for event in events)
    queries = [{"k": "a", "s": "a", "i": 2, "ts": time} for time in (start + 5 * DAY // 2 + 10**6, last)]
    source = mt.Source("events", schema=SCHEMA, time="ts", unit="us")
    pipeline = mt.Pipeline("busy", [source.by("k").aggregate(**scenarios.features(mt, over=windows))])
    group = oracle.Group(events, "k", **scenarios.features(oracle, over=windows))
    return pipeline, {"events": events}, queries, [group.at(query, query["ts"]) for query in queries]


def test_simulate_agrees_with_the_oracle(busy):
    pipeline, events, queries, expected = busy
    assert_agree(simulated(pipeline, events, queries), expected, queries)


def test_a_store_agrees_with_the_oracle(busy, tmp_path):
    pipeline, events, queries, expected = busy
    assert_agree(served(pipeline, events, queries, tmp_path, reopen=1), expected, queries)
