"""The engine: one synchronous object for each partition, which applies batches, answers reads and checkpoints."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from muntin.features.measures import Measure
from muntin.state import layout
from muntin.state.engine import shards, snapshots, upkeep
from muntin.state.engine.ingest import Arrivals
from muntin.state.engine.loads import Load
from muntin.state.engine.shelves import Shelf, Stored, crowded
from muntin.state.engine.vault import Vault
from muntin.state.items import FAR
from muntin.state.keys import Keys
from muntin.state.reading import NO_PROBES, Queries, Reading, check_frontier
from muntin.state.results import Columns
from muntin.state.runs.cache import PageCache, no_fetch
from muntin.state.runs.run import Run
from muntin.state.runs.scans import hash_ranges, scan
from muntin.state.spec import StateSpec
from muntin.state.storage import Storage
from muntin.state.words.jit import Ints, Mask

_LARGE = 1 << 16
"""Unsaved runs of this many words are seldom merged before their checkpoint, which comes before there are many."""


def now_us() -> int:
    return time.time_ns() // 1000


class Stats(NamedTuple):
    """`late`, `duplicates` and `storage_reads` count from when the engine was opened."""

    bytes: int
    runs: int
    late: int
    duplicates: int
    newest: dict[str, int]
    frontier: dict[str, int]
    storage_reads: int


class Engine:
    """One thread at a time writes. Any number may read beside it, and one may `compact`.

    `apply` lets `slack` times as many unsaved runs pile up before it merges them, for a host that calls `begin_merge`.
    """

    def __init__(
        self,
        storage: Storage,
        specs: Iterable[StateSpec],
        *,
        cache: PageCache | None = None,
        clock: Callable[[], int] = now_us,
        slack: int = 1,
    ) -> None:
        self._specs, self._clock, self._slack = {spec.id: spec for spec in specs}, clock, slack
        self._vault = Vault(storage, self._specs, cache or PageCache())
        self._lane_ids = frozenset(layout.lane_ids(self._specs.values()))
        self._reading = lru_cache(maxsize=256)(Reading)
        self._late = self._duplicates = 0
        self._handed_out: set[bytes] = set()
        """The unsaved runs that a checkpoint or a merge has begun on."""
        if not self._vault.now.started or not self.missing:
            self.adopt()

    @property
    def position(self) -> dict[Any, Any] | None:
        """What the host passed to the last checkpoint."""
        return self._vault.now.position

    @property
    def unsaved_bytes(self) -> int:
        return 8 * sum(run.info.words for shelf in self._vault.now.stock.shelves for run in shelf.unsaved)

    @property
    def missing(self) -> dict[str, list[Measure]]:
        """The declared measures whose history is not stored, by state."""
        return layout.lacking(self._vault.now.stock.series(), self._specs.values())

    def adopt(self) -> None:
        """Keep the missing measures from now on, with no history."""
        with self._vault.lock:
            stock = self._vault.now.stock
            self._vault.change(stock=stock.holding(stock.new_shelves(self._specs)))

    def apply(self, batches: Mapping[str, pl.DataFrame], fed: Collection[int] | None = None) -> None:
        """Take some states' batches, all or none. They can be read at once, and are durable after a checkpoint.

        `fed` is `layout.lane_ids` of the declaration that made them, if that may not be ours. Lanes that it or we do
        not declare miss these events, so they are retired.
        """
        vault, lanes = self._vault, self._lane_ids if fed is None else self._lane_ids.intersection(fed)
        stock, built, taken = vault.now.stock.fed_only(lanes, self._specs), [], []
        for state, frame in batches.items():
            if state in self._specs and frame.height:
                spec = self._specs[state]
                taken.append(
                    Arrivals(spec, frame, stock.of(state), stock.frontier(state), vault.now.erased, self._seen)
                )
                stock = stock.advanced(spec, taken[-1].newest, self._clock())
                for shelf, new in taken[-1].runs(stock.frontier(state)):
                    many = self._crowded(shelf, self._slack)
                    merged = shelf.merge(many, stock.frontier(state), vault.blobs, None) if many else None
                    built.append((shelf.id, many, (merged, *new)))
        with vault.lock:  # a merge or a checkpoint may have changed the shelves meanwhile
            stock = vault.now.stock.fed_only(lanes, self._specs).reached(stock.progress)
            for shelf_id, old, added in built:
                stock = stock.swapped(shelf_id, old, unsaved=added)
            vault.change(stock=stock, started=True)
        self._late += sum(arrivals.late for arrivals in taken)
        self._duplicates += sum(arrivals.duplicates for arrivals in taken)

    def _crowded(self, shelf: Shelf, slack: int) -> list[Run]:
        """The unsaved runs to merge now. Shelves differ in patience, or one batch would pay for all their merges."""
        free = [run for run in shelf.unsaved if run.info.id not in self._handed_out]
        small = [run for run in free if run.info.words < _LARGE]
        return crowded(small, slack * (1.5 + shelf.id[-1] / 200)) or crowded(free, 8)

    def _seen(self, shelf: Shelf, keys: Keys, times: Ints) -> Mask:
        seen = np.zeros(len(keys), np.bool_)
        seen[self._stored([shelf], keys, times).times(0, times, times + 1, FAR)[0]] = True
        return seen

    def _stored(self, shelves: Sequence[Shelf], keys: Keys, times: Ints, cached: bool = False) -> Stored:
        fetch = no_fetch if cached else self._vault.blobs.get
        return Stored(shelves, Queries.of(keys, times), self._vault.cache, fetch)

    def advance(self, state: str, newest: int) -> None:
        """Learn of an event that went to another partition, so that an idle one expires too."""
        with self._vault.lock:
            self._vault.change(stock=self._vault.now.stock.advanced(self._specs[state], newest, self._clock()))

    def checkpoint(self, position: dict[Any, Any] | None = None) -> None:
        """Make all that was applied durable, in one atomic step with the host's position in its input."""
        self.begin_checkpoint(position)()

    def begin_checkpoint(self, position: dict[Any, Any] | None) -> Callable[[], None]:
        """Gives the work of a checkpoint as of now, for any thread to do.

        Until that has ended, the writer may `apply`, `advance` and `adopt`, and nothing else.
        """
        stock = self._vault.now.stock
        self._handed_out = {run.info.id for shelf in stock.shelves for run in shelf.unsaved}
        return partial(upkeep.save, self._vault, stock, position)

    def begin_merge(self) -> Callable[[], None] | None:
        """Gives the work of merging the unsaved runs that are crowded, if any are, on the terms of a checkpoint's."""
        stock = self._vault.now.stock
        due = [(shelf, many) for shelf in stock.shelves if (many := self._crowded(shelf, 1))]
        self._handed_out = {run.info.id for _, many in due for run in many}
        return partial(upkeep.merge_unsaved, self._vault, stock, due) if due else None

    def rollback(self) -> None:
        """Forget what was applied since the last checkpoint."""
        with self._vault.lock:
            now = self._vault.now
            shelves = tuple(replace(shelf, unsaved=()) for shelf in now.stock.shelves)
            self._vault.change(stock=replace(now.stock, shelves=shelves, progress=now.saved_progress))

    def compact(self, fully: bool = False) -> bool:
        """Do one merge that is due, or with `fully` leave one run on each shelf. False when there was none to do."""
        merged = upkeep.compact(self._vault, fully=fully)
        self._vault.tidy()
        return merged

    def load(self, job: str, only_missing: bool = False) -> Load:
        return Load(self._vault, self._specs, self._clock, self._seen, job, only_missing)

    def drop_unused(self) -> None:
        """Delete the series that are retired, and all that is kept or staged for a state that is not declared."""
        with self._vault.merging:
            if (staged := self._vault.now.staged) and any(it.state not in self._specs for it in staged.stock.shelves):
                staged = None
            self._vault.commit(restock=lambda stock: stock.without_unused(self._specs), staged=staged)

    def uncache(self) -> None:
        """Once its storage is closed, take this engine's pages out of a cache that others go on using."""
        self._vault.uncache()

    def erase(self, names: Sequence[str], keys: Keys, until: int) -> None:
        """Remove entities from every state with these key names, for good: their events up to `until` stay out."""
        upkeep.erase(self._vault, tuple(names), keys, until)

    def read(
        self,
        state: str,
        measures: Sequence[Measure],
        keys: Keys,
        times: Ints,
        probes: Mapping[str, pl.Series] = NO_PROBES,
        cached: bool = False,
    ) -> Columns:
        """One column for each measure, with a value for each key and time.

        With `cached`, it raises `NotCachedError` where it would go to storage.
        """
        stock = self._vault.now.stock
        stored = self._stored(stock.of(state), keys, times, cached)
        check_frontier(stock.frontier(state), measures, stored.queries.times)
        reading = self._reading(self._specs[state], tuple(shelf.series for shelf in stored.shelves), tuple(measures))
        return reading.answer(stored, stored.queries, probes)

    def partial(self, state: str, measures: Sequence[Measure], keys: Keys, at: int, cached: bool = False) -> bytes:
        """This shard's part of a read, for `shards.read`."""
        stock, times = self._vault.now.stock, np.full(len(keys), at)
        check_frontier(stock.frontier(state), measures, times)
        return shards.partial(self._specs[state], self._stored(stock.of(state), keys, times, cached), measures, at)

    def moments(self, state: str, keys: Keys, since: Ints | None = None) -> tuple[Ints, Ints]:
        """Pairs of (index of a key, time of one of its rows or panes). With `since`, which is far cheaper for a busy
        entity, only some of those from each key's time on: always the first."""
        shelves = [shelf for shelf in self._vault.now.stock.of(state) if shelf.series.live]
        lo = np.full(len(keys), -FAR) if since is None else since
        stored, hi = self._stored(shelves, keys, lo), np.full(len(keys), FAR)
        found = [stored.times(index, lo, hi, 1 if since is None else FAR) for index in range(len(shelves))]
        owners, times = np.concatenate([np.empty((2, 0), np.int64), *found], axis=1)
        return owners, times

    def entities(self, state: str) -> Iterator[pl.DataFrame]:
        """The key columns of every entity that has anything stored, a part at a time."""
        spec, shelves = self._specs[state], [s for s in self._vault.now.stock.of(state) if s.series.live and s.runs]
        for hashes in hash_ranges([run for shelf in shelves for run in shelf.runs]):
            found = (scan(shelf.runs, self._vault.blobs, hashes, shelf.family.row_size, FAR) for shelf in shelves)
            frame = pl.concat(keys.to_frame(spec.key_columns, spec.key_types) for keys, _, _ in chain(*found))
            if frame.height:
                yield frame[Keys.of_batch(spec, frame).firsts()] if spec.keys else pl.DataFrame(height=1)

    def export(self, state: str, keys: Keys) -> list[bytes]:
        """Each entity's whole state, for `snapshots.read`."""
        stock, times = self._vault.now.stock, np.zeros(len(keys), np.int64)
        shelves = [shelf for shelf in stock.of(state) if shelf.series.live]
        return snapshots.export(self._stored(shelves, keys, times), stock.frontier(state))

    def stats(self) -> Stats:
        stock = self._vault.now.stock
        words = [run.info.words for shelf in stock.shelves for run in shelf.runs]
        newest = {state: progress.newest for state, progress in stock.progress.items()}
        frontier = {state: progress.frontier for state, progress in stock.progress.items()}
        reads = self._vault.blobs.reads
        return Stats(8 * sum(words), len(words), self._late, self._duplicates, newest, frontier, reads)
