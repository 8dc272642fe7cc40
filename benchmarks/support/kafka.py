"""A broker for a benchmark, and events that appear on a topic all at once."""

import contextlib
import os
from collections.abc import Callable, Iterator

import polars as pl
from confluent_kafka import Producer

from benchmarks.support.payments import json_lines
from benchmarks.support.rows import Run
from scripts.broker import Broker

CHUNK = 100_000


@contextlib.contextmanager
def broker(run: Run) -> Iterator[str]:
    """The address of a broker whose JVM compiles in full, as in production; or else MUNTIN_TEST_BROKER."""
    if address := os.environ.get("MUNTIN_TEST_BROKER"):
        yield address
        return
    with Broker(run.scratch / "kafka", jvm=("-Xmx2g",)) as running:
        yield running.address


def stage(address: str, topic: str, frame: pl.DataFrame) -> Callable[[], None]:
    """Write each row as a JSON message inside one transaction, and return the call that commits it.

    Readers see nothing before that call and everything after, so no producer competes with them for the cores.
    """
    settings = {"transactional.id": topic, "transaction.timeout.ms": 600_000, "linger.ms": 20, "log_level": 3}
    producer = Producer({"bootstrap.servers": address, "queue.buffering.max.messages": 2 * CHUNK, **settings})
    producer.init_transactions()
    producer.begin_transaction()
    partitions = len(producer.list_topics(topic).topics[topic].partitions)
    for chunk in frame.iter_slices(CHUNK):
        for index, line in enumerate(json_lines(chunk).splitlines()):
            producer.produce(topic, line, partition=index % partitions)
        producer.flush()
    return producer.commit_transaction


def fill(address: str, topic: str, frame: pl.DataFrame) -> None:
    """Write each row to an existing topic as a JSON message."""
    stage(address, topic, frame)()
