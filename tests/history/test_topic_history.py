"""`NAME=kafka:TOPIC` in the commands that need no fleet."""

import json

import polars as pl
import pytest
from confluent_kafka import Producer

import muntin as mt
from muntin.topics import dead_letters
from muntin.topics.cluster import Cluster
from muntin.topics.settings import Broker
from tests.fleet.payments import ROWS, START_MS, Payments, expected
from tests.history.support import from_topic, write
from tests.support import oracle as o


@pytest.fixture
def fleet(broker, tmp_path):
    return Payments(broker, tmp_path)


@pytest.fixture
def simulate(fleet, muntin, tmp_path):
    def run(*options):
        queries = write(tmp_path / "queries.jsonl", [row | {"at": fleet.at.isoformat()} for row in ROWS])
        out = tmp_path / "out.parquet"
        asked = "--queries", queries, "--time", "at", "--out", out
        said = muntin("simulate", fleet.file, *options, *from_topic(fleet), *asked)
        return pl.read_parquet(out).drop("user", "merchant", "at").to_dicts(), said

    return run


def test_only_committed_records_are_history(fleet, simulate):
    producer = Producer({"bootstrap.servers": fleet.broker, "transactional.id": fleet.name})
    producer.init_transactions(120)
    for ending in ("commit", "abort", "commit", "abort", "open"):
        producer.begin_transaction()
        for number, event in enumerate(events := fleet.make(40)):
            producer.produce(fleet.topic("payments"), json.dumps(event), partition=number % 2)
        producer.flush(120)
        if ending == "commit":
            producer.commit_transaction(120)
            fleet.events += events
        elif ending == "abort":
            producer.abort_transaction(120)
    try:
        assert simulate()[0] == expected(fleet.events, fleet.at)
    finally:
        producer.abort_transaction(120)


def test_since_and_until_bound_the_events_by_their_own_time(fleet, simulate):
    fleet.pay(300)
    since, until = sorted(event["ts"] for event in fleet.events)[50::200]
    within = [event for event in fleet.events if since <= event["ts"] < until]
    bounds = "--since", o.instant(since * 1000).isoformat(), "--until", o.instant(until * 1000).isoformat()
    assert len(within) == 200
    assert simulate(*bounds, "--local")[0] == expected(within, fleet.at)


def test_files_and_a_topic_that_overlap_count_each_event_once(fleet, simulate, tmp_path):
    events = sorted(fleet.make(300), key=lambda event: event["ts"])
    fleet.send("payments", events[100:])
    archive = write(tmp_path / "archive.jsonl", events[:200])
    assert simulate("--events", f"payments={archive}")[0] == expected(events, fleet.at)


def test_a_simulation_reports_bad_records_and_writes_nothing_to_kafka(fleet, simulate, tmp_path):
    fleet.send("payments", [b"not json", {"ts": START_MS, "user": "u1", "amount": "much"}], partition=1)
    fleet.pay(50)
    rows, said = simulate("--rejects", tmp_path / "rejects.jsonl")
    rejects = [json.loads(line) for line in (tmp_path / "rejects.jsonl").read_text().splitlines()]
    assert rows == expected(fleet.events, fleet.at)
    assert f"left out 2 bad records, such as {fleet.topic('payments')}[1]@0" in said
    assert [(each["offset"], each["record"][:8]) for each in rejects] == [(0, "not json"), (1, '{"ts": 1')]
    assert not Cluster(Broker(fleet.broker)).partitions(dead_letters.topic_name(fleet.name))


def test_a_store_is_filled_from_a_topic_once_and_its_bad_records_are_dead_letters(fleet, muntin, tmp_path):
    fleet.pay(200)
    fleet.send("payments", [b"not json"])
    for _ in range(2):
        muntin("replay", fleet.file, *from_topic(fleet), "--state", tmp_path / "store")
    with mt.open(fleet.pipeline, tmp_path / "store") as store:
        assert store.get(ROWS, at=fleet.at) == expected(fleet.events, fleet.at)
    assert [each.value for each in dead_letters.read(Cluster(Broker(fleet.broker)), fleet.name)] == [b"not json"]


def test_a_dry_run_shows_a_topic_s_rows(fleet, muntin):
    fleet.send("payments", [{"ts": START_MS, "user": "only-in-kafka", "merchant": 1, "amount": 5}])
    assert "only-in-kafka" in muntin("dry-run", fleet.file, *from_topic(fleet))


def test_mistakes_get_one_clear_message(fleet, muntin, tmp_path):
    replay, broker = ("replay", fleet.file, "--events"), ("--broker", fleet.broker)
    queries = "--queries", write(tmp_path / "queries.jsonl", ROWS), "--out", tmp_path / "out.csv"
    assert "there is no topic 'absent'" in muntin(*replay, "payments=kafka:absent", *broker, status=1)
    assert "needs --broker" in muntin(*replay, "payments=kafka:some", "--state", tmp_path / "store", status=1)
    assert "did you mean 'payments'" in muntin(*replay, "payment=kafka:some", *broker, status=1)
    files = "--events", f"payments={queries[1]}", *broker
    assert "pass --local" in muntin("simulate", fleet.file, *files, *queries, status=1)
    assert "--job NAME" in muntin("simulate", fleet.file, *from_topic(fleet), *queries, "--share", "1/2", status=1)
    assert "there is no fleet" in muntin("erase", fleet.file, "user=u1", *broker, status=1)
    assert "did you mean 'user'" in muntin("erase", fleet.file, "usr=u1", *broker, status=1)
