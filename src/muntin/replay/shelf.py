"""Frames set aside for later: in memory while they fit a budget, and on disk after that."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, NamedTuple, Self

import polars as pl

from muntin.frames import bytes_frame, size_of, write_frame


class Item(NamedTuple):
    """A frame on a shelf: the frame itself, or its file and its offset and length there."""

    rows: int
    size: int
    place: pl.DataFrame | tuple[IO[bytes], int, int]


class Shelf:
    """Any thread may use it. Its files, in `TMPDIR`, have no names, so even a killed process leaves nothing behind."""

    def __init__(self, memory: int = 0) -> None:
        self._room = memory
        self._idle: list[IO[bytes]] = []
        """One for each thread that has written at once, so that none waits for another."""
        self._lock = threading.Lock()
        self._porter: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """A large file can take seconds to give back, which the caller does not wait for."""
        if self._idle or self._porter:
            with suppress(RuntimeError):  # Python is exiting, and the files go with it.
                self.later(self._close)
        if self._porter:
            self._porter.shutdown(wait=False)

    def later(self, work: Callable[..., None], *arguments: Any) -> Future[None]:
        """For the shelf's owner: work that uses it, done in order while the owner goes on, and before it is closed."""
        self._porter = self._porter or ThreadPoolExecutor(1, "muntin-spill")
        return self._porter.submit(work, *arguments)

    def _close(self) -> None:
        for file in self._idle:
            file.close()

    def put(self, frame: pl.DataFrame) -> Item:
        size = size_of(frame)
        with self._lock:
            if size <= self._room:
                self._room -= size
                return Item(frame.height, size, frame)
            file = self._idle.pop() if self._idle else tempfile.TemporaryFile(buffering=0, prefix="muntin-")  # noqa: SIM115
        try:
            start = file.tell()
            write_frame(frame, file, compressed=False)  # lz4 would cost more than the disk does
            return Item(frame.height, size, (file, start, file.tell() - start))
        except OSError as error:
            where = tempfile.gettempdir()
            raise OSError(f"cannot spill to {where}: {error}; set TMPDIR to a larger disk") from None
        finally:
            self._idle.append(file)

    def get(self, item: Item) -> pl.DataFrame:
        if isinstance(item.place, pl.DataFrame):
            return item.place
        file, start, length = item.place
        return bytes_frame(os.pread(file.fileno(), length, start))

    def expect(self, items: Iterable[Item]) -> None:
        """Have the system start to read these, if it no longer has them in its cache."""
        for item in items if sys.platform == "linux" else ():
            if not isinstance(item.place, pl.DataFrame):
                file, start, length = item.place
                os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_WILLNEED)

    def join(self, items: list[Item]) -> pl.DataFrame:
        return pl.concat([self.get(item) for item in items])
