"""Restoring onto an empty disk."""

from collections.abc import Iterator

import polars as pl

from benchmarks.support import payments
from benchmarks.support.fleet import check, fill, payments_fleet
from benchmarks.support.processes import peak_megabytes
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import stopwatch


def measure(run: Run) -> Iterator[Row]:
    entities = run.size(10_000_000, 50_000)
    events = payments.events(entities).with_columns(user="u" + pl.int_range(entities).cast(pl.String))
    with payments_fleet(run) as fleet:
        first = fleet.start("--memory", "1GB").ready()
        fill(fleet, events)
        fleet.settle()
        peak = peak_megabytes(first.process.pid)
        first.stop()
        with stopwatch() as took:
            second = fleet.start().ready()
        check(fleet, events, second)
        size = sum(second.metric("muntin_state_bytes"))
    yield Row(f"From starting a worker on an empty disk until it serves {entities:,} users", took.seconds(), goal=30)
    yield Row("The state that it restored", Figure(size / 1e6, "MB"), detail=True)
    yield Row(
        "A worker's peak memory under that backlog, with --memory 1GB", Figure(peak, "MB"), goal=1000, detail=True
    )
