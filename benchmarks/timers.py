"""Users' keyed classes and closed windows, in simulated time."""

from collections.abc import Iterator

import numpy as np
import polars as pl

import muntin as mt
from benchmarks.support.rows import Row, Run
from benchmarks.support.timing import stopwatch

DAY_MS, GAP_MS, HOUR_MS = 86_400_000, 600_000, 3_600_000


class Leaves(mt.Logic):
    def on_event(self, event: dict, context: mt.Context) -> None:
        context.set_timer("10m")

    def on_timer(self, name: str, context: mt.Context) -> None:
        context.emit()


def measure(run: Run) -> Iterator[Row]:
    count, random = run.size(1_000_000, 20_000), np.random.default_rng(0)
    events = pl.DataFrame(
        {"user": random.integers(count // 100, size=count), "ts": random.integers(DAY_MS, size=count)}
    )
    users = mt.Source("visits", schema={"user": int}, time="ts", unit="ms").by("user")
    pauses = events.sort("ts").select((pl.col("ts").diff().over("user").fill_null(GAP_MS) >= GAP_MS).sum()).item()
    hours = events.n_unique(["user", pl.col("ts") // HOUR_MS])
    jobs = {
        "A class that sets a timer at each event": (mt.process("left", users, Leaves), pauses),
        "Closed hourly windows": (mt.closed("hours", users.aggregate(n=mt.count().over(mt.Tumbling("1h")))), hours),
    }
    for job, (stream, expected) in jobs.items():
        pipeline = mt.Pipeline("timers", [stream.by().aggregate(rows=mt.count().over(mt.Lifetime()))])
        mt.simulate(pipeline, {"visits": events.head(100)}, [{"ts": 2 * DAY_MS}])  # loads the kernels
        with stopwatch() as took:
            found = mt.simulate(pipeline, {"visits": events}, [{"ts": 2 * DAY_MS}])
        assert found["rows_all"].item() == expected
        yield Row(job, took.rate(count, "events/s"), detail=True)
