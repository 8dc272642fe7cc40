"""The ceiling for one hot key."""

from collections.abc import Iterator
from itertools import count

import polars as pl

from benchmarks.support import payments
from benchmarks.support.fleet import check, fill, payments_fleet, until_saved
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import stopwatch
from muntin.serving.client.placement import partition_of


def measure(run: Run) -> Iterator[Row]:
    """One worker reads the topic's only partition, and the other owns the key, so each one's CPU time is one role's."""
    hot = pl.lit(next(key for number in count() if partition_of([key := f"hot{number}"], 2) == 1))
    events = payments.events(run.size(4_000_000, 100_000)).with_columns(user=hot, merchant=hot)
    warm = events.height // 20
    with payments_fleet(run, partitions=2, topic_partitions=1) as fleet:
        fleet.start()
        fleet.start()
        fleet.balanced()
        fill(fleet, events[:warm])
        fleet.settle()
        owner, reader = sorted(fleet.workers, key=lambda worker: worker.metric("muntin_events_total"))
        with stopwatch(owner.process.pid) as merging, stopwatch(reader.process.pid) as decoding:
            fill(fleet, events[warm:])
            fleet.settle()
            until_saved(owner)
        assert owner.metric("muntin_events_total") == [0]
        check(fleet, events)
    for job, took in (("One hot key: what its owner takes", merging), ("Intake, which workers share", decoding)):
        rate = Figure((events.height - warm) / took.cpu, "events/s per core", took.wall, took.cpu)
        yield Row(job, rate, detail=took is decoding)
