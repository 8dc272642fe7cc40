import shutil
import signal
import subprocess
import sys

import polars as pl
import pytest

import muntin as mt
from muntin.embedded import replay
from tests.replay.ledgers import DAY, START, check_store, events, instant, payments, pipeline
from tests.support import oracle as o

HISTORY = events(600)


def low(m):
    return {"low": m.min("amount").over("1d")}


def check(state, history, more=lambda m: {}):
    with mt.open(pipeline(**more(mt)), state) as store:
        check_store(store, history, **more(o))


@pytest.mark.parametrize("memory", ["1GB", "64KB"])
def test_a_rerun_adds_nothing_even_from_other_files_in_another_format_and_order(tmp_path, memory):
    assert replay(pipeline(), tmp_path, {"payments": HISTORY}, memory=memory) == (600, 0, [])
    pl.DataFrame(HISTORY[::2]).reverse().write_csv(tmp_path / "even.csv")
    pl.DataFrame(HISTORY[1::2]).write_parquet(tmp_path / "odd.parquet")
    assert replay(pipeline(), tmp_path, {"payments": [tmp_path / "odd.parquet", tmp_path / "even.csv"]}) == (0, 600, [])
    check(tmp_path, HISTORY)


def test_a_history_that_has_grown_at_either_end_adds_only_what_is_new(tmp_path):
    def added(part):
        return replay(pipeline(), tmp_path, {"payments": part}).added

    assert [added(HISTORY[200:300]), added(HISTORY[400:500]), added(HISTORY), added(HISTORY[200:300])] == [
        100,
        100,
        400,
        0,
    ]
    check(tmp_path, HISTORY)


def test_events_that_were_ingested_are_not_replayed_on_top_of_themselves(tmp_path):
    with mt.open(pipeline(), tmp_path) as store:
        for start in (100, 300, 200):
            store.ingest("payments", HISTORY[start : start + 100])
    assert replay(pipeline(), tmp_path, {"payments": HISTORY}) == (300, 300, [])
    check(tmp_path, HISTORY)


@pytest.mark.parametrize(
    "other",
    [HISTORY[200:], [event | {"amount": 1.0} for event in HISTORY], [*HISTORY, HISTORY[7]]],
    ids=["overlapping", "same times, other values", "a late event more"],
)
def test_a_history_that_might_count_events_twice_is_refused_and_both_ways_out_work(tmp_path, other):
    replay(pipeline(), tmp_path, {"payments": HISTORY[:400]})
    with pytest.raises(mt.StateError, match=r"could count some twice.*--since.*--replace") as refusal:
        replay(pipeline(), tmp_path, {"payments": other})
    check(tmp_path, HISTORY[:400])
    replay(
        pipeline(), tmp_path, {"payments": HISTORY[200:]}, since=str(refusal.value).split("--since ")[1].split(",")[0]
    )
    check(tmp_path, HISTORY)
    replay(pipeline(), tmp_path, {"payments": other}, replace=True)
    check(tmp_path, other)


def test_a_bad_record_at_the_very_end_changes_nothing(tmp_path):
    replay(pipeline(), tmp_path, {"payments": HISTORY[:100]})
    files = [tmp_path / "good.csv", tmp_path / "bad.csv"]
    pl.DataFrame(HISTORY[100:]).write_csv(files[0])
    pl.DataFrame([HISTORY[-1] | {"shop": "mine"}]).write_csv(files[1])
    with pytest.raises(mt.InputError, match=r"bad.csv.*line 2"):
        replay(pipeline(), tmp_path, {"payments": files}, memory="64KB", replace=True)
    check(tmp_path, HISTORY[:100])


def test_replace_does_not_empty_a_store_for_a_history_without_events(tmp_path):
    replay(pipeline(), tmp_path, {"payments": HISTORY})
    for history, since in [([], None), (HISTORY, "2024-01-01")]:
        with pytest.raises(mt.InputError, match=r"no events|every event"):
            replay(pipeline(), tmp_path, {"payments": history}, since=since, replace=True)
    assert replay(pipeline(), tmp_path, {"payments": HISTORY}, since="2024-01-01").added == 0
    check(tmp_path, HISTORY)


def test_a_replay_fills_only_the_new_feature_and_adds_later_events_to_all(tmp_path):
    replay(pipeline(), tmp_path, {"payments": HISTORY[:550]})
    assert replay(pipeline(**low(mt)), tmp_path, {"payments": HISTORY}) == (50, 550, ["low_1d"])
    assert replay(pipeline(**low(mt)), tmp_path, {"payments": HISTORY}) == (0, 600, [])
    check(tmp_path, HISTORY, low)


def test_a_new_feature_needs_history_only_as_far_back_as_it_reaches_but_up_to_the_newest_event(tmp_path):
    replay(pipeline(), tmp_path, {"payments": HISTORY})
    for too_little in (HISTORY[:-1], HISTORY[-50:], []):
        with pytest.raises(mt.StateError, match="does not cover that time"):
            replay(pipeline(**low(mt)), tmp_path, {"payments": too_little})
    replay(pipeline(**low(mt)), tmp_path, {"payments": HISTORY}, since=instant(START + 2 * DAY))
    check(tmp_path, HISTORY, low)


KILLED = """
import os, signal, sys
from muntin.embedded import replay
from muntin.state.engine.loads import Load
from tests.replay.ledgers import events, pipeline

def add_then_die(load, *part, add=Load.add):
    add(load, *part)
    if len(load.parts) == 3:
        os.kill(os.getpid(), signal.SIGKILL)

Load.add = add_then_die
replay(pipeline(), sys.argv[1], {"payments": events(600)}, memory="64KB")
"""


def test_a_killed_replay_shows_nothing_and_is_finished_by_running_it_again(tmp_path, pytestconfig):
    replay(pipeline(), tmp_path / "same", {"payments": HISTORY[:100]})
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "same"], cwd=pytestconfig.rootpath, check=False)
    assert killed.returncode == -signal.SIGKILL
    check(tmp_path / "same", HISTORY[:100])
    shutil.copytree(tmp_path / "same", tmp_path / "other")
    for state, memory in [("same", "64KB"), ("other", "100KB")]:
        replay(pipeline(), tmp_path / state, {"payments": HISTORY}, memory=memory)
        check(tmp_path / state, HISTORY)


def test_a_store_whose_first_replay_was_killed_is_refused_until_one_finishes(tmp_path, pytestconfig):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=pytestconfig.rootpath, check=False)
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(mt.InputError, match="no such file"):
        replay(pipeline(), tmp_path, {"payments": "mistyped.csv"})
    with pytest.raises(mt.StateError, match=r"did not finish.*muntin replay FILE --events payments=PATH --state"):
        mt.open(pipeline(), tmp_path, from_now=True)
    replay(pipeline(), tmp_path, {"payments": HISTORY}, memory="64KB")
    check(tmp_path, HISTORY)


@pytest.mark.parametrize("folder", [".", "new"])
def test_a_bad_record_in_the_first_replay_leaves_no_store(tmp_path, folder):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(mt.InputError, match="row 601"):
        replay(pipeline(), tmp_path / folder, {"payments": [*HISTORY, HISTORY[0] | {"shop": "mine"}]})
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


shops = mt.Dimension("shops", key="shop", schema={"shop": int, "city": str}, time="ts", unit="ms", deleted="gone")
refunds = mt.Source("refunds", schema={"user": str, "shop": int}, time="ts", unit="ms")
CITIES = mt.Pipeline(
    "cities", [mt.union(payments, refunds).join(shops).by("user").aggregate(n=mt.count(per="city").over("1d")), shops]
)
SHOPS = [
    {"ts": START, "shop": 1, "city": "Oslo", "gone": False},
    {"ts": START, "shop": 2, "city": "Lima", "gone": False},
    {"ts": START + 20, "shop": 1, "city": "Rome", "gone": False},
    {"ts": START + 40, "shop": 2, "city": "Lima", "gone": True},
]
PAID = [HISTORY[0] | {"ts": START + at, "user": "a", "shop": shop} for at, shop in [(10, 1), (20, 1), (30, 2), (45, 2)]]
REFUNDED = [{"ts": START + 25, "user": "a", "shop": 1}]
ASKED = [{"user": "a", "shop": 1, "ts": START + 50}, {"user": "b", "shop": 2, "ts": START + 50}]
ANSWERS = [{"n_1d": {"Lima": 1, "Oslo": 1, "Rome": 2}, "city": "Rome"}, {"n_1d": {}, "city": None}]


def test_a_union_joined_to_a_dimension_is_the_same_by_simulate_ingest_and_replay(tmp_path):
    history = {"refunds": REFUNDED, "payments": PAID, "shops": SHOPS}
    assert mt.simulate(CITIES, history, ASKED).drop(*ASKED[0]).to_dicts() == ANSWERS
    with mt.open(CITIES, tmp_path / "ingested") as store:
        for source in reversed(history):
            store.ingest(source, history[source])
    replay(CITIES, tmp_path / "at once", history)
    assert replay(CITIES, tmp_path / "at once", history).added == 0
    replay(CITIES, tmp_path / "in steps", {"shops": SHOPS[:2], "payments": PAID[:1]})
    replay(CITIES, tmp_path / "in steps", {"shops": SHOPS[2:], "payments": PAID})
    replay(CITIES, tmp_path / "in steps", {"refunds": REFUNDED})
    for state in ("ingested", "at once", "in steps"):
        with mt.open(CITIES, tmp_path / state) as store:
            assert store.get(ASKED, at=instant(START + 50)) == ANSWERS


def test_a_replay_names_a_source_that_is_left_without_history(tmp_path, caplog):
    replay(CITIES, tmp_path, {"shops": SHOPS, "payments": PAID})
    replay(CITIES, tmp_path, {"refunds": REFUNDED})
    assert caplog.messages == ["the store has no history of 'refunds', so its features start empty"]


def test_a_replay_is_refused_without_a_dimension_that_it_joins_or_a_source_that_it_would_drop(tmp_path):
    with pytest.raises(mt.InputError, match="--events shops=PATH"):
        replay(CITIES, tmp_path, {"payments": PAID})
    replay(CITIES, tmp_path, {"shops": SHOPS, "payments": PAID, "refunds": REFUNDED})
    with pytest.raises(mt.InputError, match="--events refunds=PATH"):
        replay(CITIES, tmp_path, {"shops": SHOPS, "payments": PAID}, replace=True)
