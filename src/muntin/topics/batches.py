"""The messages of the batch topic, and the ledger by which a partition counts each event once.

Every batch names the ranges of source offsets that it covers, and each range starts where the last one for the same
destination stopped. A partition keeps a mark per source partition with its state. It trims what lies below the mark,
and takes nothing that starts beyond it.
"""

from collections.abc import Mapping
from typing import Any, cast

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from muntin.columns import TIME
from muntin.errors import MuntinError
from muntin.frames import bytes_frame, frame_bytes, size_of
from muntin.state.engine.shards import scatter
from muntin.state.keys import Keys, by_slot
from muntin.state.spec import StateSpec
from muntin.topics.envelope import seal, unseal

ORIGIN = "__origin"
"""The column that says which message a row came from: its partition above its offset, in one Int64."""
OFFSET_BITS = 48

Offsets = dict[str, dict[int, int]]
"""An offset for each partition of each source."""


class Cover(Struct, frozen=True, array_like=True):
    """The offsets `[start, stop)` of one source partition."""

    partition: int
    start: int
    stop: int
    as_of: float = 0.0
    """A moment, in Unix seconds, at which the source partition held nothing past `stop`."""


class Batch(Struct, frozen=True, tag=True):
    """The rows for one destination that some source offsets gave. With no rows, it is a sign of life."""

    source: str
    identity: str
    """The source topic's id, since offsets mean nothing in another topic of the same name."""
    covers: list[Cover]
    frames: dict[str, Any] = {}
    """Each state's rows: as bytes, or as a frame while they have not left their process."""
    newest: dict[str, int] = {}
    """Each state's newest event, whatever its destination, so that idle partitions expire too."""
    fed: tuple[int, ...] = ()
    """What the sender's declaration feeds, which in a rolling deploy may not be what the receiver stores."""

    def message(self) -> bytes:
        return seal(replace(self, frames={state: _as_bytes(rows) for state, rows in self.frames.items()}))


def sendable(rows: pl.DataFrame) -> pl.DataFrame | bytes:
    """Rows in a form whose size as a message is known, which that of lists is not until they are bytes."""
    return _as_bytes(rows) if any(dtype.is_nested() for dtype in rows.dtypes) else rows


def size_of_all(frames: Mapping[str, pl.DataFrame | bytes]) -> int:
    return sum(len(rows) if isinstance(rows, bytes) else size_of(rows) for rows in frames.values())


def _as_bytes(rows: pl.DataFrame | bytes) -> bytes:
    return rows if isinstance(rows, bytes) else frame_bytes(rows, compressed=False)


class Rewind(Struct, frozen=True, tag=True):
    """A partition's request to read a source partition again from its mark, because batches are missing."""

    source: str
    partition: int
    offset: int


def read_message(data: bytes | None) -> Batch | Rewind:
    return unseal(data, cast(type[Batch | Rewind], Batch | Rewind))


def split(spec: StateSpec, batch: pl.DataFrame, partitions: int, shards: int = 1) -> dict[int, pl.DataFrame]:
    """A state's batch, by the partition that owns each row."""
    if batch.is_empty():
        return {}
    homes = Keys.of_batch(spec, batch).partitions(partitions)
    owners = scatter(homes, batch[TIME].to_numpy(), shards, partitions) if shards > 1 else homes
    return by_slot(batch, owners)


class Ledger(Struct):
    """What a partition has taken from each source. It is saved with each checkpoint."""

    marks: Offsets = {}
    identities: dict[str, str] = {}

    def mark(self, source: str, partition: int) -> int:
        return self.marks.get(source, {}).get(partition, 0)

    def admit(self, batch: Batch) -> tuple[dict[str, pl.DataFrame] | None, list[Rewind]]:
        """Move the marks past the batch. Gives its new rows, None if no mark moved, and a request for each gap."""
        if self.identities.setdefault(batch.source, batch.identity) != batch.identity:
            raise MuntinError(
                f"the topic of the source {batch.source!r} is not the one that the state was built from: it has been "
                "deleted and made again, or replaced. `muntin replay --broker` starts a generation that reads it"
            )
        marks = self.marks.setdefault(batch.source, {})
        gaps, refused, news = [], [], False
        for cover in batch.covers:
            mark = marks.get(cover.partition, 0)
            base = cover.partition << OFFSET_BITS
            if cover.start > mark:
                gaps.append(Rewind(batch.source, cover.partition, mark))
                refused.append((base + cover.start, base + cover.stop))
                continue
            if cover.start < mark:
                refused.append((base + cover.start, base + mark))
            news |= cover.stop > mark
            marks[cover.partition] = max(mark, cover.stop)
        if not news:
            return None, gaps
        frames = {state: bytes_frame(it) if isinstance(it, bytes) else it for state, it in batch.frames.items()}
        if refused:
            unwanted = pl.any_horizontal(pl.col(ORIGIN).is_between(*span, closed="left") for span in refused)
            frames = {state: frame.filter(~unwanted) for state, frame in frames.items()}
        for frame in frames.values():
            frame.drop_in_place(ORIGIN)
        return {state: frame for state, frame in frames.items() if frame.height}, gaps
