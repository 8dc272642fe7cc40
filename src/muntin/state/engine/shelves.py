"""A shelf is one series' runs. This is how they are read, merged and aged."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from muntin.features.measures import Span
from muntin.state import items as item
from muntin.state.edges import possible_edges, reach
from muntin.state.families.base import Family, Lane
from muntin.state.folding import fold
from muntin.state.items import FAR
from muntin.state.keys import Keys, in_order
from muntin.state.layout import Series
from muntin.state.reading import Queries, Selection
from muntin.state.runs import walk
from muntin.state.runs.blobs import Blobs, Outbox
from muntin.state.runs.cache import Fetch, PageCache
from muntin.state.runs.run import Run, build_run, save_run
from muntin.state.runs.scans import hash_ranges, scan
from muntin.state.runs.walk import Output
from muntin.state.tables import Table, collate
from muntin.state.words import hashing
from muntin.state.words.jit import Ints, Mask, zeros
from muntin.state.words.ragged import beside, of_columns, spread

FAN_IN = 6
"""Runs are merged when this many have about the same size. More means less rewriting, and more runs to read."""

_SMALLEST_TIER = 1 << 10
_WINDOWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Shelf:
    id: bytes
    state: str
    series: Series
    family: Family
    lane_ids: tuple[tuple[Lane, int], ...]
    saved: tuple[Run, ...] = ()
    unsaved: tuple[Run, ...] = ()

    @cached_property
    def runs(self) -> tuple[Run, ...]:
        return self.saved + self.unsaved

    @cached_property
    def described(self) -> Ints:
        return np.array([run.described for run in self.runs], np.int64).reshape(-1, 6)

    def build(self, table: Table, frontier: int) -> Run | None:
        """A run in memory, folded at the frontier."""
        return build_run([fold(table, self.family, possible_edges(self.series.spans, frontier))], self.family, None)

    def save(self, held: Sequence[Run], frontier: int, blobs: Blobs, outbox: Outbox) -> Run | None:
        """Send some runs that are in memory to the outbox, as one."""
        return save_run(held[0], outbox) if len(held) == 1 else self.merge(held, frontier, blobs, outbox)

    def merge(
        self,
        chosen: Sequence[Run],
        frontier: int,
        blobs: Blobs,
        outbox: Outbox | None,
        keep: Callable[[Keys], Mask] | None = None,
    ) -> Run | None:
        """One run with what the chosen ones hold, folded at the frontier, and only for the keys to `keep`."""
        edges = possible_edges(self.series.spans, frontier)
        chosen = sorted((run for run in chosen if run.info.newest >= edges[0, 0]), key=lambda run: run.info.oldest)

        def tables() -> Iterator[Table]:
            for hashes in hash_ranges(chosen):
                for found in scan(chosen, blobs, hashes, self.family.row_size):
                    table = collate(*found, under_entities=self.series.per is not None)
                    yield fold(table.only(keep(table.keys)) if keep else table, self.family, edges)

        return build_run(tables(), self.family, outbox)

    def due(self, frontier: int) -> list[Run]:
        """The saved runs to merge next: those that have half expired, or else a crowded tier."""
        furthest = max(map(reach, self.series.spans))
        aged = [run for run in self.saved if (run.info.oldest + run.info.newest) // 2 < frontier - furthest]
        return (aged if furthest < FAR else []) or crowded(self.saved)


def crowded(held: Sequence[Run], patience: float = 1) -> list[Run]:
    """The runs of the smallest tier that has `patience` times `FAN_IN` or more, and any smaller ones."""
    if len(held) < patience * FAN_IN:
        return []
    tiers = [int(math.log(max(run.info.words / _SMALLEST_TIER, 1), FAN_IN)) for run in held]
    full = min((tier for tier in set(tiers) if tiers.count(tier) >= patience * FAN_IN), default=-1)
    return [run for run, tier in zip(held, tiers, strict=True) if tier <= full]


class Stored:
    """Shelves as the history of some queries."""

    def __init__(self, shelves: Sequence[Shelf], queries: Queries, cache: PageCache, fetch: Fetch) -> None:
        self.shelves, self.queries, self._cache, self._fetch = shelves, queries, cache, fetch

    def select(self, series: int, spans: Sequence[Span], lo: Ints, hi: Ints, gap: int = 0) -> Iterator[Selection]:
        shelf, windows = self.shelves[series], np.empty((*lo.shape, 4), np.int64)
        windows[..., 0], windows[..., 1], windows[..., 2] = self.queries.entities, lo, hi
        windows = windows.reshape(-1, 4)
        copies = np.arange(len(windows) + 1)
        if lo.shape[1] > 1:  # equal windows are read and merged once
            copies = np.flatnonzero(np.r_[True, (windows[1:, :3] != windows[:-1, :3]).any(axis=1), True])
            windows = windows[copies[:-1]]
        for first, ends, out in self.walk(shelf, windows, gap):
            mine = copies[first : first + len(ends) + 1]
            yield _by_category(out, mine) if shelf.series.per else _by_window(out, ends, mine, ordered=gap > 0)

    def times(self, series: int, lo: Ints, hi: Ints, detail: int) -> Ints:
        """Two rows: a query's place as it was asked, and a time of its entity's in its `[lo, hi)`."""
        order, found = self.queries.order, []
        windows = np.stack([self.queries.entities, lo[order], hi[order], order], axis=1)
        for first, ends, out in self.walk(self.shelves[series], windows, detail):
            found.append(
                (np.repeat(order[first : first + len(ends)], np.diff(ends, prepend=0)), item.times_of(out.items()))
            )
        return np.concatenate(found, axis=1)

    def walk(self, shelf: Shelf, windows: Ints, detail: int) -> Iterator[tuple[int, Ints, Output]]:
        """Rows of (key, lo, hi, _), a part at a time: its first window, where each one's items end, and the items."""
        keys, room = self.queries.keys, min(max(1 << 14, 64 * len(windows)), 1 << 19)
        first, part = 0, windows[:_WINDOWS_AT_ONCE]
        while True:
            out = Output.with_room(room)
            asked = keys.rows.words, keys.rows.offsets, keys.hashes, part
            done = walk.gather(shelf.described, *asked, shelf.family.row_size, detail, *out, zeros(len(shelf.runs)))
            if len(missing := out.missing_pages()):
                wanted = [(shelf.runs[run], page) for run, page in set(map(tuple, missing.tolist()))]
                self._cache.load(wanted, self._fetch)
                part = part[: max(done, 1)]
            elif out.full and (not done or room < 1 << 19):
                room *= 8
            else:
                self._cache.trim()
                yield first, part[:done, 3], out
                first += done
                if not len(part := windows[first : first + _WINDOWS_AT_ONCE]):
                    return


def _by_window(out: Output, ends: Ints, copies: Ints, *, ordered: bool) -> Selection:
    items, bounds = out.items(), zeros(len(ends) + 1)
    bounds[1:] = ends
    lo, hi, windows = bounds[:-1], bounds[1:], np.arange(copies[0], copies[-1])
    if ordered:
        items = items.take(in_order(np.repeat(np.arange(len(ends)), hi - lo), len(ends), item.times_of(items))[0])
    if len(windows) > len(ends):
        lo, hi = np.repeat(lo, np.diff(copies)), np.repeat(hi, np.diff(copies))
    return Selection(items, lo, hi, windows)


def _by_category(out: Output, copies: Ints) -> Selection:
    walked, bounds, categories = out.found()
    pairs = beside(of_columns(walked), categories)
    ids, firsts = hashing.intern(pairs, hashing.hashes(pairs))
    order, bounds = in_order(np.repeat(ids, np.diff(bounds)), len(firsts), zeros(bounds[-1]))
    windows, repeated = spread(copies[walked[firsts]], copies[walked[firsts] + 1])
    rows = np.repeat(np.arange(len(firsts)), np.diff(repeated))
    return Selection(out.items().take(order), bounds[rows], bounds[rows + 1], windows, categories.take(firsts[rows]))
