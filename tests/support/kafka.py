"""Helpers for tests that use a real broker."""

import json
import uuid

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from scripts.local import wait_until

PATIENCE = 120


def unique(prefix):
    """A name for a topic or a pipeline that no other test, or run, uses."""
    return f"{prefix}_{uuid.uuid4().hex[:10]}"


def create_topic(broker, name, partitions=1, config=None):
    """Create a topic, and return its name once every partition answers."""
    admin = AdminClient({"bootstrap.servers": broker})
    admin.create_topics([NewTopic(name, partitions, 1, config=config or {})])[name].result(PATIENCE)
    wait_until(lambda: len(end_offsets(broker, name)) == partitions, f"topic {name}", ignoring=(KafkaException,))
    return name


def produce(broker, topic, values, *, keys=None, partition=None):
    """Send each value and wait until all are stored. Bytes and None go as they are, anything else as JSON.

    Without `keys` or `partition`, the values are dealt round the topic's partitions in turn.
    """
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True, "queue.buffering.max.messages": 0})
    partitions = len(producer.list_topics(topic, PATIENCE).topics[topic].partitions) or 1
    errors = []
    for index, value in enumerate(values):
        dealt = -1 if keys else index % partitions
        producer.produce(
            topic,
            value if value is None or isinstance(value, bytes) else json.dumps(value, default=str).encode(),
            key=keys[index] if keys else None,
            partition=dealt if partition is None else partition,
            on_delivery=lambda error, _: error and errors.append(error),
        )
    assert producer.flush(PATIENCE) == 0
    assert not errors


def end_offsets(broker, topic):
    """The next offset of each partition, in order; empty if the topic does not exist."""
    with _consumer(broker) as consumer:
        partitions = sorted(consumer.list_topics(topic, PATIENCE).topics[topic].partitions)
        return [consumer.get_watermark_offsets(TopicPartition(topic, index), PATIENCE)[1] for index in partitions]


def read_topic(broker, topic):
    """Every committed message now in the topic, partition by partition; empty if the topic does not exist."""
    unfinished = set(range(len(end_offsets(broker, topic))))
    messages = []
    with _consumer(broker) as consumer:
        consumer.assign([TopicPartition(topic, index) for index in unfinished])

        def drained():
            while unfinished and (message := consumer.poll(1)) is not None:
                if message.error() is None:
                    messages.append(message)
                elif message.error().name() == "_PARTITION_EOF":
                    unfinished.discard(message.partition())
            return not unfinished

        wait_until(drained, f"the end of {topic}")
    return sorted(messages, key=lambda message: (message.partition(), message.offset()))


def _consumer(broker):
    return Consumer(
        {
            "bootstrap.servers": broker,
            "group.id": unique("reader"),
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 20,
        }
    )
