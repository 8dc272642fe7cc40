"""Rows that wait for the watermark, in sorted chunks."""

import polars as pl

from muntin.columns import TIME
from muntin.frames import bytes_frame, frame_bytes
from muntin.logic.records import Records

_CHUNK_BYTES = 1 << 20


def _before(chunk: pl.DataFrame, time: int) -> int:
    return chunk[TIME].search_sorted(time, side="left")


class Waiting:
    """A chunk is saved once and deleted when its last row has passed, so the rows before `start` may linger in it."""

    def __init__(self, records: Records, name: str, start: int) -> None:
        self._chunks = records.table(f"{name}/waiting", frame_bytes, bytes_frame)
        self._number = max(map(int, self._chunks.items), default=0)
        self._start = start

    def __len__(self) -> int:
        return sum(chunk.height for chunk in self._chunks.items.values())

    def add(self, rows: pl.DataFrame) -> None:
        """A trickle would make a chunk a row, so a small chunk takes in the smaller ones before it."""
        while rows.estimated_size() < _CHUNK_BYTES // 2 and self._chunks.items:
            key = next(reversed(self._chunks.items))
            if (previous := self._chunks.items[key]).height > rows.height:
                break
            rows = pl.concat([previous.slice(_before(previous, self._start)), rows])
            self._chunks.remove(key)
        height = max(1, int(rows.height * _CHUNK_BYTES / max(1, rows.estimated_size())))
        for chunk in rows.sort(TIME).iter_slices(height):
            self._number += 1
            self._chunks.put(b"%d" % self._number, chunk)

    def before(self, time: int) -> pl.DataFrame | None:
        """The rows up to `time`, in no order."""
        parts = [chunk[_before(chunk, self._start) : _before(chunk, time)] for chunk in self._chunks.items.values()]
        return pl.concat(parts) if any(map(len, parts)) else None

    def drop_before(self, time: int) -> None:
        self._start = time
        for key in [key for key, chunk in self._chunks.items.items() if chunk[TIME][-1] < time]:
            self._chunks.remove(key)

    def remove(self, unwanted: pl.Expr) -> None:
        for key, chunk in list(self._chunks.items.items()):
            if (kept := chunk.remove(unwanted)).is_empty():
                self._chunks.remove(key)
            elif kept.height < chunk.height:
                self._chunks.put(key, kept)
