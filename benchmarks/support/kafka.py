"""A broker for a benchmark, and events that appear on a topic all at once."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
from confluent_kafka import IsolationLevel, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from benchmarks.support.payments import json_lines
from benchmarks.support.rows import Run
from scripts.broker import Broker
from scripts.local import wait_until
from tests.fleet.admin import delete
from tests.support.kafka import create_topic, unique

CHUNK = 100_000
PARTITIONS = 4


@contextlib.contextmanager
def broker(run: Run, in_memory: bool = False) -> Iterator[str]:
    """The address of a broker that compiles and compacts as in production; or else MUNTIN_TEST_BROKER.

    A log `in_memory` stands in for a disk of the broker's own, whose bursts of writing would not stall a worker.
    """
    if address := os.environ.get("MUNTIN_TEST_BROKER"):
        yield address
        return
    properties = {"log.cleaner.backoff.ms": 15_000, "log.segment.delete.delay.ms": 5000}
    with (
        tempfile.TemporaryDirectory(prefix="muntin-kafka-", dir="/dev/shm" if in_memory else run.scratch) as folder,
        Broker(Path(folder), jvm=("-Xmx2g",), properties=properties) as running,
    ):
        yield running.address


def delete_topics(address: str, fleet: str) -> None:
    """Of a fleet that has been timed, so that the broker does not compact them during the next timing."""
    for topic in AdminClient({"bootstrap.servers": address}).list_topics().topics:
        if fleet in topic:
            delete(address, topic)


def new_topic(address: str) -> str:
    return create_topic(address, unique("payments"), PARTITIONS)


def ends(admin: AdminClient, topic: str, committed: bool = False) -> dict[int, int]:
    """The offset after each partition's last message, or after its last committed one."""
    partitions = admin.list_topics(topic).topics[topic].partitions
    level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
    found = admin.list_offsets(
        {TopicPartition(topic, n): OffsetSpec.latest() for n in partitions}, isolation_level=level
    )
    return {partition.partition: end.result().offset for partition, end in found.items()}


def stage(address: str, topic: str, frame: pl.DataFrame, **settings: object) -> Callable[[], None]:
    """Write each row as a JSON message inside one transaction, and return the call that commits it.

    Readers see nothing before that call and everything after, so no producer competes with them for the cores.
    """
    settings |= {"transactional.id": topic, "transaction.timeout.ms": 600_000, "linger.ms": 20, "log_level": 3}
    producer = Producer({"bootstrap.servers": address, "queue.buffering.max.messages": 2 * CHUNK, **settings})
    producer.init_transactions()
    producer.begin_transaction()
    admin = AdminClient({"bootstrap.servers": address})
    partitions = len(ends(admin, topic))
    for chunk in frame.iter_slices(CHUNK):
        for index, line in enumerate(json_lines(chunk).splitlines()):
            producer.produce(topic, line, partition=index % partitions)
        producer.flush()

    def release() -> None:
        producer.commit_transaction()
        wait_until(lambda: ends(admin, topic, committed=True) == ends(admin, topic), "the commit", every=0.002)

    return release


def fill(address: str, topic: str, frame: pl.DataFrame) -> None:
    """Write each row to an existing topic as a JSON message."""
    stage(address, topic, frame)()
