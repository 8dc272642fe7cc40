"""A cold start from history."""

from collections.abc import Iterator

import polars as pl

import muntin as mt
from benchmarks.support import payments
from benchmarks.support.processes import declaration, finish, muntin
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import Took

SHAPE = {"keys": ["user"], "windows": ["90d"]}


def measure(run: Run) -> Iterator[Row]:
    frame = payments.events(run.size(10_000_000, 300_000), days=90)
    file = declaration(run.scratch / "features.py", payments.pipeline, **SHAPE)

    def replay(name: str, events: pl.DataFrame) -> Took:
        history = run.scratch / f"{name}.parquet"
        events.write_parquet(history)
        command = muntin("replay", file, "--events", f"payments={history}", "--state", run.scratch / name)
        return finish(command, run.scratch / "log")[0]

    replay("warm-up", frame.head(10_000))
    start_up = replay("start-up", frame.head(100))
    took = replay("state", frame) - start_up

    rows = payments.witnesses(frame)
    with mt.open(payments.pipeline(**SHAPE), run.scratch / "state") as store:
        answers = store.get(rows, at=payments.just_after(frame))
    payments.check_features(frame, rows, answers, keys=["user"], windows={"90d": 90 * payments.DAY_MS})

    # A core that waits is still taken, so the job is charged the larger of its wall and CPU time.
    per_core = Figure(frame.height / max(took.cpu, took.wall), "events/s per core", took.wall, took.cpu)
    yield Row("Cold start of an exact 90-day window from Parquet", per_core, goal=1_000_000)
