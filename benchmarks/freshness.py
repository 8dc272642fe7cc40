"""Reads and freshness while a worker ingests at half its top rate."""

import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count, cycle

import numpy as np
import polars as pl
from confluent_kafka import Producer

import muntin as mt
from benchmarks.support import kafka, payments
from benchmarks.support.fleet import check, fill, payments_fleet
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import stopwatch
from scripts.local import wait_until
from tests.support.kafka import end_offsets

READS_PER_SECOND = 200
MARKERS_PER_SECOND = 20
CONNECTIONS = 32
TICK = 0.005
DAYS = 7


def measure(run: Run) -> Iterator[Row]:
    history, seconds = payments.events(run.size(2_000_000, 40_000), DAYS), run.size(15, 2)
    warm = history.height // 10
    with (
        payments_fleet(run) as fleet,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ThreadPoolExecutor(2) as threads,
    ):
        worker, topic = fleet.start().ready(), fleet.topic("payments")
        fill(fleet, history[:warm])
        check(fleet, history[:warm])
        commit = kafka.stage(fleet.broker, topic, history[warm:])
        with stopwatch() as took:
            commit()
            wait_until(lambda: sum(worker.metric("muntin_events_total")) == history.height, "intake", timeout=600)
            fleet.settle()
        top = took.rate(history.height - warm, "events/s")

        live = payments.events(int(top.value / 2 * seconds), seconds / 86_400, seed=1, first_day=DAYS)
        at, before = payments.just_after(live), end_offsets(fleet.broker, topic)
        markers = Producer({"bootstrap.servers": fleet.broker, "linger.ms": 0})
        with mt.Client(worker.url) as client:
            rows, names = cycle(payments.witnesses(history, 5000)), (f"marker{number}" for number in count())

            def read() -> None:
                client.get([next(rows)], at=at)

            def mark() -> None:
                """Send an event for a new user, and poll until it is counted."""
                event = live.row(0, named=True) | {"user": next(names), "merchant": None}
                markers.produce(topic, json.dumps(event))
                markers.flush()
                wait_until(lambda: client.get([event], ["user_count_1h"], at)[0]["user_count_1h"], every=TICK)

            sending = process.submit(send, fleet.broker, topic, payments.json_lines(live), seconds)
            wait_until(lambda: sending.done() or end_offsets(fleet.broker, topic) != before, "the stream to start")
            reads = threads.submit(sample, read, READS_PER_SECOND, sending.done, overlap=True)
            visible = threads.submit(sample, mark, MARKERS_PER_SECOND, sending.done, overlap=False)
            rate, reads, visible = live.height / sending.result(), reads.result(), visible.result()
        check(fleet, pl.concat([history, live]))

    for job, times, goal in (
        ("A read of 24 features", reads, 10),
        ("From sending an event to reading it", visible, 250),
    ):
        yield Row(f"{job}, p99, at half the top ingest rate", Figure(float(np.quantile(times, 0.99)), "ms"), goal=goal)
        yield Row(f"{job}, median of {len(times):,}", Figure(float(np.median(times)), "ms"), detail=True)
    yield Row("The top ingest rate in this run", top, detail=True)
    yield Row("The rate that the producer reached", Figure(rate, "events/s"), goal=0.95 * top.value / 2, detail=True)


def send(broker: str, topic: str, lines: bytes, seconds: float) -> float:
    """Spread the lines evenly over `seconds`, and return how long it really took."""
    messages = lines.splitlines()
    producer = Producer({"bootstrap.servers": broker, "linger.ms": 5, "queue.buffering.max.messages": 0})
    producer.list_topics(topic)
    produce, start, sent = producer.produce, time.monotonic(), 0
    for partition in cycle(range(kafka.PARTITIONS)):
        due = int((time.monotonic() - start) / seconds * len(messages))
        for message in messages[sent:due]:
            produce(topic, message, None, partition)
        if (sent := due) >= len(messages):
            break
        time.sleep(TICK)
        producer.poll(0)
    producer.flush()
    return time.monotonic() - start


def sample(act: Callable[[], None], per_second: float, done: Callable[[], bool], overlap: bool) -> list[float]:
    """Milliseconds for each act. With `overlap` they start on schedule, however slow the earlier ones are."""

    def timed(start: float) -> float:
        act()
        return (time.monotonic() - start) * 1000

    started, due = [], time.monotonic()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        while not (started and done()):
            started.append(pool.submit(timed, time.monotonic()))
            if not overlap:
                due = time.monotonic()
                started[-1].result()
            due += 1 / per_second
            time.sleep(max(0, due - time.monotonic()))
    return [each.result() for each in started]
