"""Point-in-time window features in Polars and DuckDB, from tables already in memory to one in query order.

Queries are mixed in with the events as rows without an amount, and windows leave out the current instant.
"""

import duckdb
import polars as pl
from protocol import FOLDER, SETTINGS, report, timed

WINDOWS = SETTINGS["windows"]
KINDS = ("count", "sum", "max", "mean")
REPEATS = 2
events = pl.read_parquet(SETTINGS["events"], columns=["user", "ts", "amount"])
queries = pl.read_parquet(SETTINGS["queries"]).with_row_index("row")
database = duckdb.connect(config={"autoinstall_known_extensions": False})
database.execute("CREATE TABLE events AS SELECT user, ts, amount FROM read_parquet(?)", [SETTINGS["events"]])
database.execute("CREATE TABLE queries AS FROM read_parquet(?, file_row_number = true)", [SETTINGS["queries"]])


def mixed():
    asked_about = events.lazy().join(queries.lazy(), on="user", how="semi")
    return pl.concat([asked_about, queries.lazy()], how="diagonal")


def polars_rolling():
    """The usual way: a rolling group-by for each window."""
    rows = mixed().sort("user", "ts").collect()
    columns = [rows.select("row")]
    for name, length in WINDOWS.items():
        rolling = rows.rolling("ts", period=f"{length}i", closed="left", group_by="user")
        features = {f"user_{kind}_{name}": getattr(pl.col("amount"), kind)() for kind in KINDS}
        columns.append(rolling.agg(**features).sort("user", "ts").select(*features))
    return pl.concat(columns, how="horizontal").drop_nulls("row").sort("row").drop("row")


def polars_one_axis():
    """By hand: lay the keys end to end on one time axis, so that the rolling kernels run once, with no groups."""
    stride = 2 * (events["ts"].max() - events["ts"].min() + max(WINDOWS.values()))
    key = pl.col("user").cast(pl.Categorical).to_physical().cast(pl.Int64)
    rows = mixed().select("row", "amount", axis=key * stride + pl.col("ts")).sort("axis")
    amount, features = pl.col("amount"), {}
    for name, length in WINDOWS.items():
        window = {"by": "axis", "window_size": f"{length}i", "closed": "left"}
        count = amount.is_not_null().cast(pl.Int32).rolling_sum_by(**window).fill_null(0)
        total = amount.fill_null(0).rolling_sum_by(**window).fill_null(0)
        most = amount.fill_null(float("-inf")).rolling_max_by(**window)
        values = count, total, pl.when(count > 0).then(most), pl.when(count > 0).then(total / count)
        features |= {f"user_{kind}_{name}": value for kind, value in zip(KINDS, values, strict=True)}
    return rows.select("row", **features).collect().drop_nulls("row").sort("row").drop("row")


def duckdb_windows():
    features = ", ".join(
        f"count(amount) OVER w{name} AS user_count_{name}, coalesce(sum(amount) OVER w{name}, 0) AS user_sum_{name},"
        f" max(amount) OVER w{name} AS user_max_{name}, avg(amount) OVER w{name} AS user_mean_{name}"
        for name in WINDOWS
    )
    windows = ", ".join(
        f"w{name} AS (PARTITION BY user ORDER BY ts RANGE BETWEEN {length} PRECEDING AND 1 PRECEDING)"
        for name, length in WINDOWS.items()
    )
    database.execute(f"""
        CREATE OR REPLACE TABLE answers AS SELECT * EXCLUDE (file_row_number) FROM (
            SELECT file_row_number, {features}
            FROM (FROM events SEMI JOIN queries USING (user) UNION ALL BY NAME FROM queries) WINDOW {windows}
        ) WHERE file_row_number IS NOT NULL ORDER BY file_row_number
    """)
    return database.table("answers")


WAYS = {
    "Polars' rolling groups": polars_rolling,
    "Polars' rolling kernels, with keys folded into time by hand": polars_one_axis,
    "DuckDB's windows": duckdb_windows,
}
results = {}
for way, compute in WAYS.items():
    answers, took = min((timed(compute) for _ in range(REPEATS)), key=lambda outcome: outcome[1]["wall"])
    results[way] = {"answers": str(FOLDER / f"{compute.__name__}.parquet"), "took": took}
    answers.write_parquet(results[way]["answers"])
report(results)
