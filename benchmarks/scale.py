"""Training data from more events than fit in memory."""

from collections.abc import Iterator

import polars as pl

from benchmarks.support import payments
from benchmarks.support.processes import declaration, finish, muntin
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.timing import Took

WEEKS = 10


def measure(run: Run) -> Iterator[Row]:
    weekly = run.size(10_000_000, 20_000)
    file = declaration(run.scratch / "features.py", payments.pipeline, keys=["user"])

    def write(name: str, count: int, week: int) -> None:
        events = payments.events(count, seed=week, first_day=7 * week)
        events.write_parquet(run.scratch / f"events-{name}.parquet", compression="lz4")
        queries = payments.events(count // 10, seed=WEEKS + week, first_day=7 * week)
        queries.select("ts", "user").write_parquet(run.scratch / f"queries-{name}.parquet", compression="lz4")

    def simulate(pattern: str) -> tuple[Took, float]:
        events, queries = (run.scratch / f"{table}-{pattern}.parquet" for table in ("events", "queries"))
        out = run.scratch / "out.parquet"
        command = muntin("simulate", file, "--events", f"payments={events}", "--queries", queries, "--out", out)
        cost = finish(command, run.scratch / "log")
        answers = pl.read_parquet(out)
        assert answers.select("ts", "user").equals(pl.read_parquet(queries))
        sample = answers.gather_every(answers.height // 10).to_dicts()
        payments.check_features(pl.scan_parquet(events), sample, sample, keys=["user"])
        return cost

    write("tiny", 100, 0)
    for week in range(WEEKS):
        write(f"week{week}", weekly, week)
    simulate("tiny")
    start_up, _ = simulate("tiny")
    before = [simulate(f"week{week}")[0] for week in range(WEEKS // 2)]
    whole, peak = simulate("week*")
    after = [simulate(f"week{week}")[0] for week in range(WEEKS // 2, WEEKS)]
    tenth = sorted(before + after, key=lambda took: took.wall)[WEEKS // 2 - 1]

    job = f"`simulate`, {WEEKS * weekly:,} events and {weekly:,} queries"
    growth = Figure((whole - start_up).wall / (tenth - start_up).wall, "times")
    yield Row(f"{job}: its time over that of a tenth of the size", growth, goal=12)
    yield Row(f"{job}: peak memory", Figure(peak, "MB"), goal=4000)
    yield Row("The same ratio, with start-up in both times", Figure(whole.wall / tenth.wall, "times"), detail=True)
    yield Row(job, (whole - start_up).seconds(), detail=True)
    yield Row("A tenth of the size", (tenth - start_up).seconds(), detail=True)
