"""Files into the embedded store."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

import muntin as mt
from benchmarks.support import payments, peers
from benchmarks.support.rows import Row, Run
from benchmarks.support.stores import load
from benchmarks.support.timing import Took

FILES = 4


def measure(run: Run) -> Iterator[Row]:
    frame = payments.events(run.size(3_000_000, 40_000))
    rows = payments.witnesses(frame)
    warm_up = write(frame.head(frame.height // 6), run.scratch / "warm-up")
    nearly_empty = write(frame.head(FILES), run.scratch / "nearly-empty")
    history = write(frame, run.scratch / "history")

    load(payments.pipeline(), run.scratch / "warm-up-state", f"{warm_up}/*.jsonl")
    ours = load(payments.pipeline(), run.scratch / "state", f"{history}/*.jsonl")
    with mt.open(payments.pipeline(), run.scratch / "state") as store:
        payments.check_features(frame, rows, store.get(rows, at=payments.just_after(frame)))

    sources = [{"connector": "filesystem", "path": folder.as_uri()} for folder in (warm_up, nearly_empty, history)]
    with peers.started(
        "flink", run.scratch / "flink", {"sources": sources, "watched": payments.watched(rows)}
    ) as flink:
        report = flink.report()
    payments.check_panes(frame, rows, report["panes"])
    _, start_up, whole = (Took(**job) for job in report["jobs"])

    rates = [took.rate(frame.height, "events/s") for took in (ours, whole - start_up)]
    yield Row("JSON Lines files into the embedded store", rates[0], "Flink SQL, hourly panes only", rates[1], goal=3)


def write(frame: pl.DataFrame, folder: Path) -> Path:
    """Several files, so that Flink reads them in parallel."""
    folder.mkdir()
    for index, part in enumerate(frame.iter_slices(frame.height // FILES + 1)):
        part.write_ndjson(folder / f"{index}.jsonl")
    return folder
