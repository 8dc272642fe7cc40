"""Many entities' items in memory, in (hash, time) order: made from a batch, collated from runs, and folded."""

from typing import NamedTuple

import numpy as np

from muntin.columns import ID
from muntin.state import items as item
from muntin.state.families.base import Batch, Condition, Family, Input
from muntin.state.items import FAR
from muntin.state.keys import Keys, in_order
from muntin.state.layout import Series
from muntin.state.words.encoding import present
from muntin.state.words.jit import Ints, Mask, brief_kernel, empty, let_go, step, take_back
from muntin.state.words.ragged import Ragged, beside, bounds_of, concat, of_columns, spread


class Table(NamedTuple):
    """Entity `e` has `items[bounds[e]:bounds[e + 1]]`."""

    keys: Keys
    bounds: Ints
    items: Ragged

    def only(self, wanted: Mask) -> "Table":
        if wanted.all():
            return self
        entities = np.flatnonzero(wanted)
        rows, bounds = spread(self.bounds[entities], self.bounds[entities + 1])
        return Table(self.keys.take(entities), bounds, self.items.take(rows))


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
        counted = np.logical_or.reduce([batch.meets(each) for each in {lane.condition for lane in series.live}])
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
    """A table from stretches of items, several of which may have the same key."""
    ids, distinct = keys.distinct(under_entities=under_entities)
    order, merged = in_order(np.repeat(ids, np.diff(bounds)), len(distinct), item.times_of(items))
    return Table(distinct, merged, items.take(order))


def fold(table: Table, family: Family, edges: Ints) -> Table:
    """Drop what no window can reach, and make one pane of the items between two possible edges where it is smaller."""
    keys, bounds, items = table
    keep, lo, hi = np.ones(len(items), np.bool_), empty(len(items) // 2), empty(len(items) // 2)
    count = _foldable(items.words, items.offsets, bounds, edges, family.least_pane, keep, lo, hi)
    lo, hi = lo[:count], hi[:count]
    if not count and keep.all():
        return table.only(bounds[1:] > bounds[:-1])
    chosen = np.arange(len(items))
    if count:
        rows, groups = spread(lo, hi)
        panes = item.panes(items.words[items.offsets[lo]] >> 2, family.merge(items.take(rows), groups))
        smaller = np.flatnonzero(panes.sizes < items.offsets[hi] - items.offsets[lo])
        keep[spread(lo[smaller] + 1, hi[smaller])[0]] = False
        chosen[lo[smaller]] = len(items) + smaller
        items = concat([items, panes])
    bounds = bounds_of(keep)[bounds]
    left = np.flatnonzero(bounds[1:] > bounds[:-1])
    return Table(keys.take(left), np.append(bounds[left], bounds[-1]), items.take(chosen[keep]))


@step
def _last_edge(edges: Ints, time: int) -> int:
    """The latest possible edge at or before a time. With none, the time has expired, and this is below `-FAR`."""
    last = -FAR - 1
    for i in range(len(edges)):
        since, grid = edges[i, 0], edges[i, 1]
        if time >= since:
            if grid == 1:
                return time
            edge = time - time % grid if grid else since
            if edge >= since:
                last = max(last, edge)
    return last


@brief_kernel
def _foldable(words: Ints, offsets: Ints, bounds: Ints, edges: Ints, least: int, keep: Mask, lo: Ints, hi: Ints) -> int:
    """Clear `keep` for expired items, and list the groups that follow the same edge and outweigh the least pane."""
    gil = let_go(len(keep))
    count = 0
    for entity in range(len(bounds) - 1):
        first, last = bounds[entity], 0
        for i in range(first, bounds[entity + 1] + 1):
            edge = _last_edge(edges, words[offsets[i]] >> 2) if i < bounds[entity + 1] else FAR
            if edge != last:
                if i - first > 1 and last >= -FAR and offsets[i] - offsets[first] > least:
                    lo[count], hi[count] = first, i
                    count += 1
                first, last = i, edge
            if edge < -FAR:
                keep[i] = False
    take_back(gil)
    return count
