"""`muntin simulate --broker` against the embedded run and the oracle."""

import random
import signal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.fleet.payments import GROUPS, SOURCE, START_MS, STEP_MS, Payments
from tests.history import faulty
from tests.history.support import from_topic, write
from tests.support import kafka
from tests.support import oracle as o

SHOPS = 21
EXPERIMENT = (
    SOURCE
    + GROUPS
    + """
shops = mt.Dimension("shops", key="merchant", schema={"merchant": int, "city": str}, time="ts", unit="ms")
more = payments.join(shops).by("user").aggregate(
    recent=mt.last("amount", n=3).over("1d"),
    cities=mt.count(per="city").over("2h"),
    known=mt.contains("merchant", capacity=100).over("1d"),
    soon=mt.count().over(mt.Ahead("10m")),
)
pipeline = mt.Pipeline("{name}", [user, merchant, everyone, shops, more, mt.Derived(share="spend_1h / takings_1d")])
"""
)
"""The workers run the plain declaration, and know none of this."""


@pytest.fixture(scope="module")
def fleet(broker, tmp_path_factory):
    with Payments(broker, tmp_path_factory.mktemp("simulation"), partitions=4, session_timeout=5) as fleet:
        fleet.start(), fleet.start()
        fleet.pay(900)
        draw = random.Random(3).randrange
        fleet.queries = [
            {"ts": START_MS + draw(900 * STEP_MS), "user": f"u{draw(21)}", "merchant": draw(7), "label": number}
            for number in range(300)
        ]
        shops = [{"ts": START_MS + n * 10**6, "merchant": n % 7, "city": f"c{n % 3}"} for n in range(-7, SHOPS - 7)]
        queries = [*fleet.queries, {"ts": START_MS, "user": None, "merchant": 1, "label": -1}]
        fleet.inputs = [fleet.declare(EXPERIMENT), "--queries", write(fleet.directory / "queries.jsonl", queries)]
        fleet.inputs += ["--events", f"shops={write(fleet.directory / 'shops.jsonl', shops)}"]
        for part in range(3):
            (folder := fleet.directory / "history" / f"part={part}").mkdir(parents=True)
            write(folder / "events.jsonl", fleet.events[300 * part : 300 * (part + 1)])
        fleet.files = "--events", f"payments={fleet.directory / 'history'}"
        fleet.balanced()
        yield fleet


@pytest.fixture
def embedded(fleet, muntin, tmp_path):
    muntin("simulate", *fleet.inputs, *fleet.files, "--out", tmp_path / "embedded.parquet")
    return pl.read_parquet(tmp_path / "embedded.parquet")


def test_the_fleet_writes_the_embedded_file_and_its_live_state_is_untouched(fleet, muntin, embedded, tmp_path):
    muntin("simulate", *fleet.inputs, *fleet.files, "--broker", fleet.broker, "--out", out := tmp_path / "out.parquet")
    assert_frame_equal(pl.read_parquet(out), embedded, check_exact=True)
    user = o.Group(
        fleet.events, "user", unit="ms", spend=o.sum("amount").over("1h"), recent=o.last("amount", 3).over("1d")
    )
    rows = pl.read_parquet(out).select("spend_1h", "recent_1d").to_dicts()
    assert rows == [*(user.at(query, query["ts"]) for query in fleet.queries), {"spend_1h": None, "recent_1d": None}]
    assert all(end > 1 for end in kafka.end_offsets(fleet.broker, fleet.internal("replay")))
    fleet.check()


@pytest.mark.parametrize("kind", ["files", "topic"])
def test_processes_share_the_reading(fleet, muntin, embedded, tmp_path, kind):
    events = (*fleet.files, "--broker", fleet.broker) if kind == "files" else from_topic(fleet)
    command = "simulate", *fleet.inputs, *events, "--out", tmp_path / "out.parquet", "--job", kind
    assert f"Read {(300 if kind == 'files' else 450) + SHOPS} rows" in muntin(*command, "--share", "2/2")
    muntin(*command, "--share", "1/2")
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), embedded, check_exact=True)
    assert "pick a new --job name" in muntin(*command, "--share", "1/2", status=1)


def test_shares_that_disagree_are_refused(fleet, muntin, tmp_path):
    command = "simulate", *fleet.inputs, *from_topic(fleet), "--out", tmp_path / "out.parquet", "--job", "odd"
    muntin(*command, "--share", "2/2", "--since", "2025-01-01T01:00")
    assert "differ" in muntin(*command, "--share", "1/2", status=1)
    assert not (tmp_path / "out.parquet").exists()


def test_a_worker_killed_halfway_through_its_answers_costs_no_row(fleet, muntin, embedded, tmp_path):
    doomed = fleet.start(program=faulty.program("after an answer", tmp_path, armed=False))
    fleet.balanced()
    (tmp_path / "after an answer").touch()
    muntin("simulate", *fleet.inputs, *from_topic(fleet), "--out", tmp_path / "out.parquet")
    assert doomed.wait() == -signal.SIGKILL
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), embedded, check_exact=True)
