"""Publishing on sparse keys

A real worker publishes a ten-second count for many users, few of whom are active. Every count is followed until it
expires, and the records are set beside what a writer of every entity at every step would have sent.
"""

import json
import time
from collections.abc import Iterator

import numpy as np
import polars as pl
from confluent_kafka import KafkaException

import muntin as mt
from benchmarks.support import kafka
from benchmarks.support.processes import alive, declaration, muntin, running
from benchmarks.support.rows import Figure, Row, Run
from scripts.local import free_port, wait_until
from tests.support.kafka import produce, read_topic

WINDOW = 10
ACTIVE = 0.005
"""The share of the users who have an event in any one second."""


def pipeline(topic: str) -> mt.Pipeline:
    clicks = mt.Source("clicks", topic=topic, schema={"user": int}, time="ts", unit="ms")
    user = clicks.by("user").aggregate(clicks=mt.count().over(f"{WINDOW}s", "30d"))
    return mt.Pipeline(topic, [user.publish(f"{topic}-values", every="1s")])


def measure(run: Run) -> Iterator[Row]:
    users, seconds = run.size(100_000, 4_000), run.size(30, 5)
    counts, random = np.ones(users, np.int64), np.random.default_rng(1)
    with kafka.broker(run) as address:
        topic = kafka.new_topic(address)
        yesterday = time.time_ns() // 1_000_000 - 86_400_000
        kafka.fill(address, topic, pl.DataFrame({"user": np.arange(users), "ts": yesterday}))
        file = declaration(run.scratch / "features.py", pipeline, topic=topic)
        command = muntin("worker", file, "--broker", address, "--state", run.scratch / "state", "--port", free_port())
        with running([*command, "--partitions", 2], run.scratch / "worker.log") as worker:

            def settled() -> int:
                """The topic's records, once its last word on every user is right; else 0."""
                records = read_topic(address, f"{topic}-values")
                latest = {json.loads(each.key())["user"]: json.loads(each.value()) for each in records}
                wanted = {user: {f"clicks_{WINDOW}s": 0, "clicks_30d": count} for user, count in enumerate(counts)}
                return len(records) if alive(worker) and latest == wanted else 0

            before = wait_until(settled, "every user to be published", timeout=600, every=1, ignoring=(KafkaException,))
            for _ in range(seconds):
                active = random.choice(users, int(users * ACTIVE), replace=False)
                counts[active] += 1
                produce(address, topic, [{"user": int(user), "ts": time.time_ns() // 1_000_000} for user in active])
                time.sleep(1 - time.time() % 1)
            after = wait_until(settled, "every count to expire", timeout=600, every=1)
    every_step = Figure(users * (seconds + WINDOW), "records")
    job = f"Publish {users:,} users each second, {ACTIVE:.1%} of them active"
    yield Row(job, Figure(after - before, "records"), "One per entity per step", every_step, goal=20)
