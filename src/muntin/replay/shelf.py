"""Frames set aside for later: in memory while they fit a budget, and on disk after that."""

import os
import tempfile
import threading
from typing import IO, NamedTuple, Self

import polars as pl

from muntin.frames import bytes_frame, frame_bytes, size_of


class Item(NamedTuple):
    """A frame on a shelf: the frame itself, or its offset and length in the shelf's file."""

    rows: int
    size: int
    place: pl.DataFrame | tuple[int, int]


class Shelf:
    """Any thread may use it. Its file, in `TMPDIR`, has no name, so even a killed process leaves nothing behind."""

    def __init__(self, memory: int = 0) -> None:
        self._room = memory
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def put(self, frame: pl.DataFrame) -> Item:
        size = size_of(frame)
        with self._lock:
            if size <= self._room:
                self._room -= size
                return Item(frame.height, size, frame)
        encoded = frame_bytes(frame, compressed=False)  # lz4 would cost more than the disk does
        with self._lock:
            self._file = self._file or tempfile.TemporaryFile(prefix="muntin-")  # noqa: SIM115
            start = self._file.tell()
            try:
                length = self._file.write(encoded)
                self._file.flush()
            except OSError as error:
                where = tempfile.gettempdir()
                raise OSError(f"cannot spill to {where}: {error.strerror}; set TMPDIR to a larger disk") from None
        return Item(frame.height, size, (start, length))

    def get(self, item: Item) -> pl.DataFrame:
        if isinstance(item.place, pl.DataFrame):
            return item.place
        assert self._file
        start, length = item.place
        return bytes_frame(os.pread(self._file.fileno(), length, start))

    def join(self, items: list[Item]) -> pl.DataFrame:
        return pl.concat([self.get(item) for item in items])
