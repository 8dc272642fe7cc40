"""The page cache keeps to its capacity, drops the oldest pages first, and leaves no address behind."""

import weakref

import numpy as np

from muntin.state.engine import PageCache
from muntin.state.runs.run import Run, RunInfo, address_of, new_id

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
