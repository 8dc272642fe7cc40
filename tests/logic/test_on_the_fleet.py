"""Users' logic in real workers, on Apache Kafka."""

import json
import subprocess
import sys
from types import SimpleNamespace

import polars as pl
import pytest

from muntin.errors import UnavailableError
from muntin.planner import build
from muntin.topics import dead_letters, logic, logic_state
from muntin.topics.cluster import Cluster
from muntin.topics.generations import Registry
from muntin.topics.history import erasures
from muntin.topics.settings import Broker
from scripts.local import wait_until
from tests.logic import ads
from tests.logic.ads import HOUR, MINUTE, SECOND, START, USERS
from tests.support import kafka, oracle
from tests.support.fleet import Fleet

END = START + 9 * HOUR


def send(fleet, events):
    for source, rows in events.items():
        fleet.send(source, rows)


def pass_time(fleet, time):
    """Someone else's events in every partition, which show that nothing earlier is to come."""
    send(fleet, {source: [{"user": "other", "ad": 0, "ts": time}] * 2 for source in ("shown", "clicked")})


def comes_to(fleet, expected, when):
    last = []

    def agrees():
        last[:] = fleet.get(USERS, at=oracle.instant(when))
        return last == expected

    try:
        fleet.running[0].until(agrees, "the expected values", timeout=90)
    except TimeoutError:
        assert last == expected
        raise


def letters(fleet):
    return list(dead_letters.read(Cluster(Broker(fleet.broker)), fleet.name))


@pytest.fixture
def start(broker, tmp_path):
    def fleet_with(wait):
        fleet = Fleet(broker, tmp_path, ads.DECLARATION.replace("{wait}", wait))
        for source in ("shown", "clicked"):
            fleet.create_topic(source)
        return fleet

    return fleet_with


def test_a_replay_hands_over_to_workers_that_count_once_through_a_kill(start, tmp_path):
    events, cuts = ads.history(8), [START + 150 * MINUTE, START + 330 * MINUTE]
    with start("30m") as fleet:
        command = [sys.executable, "-m", "muntin", "replay", fleet.file, "--broker", fleet.broker, "--partitions", "2"]
        for source, rows in ads.between(events, START, cuts[0]).items():
            pl.DataFrame(rows).write_parquet(tmp_path / f"{source}.parquet")
            command += ["--events", f"{source}={tmp_path / source}.parquet"]
        subprocess.run(command, check=True, timeout=300)

        send(fleet, ads.between(events, START + HOUR, cuts[1]))  # the topics overlap the files
        first = fleet.start()
        fleet.settle()
        bad = {"user": "u1", "ad": -1, "ts": cuts[1]}
        fleet.send("clicked", [bad])
        send(fleet, ads.between(events, cuts[1], END))
        first.kill()

        fleet.start()
        pass_time(fleet, END + HOUR)
        comes_to(fleet, ads.expected(events, END + 50 * MINUTE), END + 50 * MINUTE)

        too_late = {"user": "u2", "ad": 3, "ts": cuts[1]}
        fleet.send("clicked", [too_late])
        failed, late = fleet.running[0].until(lambda: len(found := letters(fleet)) == 2 and found, "two dead letters")
    assert "Ignored.on_event failed" in failed.cause
    assert (failed.topic, json.loads(failed.value)["ad"]) == (fleet.topic("clicked"), -1)
    assert "too late" in late.cause
    assert json.loads(late.value) == too_late


def test_a_timer_survives_a_restart_and_fires_with_no_more_events(start):
    """The last event is two seconds before the timer, and only the wall clock can carry the watermark over them."""
    shown = [{"user": "u0", "ad": 1, "ts": START}, {"user": "other", "ad": 1, "ts": START + 10 * MINUTE - 2 * SECOND}]
    with start("1s") as fleet:
        fleet.send("shown", shown, partition=0)
        worker = fleet.start()
        fleet.settle()
        worker.kill()
        fleet.start()
        comes_to(fleet, ads.expected({"shown": shown, "clicked": []}, START + 20 * MINUTE), START + 20 * MINUTE)


def test_a_writer_that_was_replaced_in_the_middle_of_a_transaction_leaves_no_row_and_no_state(start):
    with start("1m") as fleet:
        cluster, plan = Cluster(Broker(fleet.broker)), build(fleet.pipeline)
        generation = Registry(cluster, plan.name).create(plan, 1)
        topic, old = generation.topic_of(plan.sources["ignored"]), logic_state.Writer(cluster, generation)
        with old.saving({b"kept": b"1", b"dropped": b"1"}):
            old.send(topic, b"first")
        with pytest.raises(UnavailableError), old.saving({b"kept": b"stale"}):
            old.send(topic, b"stale")
            old.flush()
            new = logic_state.Writer(cluster, generation)
        with new.saving({b"dropped": None}):
            new.send(topic, b"second")
        logic_state.Writer(cluster, generation)  # a fence waits until the last commit can be read
        assert logic_state.saved(cluster, generation) == {b"kept": b"1"}
        assert [message.value() for message in kafka.read_topic(fleet.broker, topic)] == [b"first", b"second"]


def test_a_backlog_is_put_in_order_across_partitions_and_leaves_out_an_erased_user(start, monkeypatch):
    monkeypatch.setattr(logic, "_MANY_WAITING", 0)
    monkeypatch.setattr(logic, "HEARTBEAT", 0)
    events = ads.history(9)
    with start("30m") as fleet:
        for source, rows in events.items():
            fleet.send(source, rows[len(rows) // 2 :], partition=0)
            fleet.send(source, rows[: len(rows) // 2], partition=1)
        pass_time(fleet, END + HOUR)
        cluster, plan = Cluster(Broker(fleet.broker)), build(fleet.pipeline)
        home = SimpleNamespace(
            plan=plan, cluster=cluster, generation=Registry(cluster, plan.name).choose(plan, False, 1)
        )
        erasures.record(cluster, plan.name, erasures.Erasure(USERS[0], END))
        term = logic.Term(logic.LiveLogic(home, None, 4096, False))
        expected = [0] + [row["ignored_all"] for row in ads.expected(events, END)[1:]]

        def emitted():
            for _ in range(5):
                term.step()
            rows = kafka.read_topic(fleet.broker, home.generation.topic_of(plan.sources["ignored"]))
            users = [json.loads(row.value())["user"] for row in rows]
            counts = [users.count(user["user"]) for user in USERS]
            return sum(counts) >= sum(expected) and counts

        assert wait_until(emitted, "all the timers to fire") == expected
        assert letters(fleet) == []
