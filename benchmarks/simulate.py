"""Point-in-time training data, beside Polars and DuckDB."""

from collections.abc import Iterator

import polars as pl
from polars.testing import assert_frame_equal

import muntin as mt
from benchmarks.support import payments, peers
from benchmarks.support.rows import Row, Run
from benchmarks.support.timing import Took, best_of

REPEATS = 3


def measure(run: Run) -> Iterator[Row]:
    count = run.size(3_000_000, 30_000)
    events = payments.events(count, days=30)
    queries = payments.events(count // 10, days=30, seed=1).select("ts", "user")
    pipeline = payments.pipeline(keys=["user"])
    ours, took = best_of(REPEATS, lambda: mt.simulate(pipeline, events={"payments": events}, queries=queries))

    files = {"events": run.scratch / "events.parquet", "queries": run.scratch / "queries.parquet"}
    events.write_parquet(files["events"])
    queries.write_parquet(files["queries"])
    with peers.started("frames", run.scratch / "peers", {**files, "windows": payments.WINDOWS}) as peer:
        ways = peer.report()

    job = f"`simulate`, {events.height:,} events and {queries.height:,} queries, 12 features"
    fastest = min(ways, key=lambda way: ways[way]["took"]["wall"])
    for way, result in ways.items():
        theirs = pl.read_parquet(result["answers"])
        # The peers slide their sums by subtraction, which leaves a residue.
        assert_frame_equal(ours.select(theirs.columns), theirs, check_dtypes=False, rel_tol=1e-6, abs_tol=1e-4)
        seconds = Took(**result["took"]).seconds()
        yield Row(job, took.seconds(), way, seconds, goal=5 if way == fastest else None, detail=way != fastest)
