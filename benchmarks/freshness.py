"""Reads and freshness while a worker ingests at a share of its top rate."""

import asyncio
import gc
import json
import math
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import count, cycle, product

import numpy as np
import polars as pl
from aiokafka import AIOKafkaProducer
from confluent_kafka import Producer

import muntin as mt
from benchmarks.support import kafka, payments
from benchmarks.support.fleet import check, fill, payments_fleet
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import stopwatch
from scripts.local import wait_until
from tests.support.fleet import Fleet
from tests.support.kafka import end_offsets

READS_PER_SECOND = 200
MARKERS_PER_SECOND = 20
CONNECTIONS = 32
TICK, POLL = 0.005, 0.01
LOADS = ((1 / 8, "An eighth of it"), (1 / 4, "A quarter"), (1 / 2, "Half"))
DAYS = 7


def measure(run: Run) -> Iterator[Row]:
    sent, seconds = [payments.events(run.size(3_000_000, 40_000), DAYS)], run.size(15, 1)
    with payments_fleet(run) as fleet, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        worker, topic = fleet.start().ready(), fleet.topic("payments")
        top = top_rate(fleet, sent[0])
        yield Row("The top ingest rate in this run", top, detail=True)
        markers = Producer({"bootstrap.servers": fleet.broker, "linger.ms": 0, "log_level": 3})
        at = payments.just_after(sent[0])
        with mt.Client(worker.url) as client:
            rows, names = cycle(payments.witnesses(sent[0], 5000)), (f"marker{number}" for number in count())

            def read() -> None:
                client.get([next(rows)], at=at)

            def mark() -> None:
                """Send an event for a new user, and poll until it is counted."""
                event = sent[-1].row(0, named=True) | {"user": next(names), "merchant": None}
                markers.produce(topic, json.dumps(event))
                markers.flush()
                wait_until(lambda: client.get([event], ["user_count_1h"], at)[0]["user_count_1h"], every=POLL)

            probes = (
                ("A read of 24 features", partial(sample, read, READS_PER_SECOND, overlap=True), 10),
                ("From sending an event to reading it", partial(sample, mark, MARKERS_PER_SECOND, overlap=False), 250),
            )
            for (share, load), (job, probe, goal) in product(run.size(LOADS, LOADS[-1:]), probes):
                days, first_day = seconds / 86_400, DAYS + len(sent) * seconds / 86_400
                sent.append(payments.events(int(top.value * share * seconds), days, len(sent), first_day))
                at, before = payments.just_after(sent[-1]), end_offsets(fleet.broker, topic)
                sending = process.submit(send, fleet.broker, topic, payments.json_lines(sent[-1]), seconds)
                while not sending.done() and end_offsets(fleet.broker, topic) == before:
                    time.sleep(POLL)
                times = probe(sending.done)
                assert sending.result() < seconds * 1.05 or run.small, "the producer fell behind"
                fleet.settle()
                median, p99 = (Figure(float(each), "ms") for each in np.quantile(times, (0.5, 0.99)))
                yield Row(f"{job}, median", median, detail=True, column=load)
                yield Row(f"{job}, p99", p99, detail=True, column=load)
                if share == 1 / 2:
                    yield Row(f"{job}, p99, at half the top ingest rate", p99, goal=goal)
        check(fleet, pl.concat(sent))


def top_rate(fleet: Fleet, events: pl.DataFrame) -> Figure:
    warm, (worker,) = events.height // 10, fleet.running
    fill(fleet, events[:warm])
    check(fleet, events[:warm])
    commit = kafka.stage(fleet.broker, fleet.topic("payments"), events[warm:])
    with stopwatch(worker.process.pid) as took:
        commit()
        wait_until(lambda: sum(worker.metric("muntin_events_total")) == events.height, "intake", timeout=600)
        fleet.settle()
    return took.rate(events.height - warm, "events/s")


def send(broker: str, topic: str, lines: bytes, seconds: float) -> float:
    """Spread the lines evenly over `seconds`, and return how long it really took.

    The record batches are made beforehand, since a real producer would not take the worker's cores.
    """

    async def paced(messages: list[bytes]) -> float:
        async with AIOKafkaProducer(bootstrap_servers=broker, max_batch_size=1 << 20) as producer:
            await producer.partitions_for(topic)
            size, batches = math.ceil(len(messages) * TICK / seconds), []
            for first in range(0, len(messages), size):
                batches.append(batch := producer.create_batch())
                for message in messages[first : first + size]:
                    batch.append(key=None, value=message, timestamp=None)
            start, sent = time.monotonic(), []
            for number, batch in enumerate(batches):
                await asyncio.sleep(start + seconds * number / len(batches) - time.monotonic())
                sent.append(await producer.send_batch(batch, topic, partition=number % kafka.PARTITIONS))
            await asyncio.gather(*sent)
            return time.monotonic() - start

    return asyncio.run(paced(lines.splitlines()))


def sample(act: Callable[[], None], per_second: float, done: Callable[[], bool], overlap: bool) -> list[float]:
    """Milliseconds for each act. With `overlap` they start on schedule, however slow the earlier ones are."""

    def timed(start: float) -> float:
        act()
        return (time.monotonic() - start) * 1000

    gc.freeze()  # Walking this process's own objects would count as a pause of the worker's.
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
