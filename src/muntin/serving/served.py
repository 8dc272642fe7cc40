"""The sampled log of served values, which `muntin verify` reads: one JSON record for each sampled row."""

import logging
import os
import random
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from muntin.errors import InputError, MuntinError
from muntin.serving import metrics, wire

Sink = Callable[[list[bytes]], None]

_MOST_WAITING = 50_000
_FLUSH_SECONDS = 0.2

log = logging.getLogger(__name__)


class Served(Struct):
    """Times are UTC microseconds: `at` is the query's, and `served_at` the wall clock's."""

    version: Literal[1]
    pipeline: str
    at: int
    served_at: int
    lag_seconds: float
    row: dict[str, Any]
    values: dict[str, Any]


class ServedLog:
    """Writes from a thread of its own. A sink that is slow or broken costs counted records, never a request."""

    def __init__(self, pipeline: str, sink: Sink, sample: float) -> None:
        self._pipeline, self._sink, self._sample = pipeline, sink, sample
        self._waiting: deque[Served] = deque()
        self._failing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._write, name="served-log", daemon=True)
        self._thread.start()

    def add(
        self,
        rows: Sequence[Mapping[str, Any]],
        columns: Collection[str],
        values: Sequence[dict[str, Any]],
        at: int,
        now: int,
        lag: float,
    ) -> None:
        """Only `columns` of a row are kept: whatever else a caller sends is not ours to store."""
        for row, served in zip(rows, values, strict=True):
            if random.random() >= self._sample:
                continue
            if len(self._waiting) >= _MOST_WAITING:
                metrics.UNLOGGED.inc()
            else:
                self._waiting.append(Served(1, self._pipeline, at, now, lag, {c: row[c] for c in columns}, served))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=10)

    def _write(self) -> None:
        while not self._closing.wait(_FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        records = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if not records:
            return
        try:
            self._sink([wire.to_json(record) for record in records])
        except (MuntinError, OSError, TypeError) as error:
            metrics.UNLOGGED.inc(len(records))
            if not self._failing:
                log.warning("served values are not being logged: %s", error)
            self._failing = True
        else:
            self._failing = False


def file_sink(path: Path) -> Sink:
    """Appends lines to a file that only its owner may read. It is opened for each write, so that it can be rotated."""

    def append(records: list[bytes]) -> None:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(b"".join(record + b"\n" for record in records))

    append([])
    return append


def parse(records: Iterable[tuple[str, bytes]]) -> Iterator[Served]:
    """Read records, each given with where it came from."""
    decode = msgspec.json.Decoder(Served).decode
    for origin, record in records:
        try:
            yield decode(record)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{origin} is not a record of served values: {error}") from None
