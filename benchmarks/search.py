"""The search example at the size of a real marketplace."""

import json
import subprocess
from collections.abc import Iterator

import polars as pl

import muntin as mt
from benchmarks.support.processes import finish, muntin
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import stopwatch
from examples.search import data, features

FILES, SEARCHES = 10, 50
SAMPLED = 10
"""The forecast sees the listings of one shop in this many."""


def measure(run: Run) -> Iterator[Row]:
    products, count = run.size(40_000_000, 400_000), run.size(6_000_000, 60_000)
    for part in range(FILES):
        listings = data.listings(products, part * products // FILES, (part + 1) * products // FILES)
        listings.write_parquet(run.scratch / f"listings-{part}.parquet")
        listings.filter(pl.col("shop") % SAMPLED == 0).write_parquet(run.scratch / f"sample-{part}.parquet")
    day, state = run.scratch / "day.parquet", run.scratch / "state"
    data.interactions(count, products).write_parquet(day)

    def events(listings: str) -> list[str]:
        return ["--events", f"interactions={day}", "--events", f"listings={run.scratch}/{listings}-*.parquet"]

    planned = subprocess.run(
        muntin("plan", features.__file__, "--json", *events("sample")), capture_output=True, check=True
    )
    forecast = sum(
        each["sample"]["sample_bytes"] * (SAMPLED if each["key"] == ["shop"] else 1)
        for each in json.loads(planned.stdout)["states"]
    )
    replay = muntin("replay", features.__file__, *events("listings"), "--state", state)
    took, peak = finish(replay, run.scratch / "log")

    rows = data.candidates(0, 0, products)
    with mt.open(features.pipeline, state) as store:
        stored = store.engine.stats().bytes
        check(store.get(rows, at=data.END), rows, pl.read_parquet(day), products)
        with stopwatch() as searched:
            for _ in range(SEARCHES):
                store.get(rows, features=["score"], at=data.END)

    job = f"Search example, {products:,} products and a day's {count:,} interactions"
    yield Row(f"{job}: loading", took.seconds(), goal=60)
    yield Row(f"{job}: peak memory", Figure(peak, "MB"), goal=2000)
    yield Row(f"{job}: state against its forecast", Figure(abs(stored / forecast - 1) * 100, "% apart"), goal=25)
    yield Row("State", Figure(stored / 1e6, "MB"), "`muntin plan`", Figure(forecast / 1e6, "MB"), detail=True)
    yield Row(f"Scoring {data.RESULTS:,} candidates", searched.rate(SEARCHES, "searches/s"), detail=True)


def check(served: list[dict], rows: list[dict], day: pl.DataFrame, products: int) -> None:
    """Each sketch is within its bound of the exact answer for the busiest query."""
    points = pl.col("action").replace_strict({"click": 1, "cart": 3, "buy": 10})
    exact = dict(day.filter(query=rows[0]["query"]).group_by("product").agg(points.sum()).iter_rows())
    total = sum(exact.values())
    excess = [got["popularity_7d"] - exact.get(row["product"], 0) for got, row in zip(served, rows, strict=True)]
    assert min(excess) >= 0 and sum(each > 0.001 * total for each in excess) <= 0.01 * len(rows)
    assert all(
        got["listed_all"] for got, row in zip(served, rows, strict=True) if row["product"] % data.shops(products) == 0
    )
    assert served[0]["query_points_7d"] == total
    assert abs(served[0]["visitors_1d"] / day["user"].n_unique() - 1) < 0.08
    assert served[0]["top_queries_1d"][0]["value"] == rows[0]["query"]
