"""A load generator: made-up payments into Kafka, now and then a bad one, and reads of their features."""

import json
import logging
import os
import random
import time

import muntin as mt
from muntin.errors import UnavailableError
from muntin.serving import logs
from muntin.topics.cluster import Cluster, Sender
from muntin.topics.settings import Broker

TOPIC = "demo-payments"
TICK_SECONDS = 0.05
EVENTS_PER_TICK = 50
BAD_SHARE = 0.0002

log = logging.getLogger("muntin.load")


def payment() -> dict[str, object]:
    return {
        "ts": time.time_ns() // 1_000_000,
        "user": f"u{int(100_000 ** random.random())}",
        "merchant": f"m{int(1_000 ** random.random())}",
        "amount": "twelve" if random.random() < BAD_SHARE else round(random.lognormvariate(3.5, 1.2), 2),
        "status": "paid" if random.random() < 0.95 else "failed",
    }


def main() -> None:
    logs.configure()
    cluster = Cluster(Broker.from_env(os.environ["MUNTIN_BROKER"]))
    cluster.reach()
    if not cluster.partitions(TOPIC):
        cluster.ensure(TOPIC, 4, {})
    sender, client = Sender(cluster.broker), mt.Client(os.environ["MUNTIN_URL"], timeout=2)
    log.info("sending up to %d payments a second", EVENTS_PER_TICK / TICK_SECONDS)
    while True:
        events = [payment() for _ in range(EVENTS_PER_TICK)]
        for event in events:
            sender.send(TOPIC, json.dumps(event).encode())
        sender.flush()
        try:
            client.get(events[:1])
        except UnavailableError as error:
            log.debug("no features yet: %s", error)
        time.sleep(TICK_SECONDS)


if __name__ == "__main__":
    main()
