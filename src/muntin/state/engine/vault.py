"""What an engine holds, and making it durable: the live stock, a staged load, and the runs that wait to be deleted."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from threading import Lock, RLock
from typing import Any

import msgspec

from muntin.errors import StateError
from muntin.state.engine import erasures, manifest
from muntin.state.engine.erasures import Erasures
from muntin.state.engine.manifest import Manifest, Progress
from muntin.state.engine.stock import Specs, Stock
from muntin.state.runs.blobs import Blobs, Outbox
from muntin.state.runs.cache import PageCache
from muntin.state.runs.run import ID_SIZE, PREFIX, Run
from muntin.state.storage import Storage


@dataclass(frozen=True)
class Staged:
    job: str
    only_missing: bool
    stock: Stock
    parts: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Holdings:
    """`saved_progress` and `position` go with the saved runs; the stock's own progress counts the unsaved ones too."""

    stock: Stock
    saved_progress: dict[str, Progress]
    position: dict[Any, Any] | None
    started: bool
    staged: Staged | None
    erased: Erasures

    def saved_runs(self) -> set[Run]:
        shelves = self.stock.shelves + (self.staged.stock.shelves if self.staged else ())
        return {run for shelf in shelves for run in shelf.saved}

    def manifest(self) -> Manifest:
        staged = None
        if load := self.staged:
            staged = manifest.Staged(load.job, load.only_missing, load.stock.infos(), load.stock.progress, load.parts)
        return Manifest(self.started, self.stock.infos(), self.saved_progress, self.position, staged)


class Vault:
    """Readers take `now` and need no lock. Whoever replaces it holds `lock` from reading it to replacing it."""

    def __init__(self, storage: Storage, specs: Specs, cache: PageCache) -> None:
        self.blobs, self.cache, self.lock = Blobs(storage), cache, RLock()
        self.merging = Lock()
        """Taken before `lock` by whoever removes saved runs."""
        self._writing = Lock()
        found = manifest.read(self.blobs)
        stored_ids = set(self._stored_ids())
        if found is None and stored_ids:
            raise StateError("the stored state is damaged: it has pages but no manifest")
        self._has_manifest, found = found is not None, found or Manifest()
        stock, staged = Stock.open(found.shelves if found.started else (), found.progress, specs, self.blobs), None
        if load := found.staged:
            loaded = Stock.open(load.shelves, load.progress, specs, self.blobs)
            staged = Staged(load.job, load.only_missing, loaded, load.parts)
        self.now = Holdings(stock, found.progress, found.position, found.started, staged, Erasures.read(self.blobs))
        self._orphans = stored_ids - {run.info.id for run in self.now.saved_runs()}
        self._retired: list[tuple[weakref.ref[Run], list[bytes]]] = []

    def _stored_ids(self) -> Iterator[bytes]:
        start = PREFIX
        while key := next(self.blobs.keys(PREFIX, start), None):
            yield key[len(PREFIX) :][:ID_SIZE]
            start = key[: len(PREFIX) + ID_SIZE] + b"\xff" * 16

    def outbox(self, *, to_cache: bool = True) -> Outbox:
        """Pages never go ahead of the first manifest, so its loss cannot be taken for an empty store."""
        if not self._has_manifest:
            Outbox(self.blobs).commit({manifest.KEY: msgspec.msgpack.encode(Manifest())}, ())
            self._has_manifest = True
        return Outbox(self.blobs, self.cache.room_for_new if to_cache else 0)

    def change(self, **changes: Any) -> None:
        """In memory only."""
        with self.lock:
            self.now = replace(self.now, **changes)

    def commit(
        self, outbox: Outbox | None = None, restock: Callable[[Stock], Stock] = lambda same: same, **changes: Any
    ) -> None:
        """Make some changes, together with the pages in the outbox. If it raises, nothing has changed.

        Events may be applied while storage is written, so `restock` is called both before that and after.
        """

        def changed(now: Holdings) -> Holdings:
            return replace(now, stock=restock(now.stock), **changes)

        with self._writing:
            new = changed(self.now)
            last = {manifest.KEY: msgspec.msgpack.encode(new.manifest())}
            if "erased" in changes:
                last[erasures.KEY] = new.erased.encoded()
            unread = [entry for entry in self._retired if entry[0]() is None]
            outbox = outbox or self.outbox()
            outbox.commit(last, [key for _, keys in unread for key in keys])
            self._retired = [entry for entry in self._retired if entry not in unread]
            with self.lock:
                before, after, self.now = self.now.saved_runs(), new.saved_runs(), changed(self.now)
            for run in before - after:
                self.cache.forget(run)
                self._retired.append((weakref.ref(run), run.stored_keys()))
            for run in after - before if outbox.kept else ():
                self.cache.take_new(run, outbox.kept)

    def uncache(self) -> None:
        with self._writing:
            for run in self.now.saved_runs():
                self.cache.forget(run)

    def tidy(self) -> bool:
        """Delete what a crash left behind, and replaced runs that no read still holds. False if one is still held."""
        with self._writing:
            unread = [entry for entry in self._retired if entry[0]() is None]
            orphaned = [key for run in self._orphans for key in self.blobs.keys(PREFIX + run)]
            self.blobs.delete(orphaned + [key for _, keys in unread for key in keys])
            self._orphans, self._retired = set(), [entry for entry in self._retired if entry not in unread]
            return not self._retired
