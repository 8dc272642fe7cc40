"""A state's batch to runs for each of its shelves, without repeated or erased events."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import polars as pl

from muntin.columns import ID, TIME
from muntin.state.engine.erasures import Erasures
from muntin.state.engine.shelves import Shelf
from muntin.state.families.base import Batch
from muntin.state.keys import Keys
from muntin.state.runs.run import Run
from muntin.state.spec import StateSpec
from muntin.state.tables import Sorted, Table, identities, repeats
from muntin.state.threads import in_parallel
from muntin.state.words.encoding import present
from muntin.state.words.jit import Ints, Mask

Seen = Callable[[Shelf, Keys, Ints], Mask]
"""Whether a shelf has an item for each key at its time."""

_SLICE = 1 << 17
"""A batch of more events is taken in slices, which stay in the processor's cache."""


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
        self._spec, self._frame, self._erased = spec, frame, erased
        self._shelves = [shelf for shelf in shelves if shelf.series.live]
        column = frame.get_column(TIME)
        oldest, self.newest = cast(tuple[int, int], (column.min(), column.max()))
        self.late, self.duplicates = int((column < frontier).sum()) if oldest < frontier else 0, 0
        memories = (shelf for shelf in shelves if shelf.series.ids and shelf.series.ids.type == spec.types.get(ID))
        self._memory = next(memories, None) if ID in frame.columns else None
        if self._memory:
            batch = Batch(frame)
            times, ids = batch.times, identities(batch, Keys.of_batch(spec, frame).rows, spec.types[ID])
            repeated = repeats(batch, ids)
            rows = np.flatnonzero(present(frame[ID]) & (times >= frontier) & ~repeated)
            repeated[rows] = seen(self._memory, ids.take(rows), times[rows])
            self.duplicates = int(repeated.sum())
            self._frame = frame.filter(~repeated) if self.duplicates else frame

    def runs(self, frontier: int) -> Iterator[tuple[Shelf, list[Run]]]:
        """Each shelf's new runs, in memory, folded at the frontier that these events bring."""

        def build(frame: pl.DataFrame) -> list[Run | None]:
            tables = self._tables(frame, frontier)
            return [shelf.build(table, frontier) for shelf, table in zip(shelves, tables, strict=True)]

        shelves, height = [*self._shelves, *filter(None, [self._memory])], self._frame.height
        size = -(-height // max(1, height // _SLICE))
        built = in_parallel(build, self._frame.iter_slices(size) if height else ())
        return ((shelf, [run for each in built if (run := each[index])]) for index, shelf in enumerate(shelves))

    def _tables(self, frame: pl.DataFrame, frontier: int) -> Iterator[Table]:
        batch, keys = Batch(frame), Keys.of_batch(self._spec, frame)
        taken = ~self._erased.cover_batch(self._spec, frame, keys, batch.times)
        events = _sorted(batch, keys, taken)
        for shelf in self._shelves:
            counted = events.counted(batch, shelf.series)
            if shelf.series.per:
                counted = counted.by_category(batch, shelf.series.per)[0]
            yield counted.lifted(batch, shelf.family)
        if self._memory:
            ids, fresh = (
                identities(batch, keys.rows, self._spec.types[ID]),
                present(frame[ID]) & (batch.times >= frontier),
            )
            yield _sorted(batch, ids, taken & fresh).lifted(batch, self._memory.family)


def _sorted(batch: Batch, keys: Keys, taken: Mask) -> Sorted:
    entities, distinct = keys.distinct()
    entities[~taken] = -1
    return Sorted.of(batch, entities, distinct)
