"""Compare the log of served values with a simulation, and tell lag from real disagreement."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import polars as pl

from muntin.columns import DTYPES
from muntin.errors import InputError
from muntin.inputs import convert
from muntin.planner import Pipeline, Plan, build
from muntin.replay.history import History
from muntin.replay.simulation import simulate
from muntin.serving import wire
from muntin.serving.hindsight import Doubt, Earlier, Hindsight
from muntin.serving.served import Served

_AT = "served at"


@dataclass
class Disagreement:
    feature: str
    row: dict[str, Any]
    at: int
    served_at: int
    served: Any
    simulated: Any


@dataclass
class Verdict:
    """Counts of values, but for `rows`."""

    rows: int = 0
    equal: int = 0
    lagging: int = 0
    undeclared: int = 0
    erased: int = 0
    disagreements: list[Disagreement] = field(default_factory=list)


def verify(pipeline: Pipeline, events: Mapping[str, Any], log: Iterable[Served], delay: int, memory: str) -> Verdict:
    """`delay` is how long an event may take to become visible, in microseconds, on top of the lag that was served."""
    plan = build(pipeline)
    records = [record for record in log if record.pipeline == plan.name]
    verdict = Verdict(rows=len(records))
    asked: dict[tuple[str, ...], list[str]] = {}
    for record in records:
        if (shape := (*record.values, *record.row)) not in asked:
            asked[shape] = [name for name in record.values if _comparable(plan, name, record)]
    names = sorted({name for each in asked.values() for name in each})
    if not names:
        raise InputError(f"the log has no values of the pipeline {plan.name!r}, so there is nothing to verify")
    queries = _queries(plan, names, records)
    simulated = simulate(pipeline, events, queries, time=_AT, unit="us", features=names, memory=memory)

    doubts = []
    for record, row in zip(records, simulated.iter_rows(named=True), strict=True):
        compared = asked[*record.values, *record.row]
        expected = _as_logged({name: row[name] for name in compared})
        differing = {name: value for name, value in expected.items() if not _same(record.values[name], value)}
        verdict.undeclared += len(record.values) - len(compared)
        verdict.equal += len(compared) - len(differing)
        if differing:
            since = min(record.at, record.served_at - round(record.lag_seconds * 1e6)) - delay
            doubts.append((record, differing, Doubt(row, list(differing), since, record.at)))

    hindsight = Hindsight(History(plan, events), [doubt for _, _, doubt in doubts])
    for record, differing, doubt in doubts:
        for name, value in differing.items():
            served = record.values[name]
            slack = hindsight.slack(doubt, name)
            if slack is not None and _ranks_agree(served, value, slack):
                verdict.equal += 1
            elif _explained(served, hindsight.earlier(doubt, name)):
                verdict.lagging += 1
            else:
                verdict.disagreements.append(Disagreement(name, record.row, record.at, record.served_at, served, value))
    return verdict


def _comparable(plan: Plan, name: str, record: Served) -> bool:
    """A log may outlive the declaration that served it."""
    return name in plan.outputs and plan.request((name,)).columns.keys() <= record.row.keys()


def _queries(plan: Plan, names: list[str], records: list[Served]) -> pl.DataFrame:
    columns = [pl.Series(_AT, [record.at for record in records])]
    for name, kind in plan.request(tuple(names)).columns.items():
        values = [record.row.get(name) for record in records]
        if kind:
            columns.append(pl.Series(name, [convert(value, kind) for value in values], DTYPES[kind]))
        else:
            columns.append(pl.Series(name, values, strict=False))
    return pl.DataFrame(columns)


def _as_logged(value: Any) -> Any:
    return msgspec.json.decode(wire.to_json(value))


def _same(served: Any, expected: Any) -> bool:
    if isinstance(served, float) and isinstance(expected, float):
        return math.isclose(served, expected, rel_tol=1e-9, abs_tol=1e-9)
    if isinstance(served, list) and isinstance(expected, list):
        return len(served) == len(expected) and all(map(_same, served, expected))
    if isinstance(served, dict) and isinstance(expected, dict):
        return served.keys() == expected.keys() and all(_same(served[name], expected[name]) for name in served)
    return bool(served == expected)


def _ranks_agree(served: Any, expected: Any, slack: float) -> bool:
    """Two lists of the most frequent values may differ in their counts, and so in which near-ties make the cut."""
    if isinstance(served, dict) and isinstance(expected, dict):
        return served.keys() == expected.keys() and all(_ranks_agree(served[c], expected[c], slack) for c in served)
    if not (isinstance(served, list) and isinstance(expected, list)) or len(served) != len(expected):
        return False
    counts = {str(each["value"]): each["count"] for each in expected}
    return all(abs(each["count"] - counts.get(str(each["value"]), expected[-1]["count"])) <= slack for each in served)


def _explained(served: Any, earlier: Earlier) -> bool:
    """Whether a server that had only some of the recent events could have served this.

    Several events can overtake each other, so a number then only has to lie among the values that they lead through.
    """
    values = _as_logged(earlier.values)
    if any(_same(served, value) for value in values):
        return True
    if type(served) in (int, float):
        numbers = [value for value in values if type(value) in (int, float)]
        return earlier.recent_events > 1 and bool(numbers) and min(numbers) <= served <= max(numbers)
    return not earlier.complete and any(not _same(values[0], value) for value in values)
