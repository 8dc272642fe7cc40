"""Many entities' items in memory, in (hash, time) order: made from a batch, or collated from runs."""

from typing import NamedTuple

import numpy as np

from muntin.columns import ID
from muntin.state.families.base import ALWAYS, Batch, Condition, Family, Input
from muntin.state.items import FAR
from muntin.state.keys import Keys, in_order
from muntin.state.layout import Series
from muntin.state.words.encoding import present
from muntin.state.words.jit import Ints, Mask, brief_kernel, empty, let_go, step, take_back, variable, zeros
from muntin.state.words.ragged import Ragged, beside, bounds_of, copy_rows, of_columns


class Table(NamedTuple):
    """Entity `e` has `items[bounds[e]:bounds[e + 1]]`."""

    keys: Keys
    bounds: Ints
    items: Ragged

    def only(self, wanted: Mask) -> "Table":
        if wanted.all():
            return self
        entities = np.flatnonzero(wanted)
        items, bounds = self.items.stretches(self.bounds[entities], self.bounds[entities + 1])
        return Table(self.keys.take(entities), bounds, items)


class Sorted(NamedTuple):
    """A batch's events by (entity, time): `rows[bounds[e]:bounds[e + 1]]` are entity `e`'s."""

    keys: Keys
    bounds: Ints
    rows: Ints

    @classmethod
    def of(cls, batch: Batch, entities: Ints, keys: Keys) -> "Sorted":
        """`entities` gives each event's place among `keys`, or -1 to leave it out."""
        rows, bounds = in_order(entities, len(keys), batch.times)
        return cls(keys, bounds, rows)

    def counted(self, batch: Batch, series: Series) -> "Sorted":
        """The events that any of the series' lanes counts."""
        conditions = {lane.condition for lane in series.live}
        if ALWAYS in conditions and not series.per:
            return self
        counted = np.logical_or.reduce([batch.meets(each) for each in conditions])
        if series.per:
            counted &= batch.meets(Condition(series.per.name, None, None))
        if counted.all():
            return self
        kept = counted[self.rows]
        return Sorted(self.keys, bounds_of(kept)[self.bounds], self.rows[kept])

    def by_category(self, batch: Batch, per: Input) -> tuple["Sorted", Ints]:
        """Each category of each entity as an entity of its own, and the entity that it belongs to."""
        owners = np.repeat(np.arange(len(self.keys)), np.diff(self.bounds))
        whole = beside(self.keys.rows.take(owners), batch.encoded([per]).take(self.rows))
        ids, keys = Keys(whole, self.keys.hashes[owners]).distinct(under_entities=True)
        order, bounds = in_order(ids, len(keys), batch.times[self.rows])
        return Sorted(keys, bounds, self.rows[order]), owners[order[bounds[:-1]]]

    def lifted(self, batch: Batch, family: Family) -> Table:
        return Table(self.keys, self.bounds, family.lift(batch, self.rows))


def identities(batch: Batch, keys: Ragged, id_type: str) -> Keys:
    """An event's key and id, as a key."""
    return Keys.of_parts([keys, batch.encoded([Input(ID, id_type)], nullable=True)], len(keys))


def repeats(batch: Batch, ids: Keys) -> Mask:
    """The events that have the key, id and time of an earlier one in the batch."""
    repeated = present(batch.frame[ID]).copy()
    repeated[Keys.of_parts([ids.rows, of_columns(batch.times)], len(ids)).firsts()] = False
    return repeated


def collate(keys: Keys, bounds: Ints, items: Ragged, *, under_entities: bool) -> Table:
    """A table from stretches of items, each in time order, several of which may have the same key."""
    ids, distinct = keys.distinct(under_entities=under_entities)
    order, groups = in_order(ids, len(distinct), zeros(len(ids)))
    words, offsets = empty(items.offsets[-1] - items.offsets[0]), empty(len(items) + 1)
    merged, heap = empty(len(groups)), empty(3 * len(ids)).reshape(-1, 3)
    _interleave(items.words, items.offsets, bounds, order, groups, heap, words, offsets, merged)
    return Table(distinct, merged, Ragged(words, offsets))


@step
def _sink(heap: Ints, size: int, at: int, time: int, first: int, end: int) -> None:
    """Put a stretch in a heap of (first time, first item, end) that has a hole at `at`."""
    while 2 * at + 1 < size:
        child = 2 * at + 1 + (2 * at + 2 < size and heap[2 * at + 2, 0] < heap[2 * at + 1, 0])
        if time <= heap[child, 0]:
            break
        heap[at, 0], heap[at, 1], heap[at, 2], at = heap[child, 0], heap[child, 1], heap[child, 2], child
    heap[at, 0], heap[at, 1], heap[at, 2] = time, first, end


@brief_kernel
def _interleave(
    words: Ints, offsets: Ints, bounds: Ints, order: Ints, groups: Ints, heap: Ints, out: Ints, places: Ints, ends: Ints
) -> None:
    """Merge each group of stretches by time. The earliest gives its items until another's turn comes."""
    gil = let_go(len(places))
    row = places[0] = ends[0] = variable(0)
    for group in range(len(groups) - 1):
        size = variable(0)
        for stretch in order[groups[group] : groups[group + 1]]:
            if bounds[stretch] < bounds[stretch + 1]:
                heap[size, 0] = words[offsets[bounds[stretch]]] >> 2
                heap[size, 1], heap[size, 2], size = bounds[stretch], bounds[stretch + 1], size + 1
        for at in range(size // 2 - 1, -1, -1):
            _sink(heap, size, at, heap[at, 0], heap[at, 1], heap[at, 2])
        while size:
            first, end = heap[0, 1], heap[0, 2]
            turn = min(heap[1, 0] if size > 1 else FAR, heap[2, 0] if size > 2 else FAR)
            until = end if words[offsets[end - 1]] >> 2 <= turn else first + 1
            while until < end and words[offsets[until]] >> 2 <= turn:
                until += 1
            row = copy_rows(words, offsets, first, until, out, places, row)
            if until < end:
                _sink(heap, size, variable(0), words[offsets[until]] >> 2, until, end)
            else:
                size -= 1
                _sink(heap, size, variable(0), heap[size, 0], heap[size, 1], heap[size, 2])
        ends[group + 1] = row
    take_back(gil)
