"""From Kafka to durable, servable state."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
from confluent_kafka.admin import AdminClient

from benchmarks.support import kafka, payments, stream_peers
from benchmarks.support.processes import declaring
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import Took, stopwatch
from muntin.topics.cluster import Cluster
from muntin.topics.generations import Registry
from muntin.topics.settings import Broker
from tests.support.fleet import Fleet

JOB = "Kafka to durable, servable state"
QUIET_SECONDS = 3
HISTORY = 15e9
# The peers that run Python for each event take only the stream's first events: so many, or so many if small.
IN_PYTHON = {"quix": ("Quix Streams", 400_000, 5000), "faust": ("plain Faust tables", 60_000, 2500)}


def measure(run: Run) -> Iterator[Row]:
    frame = payments.events(run.size(45_000_000, 50_000))
    with kafka.broker(run) as address:
        one, _, _ = workers(1, address, run.scratch / "one", *split(frame))
        two, stored, merges = workers(2, address, run.scratch / "two", *split(frame))
        best, job = (one, f"{JOB}, one worker") if one.value > two.value else (two, f"{JOB}, two workers")

        cpu = two.cpu / (two.value * two.wall)
        yield Row("Two workers", two, "one worker on the same cores", one, detail=True)
        yield Row("Merges while two workers were timed", Figure(merges, ""), detail=True)
        yield Row("Their CPU time for an event", Figure(cpu * 1e6, "µs"), detail=True)
        yield Row("State for an event, in exact windows by two keys", Figure(stored, "bytes"), detail=True)
        yield Row("Estimate: CPU for 15 billion events", Figure(HISTORY * cpu / 3600, "core-hours"), detail=True)
        yield Row("Estimate: state for 15 billion events", Figure(HISTORY * stored / 1e9, "GB"), detail=True)

        flink = stream_peers.flink(address, run.scratch / "flink", *split(frame))
        yield Row(job, best, "Flink SQL on RocksDB, hourly panes only", flink, goal=3)
        for name, (title, *sizes) in IN_PYTHON.items():
            theirs = stream_peers.in_python(name, address, run.scratch / name, *split(frame.head(run.size(*sizes))))
            yield Row(job, best, f"{title}, hourly panes only", theirs, goal=10)


def split(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The first fifth warms an engine up and gives it state; the rest is timed."""
    return frame.head(frame.height // 5), frame.slice(frame.height // 5)


def workers(
    count: int,
    address: str,
    folder: Path,
    warm_up: pl.DataFrame,
    rest: pl.DataFrame,
    partitions: int = kafka.PARTITIONS,
) -> tuple[Figure, float, float]:
    """The rate of a fleet, the bytes that it keeps for each event, and its merges on the clock."""
    folder.mkdir()
    frame = pl.concat([warm_up, rest])
    text = declaring(payments.pipeline, name="{name}", topic="{name}-payments")
    with Fleet(address, folder, text, partitions=partitions, session_timeout=30) as fleet:
        topic = fleet.create_topic("payments", kafka.PARTITIONS)
        pids = [fleet.start().process.pid for _ in range(count)]
        fleet.balanced()
        if count > 1:
            pin(pids)
        (generation,) = Registry(Cluster(Broker(address)), fleet.name).all()
        changelog = generation.topic("changelog")

        kafka.fill(address, topic, warm_up)
        last_write(fleet, changelog)
        release, merged = kafka.stage(address, topic, rest), total(fleet, "muntin_merges_total")
        with stopwatch(*pids) as took:
            began = time.perf_counter()
            release()
            ended = last_write(fleet, changelog)

        rows = payments.witnesses(frame)
        payments.check_features(frame, rows, fleet.get(rows, at=payments.just_after(frame)))
        stored, merges = total(fleet, "muntin_state_bytes"), total(fleet, "muntin_merges_total") - merged
    kafka.delete_topics(address, fleet.name)
    return Took(ended - began, took.cpu).rate(rest.height, "events/s"), stored / frame.height, merges


def pin(pids: Sequence[int]) -> None:
    """Give each process an equal share of the cores, as `taskset` would."""
    cores = sorted(os.sched_getaffinity(0))
    for number, pid in enumerate(pids):
        for thread in psutil.Process(pid).threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores[number :: len(pids)] or cores)


def total(fleet: Fleet, metric: str) -> float:
    return sum(sum(worker.metric(metric)) for worker in fleet.running)


def last_write(fleet: Fleet, changelog: str) -> float:
    """When the changelog last grew, once every event is applied: the end of the last checkpoint and of every merge."""
    admin = AdminClient({"bootstrap.servers": fleet.broker})
    fleet.settle(every=0.25)  # A scrape takes a worker some milliseconds.
    seen, changed = None, time.perf_counter()
    while time.perf_counter() < changed + QUIET_SECONDS:
        if (ends := kafka.ends(admin, changelog)) != seen:
            seen, changed = ends, time.perf_counter()
        time.sleep(0.05)
    return changed
