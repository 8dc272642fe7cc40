"""Entity keys, and putting things in (entity, time) order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from muntin.columns import DTYPES
from muntin.state.spec import StateSpec
from muntin.state.words import hashing
from muntin.state.words.encoding import decode, encode, encode_values
from muntin.state.words.jit import Ints, brief_kernel, empty, let_go, take_back, zeros
from muntin.state.words.ragged import Ragged, beside, blank

_FEW = 96
"""Up to this many times are sorted by insertion."""


@dataclass(slots=True)
class Keys:
    """Whole keys tell entities apart. The hash only places them in a run."""

    rows: Ragged
    hashes: Ints
    types: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.hashes)

    @classmethod
    def of_parts(cls, parts: Sequence[Ragged], count: int, types: Sequence[str] = ()) -> "Keys":
        rows = beside(*parts) if parts else blank(count)
        return cls(rows, hashing.hashes(rows), types)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, types: Sequence[str]) -> "Keys":
        """One key a row, from the frame's first `len(types)` columns."""
        columns = zip(frame.iter_columns(), types, strict=False)
        parts = [encode(part if part.dtype == DTYPES[name] else part.cast(DTYPES[name])) for part, name in columns]
        return cls.of_parts(parts, frame.height, types)

    @classmethod
    def of_batch(cls, spec: StateSpec, batch: pl.DataFrame) -> "Keys":
        parts = [encode(batch.get_column(column)) for column in spec.key_columns]
        return cls.of_parts(parts, batch.height, spec.key_types)

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]], types: Sequence[str]) -> "Keys":
        parts = [encode_values([row[part] for row in rows], name) for part, name in enumerate(types)]
        return cls.of_parts(parts, len(rows), types)

    def to_frame(self, names: Sequence[str], types: Sequence[str]) -> pl.DataFrame:
        """The first `len(types)` parts of each key."""
        cursor = self.rows.starts.copy()
        parts = {name: decode(self.rows.words, cursor, kind) for name, kind in zip(names, types, strict=True)}
        return pl.DataFrame(parts or None, height=len(self))

    def take(self, rows: Ints) -> "Keys":
        return Keys(self.rows.take(rows), self.hashes[rows], self.types)

    def partitions(self, count: int) -> Ints:
        """Kafka's default partitioner over each key's text: its parts joined by NUL, all but text as decimal words.

        So a topic that is keyed by one text or integer column is already partitioned as its state is.
        """
        is_text = np.array([name == "str" for name in self.types], np.bool_)
        return hashing.kafka_partitions(self.rows, is_text, count)

    def distinct(self, *, under_entities: bool = False) -> tuple[Ints, "Keys"]:
        """The distinct keys in hash order, and each key's place among them.

        With `under_entities`, many keys share their entity's hash, so it is no use for finding the equal ones.
        """
        ids, firsts = hashing.intern(self.rows, hashing.hashes(self.rows) if under_entities else self.hashes)
        order = self.hashes[firsts].argsort()
        return inverse(order)[ids], self.take(firsts[order])

    def firsts(self) -> Ints:
        """Where each distinct key first appears."""
        return hashing.intern(self.rows, self.hashes)[1]

    def among(self, known: "Keys") -> Ints:
        """Each key's place among the distinct `known` ones, or -1."""
        return hashing.Directory(known.rows, known.hashes).find(self.rows, self.hashes)


def inverse(order: Ints) -> Ints:
    places = empty(len(order))
    places[order] = np.arange(len(order))
    return places


def in_order(entities: Ints, count: int, times: Ints) -> tuple[Ints, Ints]:
    """Rows by (entity, time), ties as they came, and each entity's bounds among them. Entity -1 is left out."""
    order, bounds, sorted_times = empty(len(entities)), zeros(count + 2), empty(len(entities))
    unsorted = empty(len(entities) // _FEW + 1)
    left = _sort(entities, np.require(times, requirements=["C", "W"]), order, bounds, sorted_times, unsorted)
    for entity in unsorted[:left]:
        rows = slice(bounds[entity], bounds[entity + 1])
        order[rows] = order[rows][sorted_times[rows].argsort(kind="stable")]
    return order[: bounds[count]], bounds[:-1]


def by_slot(frame: pl.DataFrame, slots: Ints) -> dict[int, pl.DataFrame]:
    """The rows that have each slot, in the order in which they came. There must be some."""
    order, bounds = in_order(slots, int(slots.max()) + 1, zeros(len(slots)))
    rows = frame.rechunk()[order.astype(np.uint32)]
    return {slot: rows[start:end] for slot, (start, end) in enumerate(pairwise(bounds.tolist())) if start < end}


@brief_kernel
def _sort(entities: Ints, times: Ints, order: Ints, bounds: Ints, sorted_times: Ints, unsorted: Ints) -> int:
    """Sort all but the entities with many times out of order, which are listed in `unsorted`."""
    gil = let_go(len(entities))
    for entity in entities:
        if entity >= 0:
            bounds[entity + 2] += 1
    for i in range(2, len(bounds)):
        bounds[i] += bounds[i - 1]
    for row in range(len(entities)):
        if entities[row] >= 0:
            place = bounds[entities[row] + 1]
            bounds[entities[row] + 1] += 1
            order[place], sorted_times[place] = row, times[row]
    left = 0
    for entity in range(len(bounds) - 2):
        start, end = bounds[entity], bounds[entity + 1]
        for i in range(start + 1, end):
            row, time = order[i], sorted_times[i]
            if time >= sorted_times[i - 1]:
                continue
            if i - start > _FEW and time < sorted_times[i - _FEW]:
                unsorted[left] = entity
                left += 1
                break
            while i > start and sorted_times[i - 1] > time:
                order[i], sorted_times[i] = order[i - 1], sorted_times[i - 1]
                i -= 1
            order[i], sorted_times[i] = row, time
    take_back(gil)
    return left
