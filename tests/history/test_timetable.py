"""The publisher skips an entity until its due time, so no value may change before that."""

import random

import numpy as np
import polars as pl
import pytest

import muntin as mt
from muntin.agents.outputs_timetable import NEVER, next_changes, within_reach
from muntin.state.keys import Keys

MINUTE = 60_000_000
NOW = 1_741_400_000_000_000
KEYS = Keys.from_rows([(user,) for user in range(12)], ["int"])
WINDOWS = {
    "exact": "5h",
    "stepped": mt.Sliding("1d", step="1h"),
    "offset": mt.Sliding("3h", offset="4h"),
    "hopping": mt.Hopping("6h", step="2h"),
    "tumbling": mt.Tumbling("1d", tz="America/New_York"),
    "monthly": mt.Tumbling("1mo"),
    "session": mt.Session(gap="30m"),
    "lifetime": mt.Lifetime(),
}


@pytest.mark.parametrize("kind", WINDOWS)
def test_no_value_changes_before_it_is_due_and_an_expired_entity_is_never_due(kind, tmp_path):
    source = mt.Source("clicks", schema={"user": int}, time="ts", unit="us")
    pipeline = mt.Pipeline("p", [source.by("user").aggregate(n=mt.count().over(WINDOWS[kind]))])
    draw = random.Random(5).randrange
    counts = [0, 1, 1, 1, 2, 2, 3, 5, 8, 20, 50, 3000]
    events = [
        {"user": user, "ts": NOW + 4 * MINUTE - draw(1500 * MINUTE)} for user in range(12) for _ in range(counts[user])
    ]
    with mt.open(pipeline, tmp_path) as store:
        store.ingest("clicks", pl.DataFrame(events))
        while store.engine.compact(fully=True):
            pass
        [(state, spec)] = store.plan.states.items()

        def values(times):
            return store.engine.read(state, spec.measures, KEYS, times)[0].to_list()

        for now in range(NOW, NOW + 1600 * MINUTE, 97 * MINUTE):
            due, start = next_changes(store.engine, state, spec.measures, KEYS, now), np.full(12, now)
            quiet = np.maximum(np.minimum(due, now + 10**5 * MINUTE) - 1001 - now, 0)
            assert all(values(start + quiet * tenth // 10) == values(start) for tenth in range(1, 11))
            assert kind == "session" or (due > now).all()
        later = NOW + 10**5 * MINUTE
        assert (next_changes(store.engine, state, spec.measures, KEYS, later) == NEVER).all()
        held = within_reach(store.engine, state, spec.measures, KEYS, later)
        assert held.tolist() == [kind == "lifetime" and count > 0 for count in counts]
