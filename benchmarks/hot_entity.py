"""Reading a very busy entity."""

import statistics
import time
from collections.abc import Iterator

import polars as pl

import muntin as mt
from benchmarks.support import payments
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.stores import settle

BATCHES = 50


def measure(run: Run) -> Iterator[Row]:
    sizes = {"busy": run.size(1_000_000, 20_000), "quiet": 100}
    # Eight days of events, so that every window's far edge cuts through them.
    parts = [payments.events(size * 8 // 7, days=8).with_columns(user=pl.lit(user)) for user, size in sizes.items()]
    frame = pl.concat(parts).sort("ts")
    at, rows = payments.just_after(frame), [{"user": user} for user in sizes]

    with mt.open(payments.pipeline(keys=["user"]), run.scratch / "state") as store:
        for batch in frame.iter_slices(frame.height // BATCHES):
            store.ingest("payments", batch)
        settle(store)
        payments.check_features(frame, rows, store.get(rows, at=at), keys=["user"])

        def read(row: dict[str, str]) -> float:
            began = time.perf_counter()
            store.get([row], at=at)
            return time.perf_counter() - began

        in_turn = [[read(row) for row in rows] for _ in range(run.size(2000, 100))]

    busy, quiet = (Figure(statistics.median(times) * 1e6, "µs") for times in zip(*in_turn, strict=True))
    job = f"Reading an entity with {sizes['busy']:,} events in an exact window"
    yield Row(job, busy, f"an entity with {sizes['quiet']}", quiet, goal=1 / 5)
