"""Reads and freshness while a worker ingests at a share of its top rate."""

import asyncio
import gc
import json
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count, cycle, product

import numpy as np
import polars as pl
import psutil
from aiokafka import AIOKafkaProducer
from confluent_kafka import Producer

import muntin as mt
from benchmarks.kafka import split, workers
from benchmarks.support import kafka, payments
from benchmarks.support.fleet import check, fill, payments_fleet
from benchmarks.support.rows import Figure, Row, Run
from scripts.local import wait_until
from tests.support.kafka import end_offsets

READS_PER_SECOND = (100, 200)
MARKERS_PER_SECOND = 20
CONNECTIONS = 1000
"""So many that no read waits for one."""
NICE = 10
TAIL = 0.25
"""Probes end so many seconds before the producer, which stalls the machine as it frees its messages."""
TICK, POLL = 0.01, 0.02
LOADS = ((1 / 4, "A quarter of it", 15), (1 / 2, "Half", 30), (2 / 3, "Two thirds", 15))
"""Each share of the top rate, and for how many seconds it is sent."""
PARTITIONS = 8
DAYS = 7


def measure(run: Run) -> Iterator[Row]:
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.nice, (NICE,))
    with payments_fleet(run, PARTITIONS, log_in_memory=True) as fleet, process:
        backlog = split(payments.events(run.size(30_000_000, 40_000), DAYS))
        top, _, _ = workers(1, fleet.broker, run.scratch / "top", *backlog, PARTITIONS)
        del backlog
        os.sync()
        lower_broker_priority()
        yield Row("The top ingest rate in this run", top, detail=True)

        sent, first_day = [payments.events(run.size(3_000_000, 40_000), DAYS)], float(DAYS)
        worker, topic = fleet.start().ready(), fleet.topic("payments")
        fill(fleet, sent[0])
        check(fleet, sent[0])
        producer = Producer({"bootstrap.servers": fleet.broker, "linger.ms": 0, "log_level": 3})
        producer.list_topics(topic)
        rows, names = cycle(payments.witnesses(sent[0], 5000)), (f"marker{number}" for number in count())

        def reads(per_second: int, until: float) -> list[float]:
            def read(row: dict) -> float:
                start = time.monotonic()
                client.get([row], at=at)
                return time.monotonic() - start

            return sample(lambda: partial(read, next(rows)), per_second, CONNECTIONS, until)

        def markers(until: float) -> list[float]:
            """Each is an event of a new user. The oldest that has not been seen is polled for."""

            def mark() -> Callable[[], float]:
                start, event = time.monotonic(), sent[-1].row(0, named=True) | {"user": next(names), "merchant": None}
                producer.produce(topic, json.dumps(event))
                return partial(look_for, event, start)

            def look_for(event: dict, start: float) -> float:
                wait_until(lambda: client.get([event], ["user_count_1h"], at)[0]["user_count_1h"], every=POLL)
                return time.monotonic() - start

            return sample(mark, MARKERS_PER_SECOND, 1, until)

        probes = (
            ("From sending an event to reading it", markers, 250),
            *((f"A read of 24 features, {rate} a second", partial(reads, rate), 10) for rate in READS_PER_SECOND),
        )
        with mt.Client(worker.url) as client:
            for (share, load, seconds), (job, probe, goal) in product(run.size(LOADS, [(1 / 2, "Half", 1)]), probes):
                sent.append(payments.events(int(top.value * share * seconds), seconds / 86_400, len(sent), first_day))
                first_day += seconds / 86_400
                at, before = payments.just_after(sent[-1]), end_offsets(fleet.broker, topic)
                sending = process.submit(send, fleet.broker, topic, payments.json_lines(sent[-1]), seconds)
                while not sending.done() and end_offsets(fleet.broker, topic) == before:
                    time.sleep(POLL)
                times, lag = probe(time.monotonic() + seconds - TAIL), max(worker.metric("muntin_lag_seconds"))
                assert sending.result() < seconds * 1.05 or run.small, "the producer fell behind"
                producer.flush()
                fleet.settle()
                median, p99 = (Figure(float(each), "ms") for each in np.quantile(times, (0.5, 0.99)))
                yield Row(f"{job}, median", median, detail=True, column=load)
                yield Row(f"{job}, p99", p99, detail=True, column=load)
                yield Row(f"{job}: the worker's lag at the end", Figure(lag, "s"), detail=True, column=load)
                if share == 1 / 2:
                    yield Row(f"{job}, p99, at half the top ingest rate", p99, goal=goal)
        check(fleet, pl.concat(sent))


def lower_broker_priority() -> None:
    """Of one that this process has started. Its compiler and its log cleaner would have cores of their own."""
    for child in psutil.Process().children():
        for thread in child.threads() if child.name() == "java" else ():
            with suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, thread.id, NICE)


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


def sample(begin: Callable[[], Callable[[], float]], per_second: float, threads: int, until: float) -> list[float]:
    """Milliseconds that each probe took. `begin` is called on schedule, however slow the earlier probes are, and gives
    the rest of one, which times it in seconds."""
    gc.freeze()  # Walking this process's own objects would count as a pause of the worker's.
    started, due = [], time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        while not started or due < until:
            started.append(pool.submit(begin()))
            due += 1 / per_second
            time.sleep(max(0, due - time.monotonic()))
    return [1000 * each.result() for each in started]
