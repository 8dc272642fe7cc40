"""Growth up to the limits, and decoding with bad records."""

import io
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from multiprocessing import get_context
from pathlib import Path

import polars as pl

import muntin as mt
from benchmarks.support import payments
from benchmarks.support.processes import peak_megabytes
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import Took, best_of
from muntin.inputs import decode_messages

BATCH = 20_000
BAD = [b'{"user": "\xff"}', b'{"amount": "lots"}', b"{}{}", b"", b'{"ts": "soon"}']
HOUR = 3_600_000

Job = Callable[[], None]


def measure(run: Run) -> Iterator[Row]:
    yield bad_records()
    worst = 0.0
    for title, (case, usual) in CASES.items():
        results = []
        for size in (run.size(usual, usual // 10), run.size(usual * 10, usual)):
            folder = run.scratch / f"{case.__name__}-{size}"
            folder.mkdir()
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                results.append(fresh.submit(cost, case, size, folder).result())
        for scale, (took, peak) in zip(("usual", "ten times"), results, strict=True):
            job = title.format(run.size(usual, usual // 10))
            yield Row(job, took.seconds(), detail=True, column=f"Time, {scale}")
            yield Row(job, Figure(peak, "MB"), detail=True, column=f"Peak memory, {scale}")
        worst = max(worst, results[1][0].wall / results[0][0].wall)
    yield Row("Time at ten times the usual size, the worst of the limits", Figure(worst, "times"), goal=12)


def bad_records() -> Row:
    source, frame = payments.source(), payments.events(BATCH)
    clean = payments.json_lines(frame).splitlines()
    dirty = [BAD[index // 100 % len(BAD)] if index % 100 == 50 else line for index, line in enumerate(clean)]
    now, columns = time.time_ns() // 1_000, ["user", "merchant", "amount"]
    rates = []
    for messages, bad in ((dirty, BATCH // 100), (clean, 0)):
        decoded, took = best_of(20, lambda m=messages: decode_messages(source.shape, m, columns=columns, now=now))
        assert len(decoded.bad) == bad and decoded.frame["amount"].equals(frame["amount"].gather(decoded.rows))
        rates.append(took.rate(BATCH, "events/s"))
    return Row("Decoding JSON messages, 1% of them bad", rates[0], "none bad", rates[1], goal=0.5)


def cost(case: Callable[[int, Path], Job], size: int, folder: Path) -> tuple[Took, float]:
    """A job's best time, and the peak memory of the process that did nothing else."""
    job = case(size, folder)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of making the input
    with redirect_stderr(io.StringIO()):
        return best_of(3, job)[1], peak_megabytes(os.getpid())


def simulation(folder: Path, events: pl.DataFrame, feature: object, expected: object, explode: bool = False) -> Job:
    """Write the events as JSON Lines, and give a job that checks the last key's one feature after them all."""
    events.write_ndjson(folder / "events.jsonl")
    source = mt.Source("events", schema={"key": str, "value": list[int] if explode else int}, time="ts", unit="ms")
    pipeline = mt.Pipeline("growth", [(source.explode("value") if explode else source).by("key").aggregate(f=feature)])
    queries = [{"key": events["key"][-1], "ts": events["ts"].max() + 1}]

    def job() -> None:
        assert mt.simulate(pipeline, {"events": folder / "events.jsonl"}, queries).row(0)[-1] == expected

    return job


def ones(count: int, key: str = "k", every: int = 1) -> pl.DataFrame:
    return pl.select(ts=pl.int_range(count) * every, key=pl.lit(key), value=pl.lit(1))


def many_events(size: int, folder: Path) -> Job:
    return simulation(folder, ones(size), mt.sum("value").over("1d"), size)


def large_events(size: int, folder: Path) -> Job:
    return simulation(folder, ones(30).with_columns(unread=pl.lit("x" * size)), mt.sum("value").over("1d"), 30)


def long_keys(size: int, folder: Path) -> Job:
    events = ones(2_000).with_columns(key=(pl.col("ts") % 1_000).cast(pl.String).str.pad_start(size, "k"))
    return simulation(folder, events, mt.sum("value").over("1d"), 2)


def deep_nesting(size: int, folder: Path) -> Job:
    job = simulation(folder, ones(100_000), mt.sum("value").over("1d"), 100_000)
    path = folder / "events.jsonl"
    path.write_bytes(path.read_bytes().replace(b"}", b',"x":%s1%s}' % (b'{"x":' * size, b"}" * size)))
    return job


def long_lists(size: int, folder: Path) -> Job:
    events = ones(200).with_columns(value=pl.lit([1] * size))
    return simulation(folder, events, mt.sum("value").over("1d"), 200 * size, explode=True)


def large_n(size: int, folder: Path) -> Job:
    events = ones(2 * size).with_columns(value="ts")
    return simulation(folder, events, mt.last("value", n=size).over("1d"), list(range(2 * size - 1, size - 1, -1)))


def long_window(size: int, folder: Path) -> Job:
    events = ones(size * 24, every=HOUR).with_columns(pl.col("ts") - size * 24 * HOUR)
    return simulation(folder, events, mt.sum("value").over(mt.Sliding(f"{size}d", step="1h")), size * 24)


def large_request(size: int, folder: Path) -> Job:
    source = mt.Source("events", schema={"key": int, "value": int}, time="ts", unit="ms")
    store = mt.open(mt.Pipeline("growth", [source.by("key").aggregate(f=mt.sum("value").over("1d"))]), folder / "state")
    store.ingest("events", ones(size).with_columns(key="ts", value="ts"))
    rows = [{"key": key} for key in range(size)]

    def job() -> None:
        assert [row["f_1d"] for row in store.get(rows, at="1970-01-01T01:00:00Z")] == list(range(size))

    return job


CASES = {
    "{:,} events in a file": (many_events, 300_000),
    "Events of {:,} bytes": (large_events, 800_000),
    "Keys of {:,} bytes": (long_keys, 6_000),
    "JSON nested {} deep": (deep_nesting, 10),
    "Lists of {:,} items": (long_lists, 1_000),
    "last() with n={:,}": (large_n, 10_000),
    "A window of {:,} days, an event an hour": (long_window, 3_650),
    "A read of {:,} rows": (large_request, 1_000),
}
"""Each case and its usual size. Ten times that is at or near the limit."""
