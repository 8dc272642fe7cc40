"""Every event counts once, or its loss is reported, whatever happens to the broker and its topics."""

import json

import pytest
from confluent_kafka import Producer

from muntin.agents.changelog import Changelog, DisownedError
from muntin.topics.cluster import Cluster
from muntin.topics.settings import Broker
from scripts.local import wait_until
from tests.fleet import admin, faulty
from tests.fleet.payments import ROWS, Payments, expected
from tests.support import kafka


def test_aborted_transactions_tombstones_added_partitions_and_junk_batches(fleet):
    worker, topic = fleet.start(), fleet.topic("payments")
    producer = Producer({"bootstrap.servers": fleet.broker, "transactional.id": topic})
    producer.init_transactions()
    for committed in (False, True, False):
        producer.begin_transaction()
        for index, event in enumerate(events := fleet.make(40)):
            producer.produce(topic, json.dumps(event), partition=index % 2)
        producer.flush()
        producer.commit_transaction() if committed else producer.abort_transaction()
        fleet.events += events if committed else []
    wait_until(lambda: kafka.end_offsets(fleet.broker, topic) == [63, 63], "the last marker")
    fleet.check()

    fleet.send("payments", [None, None], keys=[b"u1", b"u2"])
    kafka.produce(fleet.broker, fleet.internal("batches"), [b"junk", None])
    fleet.pay()
    fleet.check()
    assert all(f"batches[{partition}]: the message is cut short" in worker.log() for partition in (0, 1))

    admin.add_partitions(fleet.broker, topic, 5)
    fleet.pay()
    worker.until(lambda: fleet.get(ROWS, at=fleet.at) == expected(fleet.events, fleet.at), "the new partitions")


def test_batches_that_kafka_deleted_are_read_again_from_their_source(fleet, tmp_path):
    trigger = tmp_path / "trigger"
    doomed = fleet.start(program=faulty.program("frozen before a checkpoint", trigger)).ready()
    trigger.touch()
    fleet.pay()
    wait_until(lambda: not trigger.exists(), "the freeze")
    doomed.kill()
    admin.commit_ends(fleet.broker, fleet.internal("intake.payments"), fleet.topic("payments"))
    admin.expire(fleet.broker, fleet.internal("batches"))

    worker = fleet.start()
    fleet.check()
    assert "again from offset 0" in worker.log()


def test_input_that_kafka_deleted_unread_stops_the_worker_until_it_is_told_to_skip(fleet):
    fleet.pay()
    first = fleet.start()
    fleet.check()
    first.stop()
    fleet.send("payments", fleet.make(10), partition=1)
    admin.expire(fleet.broker, fleet.topic("payments"))
    fleet.pay()

    stopped = fleet.start(state=first.state)
    assert stopped.wait() == 1
    assert f"error: Kafka deleted offsets 100 to 109 of {fleet.topic('payments')}[1] before" in stopped.log()

    worker = fleet.start("--skip-lost", state=first.state)
    fleet.check()
    assert sum(worker.metric("muntin_lost_messages_total")) == 10

    admin.delete(fleet.broker, fleet.topic("payments"))
    fleet.create_topic("payments")
    assert worker.wait() == 1
    assert "made again" in worker.log()


def test_a_write_with_one_record_that_kafka_refuses_leaves_nothing(broker, tmp_path, monkeypatch):
    topic = kafka.create_topic(broker, kafka.unique("changelog"), config={"max.message.bytes": "10000"})
    changelog = Changelog(Cluster(Broker(broker)), topic, 0, tmp_path, 1 << 20, 64)
    with monkeypatch.context() as patch, pytest.raises(DisownedError):
        patch.setattr("muntin.topics.cluster.PATIENCE", 2)
        changelog.write([(b"page", bytes(2_000_000)), (b"manifest", b"names the page")], ())
    Changelog(Cluster(Broker(broker)), topic, 0, tmp_path, 1 << 20, 64).close()
    assert [message.value() for message in kafka.read_topic(broker, topic)] == [b"", b""]  # the two fences


def test_a_broker_restart_shows_as_lag_and_then_loses_nothing(own_broker, tmp_path):
    broker = own_broker()
    with Payments(broker.address, tmp_path) as fleet:
        worker = fleet.start()
        fleet.pay()
        fleet.check()
        broker.kill()

        def lags():
            status, text = worker.call("/v1/features", {"rows": ROWS, "at": fleet.at.isoformat()})
            return status == 503 or json.loads(text)["lag_seconds"] > 2

        worker.until(lags, "the outage to show")
        assert worker.log().count("Unable connect") < 5
        broker.start()
        fleet.pay()
        fleet.check()
        fleet.saved(worker)
        fleet.start()
        fleet.balanced()
        fleet.check(worker)
