"""The seeded payments workload: 1M users and 20k merchants, both Zipf, about 100 bytes of JSON an event."""

import functools
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

import muntin as mt

START = datetime(2025, 1, 1, tzinfo=UTC)
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
START_MS = int(START.timestamp()) * 1000
POPULATIONS = {"user": 1_000_000, "merchant": 20_000}
WINDOWS = {"1h": HOUR_MS, "1d": DAY_MS, "7d": 7 * DAY_MS}
SCHEMA = {"user": str, "merchant": str, "device": str, "amount": float, "status": str}


def source(topic: str | None = None) -> mt.Source:
    return mt.Source("payments", topic=topic, schema=SCHEMA, time="ts", unit="ms")


def pipeline(
    name: str = "risk",
    topic: str | None = None,
    keys: Sequence[str] = tuple(POPULATIONS),
    windows: Sequence[object] = tuple(WINDOWS),
) -> mt.Pipeline:
    """Count, sum, max and mean over each window by each key, named like `user_sum_1d`."""
    payments = source(topic)
    aggregates = {"count": mt.count(), "sum": mt.sum("amount"), "max": mt.max("amount"), "mean": mt.mean("amount")}
    groups = [
        payments.by(key).aggregate(**{f"{key}_{kind}": each.over(*windows) for kind, each in aggregates.items()})
        for key in keys
    ]
    return mt.Pipeline(name, groups)


def events(count: int, days: float = 7, seed: int = 0, first_day: float = 0) -> pl.DataFrame:
    """`count` payments in time order, spread over `days` that begin `first_day` days after START."""
    random = np.random.default_rng(seed)
    times = np.sort(random.integers(0, int(days * DAY_MS), count)) + START_MS + int(first_day * DAY_MS)
    keys = {key: names(key[0], size).gather(zipf(random, size, count)) for key, size in POPULATIONS.items()}
    return pl.DataFrame(
        {
            "ts": times,
            **keys,
            "device": names("d", 100_000).gather(random.integers(0, 100_000, count)),
            "amount": random.lognormal(3.5, 1.2, count).round(2),
            "status": pl.Series(["paid", "failed"]).gather((random.random(count) < 0.05).astype(np.int8)),
        }
    )


@functools.cache
def names(prefix: str, count: int) -> pl.Series:
    """Distinct keys, in an order that says nothing of how popular each is."""
    return prefix + pl.Series(np.random.default_rng(count).permutation(count)).cast(pl.String)


def zipf(random: np.random.Generator, population: int, count: int) -> np.ndarray:
    """Draw ranks from 0, the k-th with a weight of 1/k."""
    weights = np.cumsum(1 / np.arange(1, population + 1))
    return np.searchsorted(weights, random.random(count) * weights[-1])


def json_lines(frame: pl.DataFrame) -> bytes:
    return frame.write_ndjson().encode()


def just_after(frame: pl.DataFrame) -> datetime:
    """The first time at which every event counts."""
    return START + timedelta(milliseconds=frame["ts"].max() + 1 - START_MS)


def witnesses(frame: pl.DataFrame, count: int = 20) -> list[dict[str, str]]:
    """Query rows whose values each engine must get right: those of events all through the stream."""
    return frame.select(*POPULATIONS).gather_every(max(1, frame.height // count)).to_dicts()


def watched(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """The keys in `rows`, whose panes a peer reports."""
    return sorted({entity for row in rows for entity in row.values()})


def check_features(
    frame: pl.DataFrame | pl.LazyFrame,
    rows: Sequence[Mapping],
    answers: Sequence[Mapping],
    keys: Sequence[str] = tuple(POPULATIONS),
    windows: Mapping[str, int] = WINDOWS,
) -> None:
    """Check the answers to `rows` against a plain filter of the events. A row without `ts` was read `just_after`."""
    end = frame.lazy().select(pl.max("ts") + 1).collect().item()
    for key in keys:
        theirs = (
            frame.lazy().filter(pl.col(key).is_in([row[key] for row in rows])).select(key, "ts", "amount").collect()
        )
        for row, answer in zip(rows, answers, strict=True):
            at = row.get("ts", end)
            for window, length in windows.items():
                within = pl.col("ts").is_between(at - length, at, closed="left")
                amounts = theirs.filter(pl.col(key) == row[key], within)["amount"]
                wanted = {"count": amounts.len(), "sum": amounts.sum(), "max": amounts.max(), "mean": amounts.mean()}
                for kind, value in wanted.items():
                    check_value(answer[f"{key}_{kind}_{window}"], value, f"{key}_{kind}_{window} of {row[key]}")


def check_panes(frame: pl.DataFrame, rows: Sequence[Mapping[str, str]], panes: Mapping[str, Sequence[float]]) -> None:
    """Check a peer's hourly panes, given as {"key/hour": [count, sum, max]}, for the entities in `rows`."""
    amount = pl.col("amount")
    for key in POPULATIONS:
        theirs = frame.filter(pl.col(key).is_in([row[key] for row in rows]))
        wanted = theirs.group_by(key, pl.col("ts") // HOUR_MS).agg(pl.len(), sum=amount.sum(), max=amount.max())
        for entity, hour, *values in wanted.iter_rows():
            for found, value in zip(panes[f"{entity}/{hour}"], values, strict=True):
                check_value(found, value, f"the pane of {entity} for hour {hour}")


def check_value(found: Any, wanted: Any, what: str) -> None:
    """Floats, also those in a map, may differ by 1e-9 of their size; anything else must be equal."""
    if isinstance(wanted, dict) and found.keys() == wanted.keys():
        for key, value in wanted.items():
            check_value(found[key], value, f"{what}[{key!r}]")
        return
    close = isinstance(wanted, float) and found is not None and math.isclose(found, wanted, rel_tol=1e-9)
    assert close or found == wanted, f"{what} is {found}, and should be {wanted}"
