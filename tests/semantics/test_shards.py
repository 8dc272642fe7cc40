"""A key spread over several engines, and merged when it is read, has the values of the oracle."""

import random
from itertools import chain

import msgspec
import pytest

import muntin as mt
from muntin.errors import StateError, TooEarlyError
from muntin.planner import build
from muntin.planner.reads import Answer, Lookup, Reader, answer, by_shard, merged
from muntin.replay.history import History
from muntin.state.engine import Engine
from muntin.state.layout import lane_ids
from muntin.state.storage import MemoryStorage
from muntin.topics.batches import split
from tests.semantics.hosts import deliveries, served, simulated
from tests.support import oracle, scenarios
from tests.support.scenarios import DAY, HOUR, SCHEMA, assert_agree

SOURCE = mt.Source("events", schema=SCHEMA, time="ts", unit="us", id="id")


def windows(m):
    return [window for window in scenarios.windows(m) if not isinstance(window, m.Session)]


def sent(value, kind):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=kind)


class Engines:
    """An engine for each partition, written and read as workers do it."""

    def __init__(self, *groups, partitions=4):
        self.plan = build(mt.Pipeline("p", groups))
        self.engines = [Engine(MemoryStorage(), self.plan.states.values()) for _ in range(partitions)]

    def ingest(self, events):
        plan = self.plan
        for state, batch in chain.from_iterable(map(dict.items, History(plan, {"events": events}).batches())):
            for partition, rows in split(plan.states[state], batch, len(self.engines), plan.shards[state]).items():
                self.engines[partition].apply({state: rows})

    def lookups(self, rows, at, features=None):
        read = Reader(self.plan, lambda state: len(self.engines)).prepare(rows, features, at)
        return read, [by_shard(self.plan, lookup, len(self.engines)) for lookup in read.lookups]

    def answers(self, lookups):
        return [sent(answer(self.engines[each.partition], sent(each, Lookup)), Answer) for each in lookups]

    def get(self, rows, at, features=None):
        read, spread = self.lookups(rows, at, features)
        pairs = zip(read.lookups, spread, strict=True)
        return read.finish([merged(self.plan, lookup, self.answers(each)) for lookup, each in pairs])


def ticks(count, step=1_000_000):
    return [{**dict.fromkeys(SCHEMA), "k": "a", "id": n, "i": 2, "ts": n * step} for n in range(count)]


@pytest.mark.parametrize(
    ("seed", "keys", "shards", "options"),
    [(0, ["k"], 3, {}), (1, ["k"], 9, {"per": "c"}), (2, [], 4, {"where": "b"})],
    ids=["by key", "per category, with more shards than partitions", "no key, before the epoch"],
)
def test_every_aggregate_over_every_window_but_sessions(seed, keys, shards, options):
    rng, events = random.Random(seed), scenarios.events(seed)
    fleet = Engines(SOURCE.by(*keys).aggregate(**scenarios.features(mt, over=windows, **options)).shard(shards))
    expected = oracle.Group(events, *keys, id="id", **scenarios.features(oracle, over=windows, **options))
    queries, waiting = scenarios.queries(seed, events, 3), events
    for query in queries:
        at = query["ts"]
        due, waiting = [it for it in waiting if it["ts"] <= at], [it for it in waiting if it["ts"] > at]
        for batch in deliveries(rng, due):
            fleet.ingest(batch)
        rows = [query, query | {"k": "a"}, query | {"k": "a", "s": "a"}, query | {"k": "A"}]
        assert_agree(fleet.get(rows, at), [expected.at(row, at) for row in rows], rows)
    assert all(engine.stats().bytes for engine in fleet.engines)


def test_a_custom_aggregate_is_merged_with_its_own_merge():
    parts = {"lift": lambda v: [v, v], "merge": lambda a, b: [min(a[0], b[0]), max(a[1], b[1])]}
    width = mt.custom("width", returns=int, finish=lambda ends: ends[1] - ends[0], **parts)
    fleet = Engines(SOURCE.by().aggregate(width=width("id").over("10s", "1h")).shard(4))
    fleet.ingest(ticks(100))
    assert fleet.get([{}], 100_000_000) == [{"width_10s": 9, "width_1h": 99}]


def test_a_busy_key_is_spread_evenly_and_each_shard_sends_a_few_panes():
    def features(m):
        over = m.Sliding("2d"), m.Hopping("6h", step="1h"), m.Lifetime()
        return scenarios.features(m, ["count", "var", "last_n", "decayed_sum", "since_last"], lambda m: over)

    rng = random.Random(5)
    events = [each | scenarios.values(rng) for each in ticks(12_000, 20_000_000)]
    fleet, at = Engines(SOURCE.by("k").aggregate(**features(mt)).shard(4)), events[-1]["ts"] + HOUR
    fleet.ingest(events)
    assert_agree(fleet.get([{"k": "a"}], at), [oracle.Group(events, "k", **features(oracle)).at({"k": "a"}, at)], "a")
    sizes = [engine.stats().bytes for engine in fleet.engines]
    assert max(sizes) < 1.2 * min(sizes)
    (lookups,) = fleet.lookups([{"k": "a"}], at)[1]
    assert [len(each.partial) < min(sizes) / 50 for each in fleet.answers(lookups)] == [True] * 4


def test_more_keys_than_one_walk_takes_keep_their_own_values():
    events = [each | {"k": f"k{each['id'] % 5000}", "i": each["id"] % 5000} for each in ticks(15_000, 1000)]
    fleet = Engines(SOURCE.by("k").aggregate(total=mt.sum("i").over("10s", "1h")).shard(2), partitions=2)
    fleet.ingest(events)
    found = fleet.get([{"k": f"k{n}"} for n in range(5000)], 15_000_000)
    assert found == [{"total_10s": 2 * n, "total_1h": 3 * n} for n in range(5000)]


def test_copies_of_an_event_meet_in_one_shard_and_count_once():
    fleet = Engines(SOURCE.by("k").aggregate(n=mt.count().over("1h")).shard(4))
    fleet.ingest(ticks(100))
    fleet.ingest(ticks(100)[:30:-1])
    assert fleet.get([{"k": "a"}, {"k": "nobody"}], 100_000_000) == [{"n_1h": 100}, {"n_1h": 0}]


def test_a_read_before_the_frontier_is_refused():
    fleet = Engines(SOURCE.by().aggregate(n=mt.count().over("1h")).shard(2))
    fleet.ingest(ticks(48, HOUR))
    with pytest.raises(TooEarlyError):
        fleet.get([{}], DAY)


def test_shards_merge_while_only_some_have_retired_a_feature_but_not_if_they_keep_other_panes():
    counts = SOURCE.by().aggregate(n=mt.count().over("1h")).shard(2)
    fleet = Engines(counts, SOURCE.by().aggregate(total=mt.sum("i").over("1h")), partitions=2)
    fewer = Engines(counts, partitions=2)
    fleet.engines[0].apply({}, lane_ids(fewer.plan.states.values()))
    fleet.ingest(ticks(100))
    assert fleet.get([{}], HOUR, ["n_1h"]) == [{"n_1h": 100}]
    with pytest.raises(StateError, match="lacks the history"):
        fleet.get([{}], HOUR, ["total_1h"])
    fleet.engines[0] = fewer.engines[0]
    with pytest.raises(StateError, match="begun by different declarations"):
        fleet.get([{}], HOUR, ["n_1h"])


def test_simulate_and_a_store_ignore_shards_and_a_store_needs_no_replay_when_they_change(tmp_path):
    group, queries = SOURCE.by("k").aggregate(n=mt.count().over("1h")), [{"k": "a", "ts": 100_000_000}]
    sharded = mt.Pipeline("p", [group.shard(4)])
    assert simulated(sharded, {"events": ticks(100)}, queries)[0]["n_1h"] == 100
    assert served(sharded, {"events": ticks(100)}, queries, tmp_path) == [{"n_1h": 100}]
    assert served(mt.Pipeline("p", [group]), {}, queries, tmp_path) == [{"n_1h": 100}]
