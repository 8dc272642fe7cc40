"""Published groups, replicas, export and erasure, on real workers and the wall clock."""

import json
import time

import polars as pl
import pytest

import muntin as mt
from muntin.frames import bytes_frame
from muntin.state.keys import Keys
from muntin.topics.cluster import Cluster
from muntin.topics.groups import has_members
from muntin.topics.history.messages import Past, read_message
from muntin.topics.settings import Broker
from scripts.local import wait_until
from tests.history.support import PATIENT, write
from tests.support import kafka
from tests.support import oracle as o
from tests.support.fleet import Fleet

DECLARATION = """
import muntin as mt

clicks = mt.Source("clicks", topic="{name}-clicks", schema={"user": str, "item": int}, time="ts", unit="ms")
items = mt.Dimension("items", topic="{name}-items", key="item", schema={"item": int, "title": str}, time="ts")
user = clicks.by("user").aggregate(
    clicks=mt.count().over("1h", "1d"), top=mt.max("item").over("1d"), seen=mt.frequency("item").over("1d")
)
user = user.publish("{name}-values", every="100ms").publish("{name}-sketches", every="100ms", sketches=True)
pair = clicks.by("user", "item").aggregate(again=mt.count().over("1d"))
everyone = clicks.by().aggregate(total=mt.count().over("1d")).publish("{name}-totals", every="100ms")
pipeline = mt.Pipeline("{name}", [user, pair, everyone, items, mt.Derived(earlier="clicks_1d - clicks_1h")])
"""
HOUR = 3_600_000


def now():
    return time.time_ns() // 1_000_000


def as_stored(user):
    return Keys.from_rows([(user,)], ["str"]).rows.words.tobytes()


def on_disk(worker, user):
    def look():
        return [any(as_stored(user) in path.read_bytes() for path in worker.state.rglob("*") if path.is_file())]

    return worker.until(look, "a look during which no file is deleted")[0]


class Clicks(Fleet):
    def __init__(self, broker, directory):
        super().__init__(broker, directory, DECLARATION)
        self.events = []
        self.create_topic("clicks")
        self.create_topic("items")
        for output in ("values", "totals"):
            self.create_topic(output, config={"cleanup.policy": "compact"})
        self.send("items", [{"ts": "2020-01-01T00:00Z", "item": 7, "title": "lamp"}])

    def click(self, *clicks):
        """Each is a user, an item, and how many milliseconds ago."""
        self.events += (events := [{"user": user, "item": item, "ts": now() - ago} for user, item, ago in clicks])
        self.send("clicks", events)

    def records(self, topic="values"):
        """The values that each user has had, in order."""
        found = {}
        for message in kafka.read_topic(self.broker, self.topic(topic)):
            value = message.value() and json.loads(message.value())
            found.setdefault(json.loads(message.key()).get("user"), []).append(value)
        return found

    def in_changelog(self, user):
        messages = kafka.read_topic(self.broker, f"muntin.{self.name}.g1.changelog")
        latest = {(each.partition(), each.key()): each.value() or b"" for each in messages}
        return any(as_stored(user) in value for value in latest.values())

    def published(self, user, values, topic="values"):
        self.running[0].until(lambda: self.records(topic).get(user, [False])[-1] == values, f"{user} to be {values}")


def values(hour, day, top):
    return {"clicks_1h": hour, "clicks_1d": day, "top_1d": top}


@pytest.fixture
def fleet(broker, tmp_path):
    with Clicks(broker, tmp_path) as clicks:
        yield clicks


def test_an_entity_is_published_when_it_changes_or_expires_and_not_otherwise(fleet):
    fleet.click(("idle", 1, 0), ("idle", 2, 2 * HOUR), ("busy", 3, 0), ("gone", 4, 25 * HOUR))
    worker = fleet.start()
    fleet.published("idle", values(1, 2, 2))
    fleet.published("busy", values(1, 1, 3))
    fleet.click(("idle", 9, 30 * HOUR), ("busy", 5, 0))
    fleet.published("busy", values(2, 2, 5))
    fleet.published(None, {"total_1d": 4}, "totals")

    # The click must be published before it leaves its window, which on a slow machine needs a wider margin.
    for margin in (1_500, 6_000, 24_000, 96_000):
        fleet.click((user := f"fading {margin}", 6, 24 * HOUR - margin))
        expiry = fleet.events[-1]["ts"] + 24 * HOUR
        worker.until(lambda expiry=expiry: now() > expiry, "the click to expire")
        if user in fleet.records():
            break
    fleet.published(user, None)
    assert fleet.records()[user] == [values(0, 1, 6), None]

    worker.kill()
    fleet.click(("busy", 1, 0))
    fleet.start()
    fleet.published("busy", values(3, 3, 5))
    with mt.Replica(fleet.pipeline, fleet.topic("sketches"), fleet.broker, timeout=180) as replica:
        since = time.time()
        fleet.running[0].until(lambda: time.time() - replica.age > since, "every partition to publish again")
    records = fleet.records()
    assert (records["idle"], "gone" in records) == ([values(1, 2, 2)], False)
    assert records["busy"] == [values(1, 1, 3), values(2, 2, 5), values(3, 3, 5)]


def test_a_replica_follows_the_sketches_and_its_age_grows_when_the_fleet_stops(fleet):
    def fresh():
        since = time.time()
        worker.until(lambda: time.time() - replica.age > since, "the replica to catch up")
        group = o.Group(
            fleet.events, "user", unit="ms", clicks=o.count().over("1h"), seen=o.frequency("item").over("1d")
        )
        at = o.instant(now() * 1000)
        found = replica.get(rows, ["clicks_1h", "seen_1d"], at)
        assert found == [group.at(row, at) for row in rows] == fleet.get(rows, ["clicks_1h", "seen_1d"], at)
        return found

    rows = [{"user": user, "item": item} for user in ("ann", "bob", "nobody") for item in range(6)]
    fleet.click(*(("ann" if n % 3 else "bob", n % 5, n * 7 * 60_000) for n in range(150)))
    worker = fleet.start()
    with mt.Replica(fleet.pipeline, fleet.topic("sketches"), fleet.broker, timeout=180) as replica:
        assert fresh()[5]["seen_1d"] == 0
        fleet.click(("ann", 5, 0))
        assert fresh()[5]["seen_1d"] == 1
        at = o.instant(now() * 1000)
        assert replica.get(rows[:1], ["earlier"], at) == fleet.get(rows[:1], ["earlier"], at) != [{"earlier": 0}]
        with pytest.raises(mt.InputError, match="'again_1d' is not of the group"):
            replica.get(rows, ["again_1d"])
        worker.kill()
        stopped = time.time()
        found = replica.get(rows[5:6])
        assert found[0]["seen_1d"] == 1
        assert replica.age >= found.lag_seconds > 0
        assert time.time() - stopped <= replica.age
    with pytest.raises(mt.InputError, match="sketches=True"):
        mt.Replica(fleet.pipeline, fleet.topic("values"), fleet.broker)


def test_an_erased_user_leaves_state_outputs_disk_and_changelog_and_no_replay_brings_them_back(fleet, muntin):
    def export():
        muntin("export", fleet.file, "--broker", fleet.broker, "--out", out := fleet.directory / "out.parquet")
        rows = pl.read_parquet(out).sort("user", "item").to_dicts()
        return [{name: value for name, value in row.items() if value is not None} for row in rows]

    name = "Zq8Wv3Kx"
    fleet.click((name, 7, 0), (name, 8, 2 * HOUR), ("kept", 7, 2 * HOUR))
    fleet.session_timeout = PATIENT
    worker = fleet.start()
    fleet.published(name, values(1, 2, 8))
    shared = [{"total_1d": 3}, {"item": 7, "title": "lamp"}]
    kept = [{"user": "kept", **values(0, 1, 7), "earlier": 1}, {"user": "kept", "item": 7, "again_1d": 1}]
    theirs = [{"user": name, **values(1, 2, 8), "earlier": 1}]
    assert export() == [*shared, *theirs, *({"user": name, "item": item, "again_1d": 1} for item in (7, 8)), *kept]
    worker.stop()
    worker = fleet.start(state=worker.state).ready()
    assert (on_disk(worker, name), fleet.in_changelog(name)) == (True, True)

    assert "Erased" in muntin("erase", fleet.file, f"user={name}", "--broker", fleet.broker)
    assert (on_disk(worker, name), fleet.in_changelog(name)) == (False, False)
    fleet.published(name, None)
    fleet.click((name, 9, HOUR))
    fleet.settle()
    shared[0] = {"total_1d": 4}
    assert export() == [*shared, *kept]

    # The file's part comes over the replay topic, and the rest from the source topic, through intake.
    older = write(fleet.directory / "older.jsonl", fleet.events[1:3])
    muntin("replay", fleet.file, "--events", f"clicks={older}", "--broker", fleet.broker)
    assert export() == [*shared, *kept]
    sent = [read_message(each.value()) for each in kafka.read_topic(fleet.broker, f"muntin.{fleet.name}.g2.replay")]
    cells = {cell for each in sent if isinstance(each, Past) for row in bytes_frame(each.frame).rows() for cell in row}
    assert cells & {name, "kept"} == {"kept"}
    fleet.click((name, 3, 0))
    fleet.published(name, values(1, 1, 3))

    worker.stop()
    cluster = Cluster(Broker(fleet.broker))
    wait_until(lambda: not has_members(cluster.broker, f"muntin.{fleet.name}.g2"), "the worker to have left its group")
    assert "until a worker starts" in muntin("erase", fleet.file, "user=kept", "--broker", fleet.broker)
    fleet.start(state=worker.state)
    assert fleet.get([{"user": "kept", "item": 7}], ["clicks_1d", "again_1d"]) == [{"clicks_1d": 0, "again_1d": 0}]


def test_a_directory_that_missed_an_erasure_is_purged_when_its_worker_starts_again(fleet, muntin):
    fleet.click((name := "Zq8Wv3Kx", 7, 0), *((f"user {number}", 7, 0) for number in range(300)))
    fleet.start().ready().stop()
    absent = fleet.start().ready()
    absent.stop()
    present = fleet.start().ready()
    assert "Erased" in muntin("erase", fleet.file, f"user={name}", "--broker", fleet.broker)
    present.stop()
    assert any(as_stored(name) in path.read_bytes() for path in absent.state.rglob("*.blob"))
    back = fleet.start(state=absent.state).ready()
    back.until(lambda: not on_disk(back, name), "the purge")


def test_an_erasure_reaches_the_pairs_of_a_group_that_is_no_longer_declared(fleet, muntin):
    fleet.click(("Zq8Wv3Kx", 7, 0))
    worker = fleet.start()
    fleet.published("Zq8Wv3Kx", values(1, 1, 7))
    worker.stop()
    fewer = fleet.declare(DECLARATION.replace("[user, pair,", "[user,"))
    fleet.start(file=fewer, state=worker.state).ready()
    assert fleet.in_changelog("Zq8Wv3Kx")
    assert "Erased" in muntin("erase", fewer, "user=Zq8Wv3Kx", "--broker", fleet.broker)
    assert not fleet.in_changelog("Zq8Wv3Kx")


def test_an_erasure_takes_a_row_of_a_dimension_for_good_and_is_no_disagreement(fleet, muntin):
    def served():
        return fleet.get([{"user": "ann", "item": 7}], ["title", "again_1d"])[0]

    fleet.click(("ann", 7, HOUR))
    worker = fleet.start()
    assert served() == {"title": "lamp", "again_1d": 1}
    assert "Erased" in muntin("erase", fleet.file, "item=7", "--broker", fleet.broker)
    assert served() == {"title": None, "again_1d": 0}
    worker.stop()
    worker = fleet.start("--served-log", log := fleet.directory / "log", "--served-sample", 1, state=worker.state)
    assert served() == {"title": None, "again_1d": 0}
    worker.stop()

    events = [word for name in ("clicks", "items") for word in ("--events", f"{name}=kafka:{fleet.topic(name)}")]
    verify = "verify", fleet.file, *events, "--served-log", log, "--broker", fleet.broker
    said = muntin(*verify)
    assert "0 disagree" in said and "2 values are of erased entities" in said

    record, hour = json.loads(log.read_text().splitlines()[0]), 1000 * HOUR
    before = record | {"served_at": record["served_at"] - hour // 60}
    long_after = record | {"at": record["at"] + 48 * hour, "values": {"title": None, "again_1d": 5}}
    for wrong, verdict in (before, "by feature: title 1, again_1d 1"), (long_after, "by feature: again_1d 1\n"):
        log.write_text(json.dumps(wrong))
        assert verdict in muntin(*verify, status=1)
