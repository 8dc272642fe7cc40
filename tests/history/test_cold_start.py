"""`muntin replay --broker`, with real workers."""

import signal
import subprocess
import sys

import polars as pl
import pytest
from msgspec import structs

from muntin.columns import TIME, key_column
from muntin.frames import bytes_frame
from muntin.topics.envelope import seal
from muntin.topics.history.messages import Past, read_message
from tests.fleet import admin
from tests.fleet.payments import DECLARATION, GROUPS, PIPELINE, ROWS, SOURCE, START_MS, Payments
from tests.history import faulty
from tests.history.support import PATIENT, from_topic, generations, meanwhile, write
from tests.support import kafka
from tests.support import oracle as o
from tests.support.fleet import ROOT

WITH_IDS = DECLARATION.replace('"amount": int}', '"amount": int, "id": int}, id="id"')
QUARTER = 'quarter = payments.by("user").aggregate(largest=mt.max("amount").over("90d"))\n'
WITH_QUARTER = SOURCE + GROUPS + QUARTER + PIPELINE.replace("[user,", "[quarter, user,")
JOINED_AND_ISOLATED = f"""{SOURCE}
shape = dict(schema={{"merchant": int, "open": bool}}, time="ts", unit="ms")
shops = mt.Dimension("shops", topic="{{name}}-shops", key="merchant", **shape)
spend = payments.by("user").aggregate(spend=mt.sum("amount").over(mt.Lifetime())).isolate("heavy")
visits = payments.join(shops).by("user").aggregate(open=mt.count(where="open").over("1h"))
pipeline = mt.Pipeline("{{name}}", [spend, visits])
"""


@pytest.fixture
def fleet(broker, tmp_path):
    with Payments(broker, tmp_path, session_timeout=PATIENT) as payments:
        yield payments


def in_order(events):
    return sorted(events, key=lambda event: event["ts"])


def archive(fleet, name, events):
    return "--events", f"payments={write(fleet.directory / name, events)}", "--broker", fleet.broker


def test_files_hand_over_at_their_cutover_to_workers_that_were_already_running(fleet, muntin):
    events = in_order(fleet.make(600))
    fleet.send("payments", events[300:])
    worker = fleet.start().ready()
    fleet.make(10)
    fleet.events += events
    with meanwhile(lambda: fleet.pay(5)):
        said = muntin("replay", fleet.file, *archive(fleet, "old.jsonl", events[:400]))
    assert f"Sent 400 events to muntin.{fleet.name}.g2" in said
    assert generations(fleet)[1].cutovers == {"payments": events[399]["ts"] * 1000 + 1}
    fleet.check(worker)

    assert "nothing was added" in muntin("replay", fleet.file, *archive(fleet, "copy.jsonl", events[399::-1]))
    assert "--replace" in muntin("replay", fleet.file, *archive(fleet, "part.jsonl", events[200:400]), status=1)
    assert len(generations(fleet)) == 2
    fleet.pay()
    fleet.check(worker)


def test_a_topic_hands_over_at_its_end_offsets_though_the_command_and_a_worker_are_killed(broker, tmp_path, muntin):
    with Payments(broker, tmp_path, WITH_IDS) as fleet:
        history = [event | {"id": number} for number, event in enumerate(fleet.make(500))]
        fleet.send("payments", history)
        fleet.events += history
        command = [sys.executable, *faulty.program("between installs", tmp_path), "replay", fleet.file]
        killed = subprocess.run([*command, *from_topic(fleet), "--partitions", "2"], cwd=ROOT, check=False)
        assert killed.returncode == -signal.SIGKILL
        fleet.send("payments", history[-5:])
        fleet.events += (later := [event | {"id": -1} for event in fleet.make(5)])
        fleet.send("payments", later)

        assert fleet.start(program=faulty.program("after staging a part", tmp_path)).wait() == -signal.SIGKILL
        worker = fleet.start()
        worker.until(lambda: sorted(worker.metric("muntin_partition_ready")) == [0, 1], "half of the history")
        asked = {"rows": ROWS, "at": fleet.at}
        assert worker.call("/v1/features", asked)[0] == 503
        worker.until(lambda: "loading history" in worker.call("/v1/features", asked)[1], "the reason")

        assert "Sent 500 events" in muntin("replay", fleet.file, *from_topic(fleet))
        assert "nothing was added" in muntin("replay", fleet.file, *from_topic(fleet))
        assert len(generations(fleet)) == 1
        fleet.check(worker)


def test_a_90_day_feature_is_added_while_the_old_declaration_keeps_serving(fleet, muntin):
    def largest(events):
        group = o.Group(events, "user", unit="ms", largest=o.max("amount").over("90d"))
        return [group.at(row, fleet.at) for row in ROWS]

    days = [event | {"ts": event["ts"] - 60 * 86_400_000, "amount": 1000 + event["amount"]} for event in fleet.make(10)]
    fleet.send("payments", days)
    fleet.events += days
    fleet.pay(300)
    old, longer = fleet.start(), fleet.declare(WITH_QUARTER)
    fleet.check(old)
    refused = fleet.start(file=longer)
    assert refused.wait() == 1
    assert "largest_90d" in refused.log()

    def pay_and_check_the_old():
        fleet.pay(5)
        assert old.call("/v1/features", {"rows": ROWS, "at": fleet.at})[0] == 200
        fleet.check(old)

    with meanwhile(pay_and_check_the_old):
        assert "when they start" in muntin("replay", longer, *from_topic(fleet))
        assert "has no worker yet" in muntin("retire", longer, "--broker", fleet.broker, status=1)
        new = fleet.start(file=longer).ready()
    old.stop()
    old = fleet.start(state=old.state)
    fleet.pay()
    fleet.check(old)
    fleet.check(new)

    assert f"Retired muntin.{fleet.name}.g1" in muntin("retire", longer, "--broker", fleet.broker)
    assert old.wait() == 0
    fleet.pay()
    fleet.check(new)
    assert fleet.get(ROWS, ["largest_90d"], fleet.at, new) == largest(fleet.events) != largest(fleet.events[10:])


def test_two_declarations_in_one_generation_serve_right_values_or_refuse(fleet):
    """The new one renames a feature, adds a derived one and drops `largest_90d`, which needs no replay."""
    old = fleet.start(file=fleet.declare(WITH_QUARTER))
    fleet.pay()
    fleet.check(old)
    changed = DECLARATION.replace("[user,", '[mt.Derived(double="2 * spend_1h"), again, user,')
    again = 'again = payments.by("user").aggregate(renamed=mt.count().over("1h"))\npipeline ='
    with meanwhile(lambda: fleet.pay(5)):
        new = fleet.start(file=fleet.declare(changed.replace("pipeline =", again)))
        fleet.balanced()
    fleet.pay()
    fleet.check(old)
    fleet.check(new)
    status, text = old.call("/v1/features", {"rows": ROWS, "features": ["largest_90d"], "at": fleet.at})
    assert (status >= 400, "largest_90d" in text or "history" in text) == (True, True), text

    old.stop()
    fleet.pay()
    fleet.check(new)
    for row in fleet.get(ROWS, at=fleet.at, worker=new):
        assert (row["renamed_1h"], row["double"]) == (row["payments_1h"], 2 * row["spend_1h"])
    assert len(generations(fleet)) == 1


def test_history_past_memory_reaches_isolated_pools_with_its_joins(broker, tmp_path, muntin):
    """One user holds half the events, and a partition's share of them takes several messages."""
    count, end = 400_000, o.instant((START_MS + 400_000) * 1000)
    number = pl.int_range(count)
    user = pl.when(number % 2 == 0).then(pl.lit("big")).otherwise((number % 1000).cast(str))
    events = pl.select(ts=START_MS + number, user=user, merchant=number % 7, amount=number * 31 % 997)
    events.sample(fraction=1, shuffle=True, seed=1).write_parquet(tmp_path / "events.parquet")
    shops = [{"ts": 0, "merchant": merchant, "open": merchant < 3} for merchant in range(7)]
    with Payments(broker, tmp_path, JOINED_AND_ISOLATED, partitions=1) as fleet:
        fleet.create_topic("shops")
        fleet.send("shops", shops)
        history = "--events", f"payments={tmp_path / 'events.parquet'}", "--broker", broker
        muntin("replay", fleet.file, *history, "--memory", "48MB", "--partitions", 1)
        fleet.start(), fleet.start("--pool", "heavy")
        found = fleet.get([{"user": "big"}, {"user": "1"}], at=end)
        sent = [read_message(each.value()) for each in kafka.read_topic(broker, fleet.internal("heavy.replay"))]
    for name, row in zip(("big", "1"), found, strict=True):
        theirs = events.filter(user=name)
        assert row == {"spend_all": theirs["amount"].sum(), "open_1h": theirs.filter(pl.col("merchant") < 3).height}
    parts = [each for each in sent if isinstance(each, Past)]
    assert (parts[-1].part > 0, max(each.pieces for each in parts) > 1) == (True, True)
    for part in parts:
        rows = bytes_frame(part.frame).with_row_index()
        assert rows.sort(pl.min("index").over(key_column(0)), TIME)["index"].is_sorted()


def test_history_that_has_expired_is_refused_and_two_runs_that_overlap_count_once(fleet, muntin):
    fleet.pay()
    muntin("replay", fleet.file, *from_topic(fleet), "--partitions", 2)
    topic = fleet.internal("replay")
    sent = kafka.read_topic(fleet.broker, topic)
    admin.expire(fleet.broker, topic)
    refused = fleet.start("--session-timeout", 2)
    assert (refused.wait(), "--replace" in refused.log()) == (1, True)

    for partition in range(2):
        messages = [read_message(each.value()) for each in sent if each.partition() == partition]
        twice = [seal(structs.replace(each, run=run)) for each in messages for run in ("earlier", "later")]
        kafka.produce(fleet.broker, topic, twice, partition=partition)
    fleet.check(fleet.start())


def test_a_bad_file_stops_the_replay_before_the_fleet_hears_of_it(fleet, muntin):
    events = [*fleet.make(20), {"ts": "soon", "user": "u1"}]
    assert "line 21" in muntin("replay", fleet.file, *archive(fleet, "bad.jsonl", events), status=1)
    assert generations(fleet) == []


def test_until_moves_the_cutover_and_a_possible_gap_is_reported(fleet, muntin):
    events = in_order(fleet.make(100))
    fleet.send("payments", events)
    admin.expire(fleet.broker, fleet.topic("payments"))
    until = events[60]["ts"] * 1000
    said = muntin("replay", fleet.file, *archive(fleet, "old.jsonl", events), "--until", o.instant(until).isoformat())
    assert "Sent 60 events" in said
    assert "Kafka has deleted records" in said
    assert generations(fleet)[0].cutovers == {"payments": until}
