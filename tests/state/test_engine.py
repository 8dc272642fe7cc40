"""What the engine keeps and how, beyond the values, which tests/semantics checks against the oracle."""

import random
import threading

import numpy as np
import pytest

from muntin.columns import key_column
from muntin.errors import StateError, TooEarlyError
from muntin.features.measures import Span
from muntin.state import forecast, layout
from muntin.state.engine import Engine, PageCache, snapshots
from muntin.state.runs import run
from muntin.state.runs.pages import paginate
from muntin.state.storage import MemoryStorage
from muntin.state.words import hashing
from tests.state.support import (
    COUNT,
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    SUM,
    Host,
    batch,
    exact,
    keys_of,
    measure,
    spec_of,
    stepped,
)


def stored_bytes(storage):
    return b"".join(storage.data.values())


def test_a_busy_entity_is_read_from_a_few_pages():
    times = np.arange(400_000) * 100_000
    host = Host(COUNT, SUM, measure("sum", "v", exact(HOUR))).ingest(batch("a", times, v=np.arange(400_000)))
    assert host.read("a", times[-1]) == [399_999, sum(range(399_999)), sum(range(399_999 - 36_000, 399_999))]
    assert host.engine.stats().storage_reads <= 8


def test_an_entity_too_large_for_one_step_is_merged_in_slices_of_time(monkeypatch):
    monkeypatch.setattr("muntin.state.runs.scans._STEP", 4096)
    sizes = []
    monkeypatch.setattr(run, "paginate", lambda table, *rest: sizes.append(len(table.items)) or paginate(table, *rest))
    host, rng = Host(COUNT, SUM, measure("count", span=exact(DAY), per="s")), np.random.default_rng(5)
    times, keys = rng.permutation(240_000), np.where(np.arange(240_000) % 100, "hot", "cold")
    for part in np.split(np.arange(240_000), 4):
        host.ingest(batch(keys[part], times[part], v=part, s=["x"] * len(part)))
    sizes.clear()
    host.settle(fully=True)
    for key, at in ("hot", 240_000), ("hot", 100_001), ("cold", 7_777):
        rows = np.flatnonzero((keys == key) & (times < at))
        assert host.read(key, at) == [len(rows), rows.sum(), {"x": len(rows)}]
    assert max(sizes) < 20_000
    assert sorted(key for frame in host.engine.entities("s") for key in frame[key_column(0)]) == ["cold", "hot"]


def test_a_batch_taken_in_slices_counts_each_id_once(monkeypatch):
    monkeypatch.setattr("muntin.state.engine.ingest._SLICE", 70)
    ids = np.arange(1000) % 600
    events = batch([f"k{i % 3}" for i in ids], ids, id=ids, v=ids)
    assert Host(COUNT, SUM, ids=True).ingest(events).ingest(events).read("k1", HOUR) == [200, sum(range(1, 600, 3))]


def test_entities_whose_hashes_collide_keep_their_own_values(monkeypatch):
    real = hashing.hashes
    monkeypatch.setattr(hashing, "hashes", lambda rows: real(rows) & 3)
    host = Host(SUM)
    for _ in range(7):
        host.ingest(batch([f"k{i}" for i in range(900)], range(900), v=range(900))).settle()
    assert [host.read(f"k{i}", HOUR) for i in (0, 1, 450, 899, 900)] == [[0], [7], [3150], [6293], [0]]


@pytest.mark.parametrize(
    "span", [stepped(DAY, HOUR), Span("hopping", DAY, HOUR), Span("tumbling", DAY), Span("lifetime")]
)
def test_a_stepped_window_stays_under_its_ceiling_whatever_the_events(span):
    host = Host(measure("sum", "v", span), measure("approx_distinct", "v", span, error=0.05), grace=0)
    for day in range(4):
        host.ingest(batch("a", day * DAY + np.arange(0, DAY, 2 * SECOND), v=np.arange(43_200)))
    assert host.settle(fully=True).engine.stats().bytes <= 1.25 * forecast.ceiling_bytes(host.spec)


def test_the_forecast_is_near_the_stored_size():
    rng = np.random.default_rng(1)
    host = Host(COUNT, measure("sum", "v", stepped(7 * DAY, DAY)), measure("last", "s", stepped(7 * DAY, DAY), n=3))
    keys = [f"user-{i:05}" for i in rng.integers(2000, size=80_000)]
    host.ingest(batch(keys, rng.integers(10 * DAY, size=len(keys)), v=range(len(keys)), s=keys))
    expected = 2000 * forecast.entity_bytes(host.spec, 40 / (10 * 86_400))
    assert host.engine.stats().bytes == pytest.approx(expected, rel=0.2)


def test_an_idle_partition_expires_and_frees_its_storage():
    host = Host(COUNT).ingest(batch("a", range(5000)))
    host.engine.advance("s", 3 * DAY)
    host.engine.checkpoint()
    assert host.settle().engine.stats().bytes == 0
    assert list(host.storage.data) == [b"manifest"]


def test_many_small_checkpoints_leave_few_runs():
    host = Host(COUNT)
    for i in range(100):
        host.ingest(batch("a", [i])).settle()
    assert host.read("a", HOUR) == [100]
    assert host.engine.stats().runs < 6


@pytest.mark.parametrize("value", [2**63 - 1, -(2**63)])
def test_an_integer_sum_is_exact_past_64_bits(value):
    host = Host(SUM, measure("sum", "v", per="s"), measure("mean", "v"))
    host.ingest(batch("a", range(3000), v=[value] * 3000, s=["x"] * 3000))
    assert host.read("a", 1) == [value, {"x": value}, pytest.approx(value)]
    assert host.read("a", HOUR) == [3000 * value, {"x": 3000 * value}, pytest.approx(value)]


def test_a_read_from_before_the_frontier_is_refused():
    host = Host(COUNT).ingest(batch("a", [0, HOUR]))
    assert host.read("a", 50 * MINUTE) == [1]
    with pytest.raises(TooEarlyError, match=r"1970-01-01T00:50:00.*simulate"):
        host.read("a", 50 * MINUTE - 1)


class Failing(MemoryStorage):
    def __init__(self, writes):
        super().__init__()
        self.writes = writes

    def write(self, puts, deletes):
        self.writes -= 1
        if self.writes < 0:
            raise OSError("no space")
        super().write(puts, deletes)


def test_a_crash_at_any_write_leaves_the_last_checkpoint_and_no_litter(monkeypatch):
    monkeypatch.setattr("muntin.state.runs.blobs._WRITE", 30_000)
    events, writes, finished = batch([f"k{i}" for i in range(1000)], range(1000)), 0, False
    while not finished:
        storage, writes = Failing(writes), writes + 1
        try:
            host = Host(COUNT, storage=storage)
            for done in range(1, 9):
                host.ingest(events, {"done": done}).settle()
            finished = True
        except OSError:
            storage.writes = 1000
        host = Host(COUNT, storage=storage).settle()
        assert host.read("k7", HOUR) == [(host.engine.position or {"done": 0})["done"]]
        assert len({key[:13] for key in storage.data if key != b"manifest"}) == host.engine.stats().runs
    assert writes > 15


def test_events_applied_while_a_checkpoint_is_written_are_read_once_and_saved_by_the_next():
    host, times = Host(COUNT), iter(range(1000))

    def apply(batches):
        for _ in range(batches):
            host.engine.apply({"s": batch("a", [next(times)])})

    def reopened():
        again = Host(COUNT, storage=host.storage)
        return again.engine.position, again.read("a", HOUR)

    apply(10)
    save, write = host.engine.begin_checkpoint({"at": 10}), host.storage.write
    apply(30)  # enough for unsaved runs to be merged
    host.storage.write = lambda *change: (write(*change), apply(15))
    save()
    host.storage.write, count = write, next(times)
    assert count > 40
    assert host.read("a", HOUR) == [count]
    assert reopened() == ({"at": 10}, [10])
    host.engine.checkpoint({"at": count})
    assert reopened() == ({"at": count}, [count])


def test_rollback_forgets_the_unsaved_events_and_their_frontier():
    host = Host(COUNT).ingest(batch("a", [0]))
    host.engine.apply({"s": batch("a", [1, DAY])})
    host.engine.rollback()
    assert host.read("a", 5) == [1]


def test_damaged_bytes_give_an_error_and_never_a_wrong_value():
    measures = COUNT, measure("last", "s", n=2), measure("approx_distinct", "v", error=0.1)
    host = Host(*measures).ingest(batch("a", range(3000), v=range(3000), s=["text"] * 3000))
    whole, expected, rng, refused = dict(host.storage.data), host.read("a", HOUR), random.Random(1), 0
    for _ in range(300):
        key = rng.choice(sorted(whole))
        at = rng.randrange(len(whole[key]) if rng.random() < 0.7 else 16)
        flipped = whole[key][:at] + bytes([whole[key][at] ^ 1 << rng.randrange(8)]) + whole[key][at + 1 :]
        damaged = rng.choice([flipped, flipped, whole[key][:at], None, rng.choice(list(whole.values()))])
        host.storage.data = {name: value for name, value in (whole | {key: damaged}).items() if value is not None}
        try:
            assert Host(*measures, storage=host.storage).read("a", HOUR) == expected
        except StateError as error:
            assert "damaged" in str(error) or "format" in str(error)
            refused += 1
    assert refused > 30


def test_reads_beside_ingest_and_merges_see_whole_batches():
    host, stop, seen = Host(COUNT, measure("distinct", "v"), cache=PageCache(20_000)), threading.Event(), []

    def read():
        while not stop.is_set():
            seen.append(host.read("a", HOUR))

    def merge():
        while not stop.wait(0.001):
            host.engine.compact()

    threads = [threading.Thread(target=job) for job in (read, merge)]
    for thread in threads:
        thread.start()
    try:
        for i in range(40):
            host.ingest(batch("a", range(300 * i, 300 * i + 300), v=range(300 * i, 300 * i + 300)))
        assert all(thread.is_alive() for thread in threads)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert all(count == distinct and count % 300 == 0 for count, distinct in seen)
    assert host.read("a", HOUR) == [12_000, 12_000]


@pytest.mark.parametrize(
    ("kept", "wanted", "answered"),
    [
        (exact(DAY), exact(HOUR), True),
        (exact(DAY), exact(DAY + 1), False),
        (exact(DAY), stepped(DAY, HOUR), False),
        (exact(3 * DAY), Span("tumbling", DAY), True),
        (stepped(7 * DAY, HOUR), stepped(DAY, 2 * HOUR), True),
        (stepped(7 * DAY, HOUR), stepped(DAY, MINUTE), False),
        (stepped(7 * DAY, HOUR), exact(HOUR), False),
        (stepped(7 * DAY, HOUR), Span("sliding", DAY, HOUR, offset=DAY), False),
        (Span("lifetime"), exact(HOUR), False),
        (exact(DAY), Span("lifetime"), False),
        (Span("tumbling", DAY), Span("tumbling", DAY, tz="Asia/Tokyo"), False),
    ],
)
def test_a_changed_window_is_served_only_if_its_history_is_stored(kept, wanted, answered):
    storage = Host(measure("mean", "v", kept)).ingest(batch("a", [0], v=[3])).storage
    host = Host(measure("sum", "v", wanted), storage=storage)
    assert host.engine.missing == layout.uncovered(layout.describe([spec_of(measure("mean", "v", kept))]), [host.spec])
    if answered:
        assert (host.engine.missing, host.read("a", 1)) == ({}, [3])
    else:
        with pytest.raises(StateError, match="replay"):
            host.read("a", 1)


def test_a_removed_feature_comes_back_only_if_it_missed_no_event():
    storage = Host(COUNT, SUM).ingest(batch("a", [0], v=[3])).storage
    Host(COUNT, storage=storage).engine.checkpoint()
    assert Host(COUNT, SUM, storage=storage).read("a", 9) == [1, 3]
    assert Host(COUNT, storage=storage).ingest(batch("a", [1]).drop("v")).read("a", 9) == [2]
    host = Host(COUNT, SUM, storage=storage)
    assert host.engine.missing == {"s": [SUM]}
    load = host.engine.load("job", only_missing=True)
    load.add("s", batch("a", [0, 1], v=[3, 4]), "all")
    load.install(None)
    assert Host(COUNT, SUM, storage=storage).read("a", 9) == [2, 7]


def test_a_batch_from_a_narrower_declaration_retires_what_it_does_not_feed():
    host = Host(COUNT, SUM).ingest(batch("a", [0], v=[3]))
    host.engine.apply({"s": batch("a", [1]).drop("v")}, layout.lane_ids([spec_of(COUNT)]))
    assert host.engine.missing == {"s": [SUM]}


def test_a_load_is_unseen_until_installed_and_resumes_without_repeating_a_part():
    host = Host(COUNT)
    host.engine.load("job").add("s", batch("a", [0, 1]), "first")
    host = Host(COUNT, storage=host.storage)
    assert host.read("a", 9) == [0]
    load = host.engine.load("job")
    assert load.parts == {"first"}
    load.add("s", batch("a", [0, 1]), "first")
    load.add("s", batch("a", [2]), "second")
    load.install({"job": "done"})
    assert Host(COUNT, storage=host.storage).read("a", 9) == [3]


def test_an_id_counts_once_across_batches_and_reopening():
    host = Host(SUM, ids=True).ingest(batch("a", [5, 5, 6, 7, 7], id=[1, 1, 1, None, None], v=[1, 1, 10, 100, 100]))
    host = Host(SUM, ids=True, storage=host.storage).ingest(batch("a", [5, 5], id=[1, 2], v=[1, 1000]))
    assert (host.read("a", 9), host.engine.stats().duplicates) == ([1211], 1)


def test_an_erased_entity_leaves_no_trace_and_is_not_loaded_again():
    measures = COUNT, measure("count", per="s"), measure("last", "s")
    events = batch(["secret", "kept"], [1, 2], s=["private", "public"], id=[1, 2])
    host = Host(*measures, ids=True).ingest(events)
    host.engine.apply({"s": batch("secret", [3], s=["private"], id=[3])})
    word = keys_of("secret").rows.words.tobytes()
    assert word in stored_bytes(host.storage)
    host.engine.erase(["k"], keys_of("secret"), 10)
    host.engine.checkpoint()
    assert word not in stored_bytes(host.storage)
    host = Host(*measures, ids=True, storage=host.storage)
    load = host.engine.load("again")
    load.add("s", events, "all")
    load.install(None, replace=True)
    assert (host.read("secret", 9), host.read("kept", 9)) == ([0, {}, None], [1, {"public": 1}, "public"])
    assert [frame[key_column(0)].to_list() for frame in host.engine.entities("s")] == [["kept"]]
    host.ingest(batch("secret", [11], id=[4])).engine.erase(["k"], keys_of("secret"), 10)
    assert host.read("secret", 12)[0] == 1


def test_an_exported_entity_answers_as_the_engine_does():
    measures = (
        SUM,
        measure("count", per="s"),
        measure("top_k", "s", n=2, error=0.01),
        measure("count", span=Span("session", DAY, gap=HOUR)),
    )
    rng = random.Random(2)
    host = Host(*measures)
    for _ in range(3):
        times = [rng.randrange(2 * DAY) for _ in range(2000)]
        host.ingest(batch(rng.choices("ab", k=2000), times, v=range(2000), s=rng.choices("xyz", k=2000)))
    asked = ["b", "nobody", "a", "b"]
    columns = snapshots.read(host.spec, host.engine.export("s", keys_of(*asked)), measures, np.full(4, 2 * DAY))
    assert [list(row) for row in zip(*(c.to_list() for c in columns), strict=True)] == [
        host.read(k, 2 * DAY) for k in asked
    ]


def test_moments_give_each_entitys_times_or_the_first_from_a_time_on():
    engine = Host(COUNT).ingest(batch(["a"] * 5000 + ["b"], [*range(0, 10_000, 2), 7])).engine
    owners, times = engine.moments("s", keys_of("b", "a"))
    assert (times[owners == 0].tolist(), sorted(times[owners == 1])) == ([7], list(range(0, 10_000, 2)))
    owners, times = engine.moments("s", keys_of("b", "a"), np.array([8, 4001]))
    assert (set(owners), times.min()) == ({1}, 4002)


@pytest.mark.parametrize("seed", range(3))
def test_unsaved_runs_that_are_merged_beside_later_batches_count_once(seed):
    host, rng, work = Host(SUM), random.Random(seed), None
    host.engine = engine = Engine(host.storage, [host.spec], slack=3)
    for time in range(300):
        engine.apply({"s": batch(["a", "b"], [time, time], v=[1, time])})
        if work and rng.random() < (0.5 if time < 100 else 0.02):  # Later on, `apply` has to merge too.
            work = work()
        work = work or (engine.begin_checkpoint(None) if time in (200, 250) else engine.begin_merge())
        assert [host.read(key, HOUR) for key in "ab"] == [[time + 1], [time * (time + 1) // 2]]
        assert engine.stats().runs < (27 if time < 100 else 150)
