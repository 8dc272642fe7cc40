"""A state's batch to a table for each of its shelves, without repeated or erased events."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from muntin.columns import ID
from muntin.state.encoding import present
from muntin.state.erasures import Erasures
from muntin.state.families.base import Batch
from muntin.state.jit import Ints, Mask
from muntin.state.keys import Keys
from muntin.state.shelves import Shelf
from muntin.state.spec import StateSpec
from muntin.state.tables import Sorted, Table, identities, repeats

Seen = Callable[[Shelf, Keys, Ints], Mask]
"""Whether a shelf has an item for each key at its time."""


class Arrivals:
    """`frontier` is the one from before these events: the ids of earlier ones are forgotten."""

    def __init__(
        self,
        spec: StateSpec,
        frame: pl.DataFrame,
        shelves: Sequence[Shelf],
        frontier: int,
        erased: Erasures,
        seen: Seen,
    ) -> None:
        self._batch = batch = Batch(frame)
        self._keys = keys = Keys.of_batch(spec, frame)
        self._shelves = [shelf for shelf in shelves if shelf.series.live]
        self._taken = ~erased.cover_batch(spec, frame, keys, batch.times)
        self._ids: tuple[Shelf, Keys, Mask] | None = None
        self.newest, self.late, self.duplicates = int(batch.times.max()), int((batch.times < frontier).sum()), 0
        memory = [shelf for shelf in shelves if shelf.series.ids and shelf.series.ids.type == spec.types.get(ID)]
        if memory and ID in frame.columns:
            ids = identities(batch, keys.rows, spec.types[ID])
            repeated = repeats(batch, ids)
            fresh = present(frame[ID]) & (batch.times >= frontier) & ~repeated
            rows = np.flatnonzero(fresh)
            repeated[rows] = seen(memory[0], ids.take(rows), batch.times[rows])
            self._taken &= ~repeated
            self._ids, self.duplicates = (memory[0], ids, fresh & self._taken), int(repeated.sum())

    def tables(self) -> Iterator[tuple[Shelf, Table]]:
        batch, events = self._batch, self._sorted(self._keys, self._taken)
        for shelf in self._shelves:
            counted = events.counted(batch, shelf.series)
            if shelf.series.per:
                counted = counted.by_category(batch, shelf.series.per)[0]
            yield shelf, counted.lifted(batch, shelf.family)
        if self._ids:
            shelf, ids, fresh = self._ids
            yield shelf, self._sorted(ids, fresh).lifted(batch, shelf.family)

    def _sorted(self, keys: Keys, taken: Mask) -> Sorted:
        entities, distinct = keys.distinct()
        entities[~taken] = -1
        return Sorted.of(self._batch, entities, distinct)
