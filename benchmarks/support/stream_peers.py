"""The peers that turn a Kafka topic of payments into durable hourly panes.

Each first takes the `warm_up` events, off the clock, and is then timed on the `rest`.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, KafkaException
from confluent_kafka.admin import AdminClient

from benchmarks.support import kafka, payments, peers
from benchmarks.support.processes import alive
from benchmarks.support.rows import Figure
from benchmarks.support.timing import Took, stopwatch
from scripts import jars
from scripts.local import wait_until
from tests.support.kafka import create_topic

CONNECTOR = "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2"
PATIENCE = 120
# Faust ignores a topic of its own that it has made but does not see yet, so these are made beforehand.
OWN_TOPICS = {"faust": [f"{key}{suffix}" for key in payments.POPULATIONS for suffix in ("", "-panes-changelog")]}


def flink(address: str, folder: Path, warm_up: pl.DataFrame, rest: pl.DataFrame) -> Figure:
    """The job is bounded at the last event, so it ends with a checkpoint at once and waits for no interval."""
    admin, topic = AdminClient({"bootstrap.servers": address}), kafka.new_topic(address)
    kafka.fill(address, topic, warm_up)
    release = kafka.stage(address, topic, rest)
    source = {
        "connector": "kafka",
        "topic": topic,
        "properties.bootstrap.servers": address,
        "properties.group.id": topic,
        "properties.isolation.level": "read_committed",
        "properties.max.poll.records": 10_000,
        "properties.fetch.max.wait.ms": 50,
        "properties.enable.metrics.push": "false",
        "scan.startup.mode": "earliest-offset",
        "scan.bounded.mode": "specific-offsets",
        "scan.bounded.specific-offsets": ";".join(
            f"partition:{partition},offset:{end}" for partition, end in kafka.ends(admin, topic).items()
        ),
    }
    frame = pl.concat([warm_up, rest])
    rows = payments.witnesses(frame)
    (connector,) = jars.resolve(CONNECTOR).glob("flink-sql-connector-kafka*.jar")
    settings = {
        "sources": [source],
        "watched": payments.watched(rows),
        "options": {"pipeline.jars": connector.as_uri()},
    }
    with peers.started("flink", folder, settings) as peer:
        await_checkpoint(admin, topic, warm_up.height, peer)
        with stopwatch(peer.process.pid) as took:
            release()
            report = peer.report()
    payments.check_panes(frame, rows, report["panes"])
    return took.rate(rest.height, "events/s")


def in_python(name: str, address: str, folder: Path, warm_up: pl.DataFrame, rest: pl.DataFrame) -> Figure:
    """Quix Streams or Faust, with a process for each core. The clock stops at the last event, before its commit."""
    admin, topic = AdminClient({"bootstrap.servers": address}), kafka.new_topic(address)
    frame = pl.concat([warm_up, rest])
    rows = payments.witnesses(frame)
    settings = {"broker": address, "topic": topic, "group": topic, "partitions": kafka.PARTITIONS}
    for own in OWN_TOPICS.get(name, []):
        create_topic(address, f"{topic}-{own}", kafka.PARTITIONS)
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        members = []

        def all_joined() -> bool:
            group = admin.describe_consumer_groups([topic])[topic].result()
            stable = group.state == ConsumerGroupState.STABLE and len(group.members) == len(members)
            return alive(*(peer.process for peer in members)) and stable

        for index in range(os.cpu_count()):
            peer = peers.started(name, folder / str(index), {**settings, "watched": payments.watched(rows)})
            members.append(stack.enter_context(peer))
            wait_until(all_joined, f"{name} to join its group", ignoring=(KafkaException,))
        # Faust drops what a fetch that began during a rebalance brings, so nothing is sent until those have ended.
        wait_until(lambda: all(peer.progress()["steady"] > 4 for peer in members), f"{name} to settle")
        kafka.fill(address, topic, warm_up)
        await_updates(members, warm_up.height)
        with stopwatch(*(peer.process.pid for peer in members)) as took:
            kafka.fill(address, topic, rest)
            began = time.time()
            await_updates(members, frame.height)
        reports = [peer.report() for peer in members]
    payments.check_panes(frame, rows, {key: pane for report in reports for key, pane in report["panes"].items()})
    return Took(max(report["finished"] for report in reports) - began, took.cpu).rate(rest.height, "events/s")


def await_updates(members: Sequence[peers.Peer], events: int) -> None:
    wanted = events * len(payments.POPULATIONS)
    wait_until(
        lambda: sum(peer.progress()["updates"] for peer in members) >= wanted, f"{events:,} events", timeout=PATIENCE
    )


def await_checkpoint(admin: AdminClient, group: str, events: int, peer: peers.Peer) -> None:
    """Flink commits its offsets when a checkpoint completes."""

    def committed() -> bool:
        offsets = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
        return alive(peer.process) and sum(max(0, each.offset) for each in offsets.topic_partitions) >= events

    wait_until(committed, "Flink's checkpoint", timeout=PATIENCE, every=0.25, ignoring=(KafkaException,))
