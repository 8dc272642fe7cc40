"""A store written in format 1 opens, whole, and gives the oracle's values. Its bytes are never written again."""

import gzip
import random
from pathlib import Path

import msgspec

import muntin as mt
from muntin.embedded.store import Store
from muntin.planner import build
from muntin.state.storage import MemoryStorage
from tests.support import oracle as o

STORED = Path(__file__).with_name("stored") / "format-1.msgpack.gz"


def events(first, count):
    draw = random.Random(first)
    return [
        {
            "id": number,
            "ts": number * 100_000,
            "k": "busy" if number % 9 else f"quiet {number % 4}",
            "v": int(draw.random() * 90),
            "x": round(draw.random(), 2),
            "s": f"välue {int(draw.random() * 7)}",
        }
        for number in range(first, first + count)
    ]


def aggregates(m):
    stepped = m.Sliding("1d", step="6h")
    return {
        "n": m.count().over("1d", m.Lifetime(), m.Session(gap="30m")),
        "total": m.sum("v").over("1d", m.Tumbling("1d", tz="Asia/Kolkata", name="today")),
        "spread": m.std("x").over(m.Hopping("12h", step="1h")),
        "faded": m.decayed_sum("x", "1h").over(stepped),
        "highest": m.max("x", per="s").over(stepped),
        "recent": m.last(["s", "v"], n=3).over(stepped),
        "kinds": m.distinct("s").over(stepped),
        "about": m.approx_distinct("v", error=0.05).over(stepped),
        "often": m.frequency("s", error=0.01).over(stepped),
        "seen": m.contains("s", 100).over(stepped),
        "top": m.top_k("s", 2).over(stepped),
        "median": m.quantile("x", 0.5).over(stepped),
        "some": m.sample("v", 3).over(stepped),
    }


def store_on(storage):
    schema = {"id": int, "k": str, "v": int, "x": float, "s": str}
    source = mt.Source("events", schema=schema, time="ts", unit="ms", id="id")
    return Store(build(mt.Pipeline("old", [source.where("v >= 0").by("k").aggregate(**aggregates(mt))])), storage)


def test_a_store_in_format_1_is_read_and_added_to():
    """It holds `events(0, 1000)` and `events(1000, 500)`, ingested in turn."""
    storage, old = MemoryStorage(), events(0, 1000) + events(1000, 500)
    storage.data = msgspec.msgpack.decode(gzip.decompress(STORED.read_bytes()))
    with store_on(storage) as store:
        for new in [], old[-2:] + events(1500, 20):
            store.ingest("events", new)
            store.engine.compact(fully=bool(new))
            expected, at = o.Group(old + new, "k", unit="ms", id="id", **aggregates(o)), 1520 * 100_000
            rows = [{"k": key, "s": "välue 3"} for key in ("busy", "quiet 1")]
            assert store.get(rows, at=o.instant(at * 1000)) == [expected.at(row, at) for row in rows]
