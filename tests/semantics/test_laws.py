"""The laws that every aggregate obeys over every window. One line in `scenarios.AGGREGATES` signs an aggregate up."""

from typing import NamedTuple

import pytest

import muntin as mt
from tests.semantics.hosts import served, simulated
from tests.support import oracle, scenarios
from tests.support.scenarios import AGGREGATES, BOUNDED, SCHEMA, assert_agree


class Setting(NamedTuple):
    seed: int
    id: str | None = None
    options: tuple = ()


SETTINGS = {
    "plain": Setting(0),
    "with ids and repeats": Setting(1, id="id"),
    "where": Setting(2, options=(("where", "b"),)),
    "per category": Setting(3, options=(("per", "c"), ("where", "b"))),
}


class Answers(NamedTuple):
    queries: list
    oracle: list
    simulated: list
    live: list
    late: list
    """From a store that was given everything in any order, and so is asked only the queries after the last event."""


def ask_everyone(setting, folder):
    events = scenarios.events(setting.seed)
    queries = scenarios.queries(setting.seed, events, 20)
    queries += [query for query in scenarios.queries(setting.seed, events[-3:], 8) if query["ts"] >= events[-1]["ts"]]
    queries.sort(key=lambda query: query["ts"])
    if setting.id:
        events += events[::5]
    options = dict(setting.options)
    source = mt.Source("events", schema=SCHEMA, time="ts", unit="us", id=setting.id, **patience(setting))
    pipeline = mt.Pipeline("laws", [source.by("k").aggregate(**scenarios.features(mt, **options))])
    group = oracle.Group(events, "k", id=setting.id, **scenarios.features(oracle, **options))
    last = [query for query in queries if query["ts"] >= max(event["ts"] for event in events)]
    return Answers(
        queries,
        [group.at(query, query["ts"]) for query in queries],
        simulated(pipeline, {"events": events}, queries, setting.seed),
        served(pipeline, {"events": events}, queries, folder / "live", setting.seed),
        served(pipeline, {"events": events}, last, folder / "late", setting.seed, reopen=1),
    )


def patience(setting):
    """Online, a repeat is recognized only within the grace period."""
    return {"grace": "30d"} if setting.id else {}


@pytest.fixture(scope="module", params=SETTINGS)
def answers(request, tmp_path_factory):
    return ask_everyone(SETTINGS[request.param], tmp_path_factory.mktemp("laws"))


def only(name, rows):
    return [{f"{name}_{w.name}": row[f"{name}_{w.name}"] for w in scenarios.windows(oracle)} for row in rows]


@pytest.mark.parametrize("name", AGGREGATES)
class TestEveryAggregate:
    def test_simulate_agrees_with_the_oracle(self, answers, name):
        assert_agree(answers.simulated, only(name, answers.oracle), answers.queries)

    def test_a_store_agrees_with_the_oracle_for_any_order_split_and_reopening(self, answers, name):
        assert_agree(answers.live, only(name, answers.oracle), answers.queries)

    def test_events_that_are_days_late_count_after_a_round_trip_through_storage(self, answers, name):
        assert answers.late
        tail = slice(-len(answers.late), None)
        assert_agree(answers.late, only(name, answers.oracle[tail]), answers.queries[tail])


@pytest.mark.parametrize("name", [name for name in AGGREGATES if not name.startswith(BOUNDED)])
def test_estimates_and_samples_are_the_very_same_online_and_offline(answers, name):
    assert_agree(answers.live, only(name, answers.simulated), answers.queries)
