"""Declaring shards, what cannot have them, and choosing their number."""

from pathlib import Path

import polars as pl
import pytest

import muntin as mt
from muntin.planner import build, forecast, report
from muntin.planner.sharing import firings
from muntin.planner.sql.statements import compile_sql
from muntin.replay.history import History

clicks = mt.Source("clicks", {"user": str, "page": int}, time="ts", unit="us", partitioned_by="user")
users = clicks.by("user").aggregate(n=mt.count().over("1h"))
pages = clicks.by("user").aggregate(pages=mt.distinct("page").over("1h"))
visits = clicks.by("user").aggregate(visit=mt.count().over(mt.Session("30m")))
everyone = clicks.by().aggregate(total=mt.count().over("1h"))


def planned(*groups, off=()):
    return build(mt.Pipeline("p", groups), off=off)


def test_only_a_declared_state_is_sharded_and_it_no_longer_skips_the_shuffle():
    on, off = (planned(users.shard(4), pages, everyone, off=off) for off in ([], ["two_phase"]))
    assert (on.shards, off.shards) == ({on.features["pages_1h"].state: 4}, {})
    rules_on, rules_off = ({firing.rule for firing in firings(plan)} for plan in (on, off))
    assert (rules_on - rules_off, rules_off - rules_on) == ({"two_phase"}, {"skip_shuffle"})
    assert planned(users.shard(1), visits).shards == {}


def test_sql_declares_the_same_shards():
    script = b"""
        CREATE SOURCE clicks (user TEXT, page BIGINT) WITH (time = 'ts', unit = 'us');
        CREATE FEATURE total AS SELECT count(*) OVER ('1h') FROM clicks WITH (shards = 3)
    """
    assert build(compile_sql(script, Path("p.sql"))).shards == planned(everyone.shard(3)).shards != {}


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ([visits.shard(2)], "'visit_session': .* cannot be sharded, because 'visit_session' is over a session"),
        ([users.shard(2), visits], "'n_1h': .* because 'visit_session' is over a session"),
        ([users.shard(2), pages.publish("out")], r"'n_1h': .* because publish\('out'\) needs"),
        ([users.shard(2), pages.shard(1)], "'pages_1h': .* give both one number"),
    ],
)
def test_what_cannot_be_sharded_is_refused_when_the_pipeline_is_built(groups, cause):
    with pytest.raises(mt.DeclarationError, match=cause):
        mt.Pipeline("p", groups)


@pytest.mark.parametrize("shards", [0, -1, 2.0, "2", True, None, 1025])
def test_the_number_of_shards_is_checked(shards):
    with pytest.raises(mt.DeclarationError, match="whole number from 1 to 1024"):
        users.shard(shards)


def test_a_sample_gives_shards_to_the_states_with_a_key_too_busy_for_one_owner():
    row = pl.int_range(900_000)
    second = pl.select(ts=row, user=(row % 2).cast(str), page=row % 10)
    plan = planned(visits, everyone, clicks.by("page").aggregate(views=mt.count().over("1h")))
    (batches,) = History(plan, {"clicks": second}).batches()
    measured = {state: forecast.measure(plan.states[state], batch) for state, batch in batches.items()}
    sizing, state = forecast.size_fleet(plan, measured, 0.05), plan.features["total_1h"].state
    assert sizing.shards == {state: 3}
    assert f"{state} needs 3 shards" in report.as_text(report.report(plan, measured, sizing))
