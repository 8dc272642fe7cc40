"""`make chaos`: a seeded soak. Workers, disks and the broker fail as events flow, and no value may be wrong."""

import argparse
import json
import random
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka import Producer

from scripts.broker import Broker
from scripts.local import wait_until
from tests.fleet import admin, faulty
from tests.fleet.payments import DECLARATION, START_MS
from tests.support import oracle as o
from tests.support.fleet import Fleet

USERS, MERCHANTS, MOST_WORKERS, CHECK_EVERY = 100_000, 500, 3, 10
HOUR_MS, SPAN_MS = 3_600_000, 3 * 86_400_000
PLANTED = [name for name in faulty.FAULTS if name not in ("inside a restore", "slow fence")]


def payments(count, seed):
    """Skewed keys, and times that are up to an hour out of order."""
    draw = np.random.default_rng(seed)
    times = START_MS + np.sort(draw.integers(0, SPAN_MS, count)) - draw.integers(0, HOUR_MS, count)
    users = "u" + pl.Series((USERS * draw.random(count) ** 3).astype(int)).cast(pl.String)
    merchants, amounts = draw.integers(0, MERCHANTS, count), draw.integers(1, 1000, count)
    return pl.DataFrame({"ts": times, "user": users, "merchant": merchants, "amount": amounts})


class Soak:
    def __init__(self, broker, fleet, events, seed):
        self.broker, self.fleet, self.events, self.draw = broker, fleet, events, random.Random(seed)
        self.topic, self.partitions, self.sent = fleet.create_topic("payments", 4), 4, 0
        self.producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True, "log_level": 0})
        self.planted, self.workers = {}, []

    def send(self, stop):
        """Send the events up to `stop` over a few seconds, so that faults meet them on their way."""
        failures, rows = [], self.events[self.sent : stop]
        for part in rows.iter_slices(max(1, rows.height // 20)):
            for index, line in enumerate(part.write_ndjson().encode().splitlines()):
                self.producer.produce(
                    self.topic,
                    line,
                    partition=index % self.partitions,
                    on_delivery=lambda error, _: failures.append(error),
                )
            self.producer.flush()
            time.sleep(0.08)
        assert not any(failures)
        self.sent = stop

    def start(self, state=None):
        fault, trigger = self.draw.choice(PLANTED), self.fleet.directory / f"trigger-{len(self.fleet.workers)}"
        self.workers.append(worker := self.fleet.start(state=state, program=faulty.program(fault, trigger)))
        self.planted[worker] = fault, trigger

    def take_out(self, gently=False):
        worker = self.workers.pop(self.draw.randrange(len(self.workers)))
        worker.stop() if gently else worker.kill()
        return worker

    def kill(self):
        self.start(self.take_out().state)

    def terminate(self):
        self.start(self.take_out(gently=True).state)

    def lose_a_disk(self):
        shutil.rmtree(self.take_out().state, ignore_errors=True)
        self.start()

    def corrupt_a_disk(self):
        state = self.take_out().state
        files = sorted(
            path for path in state.rglob("*") if path.suffix in (".sst", ".log", ".blob") and path.stat().st_size
        )
        for path in files[:: self.draw.randint(1, 3)]:
            with path.open("r+b") as file:
                file.seek(path.stat().st_size // 2)
                file.write(b"rot" * 20)
        self.start(state)

    def bring_back_a_stale_disk(self):
        in_use = {worker.state for worker in self.workers}
        stale = [worker.state for worker in self.fleet.workers if worker.state not in in_use]
        state = self.take_out().state
        self.start(self.draw.choice(stale or [state]))

    def freeze(self):
        worker = self.draw.choice(self.workers)
        worker.freeze()
        time.sleep(self.fleet.session_timeout + self.draw.uniform(0.5, 2.5))
        worker.thaw()

    def scale(self):
        if len(self.workers) == 1 or (len(self.workers) < MOST_WORKERS and self.draw.random() < 0.5):
            self.start()
        else:
            self.take_out(gently=self.draw.random() < 0.5)

    def spring_a_planted_fault(self):
        worker = self.workers.pop(self.draw.randrange(len(self.workers)))
        fault, trigger = self.planted[worker]
        trigger.touch()
        deadline = time.monotonic() + 8
        wait_until(lambda: not trigger.exists() or time.monotonic() > deadline)
        reached = not trigger.exists()
        if reached and fault == "disk full":
            time.sleep(1)
        trigger.unlink(missing_ok=True)
        if reached and fault == "frozen before a checkpoint":
            time.sleep(self.fleet.session_timeout + 2)
            worker.thaw()
            self.workers.append(worker)
        else:
            worker.kill()
            self.start(worker.state)
        return fault if reached else "kill"

    def restart_the_broker(self):
        self.broker.kill() if self.draw.random() < 0.5 else self.broker.stop()
        self.broker.start()

    def abort_a_transaction(self):
        producer = Producer({"bootstrap.servers": self.broker.address, "transactional.id": self.topic, "log_level": 0})
        producer.init_transactions()
        producer.begin_transaction()
        for event in self.events.head(500).iter_rows(named=True):
            producer.produce(self.topic, json.dumps(event))
        producer.flush()
        producer.abort_transaction()

    def add_a_partition(self):
        admin.add_partitions(self.broker.address, self.topic, self.partitions + 1)
        wait_until(lambda: len(self.producer.list_topics(self.topic).topics[self.topic].partitions) > self.partitions)
        self.partitions += 1

    def expire_the_batches(self):
        admin.expire(self.broker.address, f"muntin.{self.fleet.name}.g1.batches")

    def check(self, users):
        """Compare so many users and every merchant with plain sums of the events, and some with the oracle."""
        sent, at = self.events[: self.sent], o.instant((START_MS + SPAN_MS) * 1000)
        at = min(at, o.instant((sent["ts"].max() + 1) * 1000))
        at_ms, amount = o.micros(at, "ms") // 1000, pl.col("amount")
        recent, day = pl.col("ts") >= at_ms - HOUR_MS, pl.col("ts") >= (at_ms - 24 * HOUR_MS) // HOUR_MS * HOUR_MS
        by_user = sent.group_by("user").agg(
            payments_1h=recent.sum(),
            payments_all=pl.len(),
            spend_1h=amount.filter(recent).sum(),
            spend_all=amount.sum(),
        )
        by_user = by_user.sort("user").head(users)
        by_merchant = sent.group_by("merchant").agg(takings_1d=amount.filter(day).sum(), total_all=pl.lit(sent.height))
        for key, table in (("user", by_user), ("merchant", by_merchant)):
            for part in table.iter_slices(5000):
                found = self.fleet.get(part.select(key).to_dicts(), part.columns[1:], at, self.workers[0])
                assert found == part.drop(key).to_dicts(), f"A value by {key} is wrong."
        rows = by_user.select("user").tail(50).to_dicts()
        theirs = sent.join(pl.DataFrame(rows), on="user").to_dicts()
        oracle = o.Group(theirs, "user", unit="ms", spend=o.sum("amount").over("1h", o.Lifetime()))
        assert self.fleet.get(rows, ["spend_1h", "spend_all"], at, self.workers[0]) == [
            oracle.at(row, at) for row in rows
        ]


WEIGHTS = {
    Soak.kill: 3,
    Soak.terminate: 1,
    Soak.lose_a_disk: 2,
    Soak.corrupt_a_disk: 2,
    Soak.bring_back_a_stale_disk: 2,
    Soak.freeze: 3,
    Soak.scale: 4,
    Soak.spring_a_planted_fault: 6,
    Soak.restart_the_broker: 1,
    Soak.abort_a_transaction: 1,
    Soak.add_a_partition: 1,
    Soak.expire_the_batches: 1,
}


def run(soak, faults):
    """Faults are dealt from a shuffled deck, so that a long run has every kind."""
    tally, began, deck = Counter(), time.monotonic(), []
    soak.start()
    soak.start()
    with ThreadPoolExecutor(1) as producer:
        for number in range(1, faults + 1):
            # Most faults strike a working fleet, and the rest one that is still recovering from the last.
            for worker in soak.workers:
                worker.until(lambda worker=worker: worker.call("/healthz")[0] == 200, "the worker to start")
            if soak.draw.random() < 0.7:
                soak.draw.choice(soak.workers).ready()
            sending = producer.submit(soak.send, soak.events.height * number // faults)
            time.sleep(soak.draw.uniform(0, 0.8))
            deck = deck or soak.draw.sample(list(WEIGHTS), sum(WEIGHTS.values()), counts=WEIGHTS.values())
            fault = deck.pop()
            name = fault(soak) or fault.__name__.replace("_", " ")
            tally[name] += 1
            sending.result()
            print(f"{time.monotonic() - began:5.0f} s  fault {number}: {name}; {soak.sent:,} events", flush=True)
            if number % CHECK_EVERY == 0 or number == faults:
                soak.check(USERS if number == faults else 2000)
    print(", ".join(f"{name} x{count}" for name, count in tally.most_common()))
    print(f"No value was wrong after {faults} faults over {soak.sent:,} events.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="muntin-chaos-"))
    print(f"The logs are in {directory}, which is kept if the soak fails.", flush=True)
    with Broker(directory / "kafka") as broker, Fleet(broker.address, directory, DECLARATION, partitions=4) as fleet:
        run(Soak(broker, fleet, payments(options.events, options.seed), options.seed), options.faults)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
