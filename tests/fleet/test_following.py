"""Reading a source topic: every committed message once, with its own offset, however it was written."""

import random
import struct
import threading
import time
from contextlib import closing

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from confluent_kafka import Producer

from muntin import turns
from muntin.topics.batches import OFFSET_BITS
from muntin.topics.cluster import Cluster, LostInputError
from muntin.topics.follower import Follower
from muntin.topics.settings import Broker
from scripts.local import wait_until
from tests.fleet import admin
from tests.support import kafka


def follow(broker, topic, batch_bytes=20_000):
    return closing(Follower(Cluster(Broker(broker)), topic, batch_bytes))


def read(follower, ends, stops=None):
    """Rows of (partition, offset, key, value, timestamp), up to the given ends."""
    rows = []

    def arrived():
        taken = follower.gather()
        for origin, timestamp, key, value in (taken.before(stops) if stops else taken).messages.iter_rows():
            rows.append((*divmod(origin, 1 << OFFSET_BITS), key, value, timestamp))
        return all(follower.positions[partition] >= end for partition, end in ends.items())

    wait_until(arrived, "the end of the topic", every=0)
    return sorted(rows)


def written(broker, topic):
    """The same, by another client."""
    found = kafka.read_topic(broker, topic)
    return [(each.partition(), each.offset(), each.key(), each.value(), each.timestamp()[1]) for each in found]


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_any_stretch_of_a_topic_reads_as_another_client_reads_it(broker, codec):
    topic, rng = kafka.create_topic(broker, kafka.unique("source"), 2), random.Random(codec)
    producer = Producer({"bootstrap.servers": broker, "transactional.id": topic, "compression.type": codec})
    producer.init_transactions(kafka.PATIENCE)
    for committed, count in ((True, 3000), (False, 40), (True, 2), (True, 500), (False, 2)):
        producer.begin_transaction()
        for number in range(count):
            value = rng.choice([None, b"", b"value %d " % number * 5])
            producer.produce(topic, value, rng.choice([None, b"key"]), number % 2)
        producer.flush()
        producer.commit_transaction() if committed else producer.abort_transaction()
    wait_until(lambda: kafka.end_offsets(broker, topic) == [1777, 1777], "the last marker")
    whole, ends = written(broker, topic), {0: 1777, 1: 1777}
    assert len(whole) == 3502

    with follow(broker, topic) as follower:
        follower.go_to({0: 0, 1: 0})
        assert read(follower, ends) == whole
        assert follower.positions == ends
        for starts, stops in (({0: 700, 1: 1510}, {0: 1600, 1: 1777}), ({0: 1, 1: 1499}, {0: 2, 1: 1523})):
            follower.go_to(starts)
            assert read(follower, stops, stops) == [row for row in whole if starts[row[0]] <= row[1] < stops[row[0]]]


def test_background_work_does_not_wait_for_a_fetch_that_has_ended(broker):
    topic = kafka.create_topic(broker, kafka.unique("source"), 1)
    kafka.produce(broker, topic, range(10))
    with follow(broker, topic) as follower:
        follower.go_to({0: 0})
        assert len(read(follower, {0: 10})) == 10
        assert threading.get_ident() not in turns._fetchers


def test_a_partition_that_is_left_costs_the_others_nothing_that_was_fetched(broker):
    topic = kafka.create_topic(broker, kafka.unique("source"), 2)
    kafka.produce(broker, topic, range(4000))
    with follow(broker, topic, batch_bytes=2000) as follower:
        follower.go_to({0: 0, 1: 0})
        before = [row for row in read(follower, {1: 1}) if row[0] == 1]
        assert len(before) < 2000
        follower.leave([0])
        assert before + read(follower, {1: 2000}) == written(broker, topic)[2000:]


def test_deleted_messages_are_an_error_and_a_deleted_topic_is_not_made_again(broker):
    topic = kafka.create_topic(broker, kafka.unique("source"))
    kafka.produce(broker, topic, range(10))
    admin.expire(broker, topic)
    with follow(broker, topic) as follower:
        follower.go_to({0: 3})
        with pytest.raises(LostInputError, match=rf"offset 3 of {topic}\[0\]") as lost:
            read(follower, {0: 10})
        assert follower.still_held(lost.value) == {0: 10}
        follower.go_to({0: 10})
        admin.delete(broker, topic)
        assert not follower.gather(1)
    assert not Cluster(Broker(broker)).partitions(topic)


def test_a_marker_that_compaction_has_emptied_is_passed_over():
    def batch(offset, values, attributes):
        builder = DefaultRecordBatchBuilder(2, 0, True, 7, 0, 0, 1 << 10)
        for number, value in enumerate(values):
            builder.append(number, 0, None, value, [])
        built = builder.build()
        struct.pack_into(">q", built, 0, offset)
        struct.pack_into(">h", built, 21, attributes)
        return bytes(built)

    transactional, control = 0x10, 0x20
    fetched = fetcher.MemoryRecords(batch(0, [], transactional | control) + batch(1, [b"kept"], transactional))
    records = fetcher.PartitionRecords(
        TopicPartition("t", 0), fetched, [], 0, None, None, False, fetcher.READ_COMMITTED
    )
    assert [record.value for record in records] == [b"kept"]


def test_a_wait_that_ends_before_the_next_batch_is_due_leaves_that_batch_fresh(broker, monkeypatch):
    topic, producer = kafka.create_topic(broker, kafka.unique("source"), 1), Producer({"bootstrap.servers": broker})

    def send(value):
        producer.produce(topic, value)
        producer.flush()

    with follow(broker, topic) as follower:
        follower.go_to({0: 0})
        monkeypatch.setattr("muntin.topics.follower.LINGER", 600)
        send(b"first")
        assert follower.gather(kafka.PATIENCE).messages["value"].to_list() == [b"first"]
        send(b"second")
        assert not follower.gather(0.2)
        time.sleep(0.2)
        send(b"third")
        monkeypatch.setattr(follower, "_next_batch", 0.0)
        assert follower.gather(kafka.PATIENCE).messages["value"].to_list() == [b"second", b"third"]
