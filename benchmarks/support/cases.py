"""Every aggregate, every window kind, and the shapes of data that tend to be slow, as small pipelines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

import muntin as mt
from benchmarks.support import payments

STEPPED = mt.Sliding("1d", step="1h")
AGGREGATES = {
    "sum": mt.sum("amount"),
    "count": mt.count(),
    "min": mt.min("amount"),
    "max": mt.max("amount"),
    "mean": mt.mean("amount"),
    "var": mt.var("amount"),
    "std": mt.std("amount"),
    "first": mt.first("merchant"),
    "last": mt.last("merchant", n=10),
    "largest": mt.largest("amount", 5),
    "smallest": mt.smallest("amount", 5),
    "distinct": mt.distinct("merchant"),
    "since_last": mt.since_last(),
    "decayed_sum": mt.decayed_sum("amount", "6h"),
    "approx_distinct": mt.approx_distinct("merchant"),
    "frequency": mt.frequency("merchant"),
    "contains": mt.contains("merchant", capacity=20_000),
    "top_k": mt.top_k("merchant", 5),
    "quantile": mt.quantile("amount", 0.5),
    "sample": mt.sample("merchant", 10),
}
WINDOWS = {
    "exact `Sliding`": mt.Sliding("1d"),
    "`Sliding` with an offset": mt.Sliding("1d", offset="1d"),
    "`Hopping`": mt.Hopping("1d", step="1h"),
    "`Tumbling` in a zone": mt.Tumbling("1d", tz="Asia/Kolkata"),
    "`Session`": mt.Session(gap="30m"),
    "`Lifetime`": mt.Lifetime(),
}


@dataclass(frozen=True)
class Case:
    """Features by user, and a change to the payments that they are computed from."""

    features: Mapping[str, object] = field(default_factory=lambda: {"sum": AGGREGATES["sum"].over(STEPPED)})
    reshape: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame


def uniform_keys(frame: pl.DataFrame) -> pl.DataFrame:
    users = payments.names("u", payments.POPULATIONS["user"])
    return frame.with_columns(user=users.gather(np.random.default_rng(0).integers(0, len(users), frame.height)))


def many_features() -> dict[str, object]:
    """Five aggregates, under ten filters, over ten windows."""
    windows = ["1h", "2h", "3h", "6h", "12h", "1d", "2d", "3d", "5d", "7d"]
    return {
        f"{kind}_over_{least}": getattr(mt, kind)("amount", where=f"amount > {least}").over(*windows)
        for kind in ("count", "sum", "min", "max", "mean")
        for least in range(0, 100, 10)
    }


BY_AGGREGATE = {f"`{name}`": Case({name: aggregate.over(STEPPED)}) for name, aggregate in AGGREGATES.items()}
CASES = {
    **BY_AGGREGATE,
    "`sum` with `per=`": Case({"sum": mt.sum("amount", per="status").over(STEPPED)}),
    **{f"`sum`, {name}": Case({"sum": AGGREGATES["sum"].over(window)}) for name, window in WINDOWS.items()},
    "uniform keys": Case(reshape=uniform_keys),
    "one key": Case(reshape=lambda frame: frame.with_columns(user=pl.lit("u0"))),
    "keys of 200 bytes": Case(reshape=lambda frame: frame.with_columns(pl.col("user").str.pad_start(200, "x"))),
    "shuffled times": Case(reshape=lambda frame: frame.sample(fraction=1, shuffle=True, seed=0)),
    "500 features": Case(many_features()),
}


def source_name(case: str) -> str:
    return f"case{list(CASES).index(case)}"


def pipeline(cases: Sequence[str], name: str = "cases") -> mt.Pipeline:
    """Each case has a source of its own, whose name begins its features' names, so one server can hold them all."""
    groups = []
    for case in cases:
        source = source_name(case)
        stream = mt.Source(source, topic=f"{name}-{source}", schema=payments.SCHEMA, time="ts", unit="ms")
        features = {f"{source}_{feature}": each for feature, each in CASES[case].features.items()}
        groups.append(stream.by("user").aggregate(**features))
    return mt.Pipeline(name, groups)


def simulated(case: str, frame: pl.DataFrame) -> tuple[list[dict], pl.DataFrame]:
    """Query rows, and the features that `simulate` gives them just after the events."""
    rows = payments.witnesses(frame)
    queries = pl.DataFrame(rows).with_columns(ts=frame["ts"].max() + 1)
    return rows, mt.simulate(pipeline([case]), events={source_name(case): frame}, queries=queries).drop(queries.columns)


def check(case: str, answers: Sequence[Mapping], wanted: pl.DataFrame) -> None:
    """Check served rows against simulated ones. `top_k` need only agree within its bound, so its ranks are left out."""
    for answer, row in zip(answers, wanted.to_dicts(), strict=True):
        for name, value in row.items():
            if case == "`top_k`":
                assert len(answer[name]) == len(value)
            else:
                payments.check_value(answer[name], value, name)
