"""Small cases with literal answers. Most are faults that users have met in other engines."""

import json
from pathlib import Path

import pytest

import muntin as mt
from tests.support import oracle

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
every_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])


def declared(case):
    names = {"mt": mt}
    exec("\n".join(case["declare"]), names)
    return names["pipeline"]


def time_of(row):
    return oracle.micros(row["ts"], "ms")


def served(store, query):
    return store.get([{k: v for k, v in query.items() if k != "ts"}], at=oracle.instant(time_of(query)))[0]


@every_case
def test_simulate_gives_the_answer(case):
    frame = mt.simulate(declared(case), events={"events": case["events"]}, queries=case["queries"])
    assert frame.select(list(case["expect"][0])).to_dicts() == case["expect"], case["why"]


@every_case
def test_a_store_that_takes_one_event_at_a_time_gives_the_answer(case, tmp_path):
    waiting, answers = list(case["events"]), []
    with mt.open(declared(case), tmp_path) as store:
        for query in case["queries"]:
            # Events from the query's future arrive too, as far as the grace period lets it still be answered.
            limit = time_of(query) + oracle.duration("10m")
            for event in [event for event in waiting if time_of(event) <= limit]:
                store.ingest("events", [event])
            waiting = [event for event in waiting if time_of(event) > limit]
            answers.append(served(store, query))
    assert answers == case["expect"], case["why"]


@every_case
def test_a_reopened_store_gives_the_answer_or_refuses_a_time_before_its_frontier(case, tmp_path):
    with mt.open(declared(case), tmp_path) as store:
        store.ingest("events", case["events"])
    frontier = max(map(time_of, case["events"])) - oracle.duration("10m")
    with mt.open(declared(case), tmp_path) as store:
        for query, expected in zip(case["queries"], case["expect"], strict=True):
            try:
                assert served(store, query) == expected, case["why"]
            except mt.MuntinError as refusal:
                assert time_of(query) < frontier
                assert "simulate" in str(refusal)
