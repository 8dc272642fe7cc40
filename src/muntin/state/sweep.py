"""Point-in-time values from a batch of events: sort events and queries by (entity, time), then pass over both once."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from muntin.columns import AVAILABLE, ID
from muntin.features.measures import Measure, Span
from muntin.state import availability
from muntin.state.families.base import Batch
from muntin.state.items import FAR, times_of
from muntin.state.keys import Keys, inverse
from muntin.state.layout import Series, arrange, family_of
from muntin.state.reading import NO_PROBES, Queries, Reading, Selection
from muntin.state.results import Column, concat
from muntin.state.spec import StateSpec
from muntin.state.tables import Sorted, identities, repeats
from muntin.state.threads import in_parallel
from muntin.state.words.hashing import Directory
from muntin.state.words.jit import Ints, kernel, step
from muntin.state.words.ragged import Ragged, cut, of_columns

_CHUNK = 1 << 16
_PART = 1 << 17
_MOST_PARTS = 48


def sweep(
    spec: StateSpec,
    measures: Sequence[Measure],
    batch: pl.DataFrame,
    keys: Keys,
    times: Ints,
    probes: Mapping[str, pl.Series] = NO_PROBES,
) -> list[Column]:
    """One column for each measure, with a value for each key and time. Nothing need be sorted.

    A large batch is shared out by entity, in parts that fit the processor's cache and run on all its cores.
    """
    queries, series = Queries.of(keys, times), arrange(spec, measures)
    reading, directory = Reading(spec, series, measures), Directory(queries.keys.rows, queries.keys.hashes)
    if ID in spec.types and AVAILABLE in batch.columns:
        batch = batch.sort(AVAILABLE, maintain_order=True)  # of an event's copies, the first known counts
    shares = np.linspace(0, len(times), min(batch.height // _PART, _MOST_PARTS) + 1, endpoint=False)
    cuts = np.append(np.unique(queries.bounds.searchsorted(shares)), len(queries.keys))
    part_of = np.append(np.repeat(np.arange(len(cuts) - 1, dtype=np.int8), np.diff(cuts)), np.int8(-1))
    values = batch.drop(spec.key_columns).rechunk()

    def place(start: int) -> list[NDArray[np.int32]]:
        """For each part, two rows: its events in one chunk of the batch, and their entities."""
        theirs = Keys.of_batch(spec, batch.slice(start, _CHUNK))
        entities = directory.find(theirs.rows, theirs.hashes)
        parts = part_of[entities]
        order = parts.argsort(kind="stable")
        placed = np.array([start + order, entities[order]], np.int32)
        starts = parts[order].searchsorted(np.arange(len(cuts), dtype=np.int8))
        return [placed[:, first:end] for first, end in pairwise(starts.tolist())]

    def answer(part: int) -> Sequence[Column]:
        rows, entities = np.concatenate([chunk[part] for chunk in chunks], axis=1)
        asked, places = queries.of_entities(cuts[part], cuts[part + 1])
        events = _Events(spec, series, values[rows.view(np.uint32)], entities - cuts[part], asked)
        return reading.answer(events, asked, {name: probe[places] for name, probe in probes.items()})

    chunks = in_parallel(place, range(0, max(batch.height, 1), _CHUNK))
    answers, places = zip(*in_parallel(answer, range(len(cuts) - 1)), strict=True), inverse(queries.order)
    return in_parallel(lambda columns: concat(columns).take(places), answers)


class _Events:
    """The events of the entities that are asked about, with each one's place among the queries' keys."""

    def __init__(
        self, spec: StateSpec, series: Sequence[Series], frame: pl.DataFrame, entities: Ints, queries: Queries
    ) -> None:
        self._spec, self._series, self._queries = spec, series, queries
        self._batch = batch = Batch(frame)
        if ID in spec.types:
            entities[repeats(batch, identities(batch, of_columns(entities), spec.types[ID]))] = -1
        self._sorted = Sorted.of(batch, entities, queries.keys)
        known = frame[AVAILABLE].fill_null(-FAR).to_numpy() if AVAILABLE in frame.columns else None
        self._known = known if known is not None and (known > batch.times).any() else None
        self._lifted: tuple[int, Sorted, Ints, Ragged, Ints] | None = None

    def _lift(self, index: int) -> tuple[Sorted, Ints, Ragged, Ints]:
        """A series' events, the entity that each key belongs to, the items and their times. The last one is kept."""
        if self._lifted is None or self._lifted[0] != index:
            series, batch, self._lifted = self._series[index], self._batch, None
            events, owners = self._sorted.counted(batch, series), np.arange(len(self._sorted.keys))
            if series.per:
                events, owners = events.by_category(batch, series.per)
            items = family_of(series, self._spec.customs).lift(batch, events.rows)
            self._lifted = index, events, owners, items, times_of(items)
        return self._lifted[1:]

    def select(self, series: int, spans: Sequence[Span], lo: Ints, hi: Ints, gap: int = 0) -> Iterator[Selection]:
        events, _, _, times = self._lift(series)
        if self._known is None:
            yield self._windows(series, lo, hi, 0)
            return
        asked_at, known = self._queries.times, self._known[events.rows]
        family = family_of(self._series[series], self._spec.customs)
        for row, span in enumerate(spans):
            # A late event can join two sessions, so their starts do not only move forward.
            starts = asked_at - span.length if span.kind == "session" else lo[row]
            whole = self._windows(series, starts[None], hi[row, None], row)
            queries = whole.windows - row * len(asked_at)
            if span.kind == "ahead":
                yield whole
            elif span.kind == "session":
                yield from availability.one_by_one(whole, known, asked_at[queries], times, lo[row, queries])
            else:
                yield from availability.by_tiers(whole, known, asked_at[queries], family)

    def _windows(self, series: int, lo: Ints, hi: Ints, first_row: int) -> Selection:
        events, owners, items, times = self._lift(series)
        per, found = self._series[series].per is not None, np.empty((4, lo.size), np.int64)
        while (count := _ranges(times, events.bounds, owners, self._queries.bounds, lo, hi, per, found)) > len(
            found[0]
        ):
            found = np.empty((4, count), np.int64)
        starts, ends, windows, keys = found[:, :count]
        categories = None
        if per:
            skipped = self._queries.keys.rows.sizes[owners]
            rows = events.keys.rows
            categories = cut(rows.words, (rows.starts + skipped)[keys], (rows.sizes - skipped)[keys])
        return Selection(items, starts, ends, windows + first_row * lo.shape[1], categories)


@step
def _first_after(values: Ints, row: int, left: int, right: int, value: int) -> int:
    while left < right:
        middle = (left + right) >> 1
        if values[row, middle] > value:
            right = middle
        else:
            left = middle + 1
    return left


@kernel
def _ranges(times: Ints, bounds: Ints, owners: Ints, asked: Ints, lo: Ints, hi: Ints, sparse: bool, found: Ints) -> int:
    """Fill columns of (first item, end, window, key), as many as fit, and count them. `sparse` skips empty windows."""
    count = 0
    for row in range(len(lo)):
        for key in range(len(owners)):
            start = end = bounds[key]
            query, last = asked[owners[key]], asked[owners[key] + 1]
            while query < last:
                while end < bounds[key + 1] and times[end] < hi[row, query]:
                    end += 1
                while start < end and times[start] < lo[row, query]:
                    start += 1
                if sparse and start == end:
                    query = _first_after(hi, row, query, last, times[end]) if end < bounds[key + 1] else last
                    continue
                if count < found.shape[1]:
                    found[0, count], found[1, count] = start, end
                    found[2, count], found[3, count] = row * lo.shape[1] + query, key
                count += 1
                query += 1
    return count
