"""The pages of stored runs that reads have needed, or soon will."""

from collections.abc import Callable, Mapping, Sequence
from threading import Lock
from typing import NoReturn

import numpy as np

from muntin.state.runs.run import Run, address_of, page_key
from muntin.state.words.jit import Ints, zeros
from muntin.turns import give_way

_STEPS = 32
"""A full cache is emptied in about this many steps, since each one looks at every run."""
_AT_ONCE = 64
"""Pages that are taken in between two chances for reads."""

Fetch = Callable[[list[bytes]], list[memoryview]]


class NotCachedError(Exception):
    pass


def no_fetch(keys: list[bytes]) -> NoReturn:
    """For a read that must not go to storage."""
    raise NotCachedError


class _Loaded:
    """One run's pages in memory, and for each the bytes that the cache had ever taken once it had this one."""

    def __init__(self, table: Ints) -> None:
        self.table, self.blobs, self.stamps = table, np.empty(len(table), object), zeros(len(table))

    def drop(self, until: int) -> int:
        """Gives the bytes freed."""
        pages = np.flatnonzero((self.stamps > 0) & (self.stamps <= until))
        self.table[pages, 0] = self.stamps[pages] = 0
        self.blobs[pages] = None
        return 8 * int(self.table[pages, 1].sum())


class PageCache:
    """Shared by any number of engines. The first in is the first out.

    It keeps no small object for a page. Those would settle among the ones that decoding makes and frees for each event,
    spread these over the heap, and slow intake by a third.
    """

    def __init__(self, capacity: int = 128 << 20) -> None:
        self.capacity, self.size = capacity, 0
        self._runs: dict[int, _Loaded] = {}
        self._taken = 0
        self._lock = Lock()

    @property
    def room_for_new(self) -> int:
        """The most to take in from one checkpoint or merge. Every read looks into every run, so the directory of a
        small one is the likeliest to be wanted; but not while nothing that was read is held."""
        return self.capacity // 8 if self.size else 0

    def take_new(self, run: Run, written: Mapping[bytes, memoryview]) -> None:
        """Hold those pages of a run's directory that are among the ones just written."""
        pages = [(run, page) for page in run.directory.tolist() if page_key(run.info.id, page) in written]
        for first in range(0, len(pages), _AT_ONCE):
            give_way()
            self.load(pages[first : first + _AT_ONCE], lambda keys: [written[key] for key in keys])
            self.trim()

    def load(self, wanted: Sequence[tuple[Run, int]], fetch: Fetch) -> None:
        """It may go over its capacity until `trim`, so that one read always fits."""
        found = fetch([page_key(run.info.id, page) for run, page in wanted])
        with self._lock:
            for (run, page), data in zip(wanted, found, strict=True):
                if (loaded := self._runs.get(id(run.table))) is None:
                    loaded = self._runs[id(run.table)] = _Loaded(run.table)
                if not loaded.stamps[page]:
                    address, self._taken = address_of(data), self._taken + len(data)
                    loaded.blobs[page], loaded.stamps[page], run.table[page, 0] = data.obj, self._taken, address
                    self.size += len(data)

    def trim(self) -> None:
        if self.size <= self.capacity:  # Most reads then take no lock.
            return
        with self._lock:
            while self.size > self.capacity:
                oldest = min(it.stamps.min(where=it.stamps > 0, initial=self._taken) for it in self._runs.values())
                until = oldest + max(self.size - self.capacity, self.capacity // _STEPS)
                self.size -= sum(loaded.drop(until) for loaded in self._runs.values())
                self._runs = {name: loaded for name, loaded in self._runs.items() if loaded.stamps.any()}

    def forget(self, run: Run) -> None:
        with self._lock:
            if loaded := self._runs.pop(id(run.table), None):
                self.size -= loaded.drop(self._taken)
