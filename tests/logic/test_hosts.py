"""One class gives one output in a simulation, in a replay and in a live store."""

import random
from contextlib import suppress

import pytest

import muntin as mt
from muntin.embedded import replay
from muntin.replay import emitting
from muntin.state.storage import RocksStorage
from tests.logic import ads
from tests.logic.ads import DAY, HOUR, MINUTE, START, USERS
from tests.semantics.hosts import simulated
from tests.support import oracle
from tests.support.scenarios import assert_agree

END = START + 9 * HOUR


class Live:
    """A store with a clock that the test moves."""

    def __init__(self, pipeline, folder, now=START):
        self.pipeline, self.folder, self.now = pipeline, folder, now
        self.store = mt.open(pipeline, folder, clock=lambda: self.now)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    def reopen(self):
        self.store.close()
        self.store = mt.open(self.pipeline, self.folder, clock=lambda: self.now)

    def ingest(self, events):
        for source, rows in events.items():
            self.store.ingest(source, rows)

    def idle(self, duration):
        self.now += duration
        self.store.merge()

    def get(self, when):
        return self.store.get(USERS, at=oracle.instant(when))


@pytest.fixture
def pipeline(tmp_path):
    return ads.declared(tmp_path)


@pytest.mark.parametrize("seed", range(2))
def test_simulated_time_fires_timers_between_events_and_after_the_last(pipeline, seed, monkeypatch):
    monkeypatch.setattr(emitting, "_SLICE", 7)
    monkeypatch.setattr(emitting, "_STRIDE", 40)
    events = ads.history(seed)
    times = [START + HOUR, START + 3 * HOUR + 1, START + 245 * MINUTE, END, END + DAY]
    queries = [user | {"ts": time} for time in times for user in USERS]
    expected = [row for time in times for row in ads.expected(events, time)]
    assert_agree(simulated(pipeline, events, queries, seed), expected, queries)


def test_a_live_store_puts_events_in_order_through_restarts_and_fires_timers_when_idle(tmp_path):
    events, rng = ads.history(2), random.Random(2)
    with Live(ads.declared(tmp_path, wait="1h"), tmp_path / "state") as live:
        for start in range(START, END, 30 * MINUTE):
            live.now = start + 30 * MINUTE
            for source, rows in rng.sample(list(ads.between(events, start, live.now).items()), 2):
                live.ingest({source: rows[len(rows) // 2 :]})
                live.ingest({source: rows[: len(rows) // 2]})
            if rng.random() < 0.3:
                live.reopen()
        live.reopen()
        live.idle(3 * HOUR)
        assert live.get(END) == ads.expected(events, END)
        assert live.store.dead_letters() == []


def test_history_from_long_ago_is_not_late_and_a_backlog_may_follow_a_long_stop(pipeline, tmp_path):
    events = ads.history(3)
    with Live(pipeline, tmp_path / "state", now=START + 400 * DAY) as live:
        live.ingest(ads.between(events, START, START + 4 * HOUR))
        live.store.close()
        live.now += DAY
        live.reopen()
        live.idle(MINUTE // 2)
        live.ingest(ads.between(events, START + 4 * HOUR, END))
        live.idle(2 * HOUR)
        assert live.get(END) == ads.expected(events, END)


def test_a_replay_hands_its_timers_to_the_next_replay_and_to_the_live_store(pipeline, tmp_path):
    events, cuts = ads.history(4), [START + 200 * MINUTE, START + 400 * MINUTE]
    replay(pipeline, tmp_path / "state", ads.between(events, START, cuts[0]))
    for _ in range(2):
        replay(pipeline, tmp_path / "state", ads.between(events, START, cuts[1]))
    with Live(pipeline, tmp_path / "state", now=END) as live:
        replayed = max(row["ts"] for rows in ads.between(events, START, cuts[1]).values() for row in rows)
        assert live.get(replayed) == ads.expected(events, replayed)
        live.ingest(ads.between(events, cuts[1], END))
        live.idle(2 * HOUR)
        assert live.get(END) == ads.expected(events, END)


def test_an_edited_class_is_refused_until_its_history_is_replayed(pipeline, tmp_path):
    events = ads.history(5)
    replay(pipeline, tmp_path / "state", events)
    edited = ads.declared(tmp_path, edit=("self.in_a_row += 1", "self.in_a_row += 2"))
    with pytest.raises(mt.StateError, match=r"ignored_1h.*--events shown=PATH --events clicked=PATH"):
        mt.open(edited, tmp_path / "state")
    with pytest.raises(mt.StateError, match="--replace"):
        replay(edited, tmp_path / "state", events)
    replay(edited, tmp_path / "state", events, replace=True)
    with Live(edited, tmp_path / "state", now=END) as live:
        when = events["shown"][-1]["ts"]
        assert live.get(when) == [row | {"streak_all": 2 * row["streak_all"]} for row in ads.expected(events, when)]


def test_an_event_too_late_for_the_order_is_set_aside_and_still_counts_elsewhere(pipeline, tmp_path):
    with Live(pipeline, tmp_path / "state") as live:
        live.ingest({"shown": [{"user": "u0", "ad": 1, "ts": START}]})
        live.idle(5 * MINUTE)
        live.ingest({"shown": [{"user": "u0", "ad": 2, "ts": START + MINUTE}]})
        live.reopen()
        live.idle(HOUR)
        [row, *_], [letter] = live.get(live.now), live.store.dead_letters()
    assert (row["shown_all"], row["ads_all"]) == (2, [1])
    assert letter["record"] == {"user": "u0", "ad": 2, "kind": "shown", "ts": oracle.instant(START + MINUTE)}
    assert "too late for 'ignored'" in letter["cause"]


def test_an_exception_names_the_method_and_the_record_and_costs_only_that_record(pipeline, tmp_path):
    events, bad = ads.history(6), {"user": "u1", "ad": -1, "ts": START + HOUR}
    spoiled = events | {"clicked": [*events["clicked"], bad]}
    message = r"Ignored.on_event failed with ValueError: no such ad, on the record .*'ad': -1.*'user': 'u1'"
    with pytest.raises(mt.InputError, match=message):
        mt.simulate(pipeline, spoiled, [{"user": "u1", "ts": END}])
    with pytest.raises(mt.InputError, match=message):
        replay(pipeline, tmp_path / "state", spoiled)
    with Live(pipeline, tmp_path / "state", now=END) as live:
        live.ingest(spoiled)
        live.idle(2 * HOUR)
        assert live.get(END) == ads.expected(events, END)
        [letter] = live.store.dead_letters()
    assert (letter["stream"], letter["ts"], letter["record"]["ad"]) == ("ignored", oracle.instant(bad["ts"]), -1)


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize("write", range(1, 4))
def test_a_failure_at_any_write_counts_an_ingest_wholly_or_not_at_all(pipeline, tmp_path, monkeypatch, write, reopen):
    events, real, left = ads.history(7, 60), RocksStorage.write, [write]

    def failing(storage, puts, deletes):
        left[0] -= 1
        if left[0] <= 0:
            raise mt.StateError("the disk is full")
        real(storage, puts, deletes)

    with Live(pipeline, tmp_path / "state", now=END) as live:
        live.ingest({"clicked": events["clicked"]})
        with monkeypatch.context() as patch:
            patch.setattr(RocksStorage, "write", failing)
            taken = False
            with suppress(mt.StateError):
                live.ingest({"shown": events["shown"]})
                taken = True
            if reopen:
                live.store.close()
        if reopen:
            live.reopen()
        if not taken:
            live.ingest({"shown": events["shown"]})
        live.idle(3 * HOUR)
        live.reopen()
        live.idle(HOUR)
        assert live.get(END) == ads.expected(events, END)


def test_erasing_an_entity_takes_its_timers_and_waiting_events(pipeline, tmp_path):
    with Live(pipeline, tmp_path / "state") as live:
        live.ingest({"shown": [user | {"ad": 1, "ts": START} for user in USERS]})
        live.idle(5 * MINUTE)
        live.ingest({"shown": [user | {"ad": 2, "ts": live.now} for user in USERS]})
        live.store.erase({"user": "u0"})
        live.reopen()
        live.idle(HOUR)
        assert [row["ignored_all"] for row in live.get(live.now)] == [0, 2, 2, 2]


def test_an_emitted_source_takes_no_events_and_needs_those_that_it_is_made_from(pipeline, tmp_path):
    with pytest.raises(mt.InputError, match="--events clicked=PATH"):
        mt.simulate(pipeline, {"shown": []}, [{"user": "u0", "ts": END}])
    with Live(pipeline, tmp_path / "state") as live, pytest.raises(mt.InputError, match="made from those of"):
        live.ingest({"ignored": [{"user": "u0", "ts": START}]})
