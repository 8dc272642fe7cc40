"""One worker, from Kafka to HTTP."""

import json
from datetime import timedelta

from benchmarks.support.processes import peak_megabytes
from examples.flights import data
from muntin.topics import dead_letters
from muntin.topics.cluster import Cluster
from muntin.topics.settings import Broker
from tests.fleet import admin
from tests.fleet.payments import DECLARATION, ROWS, Payments, expected
from tests.support import kafka
from tests.support.fleet import ROOT, Fleet
from tests.support.flights import expectation


def test_the_flights_go_through_kafka_and_read_the_same_after_a_restart(broker, tmp_path):
    declaration = (ROOT / "examples/flights/features.py").read_text()
    declaration = declaration.replace('"flights"', '"{name}"').replace(
        'time="ts"', 'time="ts", topic="{name}-departures"'
    )
    departures = data.departures(data.read_flights())
    rows = departures.select(data.KEYS).tail(4000).drop_nulls().gather_every(200).to_dicts()
    at = departures["ts"].max() + timedelta(seconds=1)
    oracle = expectation(departures.to_dicts())
    wanted = [oracle(row, at) for row in rows]
    assert all(row["aircraft_flights_30d"] for row in wanted)
    with Fleet(broker, tmp_path, declaration, partitions=4) as fleet:
        fleet.create_topic("departures", 3)
        first = fleet.start()
        fleet.send("departures", departures.write_ndjson().encode().splitlines())
        assert fleet.get(rows, at=at) == wanted
        assert first.metric("muntin_events_total") == [departures.height]
        first.stop()

        second = fleet.start(state=first.state)
        assert fleet.get(rows, at=at) == wanted
        assert "rebuilding" not in second.log()


def test_bad_records_become_dead_letters_and_their_neighbours_count(fleet):
    worker = fleet.start()
    good = fleet.make(6)
    future = json.dumps(good[0] | {"ts": 4_102_444_800_000}).encode()
    bad = [b"{not json", b"\xff\xfe", b"", None, json.dumps(good[0] | {"amount": "lots"}).encode(), future]
    fleet.send("payments", [each for pair in zip(good, bad, strict=True) for each in pair], partition=1)
    fleet.events += good
    fleet.pay()
    fleet.check()

    def letters():
        found = list(dead_letters.read(Cluster(Broker(fleet.broker)), fleet.name))
        return found if len(found) == len(bad) else None

    found = worker.until(letters, "the dead letters")
    assert [(each.origin, each.value) for each in found] == [
        (f"{fleet.topic('payments')}[1]@{2 * index + 1}", value) for index, value in enumerate(bad)
    ]
    assert "amount" in found[4].cause
    assert worker.metric("muntin_dead_letters_total") == [len(bad)]

    rival = fleet.start(state=worker.state)
    assert rival.wait() == 1
    assert rival.log() == f"error: {worker.state} is in use by another worker: give each its own --state\n"


def test_posted_events_go_to_the_source_topic_whole_or_not_at_all(broker, tmp_path):
    with Payments(broker, tmp_path, topic_partitions=0) as fleet:
        worker = fleet.start().ready()
        assert "does not exist yet" in worker.log()
        lines = [json.dumps(event).encode() for event in fleet.make(5)]
        status, text = worker.call("/v1/events/payments", b"\n".join([*lines[:2], b'{"ts": "noon"}', *lines[2:]]))
        assert (status, "line 3" in text) == (400, True)

        status, text = worker.call("/v1/events/payments", b"\n".join(lines))
        assert (status, json.loads(text)) == (200, {"events": 5})
        wanted = expected([json.loads(line) for line in lines], fleet.at)
        large = json.dumps(fleet.make(1)[0] | {"note": "x" * (33 << 15)}).encode()
        admin.configure(broker, fleet.topic("payments"), {"max.message.bytes": str(1 << 20)})
        status, text = worker.call("/v1/events/payments", b"\n".join([lines[0], b"", large]))
        assert (status, "line 3: it is larger than the topic" in text) == (400, True)
        worker.until(lambda: fleet.get(ROWS, at=fleet.at) == wanted, "the posted events")
        assert [message.value() for message in kafka.read_topic(broker, fleet.topic("payments"))] == lines


def test_a_new_feature_is_refused_until_from_now_and_a_rename_needs_nothing(fleet):
    fleet.pay()
    first = fleet.start()
    fleet.check()
    first.stop()

    changed = DECLARATION.replace("total=", "largest=mt.max('amount').over('90d'), all_payments=")
    file = fleet.declare(changed)
    refused = fleet.start(file=file, state=first.state)
    assert refused.wait() == 1
    assert "no history for largest_90d. Fill it with `muntin replay" in refused.log()
    assert "Traceback" not in refused.log()

    adopting = fleet.start("--from-now", file=file, state=first.state)
    fleet.settle()
    later = [event | {"amount": event["amount"] % 100} for event in fleet.make(20)]
    fleet.send("payments", later)
    assert fleet.get([{}], ["all_payments_all", "largest_90d"], fleet.at, adopting) == [
        {"all_payments_all": 220, "largest_90d": max(event["amount"] for event in later)}
    ]


def test_a_backlog_larger_than_the_memory_budget_is_read_within_it(fleet):
    worker = fleet.start("--memory", "704MB")
    fleet.pay()
    fleet.check()
    fleet.saved(worker)
    before = peak_megabytes(worker.process.pid)
    worker.freeze()
    events = fleet.make(4000)
    fleet.send("payments", (event | {"padding": "x" * 100_000} for event in events))
    fleet.events += events
    worker.thaw()
    fleet.check()
    assert peak_megabytes(worker.process.pid) - before < 192  # What the budget leaves after the libraries.
    admin.delete(fleet.broker, fleet.topic("payments"))
