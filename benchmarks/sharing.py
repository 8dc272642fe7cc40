"""Shared state and panes"""

from collections.abc import Iterator

import polars as pl

import muntin as mt
from benchmarks.support import payments
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import stopwatch
from muntin.planner import build

MINUTE_MS = 60_000
HOPPING = {"1h": 60, "3h": 180, "1d": 1440}
ACCUMULATOR_BYTES = 8
BATCH = 100_000


def thirty_features() -> mt.Pipeline:
    kinds = {"count": mt.count(), **{it: getattr(mt, it)("amount") for it in ("sum", "mean", "min", "max", "std")}}
    features = {f"user_{kind}": each.over("1h", "6h", "1d", "3d", "7d") for kind, each in kinds.items()}
    return mt.Pipeline("sharing", [payments.source().by("user").aggregate(**features)])


def ingest_cpu(run: Run, events: pl.DataFrame, name: str, off: tuple[str, ...]) -> Figure:
    """From typed columns to durable state, with the merges that fall due."""
    rows = payments.witnesses(events)
    with mt.open(build(thirty_features(), off=off), run.scratch / name) as store:
        with stopwatch() as took:
            for batch in events.iter_slices(BATCH):
                store.ingest("payments", batch)
            while store.engine.compact():
                pass
        payments.check_features(events, rows, store.get(rows, at=payments.just_after(events)), keys=["user"])
    return Figure(took.cpu, "CPU s", took.wall, took.cpu)


def pane_bytes(run: Run, events: pl.DataFrame, name: str) -> int:
    windows = (mt.Hopping(length, step="1m") for length in HOPPING)
    pipeline = mt.Pipeline("panes", [payments.source().by("user").aggregate(spend=mt.sum("amount").over(*windows))])
    users = events["user"].gather_every(len(events) // 20).to_list()
    end = (events["ts"].max() + 1) // MINUTE_MS * MINUTE_MS
    with mt.open(pipeline, run.scratch / name) as store:
        store.ingest("payments", events)
        answers = store.get([{"user": user} for user in users], at=payments.just_after(events))
        size = store.engine.stats().bytes
    for user, answer in zip(users, answers, strict=True):
        for window, minutes in HOPPING.items():
            within = events.filter(pl.col("ts").is_between(end - minutes * MINUTE_MS, end, closed="left"), user=user)
            payments.check_value(answer[f"spend_{window}"], float(within["amount"].sum()), f"{window} of {user}")
    return size


def overlapping_bytes(events: pl.DataFrame) -> int:
    """A sum for each user and each window that holds one of the user's events and is open, or the last to close."""
    idle = events["ts"].max() // MINUTE_MS - events.group_by("user").agg(pl.max("ts"))["ts"] // MINUTE_MS
    return ACCUMULATOR_BYTES * sum((minutes + 1 - idle).clip(0, minutes).sum() for minutes in HOPPING.values())


def state_row(run: Run, job: str, events: pl.DataFrame, **options) -> Row:
    ours, theirs = pane_bytes(run, events, job[:20]), overlapping_bytes(events)
    beside = "an accumulator for each overlapping window (calculated)"
    return Row(job, Figure(ours / 1e6, "MB"), beside, Figure(theirs / 1e6, "MB"), **options)


def measure(run: Run) -> Iterator[Row]:
    events = payments.events(run.size(1_000_000, 50_000))
    ingest_cpu(run, events.head(1000), "warm", ())
    shared, apart = ingest_cpu(run, events, "shared", ()), ingest_cpu(run, events, "apart", ("share_state",))
    yield Row("Ingesting for 30 homogeneous features", shared, "a state for each feature", apart, goal=4)

    days = payments.events(run.size(2_000_000, 50_000), days=2)
    yield state_row(run, "State for 1h, 3h and 1d, stepping by a minute", days, goal=20)
    busiest = days["user"].mode()[0]
    yield state_row(run, "The same, for the busiest user alone", days.filter(user=busiest), detail=True)
