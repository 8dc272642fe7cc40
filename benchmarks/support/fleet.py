"""Real workers on the payments workload, with the settings that a user gets."""

import contextlib
from collections.abc import Iterator

import polars as pl

from benchmarks.support import kafka, payments
from benchmarks.support.processes import declaring
from benchmarks.support.rows import Run
from tests.support.fleet import Fleet, Worker

DECLARATION = declaring(payments.pipeline, name="{name}", topic="{name}-payments")


@contextlib.contextmanager
def payments_fleet(
    run: Run, partitions: int = 8, topic_partitions: int = kafka.PARTITIONS, log_in_memory: bool = False
) -> Iterator[Fleet]:
    with (
        kafka.broker(run, log_in_memory) as address,
        Fleet(address, run.scratch, DECLARATION, partitions=partitions, session_timeout=6) as fleet,
    ):
        fleet.create_topic("payments", topic_partitions)
        yield fleet


def fill(fleet: Fleet, events: pl.DataFrame) -> None:
    kafka.fill(fleet.broker, fleet.topic("payments"), events)


def until_saved(worker: Worker) -> None:
    worker.until(lambda: not any(worker.metric("muntin_unsaved_bytes")), "the last checkpoint")


def check(fleet: Fleet, events: pl.DataFrame, worker: Worker | None = None) -> None:
    rows = payments.witnesses(events)
    payments.check_features(events, rows, fleet.get(rows, at=payments.just_after(events), worker=worker))
