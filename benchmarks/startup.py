"""How long a command takes to get going."""

import sys
from collections.abc import Iterator

import polars as pl

from benchmarks.support import payments
from benchmarks.support.processes import finish, muntin
from benchmarks.support.rows import Row, Run
from benchmarks.support.timing import best_of

FEATURES = """import muntin as mt

payments = mt.Source("payments", schema={"user": str, "amount": float}, time="ts", unit="ms")
aggregates = {"count": mt.count(), "sum": mt.sum("amount"), "max": mt.max("amount"), "mean": mt.mean("amount")}
features = {f"user_{kind}": aggregate.over("1h", "1d", "7d") for kind, aggregate in aggregates.items()}
pipeline = mt.Pipeline("risk", [payments.by("user").aggregate(**features)])
"""


def measure(run: Run) -> Iterator[Row]:
    file, events, queries, out, log = (
        run.scratch / name for name in ("features.py", "events.csv", "queries.csv", "out.parquet", "log")
    )
    file.write_text(FEATURES)
    frame = payments.events(100)
    frame.write_csv(events)
    frame.select("ts", "user").write_csv(queries)

    # The modules are compiled to bytecode, as pip leaves them; only Numba's cache starts empty.
    finish([sys.executable, "-m", "compileall", "-q", *sys.modules["muntin"].__path__], log)
    kernels = {"NUMBA_CACHE_DIR": str(run.scratch / "kernels")}
    simulate = muntin("simulate", file, "--events", f"payments={events}", "--queries", queries, "--out", out)
    first, _ = finish(simulate, log, kernels)
    _, warm = best_of(run.size(5, 1), lambda: finish(simulate, log, kernels))
    answers = pl.read_parquet(out).with_columns(pl.col("ts").cast(pl.Int64)).to_dicts()
    payments.check_features(frame, answers, answers, keys=["user"])

    _, helped = best_of(run.size(5, 1), lambda: finish(muntin("--help"), log))
    assert "simulate" in log.read_text()

    yield Row("`muntin --help`", helped.seconds(), goal=0.3)
    yield Row("A warm `muntin simulate` of 100 rows", warm.seconds(), goal=2)
    yield Row("The first run ever, which compiles the kernels", first.seconds(), goal=20)
