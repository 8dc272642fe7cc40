"""The page cache: what an engine puts in it, and that it keeps to its capacity and leaves no address behind."""

import weakref

import numpy as np
import pytest

from muntin.state.engine import PageCache
from muntin.state.runs.run import Run, RunInfo, address_of, new_id
from tests.state.support import COUNT, HOUR, SUM, Host, batch, keys_of

PAGES, BYTES = 100, 80


def stored_run():
    return Run(RunInfo(new_id(), PAGES * BYTES // 8, 0, 0), np.array([0] + [BYTES // 8] * PAGES))


def test_the_newest_pages_are_kept_within_the_capacity():
    random, cache, runs = np.random.default_rng(0), PageCache(64 * BYTES), [stored_run() for _ in range(3)]
    addresses, order, alive = {}, [], weakref.WeakValueDictionary()

    def load(run, page):
        data = memoryview(blob := np.zeros(BYTES + 16, np.uint8))[16:]
        alive[address_of(data)] = blob
        cache.load([(run, page)], lambda _: [data])
        return address_of(data)

    for _ in range(2000):
        run, page = runs[random.integers(len(runs))], int(random.integers(PAGES))
        if random.random() < 0.01:
            cache.forget(run)
            order = [each for each in order if each[0] is not run]
        else:
            address = load(run, page)
            if (run, page) not in order:
                order.append((run, page))
                addresses[run, page] = address
        crowded = len(order) * BYTES > cache.capacity
        cache.trim()
        held = {(run, page): run.table[page, 0] for run in runs for page in np.flatnonzero(run.table[:, 0]).tolist()}
        assert len(held) >= 60 if crowded else len(held) == len(order)
        order = order[len(order) - len(held) :]
        assert held == {each: addresses[each] for each in order}
        assert set(alive) == set(held.values())
        assert cache.size == BYTES * len(held) <= cache.capacity


def test_reads_are_right_through_a_cache_that_holds_nothing():
    keys = [f"k{i % 3000}" for i in range(30_000)] + ["k0"] * 5000
    host = Host(COUNT, cache=PageCache(0)).ingest(batch(keys, np.arange(len(keys))))
    asked = keys_of(*keys[:3000])
    assert host.engine.read("s", [COUNT], asked, np.full(3000, HOUR))[0].to_list() == [5010] + [10] * 2999


@pytest.mark.parametrize(
    ("was_read", "capacity", "from_storage"), [(True, 64 << 20, False), (False, 64 << 20, True), (True, 1 << 20, True)]
)
def test_what_is_saved_or_merged_stays_cached_if_it_is_small_and_there_are_reads(was_read, capacity, from_storage):
    keys, cache = [f"k{i % 3000}" for i in range(30_000)] + ["k0"] * 5000, PageCache(capacity)
    host = Host(SUM, cache=cache).ingest(batch("first", [0], v=[1]))
    assert not was_read or host.read("first", HOUR) == [1]
    host.ingest(batch(keys, np.arange(len(keys)), v=np.full(len(keys), 2)))
    for step in (lambda: None, lambda: host.settle(fully=True))[: 1 + was_read]:
        step()
        before = host.engine.stats().storage_reads
        assert [host.read(key, HOUR) for key in ("k0", "k1", "k2999")] == [[10_020], [20], [20]]
        assert (host.engine.stats().storage_reads > before) == from_storage


def test_checkpoints_keep_the_cache_within_its_capacity_and_an_engine_can_leave_it():
    cache, keys = PageCache(1 << 20), [f"k{i}" for i in range(1000)]
    host = Host(SUM, cache=cache).ingest(batch("first", [0], v=[1]))
    host.read("first", HOUR)
    for time in range(60):
        host.ingest(batch(keys, np.full(1000, time), v=np.full(1000, 2)))
    assert cache.capacity / 2 < cache.size <= cache.capacity
    host.engine.uncache()
    assert cache.size == 0


def test_the_rows_of_a_busy_entity_are_not_cached_until_an_edge_falls_among_them():
    host = Host(SUM, cache=(cache := PageCache())).ingest(batch("first", [0], v=[1]))
    host.read("first", HOUR)
    host.ingest(batch("busy", range(100_000), v=np.ones(100_000, int)))
    before = host.engine.stats()
    assert cache.size < before.bytes / 50
    assert host.read("busy", HOUR) == [100_000]
    assert host.engine.stats().storage_reads == before.storage_reads
    assert host.read("busy", 50_000) == [50_000]
    assert host.engine.stats().storage_reads > before.storage_reads


def test_a_staged_load_takes_no_room_in_the_cache():
    host = Host(SUM, cache=(cache := PageCache())).ingest(batch("first", [0], v=[1]))
    host.read("first", HOUR)
    before = cache.size
    host.engine.load("job").add("s", batch("second", [0], v=[2]), "part")
    assert cache.size == before > 0
