"""Each form of message through Apache Kafka and a worker, and the dead letters that the bad ones leave."""

import json
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer

from muntin.cli import main
from scripts.local import wait_until
from tests.inputs.mock_registry import avro_record
from tests.inputs.protos import OldPayment, Payment
from tests.support.fleet import Fleet

AT = datetime(2025, 1, 2, tzinfo=UTC)
TS = int(AT.timestamp() * 1000) - 60_000

FORMS = """
import muntin as mt
from tests.inputs.protos import Payment

def source(name, **options):
    return mt.Source(name, topic="{name}-" + name, schema={"user": str, "amount": float}, time="ts", **options)

def dimension(name, **options):
    schema = {"user": str, name: str}
    return mt.Dimension(name, topic="{name}-" + name, key="user", schema=schema, time="ts", unit="ms", **options)

sources = [
    source("json", unit="ms"),
    source("nested", fields={"user": "@key", "ts": "@timestamp", "amount": "order.total"}),
    source("avro", unit="ms", codec="avro"),
    source("protobuf", codec="protobuf", message=Payment),
]
groups = [each.by("user").aggregate(**{each.name: mt.sum("amount").over("1d")}) for each in sources]
cities = dimension("city")
tiers = dimension("tier", envelope="debezium", fields={"ts": "source.ts_ms"})
pipeline = mt.Pipeline("{name}", [*groups, cities, tiers])
"""

STRICT = """
import muntin as mt

payments = mt.Source("payments", topic="{name}-payments", schema={"user": str}, time="ts", unit="ms")
pipeline = mt.Pipeline("{name}", [payments.by("user").aggregate(n=mt.count().over("1d"))])
"""


def send(fleet, source, records):
    """Records of a key, a value and a timestamp."""
    producer = Producer({"bootstrap.servers": fleet.broker})
    for key, value, timestamp in records:
        value = json.dumps(value) if isinstance(value, dict) else value
        producer.produce(fleet.topic(source), value, key=key, timestamp=timestamp, partition=0)
    assert producer.flush(120) == 0


def command(capsys, *words):
    capsys.readouterr()
    with pytest.raises(SystemExit) as end:
        main([str(word) for word in words])
    printed = capsys.readouterr()
    assert not end.value.code, printed.err
    return printed.out


def letters(capsys, fleet, count):
    def listed():
        lines = command(capsys, "dead-letters", fleet.file, "--broker", fleet.broker, "--json").splitlines()
        return len(lines) >= count and [list(map(json.loads, lines))]

    return wait_until(listed, f"{count} dead letters")[0]


def test_every_form_of_message_counts_and_each_bad_one_is_a_dead_letter(broker, tmp_path, registry, capsys):
    with Fleet(broker, tmp_path, FORMS, environment={"MUNTIN_SCHEMA_REGISTRY": registry.url}) as fleet:
        for source in ("json", "nested", "avro", "protobuf", "city", "tier"):
            fleet.create_topic(source, 1, {"retention.ms": "-1"})
        good = {"user": "a", "amount": 1, "ts": TS}
        bad = {7: b'{"user": "\xff"}', 5_000: b'{"amount": "x"}', 5_001: b"{}{}", 19_998: b"", 19_999: None}
        pretty = json.dumps(good, indent=2).encode()
        fleet.send("json", [bad.get(offset, pretty) for offset in range(20_000)])
        send(fleet, "nested", [("a", {"order": {"total": 2}}, TS), ("a", {"order": {"total": 20}}, TS - 86_400_000)])
        old, new = (avro_record(user="string", ts="long", amount=kind) for kind in ("int", "double"))
        fleet.send("avro", [registry.avro(old, good), registry.avro(new, good | {"amount": 2.5})])
        when = {"seconds": TS // 1000}
        fleet.send("protobuf", [registry.protobuf(each(user="a", amount=2, ts=when)) for each in (OldPayment, Payment)])
        cities = [(user, {"user": user, "city": "Oslo", "ts": TS}, TS) for user in "ab"]
        send(fleet, "city", [*cities, ("b", None, TS + 1)])
        changes = [{"op": "c", "after": {"user": user, "tier": "gold"}, "source": {"ts_ms": TS}} for user in "ab"]
        changes.append({"op": "d", "before": {"user": "a"}, "source": {"ts_ms": TS + 1}})
        send(fleet, "tier", [*((None, change, TS) for change in changes), ('{"user": "a"}', None, TS + 2)])

        registry.outage = (503, "starting")
        fleet.start().until(lambda: registry.refused >= 2, "the registry to be asked again")
        registry.outage = None

        assert fleet.get([{"user": "a"}, {"user": "b"}], at=AT) == [
            {"json_1d": 19_995, "nested_1d": 2, "avro_1d": 3.5, "protobuf_1d": 4, "city": "Oslo", "tier": None},
            {"json_1d": 0, "nested_1d": 0, "avro_1d": 0, "protobuf_1d": 0, "city": None, "tier": "gold"},
        ]
        listed = sorted(letters(capsys, fleet, len(bad)), key=lambda letter: letter["offset"])
        assert [(each["source"], each["offset"]) for each in listed] == [("json", offset) for offset in bad]
        assert [each.get("value", each.get("value_base64")) for each in listed] == [
            "eyJ1c2VyIjogIv8ifQ==",
            '{"amount": "x"}',
            "{}{}",
            "",
            None,
        ]


def test_dead_letters_that_are_sent_again_count_once_live_and_in_history(broker, tmp_path, capsys):
    with Fleet(broker, tmp_path, STRICT) as fleet:
        topic = fleet.create_topic("payments", 1)
        fleet.send("payments", [{"user": "a", "ts": TS}, {"user": "a", "ts": "01/01/2025 12:00"}, b"\x1b[2Jnot json"])
        worker = fleet.start()
        assert fleet.get([{"user": "a"}], at=AT) == [{"n_1d": 1}]
        letters(capsys, fleet, 2)
        listing = command(capsys, "dead-letters", fleet.file, "--broker", broker)
        assert f"{topic}[0]@1  column 'ts': '01/01/2025 12:00' is not an ISO 8601 time" in listing
        assert "    \\x1b[2Jnot json\n" in listing

        mended = fleet.declare(STRICT.replace('unit="ms"', 'unit="ms", format="%d/%m/%Y %H:%M"'))
        worker.stop()
        fleet.start(file=mended, state=worker.state)
        resend = ["dead-letters", mended, "--broker", broker, "--resend"]
        assert command(capsys, *resend) == "Sent 1 again; 1 still bad.\n"
        assert command(capsys, *resend) == "Sent 0 again; 1 still bad.\n"
        fleet.running[0].until(lambda: fleet.get([{"user": "a"}], at=AT) == [{"n_1d": 2}], "the resent event to count")
        assert [letter["offset"] for letter in letters(capsys, fleet, 1)] == [2]

        (tmp_path / "queries.csv").write_text(f"user,ts\na,{AT.isoformat()}\n")
        files = ["--queries", tmp_path / "queries.csv", "--out", tmp_path / "out.jsonl", "--rejects", tmp_path / "bad"]
        command(
            capsys, "simulate", mended, "--events", f"payments=kafka:{topic}", "--broker", broker, "--local", *files
        )
        assert json.loads((tmp_path / "out.jsonl").read_text())["n_1d"] == 2
