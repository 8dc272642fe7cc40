"""Each closed window is one row, with the values that the oracle gives that window's events."""

from collections import defaultdict

import pytest

import muntin as mt
from muntin.replay import emitting
from tests.support import oracle, scenarios
from tests.support.scenarios import DAY, MINUTE, SCHEMA

WINDOWS = {
    "an hour": lambda m: m.Tumbling("1h", name="w"),
    "a day of 25 hours": lambda m: m.Tumbling("1d", tz="America/Chicago", name="w"),
    "a month": lambda m: m.Tumbling("1mo", tz="Asia/Kolkata", name="w"),
    "overlapping": lambda m: m.Hopping("100m", step="30m", name="w"),
}
NAMES = ["count", "sum", "max_text", "last", "distinct", "approx_distinct", "quantile"]


def by_window(window, events):
    """The events of each key and window's end, which is found by trying each half hour."""
    found, step = defaultdict(list), 30 * MINUTE
    for event in events:
        ends = range(event["ts"] // step * step + step, event["ts"] + 32 * DAY, step)
        if isinstance(window, oracle.Tumbling):
            holding = [next(end for end in ends if window.covers(end, [])[0] > event["ts"])]
        else:
            holding = [end for end in ends[:9] if window.covers(end, [])[0] <= event["ts"]]
        for end in holding:
            found[event["k"], end].append(event)
    return found


@pytest.mark.parametrize("keys", [("k",), ()], ids=["keyed", "global"])
@pytest.mark.parametrize("name", WINDOWS)
def test_a_closed_window_is_a_row_at_its_last_microsecond(name, keys, monkeypatch):
    monkeypatch.setattr(emitting, "_SLICE", 5)
    monkeypatch.setattr(emitting, "_STRIDE", 20)
    events = [event | {"k": event["k"] if keys else "all"} for event in scenarios.events(0, 120) if event["k"]]
    source = mt.Source("events", schema=SCHEMA, time="ts", unit="us")
    group = source.by(*keys).aggregate(**scenarios.features(mt, NAMES, lambda m: [WINDOWS[name](m)]))
    columns = [f"{each}_w" for each in NAMES]
    rows = mt.closed("windows", group).by().aggregate(rows=mt.first([*keys, "ts", *columns], n=999).over(mt.Lifetime()))

    query = {"ts": events[-1]["ts"] + 40 * DAY}
    [found] = mt.simulate(mt.Pipeline("closed", [rows]), {"events": events}, [query])["rows_all"].to_list()

    whole = scenarios.features(oracle, NAMES, lambda m: [m.Lifetime(name="w")])
    windows = by_window(WINDOWS[name](oracle), events)
    expected = {(key, end): oracle.Group(held, **whole).at({}, end) for (key, end), held in windows.items()}
    assert len(found) == len(expected)
    assert {(row.pop("k", "all"), oracle.micros(row.pop("ts")) + 1): row for row in found} == expected
