"""Cut more rows than memory holds into pieces that it does hold: by key, and where one key is too big, by time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.frames import size_of
from muntin.replay.shelf import Item, Shelf
from muntin.sizes import in_groups
from muntin.state.keys import by_slot
from muntin.state.spec import StateSpec
from muntin.state.threads import in_parallel

BUCKETS = 128
CUTS = 4
"""Changes whenever the same rows may come out in other pieces, so that no job is resumed across the change."""
_TIMES_SAMPLED = 256
_BUFFER = 128 << 20
"""Once rows go to disk anyway, holding more than this saves nothing."""
_GROUP, _GROUPS_AT_ONCE = 32 << 20, 4
"""About how much one thread cuts at a time, and on how many threads at most: each holds a few copies."""

Kind = int | None


@dataclass
class Piece:
    """Rows of one state, by kind (events, or one reading's queries). It has all the rows of each key in it."""

    spec: StateSpec
    items: dict[Kind, list[Item]]

    @property
    def size(self) -> int:
        return sum(item.size for items in self.items.values() for item in items)

    def absorb(self, other: "Piece") -> None:
        for kind, items in other.items.items():
            self.items.setdefault(kind, []).extend(items)


class Slice(NamedTuple):
    """The rows of a piece from `start` until the next slice's."""

    start: int
    piece: Piece


class Buckets:
    """Frames with a state's key columns and `TIME`. They stay as they came until there are too many to hold.

    `growth` has, for a kind whose rows will be answered, the bytes of each answer. They count as part of its size.
    """

    def __init__(self, shelf: Shelf, memory: int, growth: Mapping[Kind, int] | None = None) -> None:
        self.rows = 0
        self._growth = growth or {}
        self._shelf = shelf
        self._memory = memory
        self._held: dict[str, Piece] = {}
        self._held_bytes = 0
        self._spilled: dict[str, dict[int, Piece]] = {}
        self._writing: Future[None] | None = None

    @property
    def spilled(self) -> bool:
        return bool(self._spilled)

    def add(self, spec: StateSpec, frame: pl.DataFrame, kind: Kind = None) -> None:
        if frame.height:
            self.rows += frame.height
            item = self._grown(Item(frame.height, size_of(frame), frame), kind)
            self._held.setdefault(spec.id, Piece(spec, {})).items.setdefault(kind, []).append(item)
            self._held_bytes += item.size
        while self._held_bytes > (min(self._memory // 2, _BUFFER) if self._spilled else self._memory):
            self._spill(max(self._held, key=lambda state: self._held[state].size))

    def pieces(self, size: int) -> Iterator[Piece]:
        """Give up all the rows, in the same pieces on every run. Only a single bucket can be over `size`."""
        for state in [state for state in self._held if self._spilled]:
            self._spill(state)
        self._wait()
        while self._held:
            yield self._held.pop(next(iter(self._held)))
        for buckets in self._spilled.values():
            piece, *others = (buckets[number] for number in sorted(buckets))
            for bucket in others:
                if piece.size + bucket.size > size:
                    yield piece
                    piece = bucket
                else:
                    piece.absorb(bucket)
            yield piece

    def slices(self, piece: Piece, size: int) -> list[Slice]:
        """A piece in time order, in slices of about `size`. Rows of one time stay together."""
        items = [item for items in piece.items.values() for item in items]
        samples = [self._sample_times(item) for item in items]
        times = np.concatenate(samples)
        weights = np.concatenate([np.full(len(s), it.size / len(s)) for s, it in zip(samples, items, strict=True)])
        shares = np.linspace(0, 1, -(-piece.size // size), endpoint=False)
        starts = np.unique(np.quantile(times, shares, weights=weights, method="inverted_cdf"))
        starts[0] = times.min()
        slices: dict[int, Piece] = defaultdict(lambda: Piece(piece.spec, {}))
        for kind, items in piece.items.items():
            for frame in map(self._shelf.get, items):
                self._file([by_slot(frame, np.searchsorted(starts, frame[TIME].to_numpy(), "right") - 1)], kind, slices)
        return [Slice(int(starts[number]), slices[number]) for number in sorted(slices)]

    def _sample_times(self, item: Item) -> np.ndarray:
        times = self._shelf.get(item)[TIME].to_numpy()
        return np.append(times[:: len(times) // _TIMES_SAMPLED + 1], times.min())

    def _spill(self, state: str) -> None:
        """One piece is written while the next fills. The first is waited for, as it may take the whole budget."""
        self._wait()
        piece, first = self._held.pop(state), not self._spilled
        self._held_bytes -= piece.size
        spec = piece.spec
        buckets = self._spilled.setdefault(state, defaultdict(lambda: Piece(spec, {})))
        self._writing = self._shelf.later(self._write, piece, buckets)
        if first:
            self._wait()

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, piece: Piece, buckets: dict[int, Piece]) -> None:
        def cut(items: list[Item]) -> dict[int, pl.DataFrame]:
            frame = self._shelf.join(items)
            items.clear()
            return by_slot(frame, _buckets_of([frame[name] for name in piece.spec.key_columns], frame.height))

        for kind, items in piece.items.items():
            groups = list(in_groups(items, lambda item: item.size, _GROUP))
            items.clear()  # so that each group's rows can be freed once they are cut
            self._file(in_parallel(cut, groups, _GROUPS_AT_ONCE), kind, buckets)

    def _file(self, cuts: list[dict[int, pl.DataFrame]], kind: Kind, into: dict[int, Piece]) -> None:
        """Put each slot's rows on the shelf in few items, as much of an item's cost is fixed. Each is read whole."""

        def put(slot: int) -> list[Item]:
            groups = in_groups((cut[slot] for cut in cuts if slot in cut), size_of, _GROUP)
            return [self._grown(self._shelf.put(pl.concat(group)), kind) for group in groups]

        slots = sorted(set(chain(*cuts)))
        for slot, items in zip(slots, in_parallel(put, slots, _GROUPS_AT_ONCE), strict=True):
            into[slot].items.setdefault(kind, []).extend(items)

    def _grown(self, item: Item, kind: Kind) -> Item:
        return item._replace(size=item.size + item.rows * self._growth.get(kind, 0))


def _buckets_of(keys: list[pl.Series], height: int) -> np.ndarray:
    """Polars' hash is enough, as no bucket outlives the process. It is also unrelated to the fleet's partitions."""
    hashes = (column.hash(seed).to_numpy() for seed, column in enumerate(keys))
    return sum(hashes, np.zeros(height, np.uint64)).view(np.int64) & BUCKETS - 1
