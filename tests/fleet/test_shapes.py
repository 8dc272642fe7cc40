"""Pipelines of other shapes on the fleet: unions, dimensions, pools, a topic partitioned by key, two declarations."""

import json

import pytest
from confluent_kafka import Producer

import muntin as mt
from muntin import cli
from muntin.topics.batches import Batch, read_message
from tests.fleet.payments import DECLARATION, ROWS, SOURCE, START_MS, Payments, expected
from tests.support import kafka
from tests.support import oracle as o

JOINED = (
    SOURCE
    + """
refunds = mt.Source("refunds", topic="{name}-refunds", schema={"user": str, "amount": int}, time="ts", unit="ms")
shops = mt.Dimension(
    "shops", topic="{name}-shops", key="merchant", schema={"merchant": int, "risky": bool}, time="ts", unit="ms"
)
users = mt.Dimension("users", key="user", schema={"user": str, "factor": int}, time="ts", unit="ms")


def share(amount: int) -> int:
    return 1000 // amount


moved = mt.union(payments, refunds).by("user").aggregate(moved=mt.sum("amount").over(mt.Lifetime()))
joined = payments.join(shops).join(users).derive(weighted="amount * factor", share=share)
risk = joined.by("user").aggregate(
    risky_spend=mt.sum("weighted", where="risky").over(mt.Lifetime()), shares=mt.sum("share").over(mt.Lifetime())
)
pipeline = mt.Pipeline("{name}", [moved, risk, shops])
"""
)


def test_a_union_and_dimensions_from_a_compacted_topic_and_a_file(broker, tmp_path):
    with Payments(broker, tmp_path, JOINED) as fleet:
        fleet.create_topic("refunds", 3)
        fleet.create_topic("shops", config={"cleanup.policy": "compact"})
        fleet.pay(300)
        fleet.send("payments", [fleet.events[0] | {"amount": 0}])
        fleet.send("refunds", refunds := fleet.make(50))
        shops = [
            {"merchant": merchant, "risky": (merchant + version) % 2 == 0, "ts": START_MS + version * 2_000_000}
            for version in range(3)
            for merchant in range(6)
        ]
        fleet.send("shops", shops, keys=[f"{shop['merchant']}".encode() for shop in shops])
        users = tmp_path / "users.csv"
        users.write_text("ts,user,factor\n" + "".join(f"{START_MS - 10**6},u{n},{n + 1}\n" for n in range(20)))
        first, second = (fleet.start("--events", f"users={users}") for _ in range(2))

        def risky(merchant, when):
            return (o.version(shops, "merchant", merchant, when, unit="ms") or {}).get("risky")

        joined = [
            event | {"weighted": event["amount"] * (int(event["user"][1:]) + 1), "share": 1000 // event["amount"]}
            for event in fleet.events
        ]
        spend = o.sum("weighted", where=lambda event: risky(event["merchant"], event["ts"]))
        risk = o.Group(
            joined, "user", unit="ms", risky_spend=spend.over(o.Lifetime()), shares=o.sum("share").over(o.Lifetime())
        )
        moved = o.Group(fleet.events + refunds, "user", unit="ms", moved=o.sum("amount").over(o.Lifetime()))
        wanted = [
            moved.at(row, fleet.at) | risk.at(row, fleet.at) | {"risky": risky(row["merchant"], fleet.at)}
            for row in ROWS
        ]
        fleet.balanced()
        assert fleet.get(ROWS, at=fleet.at, worker=first) == fleet.get(ROWS, at=fleet.at, worker=second) == wanted
        letters = first.until(lambda: kafka.read_topic(broker, f"muntin.{fleet.name}.dead-letters"), "a dead letter")
        assert {json.loads(letter.value())["amount"] for letter in letters} == {0}
        assert b"share" in dict(letters[0].headers())["muntin.cause"]

        assert first.call("/v1/events/users", b'{"user": "u1", "factor": 1, "ts": 1}')[0] == 400
        fleet.send("shops", [None], keys=[b"0"])
        assert fleet.get([{"merchant": 0}, {"merchant": 2}], ["risky"], worker=second) == [
            {"risky": None},
            {"risky": True},
        ]


PICKY = (
    SOURCE
    + """
shares = mt.custom("shares", lift=lambda amount: 1000 // amount, merge=lambda a, b: a + b, finish=int, returns=int)
pipeline = mt.Pipeline("{name}", [payments.by("user").aggregate(shares=shares("amount").over(mt.Lifetime()))])
"""
)


def test_an_event_that_a_custom_aggregate_fails_on_stops_a_file_and_is_set_aside_in_a_topic(broker, tmp_path, capsys):
    with Payments(broker, tmp_path, PICKY) as fleet:
        fleet.pay(100)
        fleet.send("payments", [bad := fleet.events[0] | {"amount": 0}])
        worker = fleet.start()
        shared = [event | {"share": 1000 // event["amount"]} for event in fleet.events]
        group = o.Group(shared, "user", unit="ms", shares=o.sum("share").over(o.Lifetime()))
        wanted = [{"shares_all": group.at(row, fleet.at)["shares_all"] or None} for row in ROWS]
        assert fleet.get(ROWS, at=fleet.at) == wanted
        (letter,) = worker.until(lambda: kafka.read_topic(broker, f"muntin.{fleet.name}.dead-letters"), "a letter")
        assert json.loads(letter.value()) == bad
        assert b"failed on 0: ZeroDivisionError" in dict(letter.headers())["muntin.cause"]

        (history := tmp_path / "history.jsonl").write_text(json.dumps(bad))
        with pytest.raises(SystemExit):
            cli.main(["replay", str(fleet.file), "--broker", broker, "--events", f"payments={history}", "--replace"])
        assert "failed on 0: ZeroDivisionError" in capsys.readouterr().err
        assert fleet.get(ROWS, at=fleet.at) == wanted

        state, rejects = tmp_path / "store", tmp_path / "rejects.jsonl"
        options = "--events", f"payments=kafka:{fleet.topic('payments')}", "--state", state, "--rejects", rejects
        with pytest.raises(SystemExit) as ended:
            cli.main(["replay", str(fleet.file), "--broker", broker, *map(str, options)])
        assert not ended.value.code
        assert json.loads(json.loads(rejects.read_text())["record"]) == bad
        with mt.open(mt.load(fleet.file), state) as store:
            assert store.get(ROWS, at=fleet.at) == wanted


def test_an_isolated_group_has_workers_of_its_own_and_any_worker_answers_for_it(broker, tmp_path):
    declaration = DECLARATION.replace("[user, merchant,", '[user, merchant.isolate("shops"),')
    with Payments(broker, tmp_path, declaration) as fleet:
        general, isolated = fleet.start(), fleet.start("--pool", "shops")
        mistaken = fleet.start("--pool", "shop")
        assert mistaken.wait() == 1
        assert mistaken.log() == "error: no group is isolated in a pool 'shop': did you mean 'shops'?\n"
        fleet.pay()
        fleet.check(general)
        fleet.check(isolated)
        isolated.stop()

        fleet.pay()
        assert fleet.get([{}], ["total_all"], fleet.at, general) == [{"total_all": 400}]
        status, text = general.call("/v1/features", {"rows": ROWS, "at": fleet.at.isoformat()})
        assert status == 503, text


def test_a_topic_partitioned_by_the_key_is_not_shuffled_and_a_misplaced_event_still_counts(broker, tmp_path):
    declaration = DECLARATION.replace('unit="ms"', 'unit="ms", partitioned_by="user"').replace(
        ", merchant, everyone]", "]"
    )

    def shuffled():
        messages = [read_message(each.value()) for each in kafka.read_topic(broker, fleet.internal("batches"))]
        return sum(isinstance(message, Batch) and bool(message.frames) for message in messages)

    def check():
        wanted = [{"spend_all": row["spend_all"]} for row in expected(fleet.events, fleet.at)]
        assert fleet.get(ROWS, ["spend_all"], fleet.at) == wanted

    with Payments(broker, tmp_path, declaration, topic_partitions=4, session_timeout=6) as fleet:
        fleet.start()
        doomed = fleet.start()
        fleet.balanced()
        fleet.settle()
        producer = Producer({"bootstrap.servers": broker, "partitioner": "murmur2", "enable.idempotence": True})
        fleet.events += fleet.make(300)
        for event in fleet.events:
            producer.produce(fleet.topic("payments"), json.dumps(event), event["user"])
        assert producer.flush(kafka.PATIENCE) == 0
        check()
        assert shuffled() == 0

        fleet.pay()
        check()
        assert shuffled() > 0
        doomed.kill()
        check()


def test_a_rolling_deploy_that_removes_a_feature_keeps_the_others_and_never_serves_it_wrong(fleet):
    old = fleet.start()
    fleet.pay()
    fleet.check()
    fewer = DECLARATION.replace(', spend=mt.sum("amount").over("1h", mt.Lifetime())', "")
    new = fleet.start(file=fleet.declare(fewer))
    fleet.balanced()
    fleet.pay()

    wanted, kept = expected(fleet.events, fleet.at), ["payments_1h", "payments_all", "takings_1d", "total_all"]
    for worker in (old, new):
        assert fleet.get(ROWS, kept, fleet.at, worker) == [{name: row[name] for name in kept} for row in wanted]
    for row, values in zip(ROWS, wanted, strict=True):
        status, text = old.call("/v1/features", {"rows": [row], "features": ["spend_all"], "at": fleet.at.isoformat()})
        assert status != 200 or json.loads(text)["rows"] == [{"spend_all": values["spend_all"]}]

    fleet.saved(new)
    new.stop()
    fleet.pay()
    assert fleet.get([{}], ["total_all"], fleet.at, old) == [{"total_all": 600}]
    old.ready().until(lambda: "no history for spend_1h, spend_all" in old.log(), "the warning")
