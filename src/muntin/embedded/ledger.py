"""Which stretches of time a store has taken events for, so that a replay can tell old events from new ones.

Events outside every stretch are new for certain. Those inside one are known for certain if they have its count and
its digests. A digest is a sum, so it is the same for any order of the events, any split into files and any format.
"""

from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct

from muntin.columns import TIME
from muntin.errors import StateError
from muntin.replay.history import Extent
from muntin.state.threads import in_parallel
from muntin.state.words.encoding import encode, present
from muntin.state.words.hashing import hashes

VERSION = 1
MAX_STRETCHES = 256
_SLICE = 1 << 16


def _hashes(column: pl.Series) -> np.ndarray:
    values = hashes(encode(column)).view(np.uint64)
    return values * present(column) if column.null_count() else values


def _digests(frame: pl.DataFrame) -> dict[str, int]:
    times = _hashes(frame[TIME]) | np.uint64(1)
    return {column.name: int(_hashes(column) @ times) for column in frame.drop(TIME)} | {TIME: int(times.sum())}


class Stretch(Struct, frozen=True, array_like=True):
    """Some events of one source. `live` ones came from `ingest`, and not from a replay."""

    first: int
    last: int
    count: int
    digests: dict[str, int]
    live: bool = False

    @classmethod
    def of(cls, frame: pl.DataFrame, live: bool = False) -> "Stretch":
        parts = in_parallel(_digests, frame.iter_slices(_SLICE))
        digests = {name: sum(part[name] for part in parts) % 2**64 for name in frame.columns}
        return cls(*Extent.of(frame), frame.height, digests, live)

    @property
    def extent(self) -> Extent:
        return Extent(self.first, self.last)

    def join(self, other: "Stretch | None") -> "Stretch":
        if other is None:
            return self
        digests = {
            name: (own + other.digests[name]) % 2**64 for name, own in self.digests.items() if name in other.digests
        }
        return Stretch(*self.extent.join(other.extent), self.count + other.count, digests, self.live or other.live)

    def matches(self, other: "Stretch") -> bool:
        """Whether these are the same events. Two declarations may have read different columns of them."""
        shared = self.digests.keys() & other.digests.keys()
        return self.count == other.count and all(self.digests[name] == other.digests[name] for name in shared)


class Ledger(Struct, frozen=True):
    """For each source, stretches in time order that do not overlap. It is stored as the engine's position."""

    version: int = VERSION
    sources: dict[str, list[Stretch]] = {}
    journal: str = ""
    """The last changes to users' logic that count: see `Timers`."""

    @classmethod
    def read(cls, position: dict[str, Any] | None) -> "Ledger":
        if position and position.get("version") != VERSION:
            raise StateError("this state was written by another version of Muntin: replay into a new directory")
        return msgspec.convert(position or {}, cls)

    def position(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

    def extent(self, source: str) -> Extent | None:
        held = self.sources.get(source)
        return Extent(held[0].first, held[-1].last) if held else None

    def recording(self, source: str, new: Stretch) -> "Ledger":
        """The ledger with these events too. Live stretches run together, or there would be one for each ingest."""
        merged: list[Stretch] = []
        for each in sorted([*self.sources.get(source, []), new], key=lambda stretch: stretch.first):
            if merged and (each.first <= merged[-1].last or (each.live and merged[-1].live)):
                each = each.join(merged.pop())
            merged.append(each)
        if len(merged) > MAX_STRETCHES:
            merged[:2] = [merged[0].join(merged[1])]
        return msgspec.structs.replace(self, sources=self.sources | {source: merged})

    def naming(self, journal: str) -> "Ledger":
        return msgspec.structs.replace(self, journal=journal)

    def split(self, source: str, frame: pl.DataFrame) -> dict[int, pl.DataFrame]:
        """Events by place: `2 * n + 1` is inside stretch `n`, and an even place is the gap before, between or after."""
        edges = [edge for stretch in self.sources.get(source, []) for edge in (stretch.first, stretch.last + 1)]
        if not edges:
            return {0: frame}
        places = pl.Series("__place", np.searchsorted(edges, frame[TIME].to_numpy(), "right"))
        parts = frame.with_columns(places).partition_by(places.name, include_key=False, as_dict=True)
        return {place: part for (place,), part in parts.items()}
